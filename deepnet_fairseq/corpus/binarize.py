"""Segmented text to fairseq's dictionaries and datasets, through fairseq's own classes.

The files equal those of `fairseq-preprocess`, which shows no progress and reads the text twice.
"""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from fairseq.data import Dictionary, indexed_dataset

from .workers import map_batches


def build_dictionary(counts: Counter[str], threshold: int) -> Dictionary:
    """The pieces seen at least `threshold` times, most frequent first."""
    dictionary = Dictionary()
    for piece, count in counts.items():
        dictionary.add_symbol(piece, count)
    dictionary.finalize(threshold=threshold)
    return dictionary


def piece_ids(dictionary: Dictionary, pieces: str) -> list[int]:
    """Without the end-of-sentence id. Text that spells "<pad>" or "</s>" is an unknown word."""
    find, unknown = dictionary.indices.get, dictionary.unk()
    first_ordinary = dictionary.nspecial
    return [i if (i := find(piece, -1)) >= first_ordinary else unknown for piece in pieces.split()]


def _batch_ids(dictionary: Dictionary, lines: list[str]) -> tuple[np.ndarray, list[int]]:
    sentences = [[*piece_ids(dictionary, line), dictionary.eos()] for line in lines]
    ids = np.array([i for sentence in sentences for i in sentence], dtype=np.int32)
    return ids, [len(sentence) for sentence in sentences]


def binarize(
    lines: Iterable[str],
    size: int,
    dictionary: Dictionary,
    prefix: Path,
    workers: int,
    kind: str = "mmap",
) -> tuple[int, int]:
    """Write `prefix`.bin and .idx in a --dataset-impl. Returns the tokens, and those unknown."""
    builder = indexed_dataset.make_builder(f"{prefix}.bin", kind, vocab_size=len(dictionary))
    tokens = unknown = 0
    to_ids = partial(_batch_ids, dictionary)
    for ids, lengths in map_batches(to_ids, lines, workers, f"binarising {prefix.name}", size):
        for sentence in torch.from_numpy(ids).split(lengths):
            builder.add_item(sentence)
        tokens += len(ids)
        unknown += int((ids == dictionary.unk()).sum())
    builder.finalize(f"{prefix}.idx")
    return tokens, unknown


def lines_longer_than(limit: int, prefix: Path) -> list[int]:
    """Their numbers in a binarised text, from 1. As in fairseq, the end of a sentence counts."""
    # The sizes are a view of a file that is unmapped when the dataset goes, so it needs a name.
    dataset = indexed_dataset.MMapIndexedDataset(str(prefix))
    return [int(index) + 1 for index in np.flatnonzero(dataset.sizes > limit)]
