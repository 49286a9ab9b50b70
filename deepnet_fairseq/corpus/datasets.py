"""Finding and reading the sets that `fairseq-preprocess` has binarised."""

import re
import struct
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from fairseq.data import Dictionary, indexed_dataset

from ..errors import ConfigError, DataError
from .sources import Pair
from .workers import progress

_INDEX = re.compile(r"([\w-]+)(?:\.(\w+)-(\w+)\.(\2|\3))?\.idx")
_IDS_AT_A_TIME = 1 << 24
# Stands for <unk> in restored text: one character that is again unknown, and matches no word.
LOST = "\ufffd"


def _require_mappable(prefix: Path) -> None:
    """fairseq's destructors print tracebacks after a dataset has failed to open."""
    index = Path(f"{prefix}.idx")
    # A header of 26 bytes ends in the number of sentences, each of which then takes 12.
    (sentences,) = np.fromfile(index, "<u8", count=1, offset=18)
    if index.stat().st_size < 26 + 12 * int(sentences) or not Path(f"{prefix}.bin").stat().st_size:
        raise ValueError(prefix)


class BinarizedText:
    """One language of one set."""

    def __init__(self, prefix: Path, dictionary: Dictionary) -> None:
        self.prefix, self.dictionary = prefix, dictionary
        try:
            is_mapped = indexed_dataset.infer_dataset_impl(str(prefix)) == "mmap"
            if is_mapped:
                _require_mappable(prefix)
            self.format = "mmap" if is_mapped else "lazy"
            self._dataset = indexed_dataset.make_dataset(
                str(prefix), self.format, fix_lua_indexing=True
            )
            self.tokens = int(self._dataset.sizes.sum(dtype=np.int64))
            dtype = (self._dataset._index if is_mapped else self._dataset).dtype
            self._ids = np.memmap(f"{prefix}.bin", dtype, "r", shape=self.tokens)
        except (AssertionError, AttributeError, ValueError, struct.error):
            raise DataError(f"{prefix}.bin or .idx is missing, empty or damaged") from None
        # The older format counts ids from 1.
        self._first_id = 0 if is_mapped else 1

    def __len__(self) -> int:
        return len(self._dataset)

    @property
    def longest(self) -> int:
        """In tokens."""
        return int(self._dataset.sizes.max())

    def count_unknown(self) -> int:
        """Also refuses an id that the dictionary lacks."""
        unknown = 0
        with progress(f"reading {self.prefix.name}", self.tokens, " tokens") as bar:
            for start in range(0, self.tokens, _IDS_AT_A_TIME):
                ids = self._ids[start : start + _IDS_AT_A_TIME] - self._first_id
                if ids.max() >= len(self.dictionary):
                    raise DataError(
                        f"{self.prefix}.bin has the id {ids.max()}, and its dictionary only "
                        f"{len(self.dictionary)} tokens; put back the one that it was made with"
                    )
                unknown += int((ids == self.dictionary.unk()).sum())
                bar.update(len(ids))
        return unknown

    def pieces(self, index: int) -> str:
        ids, known = self._dataset[index].tolist(), self.dictionary
        return " ".join(LOST if i == known.unk() else known[i] for i in ids if i != known.eos())

    def sample(self, size: int) -> list[int]:
        """At most `size` indices, from all over the text."""
        return list(range(0, len(self), -(-len(self) // size)))


@dataclass(frozen=True)
class BinarizedSet:
    """A set such as valid1.en-de. One from --only-source has a single side."""

    name: str
    pair: Pair
    sides: dict[str, BinarizedText]

    @property
    def stem(self) -> str:
        return f"{self.name}.{'-'.join(self.pair)}"

    def __len__(self) -> int:
        return len(next(iter(self.sides.values())))


def find_prefixes(folder: Path, language: str | None) -> dict[tuple[str, Pair], dict[str, Path]]:
    """For each set's name and pair, its sides. `language` is that of files that name none."""
    found: dict[tuple[str, Pair], dict[str, Path]] = defaultdict(dict)
    matches = [m for path in sorted(folder.glob("*.idx")) if (m := _INDEX.fullmatch(path.name))]
    if language and matches and all(match[2] for match in matches):
        raise ConfigError("--source-lang is for files that name no language, such as train.idx")
    for match in matches:
        name, source, target, side = match.groups()
        if not (side := side or language):
            raise ConfigError(f"{match[0]} names no language; give it with --source-lang")
        found[name, (source, target) if source else (side,)][side] = folder / match[0][:-4]
    return found


def find_dictionaries(folder: Path, language: str | None) -> dict[str, Path]:
    """By language, in a folder without sets. `language` is that of dict.txt."""
    named = (re.fullmatch(r"dict\.(\w+)\.txt", path.name) for path in sorted(folder.glob("*")))
    files = {match[1]: folder / match[0] for match in named if match}
    if files and language:
        raise ConfigError("--source-lang is for files that name no language, such as dict.txt")
    if files or not (shared := folder / "dict.txt").is_file():
        return files
    if not language:
        raise ConfigError(
            f"{shared} names no language; give it with --source-lang, or for translation copy the "
            "file to dict.LANG.txt for each language"
        )
    return {language: shared}


def open_set(
    name: str, pair: Pair, prefixes: dict[str, Path], dictionaries: dict[str, Dictionary]
) -> BinarizedSet:
    if pair[0] not in prefixes:
        raise DataError(f"{prefixes[pair[1]]}.idx has no {pair[0]} side beside it")
    sides = {
        code: BinarizedText(prefixes[code], dictionaries[code]) for code in pair if code in prefixes
    }
    if len(set(map(len, sides.values()))) > 1:
        sizes = ", ".join(f"{side.prefix} has {len(side)}" for side in sides.values())
        raise DataError(f"the numbers of sentences differ: {sizes}")
    return BinarizedSet(name, pair, sides)
