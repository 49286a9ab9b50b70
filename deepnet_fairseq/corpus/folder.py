"""A prepared data folder: fairseq's files, the subword model, and a manifest of the rest."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from itertools import permutations
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import DataError
from ..files import read_versioned, write_json
from .subwords import SUBWORD_MODELS, WHOLE_WORDS, SubwordModel
from .text import normalize, on_one_line, starts_unspaced
from .words import Splitting, Tokenizer

FORMAT_VERSION = 3
MANIFEST = "deepnet.json"
# The option of a `Splitting` that format 2 lacks.
_LATER = "normalizes_punctuation"


def is_training_set(name: str) -> bool:
    """fairseq trains on train1, train2 and so on together with train."""
    return name.rstrip("0123456789") == "train"


@dataclass
class Manifest:
    """The contents of deepnet.json: how the text was segmented, and how much there is."""

    subword: str
    # Whether all languages have one subword model.
    joint: bool
    lowercase: bool
    languages: list[str]
    # For each "source-target": its "splits" with their sizes, and its "cleaning" counts.
    # A language model's text is under its one language.
    pairs: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The longer side's tokens, summed over the pairs.
    train_tokens: int = 0
    # The `Splitting` of each language that has another than its subword model implies.
    tokenizers: dict[str, dict[str, bool]] = field(default_factory=dict)
    # The checksums of the files that `deepnet adopt` added. None if `prepare` made the folder.
    adopted: dict[str, str] | None = None

    @property
    def format(self) -> int:
        """The lowest that can hold it, as runs and comparisons record the file's content."""
        if self.subword == WHOLE_WORDS or any(_LATER in own for own in self.tokenizers.values()):
            return 3
        return 2 if self.tokenizers or self.adopted is not None else 1

    @property
    def directions(self) -> list[str]:
        """Those of its sets. With only dictionaries, it serves a model of any."""
        return list(self.pairs or map("-".join, permutations(self.languages, 2))) or self.languages

    def stored(self) -> dict[str, Any]:
        """The fields that its format has."""
        later = ("tokenizers", "adopted") if self.format == 1 else ()
        return {name: value for name, value in asdict(self).items() if name not in later}

    def count(self, pair: Iterable[str], name: str, size: int, tokens: int, unknown: int) -> None:
        """Enter the next side of a set."""
        splits = self.pairs.setdefault("-".join(pair), {"splits": {}})["splits"]
        sizes = splits.setdefault(name, {"pairs": size, "tokens": [], "unknown": []})
        if is_training_set(name):
            self.train_tokens += max(0, tokens - max(sizes["tokens"], default=0))
        sizes["tokens"].append(tokens)
        sizes["unknown"].append(unknown)

    def without_raw_text(self) -> dict[str, Any]:
        """All but what changes when an adopted folder is given its raw sets."""
        facts = self.stored()
        facts.pop("adopted", None)
        for pair in facts["pairs"].values():
            for sizes in pair["splits"].values():
                sizes.pop("restored", None)
        return facts

    def set_splitting(self, language: str, splitting: Splitting) -> None:
        if splitting != Splitting(SUBWORD_MODELS[self.subword].needs_words):
            self.tokenizers[language] = asdict(splitting)
            if not splitting.normalizes_punctuation:
                del self.tokenizers[language][_LATER]


class Segmenter:
    """One language's way from raw text to pieces, and back."""

    def __init__(self, model: SubwordModel, words: Tokenizer) -> None:
        self._model, self._words = model, words

    def encode(self, sentence: str) -> str:
        return self._model.encode(self._words.split(normalize(sentence)))

    def encode_phrase(self, phrase: str) -> str:
        """As it would stand inside a sentence. SentencePiece puts a space before any text."""
        pieces = self.encode(phrase)
        return pieces.removeprefix("\u2581") if starts_unspaced(phrase.lstrip()) else pieces

    def decode(self, pieces: str) -> str:
        return self._words.join(self._model.decode(pieces))


@dataclass
class DataFolder:
    """The output of `deepnet prepare` or `adopt`, which knows each language's files."""

    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> "DataFolder":
        file = path / MANIFEST
        if not file.is_file():
            remedy = "make the folder with `deepnet prepare`"
            if any(path.glob("dict*.txt")):
                remedy = f"run `deepnet adopt {path} --subword-model FILE` once"
            raise DataError(f"{path} has no {MANIFEST}; {remedy}")
        return cls(path, read_versioned(file, FORMAT_VERSION, Manifest, DataError))

    def require_sets(self) -> None:
        """An adopted folder may have none."""
        if not self.manifest.pairs:
            raise DataError(
                f"{self.path} has only dictionaries; `deepnet prepare --reuse` makes a folder "
                "with them and your sentences"
            )

    def save_manifest(self) -> None:
        write_json(self.path / MANIFEST, {"format": self.manifest.format, **self.manifest.stored()})

    @property
    def model_type(self) -> type[SubwordModel]:
        return SUBWORD_MODELS[self.manifest.subword]

    def _vocabulary_language(self, language: str) -> str:
        """Any language can use a joint vocabulary, even one that the folder has no text in."""
        if language in self.manifest.languages:
            return language
        dictionaries = map(self.dictionary_path, self.manifest.languages)
        if self.manifest.joint and len({path.read_bytes() for path in dictionaries}) == 1:
            return self.manifest.languages[0]
        known = ", ".join(self.manifest.languages)
        raise DataError(f"{self.path} has vocabularies for {known}, and none for {language}")

    def model_path(self, language: str) -> Path:
        owner = None if self.manifest.joint else self._vocabulary_language(language)
        return self.path / self.model_type.file_name(owner)

    def model(self, language: str) -> SubwordModel:
        return self.model_type(self.model_path(language))

    def dictionary_path(self, language: str) -> Path:
        return self.path / f"dict.{self._vocabulary_language(language)}.txt"

    def splitting(self, language: str) -> Splitting:
        implied = {"splits_words": self.model_type.needs_words}
        return Splitting(**self.manifest.tokenizers.get(language, implied))

    @property
    def tokenizes(self) -> bool:
        """Whether any language's text is split into words before the subword model sees it."""
        return any(self.splitting(language).splits_words for language in self.manifest.languages)

    def tokenizer(self, language: str, tokenized: bool = False) -> Tokenizer:
        splitting = Splitting(splits_words=False) if tokenized else self.splitting(language)
        return Tokenizer(language, splitting, self.manifest.lowercase)

    def segmenter(self, language: str, tokenized: bool = False) -> Segmenter:
        return Segmenter(self.model(language), self.tokenizer(language, tokenized))


def require_sets_if_known(path: Path) -> None:
    """For a command that also takes a bare folder of fairseq's."""
    if (path / MANIFEST).is_file():
        DataFolder.open(path).require_sets()


def write_raw(folder: Path, stem: str, rows: Iterable[tuple[str, ...]]) -> None:
    """A set's source and references, under raw/."""
    (raw := folder / "raw").mkdir(exist_ok=True)
    with ExitStack() as stack:
        files: list[BinaryIO] = []
        for row in rows:
            if not files:
                ends = ["src", *(f"ref{index}" for index in range(len(row) - 1))]
                files = [stack.enter_context((raw / f"{stem}.{end}").open("wb")) for end in ends]
            for file, text in zip(files, row, strict=True):
                file.write(f"{on_one_line(text)}\n".encode())
