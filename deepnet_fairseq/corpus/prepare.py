"""Raw text in, a fairseq data folder out."""

import logging
import shutil
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fairseq.data import Dictionary

from ..files import require_unused, staged
from .binarize import binarize, lines_longer_than
from .folder import DataFolder, Manifest, write_raw
from .lines import Row
from .splits import Inputs, Split, make_splits
from .subwords import SubwordModel
from .text import normalize, own_lines
from .vetting import vet_splits
from .vocabulary import (
    Vocabulary,
    start_folder,
    vet_dictionaries,
    vet_learned_size,
    write_dictionaries,
)
from .words import Tokenizer
from .workers import map_batches

logger = logging.getLogger(__name__)

# fairseq's default for --max-source-positions and --max-target-positions.
_MAX_POSITIONS = 1024


@dataclass(frozen=True)
class _Text:
    """One language of one split, in a scratch file that each stage rewrites."""

    split: Split
    language: str
    path: Path


def prepare(
    inputs: Inputs, vocabulary: Vocabulary | DataFolder, out: Path, workers: int
) -> Manifest:
    """Write the folder `out`, with a new vocabulary, a user's own, or another folder's."""
    require_unused(out)
    _warn_of_no_validation(inputs)
    languages = list(dict.fromkeys(language for pair in inputs.corpora for language in pair))
    with staged(out) as path:
        scratch = path / "scratch"
        scratch.mkdir(parents=True)
        folder = start_folder(path, languages, vocabulary)
        splits, training = make_splits(inputs, scratch, workers)
        texts = [text for split in splits for text in _write_words(split, folder, scratch, workers)]
        if isinstance(vocabulary, Vocabulary) and not vocabulary.models:
            _learn_models(folder, texts, vocabulary.size)
        vet_splits(splits, folder)
        counts = _segment(folder, texts, workers)
        if isinstance(vocabulary, Vocabulary) and not vocabulary.dictionaries:
            write_dictionaries(folder, counts, vocabulary)
        _binarize(folder, texts, workers)
        if isinstance(vocabulary, Vocabulary) and vocabulary.dictionaries:
            vet_dictionaries(folder.manifest)
        elif isinstance(vocabulary, Vocabulary) and not vocabulary.models:
            vet_learned_size(folder.manifest)
        for pair, pairs in training.items():
            report = {"read": pairs.read, **pairs.dropped, "kept": len(pairs)}
            folder.manifest.pairs["-".join(pair)]["cleaning"] = report
        for split in splits:
            if len(split.pair) == 1:
                shutil.copyfile(folder.dictionary_path(split.pair[0]), path / "dict.txt")
            # Text to back-translate is kept too, as the other side of the pairs to come.
            elif split.name != "train" or split.only_source:
                write_raw(path, split.stem, split.rows())
                _warn_of_long_lines(split, path)
        shutil.rmtree(scratch)
        folder.save_manifest()
    return folder.manifest


def _warn_of_no_validation(inputs: Inputs) -> None:
    sets = {*inputs.hold_out, *(name for named in inputs.corpora.values() for name in named)}
    is_to_translate = inputs.only_source and all(len(pair) == 2 for pair in inputs.corpora)
    if "train" in sets and "valid" not in sets and not is_to_translate:
        logger.warning(
            "there is no validation set, and fairseq-train needs one; add --valid CORPUS or "
            "--hold-out-valid N"
        )


def _warn_of_long_lines(split: Split, folder: Path) -> None:
    """Only training data is cleaned, so nothing has dropped them."""
    sides = (folder / split.prefix(language) for language in split.languages)
    if long := {line for side in sides for line in lines_longer_than(_MAX_POSITIONS, side)}:
        logger.warning(
            f"{split.stem} has {len(long)} line(s) of over {_MAX_POSITIONS:,} tokens, first line "
            f"{min(long)}, which fairseq's commands refuse by default; shorten them, or give "
            "those commands --skip-invalid-size-inputs-valid-test"
        )


def _tokenize(tokenizers: list[Tokenizer], is_raw: bool, rows: list[Row]) -> list[bytes]:
    return [
        "".join(
            tokenizer.split(normalize(row[side]) if is_raw else row[side]) + "\n" for row in rows
        ).encode()
        for side, tokenizer in enumerate(tokenizers)
    ]


def _write_words(split: Split, folder: DataFolder, scratch: Path, workers: int) -> list[_Text]:
    tokenizers = [folder.tokenizer(code, split.tokenized) for code in split.languages]
    tokenize = partial(_tokenize, tokenizers, split.name != "train")
    texts = [_Text(split, code, scratch / split.prefix(code)) for code in split.languages]
    split_words = folder.tokenizes and not split.tokenized
    label = f"{'tokenising' if split_words else 'writing'} {split.stem}"
    with ExitStack() as stack:
        files = [stack.enter_context(text.path.open("wb")) for text in texts]
        for sides in map_batches(tokenize, split.rows(), workers, label, split.size):
            for file, side in zip(files, sides, strict=True):
                file.write(side)
    return texts


def _learn_models(folder: DataFolder, texts: list[_Text], size: int) -> None:
    by_model = defaultdict(list)
    for text in texts:
        if text.split.name == "train":
            by_model[folder.model_path(text.language)].append(text.path)
    for model_path, paths in by_model.items():
        logger.info(f"learning {model_path.name}")
        folder.model_type.learn(paths, size, model_path)


def _encode(model: SubwordModel, lines: list[str]) -> tuple[bytes, Counter[str]]:
    pieces = "".join(model.encode(line[:-1]) + "\n" for line in lines)
    return pieces.encode(), Counter(pieces.split())


def _segment(folder: DataFolder, texts: list[_Text], workers: int) -> dict[str, Counter[str]]:
    """Replace each text by its pieces. Returns each language's piece counts in training."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for text in texts:
        encode = partial(_encode, folder.model(text.language))
        lines, label = own_lines(text.path), f"segmenting {text.path.name}"
        with staged(text.path) as segmented, segmented.open("wb") as output:
            for pieces, found in map_batches(encode, lines, workers, label, text.split.size):
                output.write(pieces)
                if text.split.name == "train":
                    counts[text.language].update(found)
    return counts


def _binarize(folder: DataFolder, texts: list[_Text], workers: int) -> None:
    for text in texts:
        split = text.split
        dictionary = Dictionary.load(str(folder.dictionary_path(text.language)))
        prefix = folder.path / text.path.name
        tokens, unknown = binarize(own_lines(text.path), split.size, dictionary, prefix, workers)
        text.path.unlink()
        folder.manifest.count(split.pair, split.name, split.size, tokens, unknown)
