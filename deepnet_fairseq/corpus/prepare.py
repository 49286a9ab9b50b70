"""Raw parallel text in, a fairseq data folder out."""

import logging
import shutil
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fairseq.data import Dictionary

from ..errors import DataError
from ..files import staged
from .binarize import binarize, build_dictionary, lines_longer_than
from .folder import DataFolder, Manifest
from .lines import Row
from .splits import Inputs, Split, make_splits
from .subwords import SubwordModel
from .text import normalize, on_one_line
from .vetting import vet_splits
from .words import Tokenizer
from .workers import map_batches

logger = logging.getLogger(__name__)

# fairseq's default for --max-source-positions and --max-target-positions.
_MAX_POSITIONS = 1024


@dataclass(frozen=True)
class Vocabulary:
    """How to learn a new subword model and dictionary."""

    subword: str = "sentencepiece"
    size: int = 8000
    joint: bool = True
    lowercase: bool = False
    # The fewest occurrences that keep a piece in the source's and the target's dictionary.
    thresholds: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class _Text:
    """One language of one split, in a scratch file that each stage rewrites."""

    split: Split
    language: str
    path: Path


def prepare(
    inputs: Inputs, vocabulary: Vocabulary | DataFolder, out: Path, workers: int
) -> Manifest:
    """Write the folder `out`, learning a vocabulary or reusing that of another folder."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise DataError(f"{out} already exists; remove it or choose another --out")
    _warn_of_no_validation(inputs)
    languages = list(dict.fromkeys(language for pair in inputs.corpora for language in pair))
    with staged(out) as path:
        scratch = path / "scratch"
        scratch.mkdir(parents=True)
        folder = _start_folder(path, languages, vocabulary)
        splits, training = make_splits(inputs, scratch, workers)
        texts = [text for split in splits for text in _write_words(split, folder, scratch, workers)]
        if isinstance(vocabulary, Vocabulary):
            _learn_models(folder, texts, vocabulary.size)
        vet_splits(splits, folder)
        counts = _segment(folder, texts, workers)
        if isinstance(vocabulary, Vocabulary):
            _write_dictionaries(folder, counts, vocabulary)
        _binarize(folder, texts, workers)
        for pair, pairs in training.items():
            report = {"read": pairs.read, **pairs.dropped, "kept": len(pairs)}
            folder.manifest.pairs["-".join(pair)]["cleaning"] = report
        for split in splits:
            if split.name != "train":
                _keep_raw(split, path / "raw")
                _warn_of_long_lines(split, path)
        shutil.rmtree(scratch)
        folder.save_manifest()
    return folder.manifest


def _warn_of_no_validation(inputs: Inputs) -> None:
    sets = {*inputs.hold_out, *(name for named in inputs.corpora.values() for name in named)}
    if "train" in sets and "valid" not in sets:
        logger.warning(
            "there is no validation set, and fairseq-train needs one; add --valid CORPUS or "
            "--hold-out-valid N"
        )


def _warn_of_long_lines(split: Split, folder: Path) -> None:
    """Only training data is cleaned, so nothing has dropped them."""
    sides = (folder / f"{split.stem}.{language}" for language in split.pair)
    if long := {line for side in sides for line in lines_longer_than(_MAX_POSITIONS, side)}:
        logger.warning(
            f"{split.stem} has {len(long)} line(s) of over {_MAX_POSITIONS:,} tokens, first line "
            f"{min(long)}, which fairseq's commands refuse by default; shorten them, or give "
            "those commands --skip-invalid-size-inputs-valid-test"
        )


def _start_folder(path: Path, languages: list[str], source: Vocabulary | DataFolder) -> DataFolder:
    if isinstance(source, Vocabulary):
        return DataFolder(path, Manifest(source.subword, source.joint, source.lowercase, languages))
    every = list(dict.fromkeys(source.manifest.languages + languages))
    folder = DataFolder(path, replace(source.manifest, languages=every, pairs={}, train_tokens=0))
    for language in every:
        shutil.copyfile(source.model_path(language), folder.model_path(language))
        shutil.copyfile(source.dictionary_path(language), folder.dictionary_path(language))
    return folder


def _tokenize(tokenizers: list[Tokenizer], is_raw: bool, rows: list[Row]) -> list[bytes]:
    return [
        "".join(
            tokenizer.split(normalize(row[side]) if is_raw else row[side]) + "\n" for row in rows
        ).encode()
        for side, tokenizer in enumerate(tokenizers)
    ]


def _write_words(split: Split, folder: DataFolder, scratch: Path, workers: int) -> list[_Text]:
    split_words = folder.model_type.needs_words and not split.tokenized
    tokenizers = [Tokenizer(code, split_words, folder.manifest.lowercase) for code in split.pair]
    tokenize = partial(_tokenize, tokenizers, split.name != "train")
    texts = [_Text(split, code, scratch / f"{split.stem}.{code}") for code in split.pair]
    label = f"{'tokenising' if split_words else 'writing'} {split.stem}"
    with texts[0].path.open("wb") as source_file, texts[1].path.open("wb") as target_file:
        for source, target in map_batches(tokenize, split.rows(), workers, label, split.size):
            source_file.write(source)
            target_file.write(target)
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
        encode = partial(_encode, folder.model_type(folder.model_path(text.language)))
        label = f"segmenting {text.path.name}"
        with (
            staged(text.path) as segmented,
            segmented.open("wb") as output,
            text.path.open(encoding="utf-8", newline="\n") as lines,
        ):
            for pieces, found in map_batches(encode, lines, workers, label, text.split.size):
                output.write(pieces)
                if text.split.name == "train":
                    counts[text.language].update(found)
    return counts


def _write_dictionaries(
    folder: DataFolder, counts: dict[str, Counter[str]], vocabulary: Vocabulary
) -> None:
    joint = build_dictionary(sum(counts.values(), Counter()), vocabulary.thresholds[0])
    for index, language in enumerate(folder.manifest.languages):
        threshold = vocabulary.thresholds[min(index, 1)]
        dictionary = joint if vocabulary.joint else build_dictionary(counts[language], threshold)
        dictionary.save(str(folder.dictionary_path(language)))


def _binarize(folder: DataFolder, texts: list[_Text], workers: int) -> None:
    for text in texts:
        split = text.split
        dictionary = Dictionary.load(str(folder.dictionary_path(text.language)))
        prefix = folder.path / text.path.name
        tokens, unknown = binarize(text.path, split.size, dictionary, prefix, workers)
        text.path.unlink()
        pair = folder.manifest.pairs.setdefault("-".join(split.pair), {"splits": {}})
        sizes = pair["splits"].setdefault(split.name, {"pairs": split.size})
        sizes.setdefault("tokens", []).append(tokens)
        sizes.setdefault("unknown", []).append(unknown)
    trained = [pair["splits"].get("train") for pair in folder.manifest.pairs.values()]
    folder.manifest.train_tokens = sum(max(sizes["tokens"]) for sizes in trained if sizes)


def _keep_raw(split: Split, raw: Path) -> None:
    raw.mkdir(exist_ok=True)
    for index, column in enumerate(zip(*split.rows(), strict=True)):
        suffix = f"ref{index - 1}" if index else "src"
        content = "".join(on_one_line(text) + "\n" for text in column)
        (raw / f"{split.stem}.{suffix}").write_bytes(content.encode())
