"""Keys and values kept between decoding steps.

The rows of a batch come in equal groups, one for each sentence's beam. A group shares its keys and
values: the memory's are computed once, and the decoder's own are never moved when the beam is
reordered. A mask instead tells each row which of its group's slots belong to its ancestors.
"""

import torch
from torch import Tensor


class LayerCache:
    """One layer's keys and values, each tensor (groups, slots, 2 * width)."""

    def __init__(self) -> None:
        self.memory: Tensor | None = None
        self._own: Tensor | None = None
        self._used = 0

    def extend(self, new: Tensor) -> Tensor:
        """Append `new` to the decoder's own keys and values, and return all of them."""
        start, self._used = self._used, self._used + new.size(1)
        if self._own is None or self._used > self._own.size(1):
            grown = new.new_empty(len(new), 2 * self._used, new.size(2))
            if self._own is not None:
                grown[:, :start] = self._own[:, :start]
            self._own = grown
        self._own[:, start : self._used] = new
        return self._own[:, : self._used]

    def keep(self, groups: Tensor) -> None:
        if self._own is not None:
            self._own = self._own.index_select(0, groups)
        if self.memory is not None:
            self.memory = self.memory.index_select(0, groups)


class DecodingCache:
    """The state of one step-by-step pass through a decoder.

    `sentences` is (rows,), equal for rows that share a memory. `memory_mask` is
    (rows, 1, 1, source), or None without an encoder.
    """

    def __init__(
        self, depth: int, sentences: Tensor, memory_mask: Tensor | None, dtype: torch.dtype
    ) -> None:
        self.layers = [LayerCache() for _ in range(depth)]
        self.group_size = _group_size(sentences)
        self.memory_mask = None if memory_mask is None else memory_mask[:: self.group_size]
        self._ancestry = sentences.new_empty(len(sentences), 0, dtype=dtype)

    @property
    def _groups(self) -> int:
        return len(self._ancestry) // self.group_size

    def advance(self) -> Tensor:
        """Give each row a new slot. Returns the additive mask, (groups, 1, group size, slots)."""
        size, groups = self.group_size, self._groups
        own_slot = self._ancestry.new_full((size, size), -torch.inf).fill_diagonal_(0)
        self._ancestry = torch.cat([self._ancestry, own_slot.repeat(groups, 1)], dim=1)
        return self._ancestry.view(groups, 1, size, -1)

    def reorder(self, new_order: Tensor) -> None:
        """Make row i continue what was row `new_order[i]`."""
        unmoved = torch.arange(self._groups, device=new_order.device)
        self._ancestry = self._ancestry.index_select(0, new_order)
        old_groups = new_order // self.group_size
        self.group_size = _group_size(old_groups)
        kept = old_groups[:: self.group_size]
        if not torch.equal(kept, unmoved):
            if self.memory_mask is not None:
                self.memory_mask = self.memory_mask.index_select(0, kept)
            for layer in self.layers:
                layer.keep(kept)


def _group_size(labels: Tensor) -> int:
    """The length of the runs of equal labels if all have one length, else 1."""
    lengths = set(torch.unique_consecutive(labels, return_counts=True)[1].tolist())
    return lengths.pop() if len(lengths) == 1 else 1
