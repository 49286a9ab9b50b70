"""From users' corpora to clean training, validation and test splits."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from ..errors import DataError
from .cleaning import Limits, TrainingPairs, sentence_key
from .lines import Row
from .sources import Corpus, Pair, Reading, read_corpus, read_text
from .text import normalize

_HOLD_OUT_SEED = 1
# fairseq's multilingual task needs some validation data for every pair that it trains on.
_TRAIN_ONLY_HOLD_OUT = {"valid": 10}


@dataclass(frozen=True)
class Inputs:
    """The corpora to prepare, and how to read, clean and divide them."""

    # For each language pair, the corpora of "train", "valid" and each test set.
    corpora: dict[Pair, dict[str, list[Corpus]]]
    reading: Reading = Reading()
    limits: Limits = Limits()
    # How many training pairs become "valid" and "test".
    hold_out: dict[str, int] = field(default_factory=dict)
    # The splits whose text is already tokenised.
    tokenized: frozenset[str] = frozenset()
    # The pairs that come without validation and test sets.
    train_only: frozenset[Pair] = frozenset()
    # Whether the corpora are monolingual text in each pair's first language.
    only_source: bool = False


@dataclass(frozen=True)
class Split:
    """One set of one language pair, such as valid.en-de."""

    name: str
    pair: Pair
    size: int
    tokenized: bool
    # Rows of a source and its references. Training rows are normalised and the others raw.
    rows: Callable[[], Iterable[Row]]
    only_source: bool = False

    @property
    def stem(self) -> str:
        return f"{self.name}.{'-'.join(self.pair)}"

    @property
    def languages(self) -> Pair:
        return self.pair[:1] if self.only_source else self.pair

    def prefix(self, language: str) -> str:
        """Of one side's binarised files, where fairseq's tasks look for them."""
        return f"{self.stem}.{language}" if len(self.pair) == 2 else self.name


def make_splits(
    inputs: Inputs, scratch: Path, workers: int
) -> tuple[list[Split], dict[Pair, TrainingPairs]]:
    """No sentence of any validation or test set stays in the training data of any pair."""
    only_source = inputs.only_source

    def fixed(name: str, pair: Pair, rows: list[Row], origin: str) -> Split:
        return Split(name, pair, len(rows), origin in inputs.tokenized, lambda: rows, only_source)

    splits = [
        fixed(name, pair, read_whole(corpora, pair, inputs.reading, only_source), name)
        for pair, named in inputs.corpora.items()
        for name, corpora in named.items()
        if name != "train"
    ]
    taken = {sentence_key(normalize(text)) for s in splits for row in s.rows() for text in row}

    training = {}
    tokenized = "train" in inputs.tokenized
    for pair, named in inputs.corpora.items():
        if "train" in named:
            rows = chain.from_iterable(_training_rows(c, pair, inputs) for c in named["train"])
            training[pair] = TrainingPairs("-".join(pair), rows, inputs.limits, scratch, workers)
            sizes = _TRAIN_ONLY_HOLD_OUT if pair in inputs.train_only else inputs.hold_out
            for name, size in sizes.items():
                held = training[pair].hold_out(size, taken, _HOLD_OUT_SEED)
                splits.append(fixed(name, pair, held, "train"))
    for pair, pairs in training.items():
        pairs.drop_overlap(taken)
        if len(pairs) == 0:
            reasons = ", ".join(f"{rule} {n}" for rule, n in pairs.dropped.items() if n)
            raise DataError(f"cleaning left no training pair of {pairs.name}: {reasons}")
        splits.append(Split("train", pair, len(pairs), tokenized, pairs.rows, only_source))
    return splits, training


def _require_text(rows: Iterator[Row | None], corpus: Corpus) -> Iterator[Row | None]:
    for first in rows:
        return chain([first], rows)
    raise DataError(f"there is no text in {' or '.join(map(str, corpus))}")


def _training_rows(corpus: Corpus, pair: Pair, inputs: Inputs) -> Iterator[Row | None]:
    """Each translation of a source is a pair of its own."""
    read = read_text if inputs.only_source else read_corpus
    for row in _require_text(read(corpus, pair, inputs.reading, strict=False), corpus):
        if row is None or len(row) <= 2:
            yield row
        else:
            yield from ((row[0], target) for target in row[1:])


def read_whole(corpora: list[Corpus], pair: Pair, reading: Reading, only_source: bool) -> list[Row]:
    """A validation or test set, of which no row may be lost."""
    read = read_text if only_source else read_corpus
    rows: list[Row] = []
    for corpus in corpora:
        found = _require_text(read(corpus, pair, reading, strict=True), corpus)
        rows += filter(None, found)
        if len(rows[-1]) != len(rows[0]):
            raise DataError(
                f"{corpus[0]} has {len(rows[-1]) - 1} reference(s) and {corpora[0][0]} has "
                f"{len(rows[0]) - 1}; make them separate test sets with NAME=..."
            )
    return rows
