"""Splitting subwords at random, into smaller ones of the same dictionary."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary, FairseqDataset
from torch import Tensor

from ..models.token_stack import is_text

_GOES_ON, _BEGINS_WORD = "@@", "\u2581"


class Splits:
    """Each way to write a token as two others. Whole words have none."""

    def __init__(self, dictionary: Dictionary) -> None:
        ways = list(_halves(dictionary))
        self._counts = np.array([len(own) for own in ways])
        self._starts = self._counts.cumsum() - self._counts
        self.halves = np.array([way for own in ways for way in own], np.int32).reshape(-1, 2)

    def apply(self, text: "Text", rate: float, draws: np.random.Generator) -> "Text":
        """Each token is split with that chance, and then each of its halves."""
        tokens, ends, is_new = text.tokens, text.ends, np.ones(len(text.tokens), bool)
        while is_new.any():
            is_chosen = is_new & (self._counts > 0)[tokens]
            is_chosen[is_chosen] = draws.random(is_chosen.sum()) < rate
            whole, copies = tokens[is_chosen], is_chosen + 1
            ways = self._starts[whole] + draws.integers(self._counts[whole])
            tokens, is_new = tokens.repeat(copies), is_chosen.repeat(copies)
            tokens[is_new], ends = self.halves[ways].ravel(), copies.cumsum()[ends - 1]
        return Text(tokens, ends)


def _halves(dictionary: Dictionary) -> Iterator[list[tuple[int, int]]]:
    """subword-nmt marks a piece after which its word goes on, and SentencePiece a word's first."""
    known = {s: i for i, s in enumerate(dictionary.symbols) if is_text(dictionary, i)}
    is_sentencepiece = sum(s.startswith(_BEGINS_WORD) - s.endswith(_GOES_ON) for s in known) > 0
    mark = "" if is_sentencepiece else _GOES_ON
    for symbol in dictionary.symbols:
        length = len(symbol.removesuffix(mark)) if symbol in known else 0
        ways = ((symbol[:cut] + mark, symbol[cut:]) for cut in range(1, length))
        yield [(known[a], known[b]) for a, b in ways if a in known and b in known]


class Text(FairseqDataset):
    """One side of a corpus in memory. Its sentences lie end to end in `tokens`, up to `ends`."""

    def __init__(self, tokens: np.ndarray, ends: np.ndarray) -> None:
        self.tokens, self.ends, self.sizes = tokens, ends, np.diff(ends, prepend=0)

    @classmethod
    def read(cls, sentences: Any, sizes: np.ndarray) -> "Text":
        if getattr(sentences, "supports_prefetch", False):
            sentences.prefetch(range(len(sizes)))
        ends = sizes.cumsum(dtype=np.int64)
        tokens = np.empty(ends[-1], np.int32)
        for index, (start, end) in enumerate(pairwise([0, *ends])):
            tokens[start:end] = sentences[index].numpy()
        return cls(tokens, ends)

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: int) -> Tensor:
        end = self.ends[index]
        return torch.from_numpy(self.tokens[end - self.sizes[index] : end]).long()
