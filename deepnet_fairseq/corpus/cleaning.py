"""Dropping bad training pairs, and holding out validation and test sets.

Text waits on disk. Only three 64-bit hashes for each pair are ever held in memory.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from ..errors import DataError
from .lines import Row
from .text import fewest_words, normalize, word_count
from .workers import map_batches

RULES = ("stray_tab", "empty", "too_long", "ratio", "duplicate", "overlap", "held_out")
MAX_TRAINING_CHARACTERS = 10_000


@dataclass(frozen=True)
class Limits:
    """Which training pairs are dropped. Lengths and their ratio are in words."""

    max_length: int = 250
    max_ratio: float = 3.0
    keep_duplicates: bool = False


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def sentence_key(normalized: str) -> int:
    """Equal for sentences that differ only in case or spacing, as tokenised and raw text do."""
    return _hash(normalized.casefold().replace(" ", ""))


def _broken_rule(sides: list[str], limits: Limits) -> str | None:
    if not all(sides):
        return "empty"
    lengths = list(map(word_count, sides))
    shorter, longer = min(lengths), max(lengths)
    if longer > limits.max_length or max(map(len, sides)) > MAX_TRAINING_CHARACTERS:
        return "too_long"
    most = limits.max_ratio * shorter
    return "ratio" if longer > most and max(map(fewest_words, sides)) > most else None


def _filter(limits: Limits, rows: list[Row | None]) -> tuple[str, bytes, Counter[str]]:
    lines, keys = [], []
    dropped: Counter[str] = Counter()
    for row in rows:
        sides = list(map(normalize, row or ()))
        if rule := "stray_tab" if row is None else _broken_rule(sides, limits):
            dropped[rule] += 1
        else:
            lines.append("\t".join(sides) + "\n")
            keys.append((sentence_key(sides[0]), sentence_key(sides[-1]), _hash(lines[-1])))
    return "".join(lines), np.array(keys, dtype=np.uint64).tobytes(), dropped


class TrainingPairs:
    """One language pair's training data while it is being cleaned. It may have only sources."""

    def __init__(
        self, name: str, rows: Iterable[Row | None], limits: Limits, scratch: Path, workers: int
    ) -> None:
        self.name = name
        self.dropped = Counter(dict.fromkeys(RULES, 0))
        self._text_path = scratch / f"screened.{name}"
        self._keys_path = scratch / f"keys.{name}"
        batches = map_batches(partial(_filter, limits), rows, workers, f"reading {name}")
        with self._text_path.open("wb") as text, self._keys_path.open("wb") as keys:
            for lines, key_bytes, dropped in batches:
                text.write(lines.encode())
                keys.write(key_bytes)
                self.dropped.update(dropped)
        hashes = self._keys()[:, 2].copy()
        self._kept = np.ones(len(hashes), dtype=bool)
        self.read = len(hashes) + self.dropped.total()
        if not limits.keep_duplicates:
            repeated = np.ones_like(self._kept)
            repeated[np.unique(hashes, return_index=True)[1]] = False
            self._drop("duplicate", repeated)

    def __len__(self) -> int:
        return int(self._kept.sum())

    def _keys(self) -> np.ndarray:
        """(pairs, 3): the source's key, the target's key and the pair's hash."""
        return np.fromfile(self._keys_path, dtype=np.uint64).reshape(-1, 3)

    def _drop(self, rule: str, matching: np.ndarray) -> None:
        self.dropped[rule] += int((matching & self._kept).sum())
        self._kept &= ~matching

    def _rows(self, chosen: np.ndarray) -> Iterator[Row]:
        with self._text_path.open("rb") as text:
            for line in compress(text, chosen):
                yield tuple(line[:-1].decode().split("\t"))

    def rows(self) -> Iterator[Row]:
        return self._rows(self._kept)

    def hold_out(self, size: int, taken: set[int], seed: int) -> list[Row]:
        """Remove `size` random pairs with no sentence in `taken`, and add their keys to it."""
        keys, chosen, found = self._keys(), np.zeros_like(self._kept), 0
        for index in np.random.default_rng(seed).permutation(np.flatnonzero(self._kept)):
            sentences = set(keys[index, :2].tolist())
            if taken.isdisjoint(sentences):
                taken |= sentences
                chosen[index] = True
                found += 1
                if found == size:
                    self._drop("held_out", chosen)
                    return list(self._rows(chosen))
        raise DataError(
            f"cannot hold out {size} pairs of {self.name}: only {found} have sentences of their own"
        )

    def drop_overlap(self, taken: set[int]) -> None:
        if taken:
            keys, known = self._keys(), np.sort(np.fromiter(taken, dtype=np.uint64))
            for side in (0, 1):
                # np.isin would sort a copy of the whole corpus's keys.
                nearest = known.take(known.searchsorted(keys[:, side]), mode="clip")
                self._drop("overlap", nearest == keys[:, side])
