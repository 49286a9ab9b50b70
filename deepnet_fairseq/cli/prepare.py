"""Turn raw parallel or monolingual text into a fairseq data folder."""

import argparse
from pathlib import Path
from typing import Any

from ..corpus.cleaning import Limits
from ..corpus.folder import DataFolder
from ..corpus.given import GivenModels, require_languages
from ..corpus.prepare import prepare
from ..corpus.sources import Pair, Reading, find_corpora, find_texts
from ..corpus.splits import Inputs
from ..corpus.subwords import SUBWORD_MODELS, WHOLE_WORDS
from ..corpus.vocabulary import DICTIONARY_OPTIONS, MODEL_OPTIONS, OPTIONS, Vocabulary
from ..corpus.workers import available_cores
from ..errors import ConfigError
from ..models.config import flag
from .corpora import CORPORA, add_files, by_language, named_sets, report
from .options import add_encoding, add_output, columns, language, pair, positive

# What each of these flags decides, and the flags that would have no effect beside it.
_FIXED_BY = {
    "reuse": ("the vocabulary", OPTIONS),
    "subword_model": ("the pieces", MODEL_OPTIONS),
    "dictionary": ("the ids", DICTIONARY_OPTIONS),
    "only_source": (
        "the text to one language",
        ("separate_vocabularies", "thresholdtgt", "max_ratio", "lang_pairs"),
    ),
}
_CLEANING_OPTIONS = ("max_length", "max_ratio", "keep_duplicates")


def _ratio(text: str) -> float:
    if not float(text) >= 1:
        raise argparse.ArgumentTypeError(f"{text} is below 1; use inf to keep every pair")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "input",
        "A CORPUS is a PREFIX of PREFIX.en and PREFIX.de, SOURCE,TARGET[,TARGET...], or one file "
        "of TSV, CSV, JSON Lines, Parquet, TMX, XLIFF or WMT XML. Files may be compressed, and "
        "paths may lead into a zip or tar archive. Corpora of one set are joined.",
    ).add_argument
    add("--source-lang", "-s", type=language, help="its code, such as en")
    add("--target-lang", "-t", type=language, help="its code, such as de")
    add("--lang-pairs", type=pair, nargs="+", help="instead: each replaces {pair} in the paths")
    add("--train-only", type=pair, nargs="+", default=[], help="pairs without --valid or --test")
    add(
        "--only-source",
        action="store_true",
        help="monolingual text: for a language model, or with --target-lang for back-translation",
    )
    add("--train", metavar="CORPUS", help="to learn from, once it is cleaned", **CORPORA)
    add("--valid", metavar="CORPUS", help="to validate on during training", **CORPORA)
    add("--test", metavar="[NAME=]CORPUS", help="to score; each NAME starts a set", **CORPORA)
    add("--hold-out-valid", type=positive, metavar="N", help="take N pairs out of --train")
    add("--hold-out-test", type=positive, metavar="N", help="take N pairs out of --train")
    add(
        "--columns",
        type=columns,
        help="a table's source and target(s), by name or number; default: by its header, or 1,2",
    )
    add(
        "--already-tokenized",
        nargs="*",
        metavar="SET",
        help="skip tokenisation for these sets (train, valid, test or a NAME), or for all",
    )
    add_encoding(parser)
    add_output(parser, "the data folder to make")
    parser.add_argument("--workers", type=positive, help="default: all cores")

    add = (group := parser.add_argument_group("vocabulary")).add_argument
    learned = [kind for kind in SUBWORD_MODELS if kind != WHOLE_WORDS]
    add("--subword", choices=learned, help=f"default: {Vocabulary.subword}")
    add("--vocab-size", type=positive, help=f"pieces, or BPE merges; default: {Vocabulary.size}")
    add("--separate-vocabularies", action="store_true", help="one for each language")
    add("--lowercase", action="store_true", help="lower-case all text but the raw references")
    add("--thresholdsrc", type=positive, metavar="N", help="rarer pieces become <unk>")
    add("--thresholdtgt", type=positive, metavar="N", help="likewise, in a separate target one")
    add_files(group, "--subword-model", "your own SentencePiece model or BPE codes")
    add_files(group, "--dictionary", "your own fairseq dictionary, whose ids stay")
    add("--reuse", type=Path, metavar="DATA", help="take all of that from another data folder")

    add = parser.add_argument_group("cleaning, of training data only").add_argument
    add("--max-length", type=positive, help=f"in words; default: {Limits.max_length}")
    add("--max-ratio", type=_ratio, help=f"of the two lengths; default: {Limits.max_ratio}")
    add("--keep-duplicates", action="store_true", help="keep a pair that is repeated")


def run(args: argparse.Namespace) -> None:
    for name in _given(args, tuple(_FIXED_BY)):
        what, others = _FIXED_BY[name]
        for other in _given(args, others):
            raise ConfigError(f"{flag(other)} contradicts {flag(name)}, which fixes {what}")
    vocabulary = DataFolder.open(args.reuse) if args.reuse else _vocabulary(args)
    if args.already_tokenized is not None and not _tokenizes(vocabulary):
        raise ConfigError("--already-tokenized goes with subword-nmt; SentencePiece takes any text")
    report(prepare(_inputs(args), vocabulary, args.out, args.workers or available_cores()))


