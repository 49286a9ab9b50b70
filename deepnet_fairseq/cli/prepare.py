"""Turn raw parallel text into a fairseq data folder."""

import argparse
import re
from pathlib import Path
from typing import Any

from ..corpus import locations
from ..corpus.cleaning import Limits
from ..corpus.folder import DataFolder, Manifest
from ..corpus.prepare import Vocabulary, prepare
from ..corpus.sources import Pair, Reading, find_corpora
from ..corpus.splits import Inputs
from ..corpus.subwords import SUBWORD_MODELS
from ..corpus.workers import available_cores
from ..errors import ConfigError
from ..models.config import flag
from .options import add_encoding, add_output, columns, language, positive

_VOCABULARY_OPTIONS = (
    "subword",
    "vocab_size",
    "separate_vocabularies",
    "lowercase",
    "thresholdsrc",
    "thresholdtgt",
)
_CLEANING_OPTIONS = ("max_length", "max_ratio", "keep_duplicates")
_NAMED = re.compile(r"([\w-]+)=(.+)", re.S)


def _pair(text: str) -> Pair:
    if text.count("-") != 1:
        raise argparse.ArgumentTypeError(f"{text} is not a pair such as de-en")
    source, target = map(language, text.split("-"))
    return source, target


def _columns(text: str) -> tuple[str | int, ...]:
    if len(given := columns(text)) < 2:
        raise argparse.ArgumentTypeError("give the source's and the target's, such as 2,1 or en,de")
    return given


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
    corpora: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("--source-lang", "-s", type=language)
    add("--target-lang", "-t", type=language)
    add("--lang-pairs", type=_pair, nargs="+", help="instead: each replaces {pair} in the paths")
    add("--train-only", type=_pair, nargs="+", default=[], help="pairs without --valid or --test")
    add("--train", metavar="CORPUS", **corpora)
    add("--valid", metavar="CORPUS", **corpora)
    add("--test", metavar="[NAME=]CORPUS", **corpora)
    add("--hold-out-valid", type=positive, metavar="N", help="take N pairs out of --train")
    add("--hold-out-test", type=positive, metavar="N", help="take N pairs out of --train")
    add(
        "--columns",
        type=_columns,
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

    add = parser.add_argument_group("vocabulary").add_argument
    add("--subword", choices=SUBWORD_MODELS, help=f"default: {Vocabulary.subword}")
    add("--vocab-size", type=positive, help=f"pieces, or BPE merges; default: {Vocabulary.size}")
    add("--separate-vocabularies", action="store_true", help="one for each language")
    add("--lowercase", action="store_true", help="lower-case all text but the raw references")
    add("--thresholdsrc", type=positive, metavar="N", help="rarer pieces become <unk>")
    add("--thresholdtgt", type=positive, metavar="N", help="likewise, in a separate target one")
    add("--reuse", type=Path, metavar="DATA", help="take all of that from another data folder")

    add = parser.add_argument_group("cleaning, of training data only").add_argument
    add("--max-length", type=positive, help=f"in words; default: {Limits.max_length}")
    add("--max-ratio", type=_ratio, help=f"of the two lengths; default: {Limits.max_ratio}")
    add("--keep-duplicates", action="store_true")


def run(args: argparse.Namespace) -> None:
    vocabulary = _vocabulary(args)
    subword = (
        vocabulary.subword if isinstance(vocabulary, Vocabulary) else vocabulary.manifest.subword
    )
    if args.already_tokenized is not None and not SUBWORD_MODELS[subword].needs_words:
        raise ConfigError("--already-tokenized goes with subword-nmt; SentencePiece takes any text")
    _report(prepare(_inputs(args), vocabulary, args.out, args.workers or available_cores()))


def _given(args: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name)}


def _vocabulary(args: argparse.Namespace) -> Vocabulary | DataFolder:
    if args.reuse:
        for name in _given(args, _VOCABULARY_OPTIONS):
            raise ConfigError(f"{flag(name)} contradicts --reuse, which fixes the vocabulary")
        return DataFolder.open(args.reuse)
    if not args.train:
        raise ConfigError("give --train to learn a vocabulary from, or --reuse DATA")
    if args.thresholdtgt and not args.separate_vocabularies:
        raise ConfigError("--thresholdtgt needs --separate-vocabularies; use --thresholdsrc")
    if args.lang_pairs and args.separate_vocabularies:
        raise ConfigError("--separate-vocabularies contradicts --lang-pairs, which share one")
    return Vocabulary(
        subword=args.subword or Vocabulary.subword,
        size=args.vocab_size or Vocabulary.size,
        joint=not args.separate_vocabularies,
        lowercase=args.lowercase,
        thresholds=(args.thresholdsrc or 0, args.thresholdtgt or 0),
    )


def _pairs(args: argparse.Namespace) -> list[Pair]:
    single = args.source_lang, args.target_lang
    if any(single) if args.lang_pairs else not all(single):
        raise ConfigError("give both --source-lang and --target-lang, or else --lang-pairs")
    pairs = args.lang_pairs or [single]
    for source, target in pairs:
        if source == target:
            raise ConfigError(f"both languages are {source}; name them apart, as {source}_in")
    return pairs


def _sets(args: argparse.Namespace) -> dict[str, list[str]]:
    """Each set's corpus specs. A test set's name holds until the next name."""
    sets = {name: specs for name in ("train", "valid") if (specs := getattr(args, name))}
    name = "test"
    for spec in args.test:
        if (named := _NAMED.fullmatch(spec)) and not locations.exists(Path(spec)):
            name, spec = named.groups()
            if name.startswith(("train", "valid")):
                raise ConfigError(f"fairseq would take the test set {name} for training data")
        sets.setdefault(name, []).append(spec)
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
    corpora = {
        pair: {
            name: find_corpora(specs, pair)
            for name, specs in sets.items()
            if name == "train" or pair not in args.train_only
        }
        for pair in pairs
    }
    found = [corpus for named in corpora.values() for group in named.values() for corpus in group]
    if args.columns and all(len(corpus) > 1 for corpus in found):
        raise ConfigError("--columns is for tables, and every corpus is a pair of files")
    reading = Reading(args.columns or (), args.encoding)
    limits = Limits(**_given(args, _CLEANING_OPTIONS))
    return Inputs(
        corpora, reading, limits, hold_out, frozenset(tokenized), frozenset(args.train_only)
    )


def _report(manifest: Manifest) -> None:
    for pair, facts in manifest.pairs.items():
        if "cleaning" in facts:
            print(f"{pair} training pairs read, dropped by each rule, and kept:")
            for rule, count in facts["cleaning"].items():
                print(f"  {rule:<10}{count:>12}")
        for name, sizes in facts["splits"].items():
            tokens = sum(sizes["tokens"])
            print(
                f"{pair} {name}: {sizes['pairs']} pairs, {tokens} tokens, "
                f"{sum(sizes['unknown']) / tokens:.2%} unknown"
            )
