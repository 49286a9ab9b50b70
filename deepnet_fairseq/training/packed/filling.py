"""Batches that fill the rows of a GPU's packed step.

fairseq's batches count padding, and give both sides the longer one's room, so a fifth of the rows
would stay empty. These count real tokens, and each side has rows for its share of them.
"""

from typing import Any, NamedTuple

import numpy as np

from .batch import capacity


class Filling(NamedTuple):
    """`rows` are the encoder's and the decoder's, and `share` of them all hold a token."""

    batches: list[np.ndarray]
    rows: tuple[int, int]
    share: float


def has_sizes(dataset: Any) -> bool:
    """Whether it tells the lengths of each pair's two sides."""
    return np.shape(getattr(dataset, "sizes", 0))[1:] == (2,)


def fill(
    sizes: np.ndarray, indices: np.ndarray, max_tokens: int, max_sentences: int | None, seed: int
) -> Filling:
    """`sizes` is (pairs, 2), of which `indices` are used. None may be above `max_tokens`."""
    indices = np.random.default_rng(seed).permutation(indices)
    # By length, so that the plain model can take these batches too. Sorting by one side would
    # leave the other with too few tokens in some batches, and too many in others.
    indices = indices[np.argsort(sizes[indices].sum(1), kind="stable")]
    lengths = np.ascontiguousarray(sizes[indices].T, dtype=np.int64)
    ends = np.pad(lengths.cumsum(1), ((0, 0), (1, 0)))
    totals = ends[:, -1]
    shares = np.ceil(max_tokens * totals / max(1, totals.max()))
    wanted = np.maximum(shares, lengths.max(1, initial=1))
    rows = capacity(int(wanted[0])), capacity(int(wanted[1]))
    batches, start = [], 0
    while start < len(indices):
        fitting = (
            np.searchsorted(side, side[start] + min(room, max_tokens), "right") - 1
            for side, room in zip(ends, rows, strict=True)
        )
        end = max(start + 1, min(*fitting, start + (max_sentences or len(indices))))
        batches.append(indices[start:end])
        start = end
    return Filling(batches, rows, totals.sum() / max(1, len(batches) * sum(rows)))
