"""The fixed validation sentences that every measurement is taken on."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from fairseq import utils
from torch import Tensor

from ..errors import DataError

SENTENCES = 128
# This limits a language model, whose "sentences" are long blocks of text.
_MOST_TOKENS = 8192
_TOKENS_A_BATCH = 1024
_SENTENCES_FOR_UNIGRAMS = 4096


@dataclass(frozen=True)
class Batch:
    """`inputs` are the model's. `target` is (batch, length), or None if it holds no tokens."""

    inputs: dict[str, Tensor]
    target: Tensor | None
    # The same inputs, with each source replaced by another sentence.
    mismatched: dict[str, Tensor] | None


class Sample:
    """Up to SENTENCES sentences from all over a loaded `split`, as `batches` on `device`."""

    def __init__(self, task: Any, split: str, model: Any, device: torch.device) -> None:
        dataset = task.dataset(split)
        self.pad = task.target_dictionary.pad()
        indices = _spaced_indices(dataset, SENTENCES)
        indices = dataset.filter_indices_by_size(indices, model.max_positions())[0]
        if len(indices) == 0:
            raise DataError(f"the split {split} has no sentence within the model's length limit")
        tokens = np.cumsum([dataset.num_tokens(index) for index in indices])
        whole = _collated(dataset, indices[: max(2, (tokens <= _MOST_TOKENS).sum())])
        inputs = whole["net_input"]
        rows = torch.arange(len(inputs["src_tokens"]))
        partners = None
        if "prev_output_tokens" in inputs:
            partners = _partners(inputs, task.source_dictionary, task.target_dictionary)
        # A classifier's targets are labels, so it has no token loss.
        predicts_tokens = not getattr(model, "classification_heads", None)
        self.unigram_nll = self._unigram_nll(dataset, whole["target"]) if predicts_tokens else None

        def part(name: str, chosen: Tensor) -> Tensor:
            padded = inputs[name][chosen]
            return padded[:, padded.ne(self.pad).any(0)]

        self.batches = []
        for chosen in rows.split(max(1, _TOKENS_A_BATCH // inputs["src_tokens"].size(1))):
            own = {name: part(name, chosen) for name in inputs if name.endswith("_tokens")}
            own["src_lengths"] = own["src_tokens"].ne(self.pad).sum(1)
            other = target = None
            if partners is not None:
                source = part("src_tokens", partners[chosen])
                other = own | {"src_tokens": source, "src_lengths": source.ne(self.pad).sum(1)}
            if predicts_tokens:
                aligned = inputs.get("prev_output_tokens", inputs["src_tokens"])[chosen]
                target = whole["target"][chosen][:, aligned.ne(self.pad).any(0)]
            parts = utils.apply_to_sample(lambda tensor: tensor.to(device), [own, target, other])
            self.batches.append(Batch(*parts))

    def _unigram_nll(self, dataset: Any, target: Tensor) -> float:
        """Bits a token of `target` for a model that knows only how frequent each token is."""
        own = target[target.ne(self.pad)]
        indices = _spaced_indices(dataset, _SENTENCES_FOR_UNIGRAMS)
        chunks = np.split(indices, range(SENTENCES, len(indices), SENTENCES))
        parts = (_collated(dataset, chunk)["target"] for chunk in chunks)
        others = [part[part.ne(self.pad)] for part in parts]
        counts = torch.cat([own, *others]).bincount()
        return -(counts[own] / counts.sum()).log2().mean().item()


def _spaced_indices(dataset: Any, count: int) -> np.ndarray:
    """Pairs of neighbours from all over the dataset. Neighbours share their languages."""
    if len(dataset) <= count:
        return np.arange(len(dataset))
    firsts = np.linspace(0, len(dataset) - 2, count // 2).astype(np.int64)
    return np.unique(np.concatenate([firsts, firsts + 1]))


def _collated(dataset: Any, indices: np.ndarray) -> dict[str, Any]:
    # fairseq's older binary format reads nothing until it is asked to.
    if dataset.supports_prefetch:
        dataset.prefetch(indices.tolist())
    return dataset.collater([dataset[int(index)] for index in indices])


def _partners(inputs: dict[str, Tensor], source: Any, target: Any) -> Tensor | None:
    """For each row, a row with another source of about its length, or None if there is none.

    A partner has the same language tags, since a model that read only those would otherwise seem
    to read its source. A row without a partner keeps itself.
    """

    def tags(tokens: list[int], dictionary: Any) -> tuple[str, ...]:
        symbols = (dictionary[token] for token in tokens)
        return tuple(s for s in symbols if len(s) > 4 and s.startswith("__") and s.endswith("__"))

    sources = [tuple(row) for row in inputs["src_tokens"].tolist()]
    groups: dict[Any, dict[Any, int]] = defaultdict(dict)
    keys = []
    for row, previous in enumerate(inputs["prev_output_tokens"].tolist()):
        keys.append((tags(list(sources[row]), source), tags(previous, target)))
        groups[keys[-1]].setdefault(sources[row], row)
    # fairseq's batches are sorted by source length, so the next distinct source is a near one.
    following = {}
    for key, group in groups.items():
        rows = list(group.values())
        following[key] = dict(zip(group, rows[1:] + rows[:1], strict=True))
    if all(len(group) == 1 for group in groups.values()):
        return None
    return torch.tensor([following[key][text] for key, text in zip(keys, sources, strict=True)])