def _tokenizes(vocabulary: Vocabulary | DataFolder) -> bool:
    if isinstance(vocabulary, Vocabulary):
        return SUBWORD_MODELS[vocabulary.subword].needs_words
    return vocabulary.tokenizes


def _given(args: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name)}


def _vocabulary(args: argparse.Namespace) -> Vocabulary:
    if args.dictionary and not args.subword_model:
        raise ConfigError("--dictionary needs the --subword-model whose pieces it lists")
    if not (args.train or args.dictionary):
        raise ConfigError("give --train to learn a vocabulary from, or --reuse DATA")
    if args.only_source and args.target_lang and not args.dictionary:
        raise ConfigError(
            "text to back-translate needs the model's vocabulary; give --reuse DATA, or for a "
            "language model no --target-lang"
        )
    languages = list(dict.fromkeys(code for pair in _pairs(args) for code in pair))
    models, dictionaries = None, by_language(args.dictionary or [], "--dictionary")
    if args.subword_model:
        models = GivenModels.read(by_language(args.subword_model, "--subword-model"), languages)
    if dictionaries:
        require_languages(dictionaries, languages, "--dictionary")
    joint = not args.separate_vocabularies and (models is None or models.joint)
    if args.thresholdtgt and joint:
        raise ConfigError("--thresholdtgt needs --separate-vocabularies; use --thresholdsrc")
    if args.lang_pairs and (set(dictionaries) != {None} if dictionaries else not joint):
        cause = "--separate-vocabularies" if args.separate_vocabularies else "LANG=FILE"
        raise ConfigError(f"{cause} contradicts --lang-pairs, which share one vocabulary")
    return Vocabulary(
        subword=models.subword if models else args.subword or Vocabulary.subword,
        size=args.vocab_size or Vocabulary.size,
        joint=joint,
        lowercase=args.lowercase,
        thresholds=(args.thresholdsrc or 0, args.thresholdtgt or 0),
        models=models,
        dictionaries=dictionaries,
    )


def _pairs(args: argparse.Namespace) -> list[Pair]:
    single = args.source_lang, args.target_lang
    if args.only_source and not all(single):
        if not args.source_lang:
            raise ConfigError("--only-source needs --source-lang")
        return [(args.source_lang,)]
    if any(single) if args.lang_pairs else not all(single):
        raise ConfigError("give --source-lang with --target-lang or --only-source, or --lang-pairs")
    pairs = args.lang_pairs or [single]
    for source, target in pairs:
        if source == target:
            raise ConfigError(f"both languages are {source}; name them apart, as {source}_in")
    return pairs


def _sets(args: argparse.Namespace) -> dict[str, list[str]]:
    """Each set's corpus specs."""
    tests = named_sets(args.test, "test")
    for name in tests:
        if name.startswith(("train", "valid")):
            raise ConfigError(f"fairseq would take the test set {name} for training data")
    sets = {name: specs for name in ("train", "valid") if (specs := getattr(args, name))} | tests
    if not sets:
        raise ConfigError("give --train, --valid or --test")
    return sets


def _inputs(args: argparse.Namespace) -> Inputs:
    sets = _sets(args)
    hold_out = {name: n for name in ("valid", "test") if (n := getattr(args, f"hold_out_{name}"))}
    for name in hold_out.keys() & sets.keys():
        raise ConfigError(f"--hold-out-{name} contradicts --{name}")
    if "train" not in sets:
        for name in _given(args, (*_CLEANING_OPTIONS, "hold_out_valid", "hold_out_test")):
            raise ConfigError(f"{flag(name)} needs --train")
    tokenized = sets.keys() if args.already_tokenized == [] else set(args.already_tokenized or ())
    for name in tokenized - sets.keys():
        raise ConfigError(f"--already-tokenized {name}: the sets are {', '.join(sets)}")
    pairs = _pairs(args)
    if args.train_only and not (set(args.train_only) < set(pairs) and "train" in sets):
        raise ConfigError("--train-only needs --train, and takes some of --lang-pairs but not all")
    find = find_texts if args.only_source else find_corpora
    corpora = {
        pair: {
            name: find(specs, pair)
            for name, specs in sets.items()
            if name == "train" or pair not in args.train_only
        }
        for pair in pairs
    }
    found = [corpus for named in corpora.values() for group in named.values() for corpus in group]
    if args.columns and all(len(corpus) > 1 for corpus in found):
        raise ConfigError("--columns is for tables, and every corpus is a pair of files")
    if args.only_source and len(args.columns or ()) > 1:
        raise ConfigError("with --only-source, --columns takes one column")
    if not args.only_source and len(args.columns or ()) == 1:
        raise ConfigError("--columns takes the source's and the target's, such as 2,1 or en,de")
    reading = Reading(args.columns or (), args.encoding)
    limits = Limits(**_given(args, _CLEANING_OPTIONS))
    return Inputs(
        corpora,
        reading,
        limits,
        hold_out,
        frozenset(tokenized),
        frozenset(args.train_only),
        args.only_source,
    )
