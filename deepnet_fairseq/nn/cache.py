"""Keys and values kept between decoding steps.

The rows of a batch come in equal groups, one for each sentence's beam. A group shares its keys and
values: the memory's are computed once, and the decoder's own are never moved when the beam is
reordered. A mask instead tells each row which of its group's slots belong to its ancestors. A slot
that no row descends from is used again, so a beam needs little more room than one hypothesis.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .backends import Cached
from .spec import StackSpec

# The smallest sizes of a cache. Each larger one is twice the last, so a few graphs serve them all.
_FEWEST_GROUPS, _FEWEST_SLOTS, _SHORTEST_SOURCE = 16, 64, 32


class Workspace:
    """Memory that outlives a batch, and the CUDA `graphs` that have its addresses built in."""

    def __init__(self) -> None:
        self._buffers: dict[str, Tensor] = {}
        self.graphs: dict[Any, Any] = {}

    def tensor(self, name: str, like: Tensor, *shape: int) -> Tensor:
        """At the same address as the last tensor of this name, unless it needs more room."""
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            self.graphs.clear()
            self._buffers.pop(name, None)
            self._buffers[name] = like.new_empty(size)
        return self._buffers[name][:size].view(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a model starts with nothing."""
        return Workspace, ()


class DecodingStep(NamedTuple):
    """All that differs between two steps on a cache of one size.

    `x` is (groups, group size, width), and `slots` has each row's place in the cache. The masks
    are additive, (groups, 1, group size, slots) and (groups, 1, 1, source). `position` is (1, 1).
    """

    x: Tensor
    self_mask: Tensor
    memory_mask: Tensor
    slots: Tensor
    position: Tensor


class DecodingCache:
    """The state of one step-by-step pass through a decoder, in `workspace`.

    `sentences` is (rows,), equal for rows that share a memory. `memory_mask` is
    (rows, 1, 1, source) in the keys' type, where source is 0 without an encoder. With
    `for_graphs`, every size is rounded up, and the masks hide what that adds.
    """

    _own: Tensor
    _memory: Tensor
    _memory_mask: Tensor
    _rows: Tensor
    backend = Cached

    def __init__(
        self,
        workspace: Workspace,
        spec: StackSpec,
        sentences: Tensor,
        memory_mask: Tensor,
        for_graphs: bool,
    ) -> None:
        self.workspace, self.for_graphs, self._spec = workspace, for_graphs, spec
        self.group_size, self.steps = _group_size(sentences), 0
        # A small batch takes little memory, while a large one stops shrinking as it finishes.
        self._fewest_groups = min(_FEWEST_GROUPS, _doubled(1, len(sentences) // self.group_size))
        self._ancestry = memory_mask.new_empty(len(sentences), 0)
        self._allocate(memory_mask[:: self.group_size], self.group_size)

    def advance(self, x: Tensor) -> DecodingStep:
        """Give each row a free slot. `x` is (rows, 1, width)."""
        size, used = self.group_size, self._ancestry.size(1)
        live = len(self._rows) // size
        ancestry = pad(self._ancestry, (0, size), value=-torch.inf)
        is_taken = ancestry.view(live, size, -1).amax(1).eq(0)
        slots = is_taken.byte().argsort(dim=1, stable=True)[:, :size].reshape(-1, 1)
        needed = max(used, int(slots.max()) + 1)
        is_too_wide = self._groups_for(live) < self._own.size(1)
        if needed > self._own.size(2) or (is_too_wide and self.for_graphs):
            self._move(self._rows[::size] // size, needed)
        elif is_too_wide:
            self._close_gaps()
        self._ancestry = mask = ancestry.scatter_(1, slots, 0.0)[:, :needed]
        groups, room = self._own.shape[1:3]
        if self.for_graphs:
            mask = pad(mask, (0, room - needed), value=-torch.inf)
        elif needed > used:
            self._own[:, :, used:needed] = 0
        starts = torch.arange(0, groups * room, room, device=x.device)
        places = (self._grouped(slots) + starts[:, None, None]).flatten()
        self.steps += 1
        position, masks = places.new_full((1, 1), self.steps), self._grouped(mask)[:, None]
        return DecodingStep(self._grouped(x[:, 0]), masks, self._memory_mask, places, position)

    def backends(self, step: DecodingStep) -> Iterator[tuple[Cached, Cached]]:
        """For each layer, those of its self-attention and its cross-attention."""

        def by_layer(rows: Tensor, seen: Tensor, mask: Tensor, slots: Tensor | None) -> Any:
            heads = seen.unflatten(3, (2, -1, self._spec.head_width)).permute(3, 0, 1, 4, 2, 5)
            return (
                self.backend(mask, rows=own, keys_and_values=views, slots=slots)
                for own, *views in zip(rows, *heads, strict=True)
            )

        seen = self._own[:, :, : step.self_mask.size(3)]
        own = by_layer(self._own.flatten(1, 2), seen, step.self_mask, step.slots)
        return zip(own, by_layer(self._memory, self._memory, step.memory_mask, None), strict=True)

    def ungrouped(self, y: Tensor) -> Tensor:
        """(groups, group size, any) to a new (rows, 1, any), in the order of the search."""
        return y.flatten(0, 1).index_select(0, self._rows).unsqueeze(1)

    def reorder(self, new_order: Tensor) -> None:
        """Make row i continue what was row `new_order[i]`."""
        self._ancestry = self._ancestry.index_select(0, new_order)
        groups = self._rows.index_select(0, new_order) // self.group_size
        runs, lengths = torch.unique_consecutive(groups.cpu(), return_counts=True)
        if set(lengths.tolist()) == {self.group_size} and len(set(runs.tolist())) == len(runs):
            # A beam search always comes here, and moves nothing.
            self._place(groups)
        else:
            self.group_size = _group_size(groups)
            self._move(groups[:: self.group_size], self._ancestry.size(1))

    def _grouped(self, rows: Tensor) -> Tensor:
        """(rows, any) to (groups, group size, any), with zeros in idle groups."""
        grouped = rows.new_zeros(self._own.size(1), self.group_size, rows.size(1))
        grouped.flatten(0, 1).index_copy_(0, self._rows, rows)
        return grouped

    def _groups_for(self, live: int) -> int:
        return _doubled(self._fewest_groups, live) if self.for_graphs else live

    def _close_gaps(self) -> None:
        """Move the last groups into those of finished sentences, and leave the others in place."""
        size, used = self.group_size, self._ancestry.size(1)
        groups = (self._rows[::size] // size).tolist()
        gaps = set(range(len(groups))).difference(groups)
        for index, old in enumerate(groups):
            if old >= len(groups):
                new = groups[index] = gaps.pop()
                self._own[:, new, :used] = self._own[:, old, :used]
                self._memory[:, new] = self._memory[:, old]
                self._memory_mask[new] = self._memory_mask[old]
        self._own, self._memory = self._own[:, : len(groups)], self._memory[:, : len(groups)]
        self._memory_mask = self._memory_mask[: len(groups)]
        self._place(self._rows.new_tensor(groups).repeat_interleave(size))

    def _place(self, groups: Tensor) -> None:
        """Note where each row of the search lies, given its group, (rows,)."""
        in_group = torch.arange(len(groups), device=groups.device) % self.group_size
        self._rows = groups * self.group_size + in_group

    def _move(self, kept: Tensor, slots: int) -> None:
        """Lay the cache out anew for the groups `kept`, with at least `slots` slots in each."""
        used = self._ancestry.size(1)
        own, memory = (
            self._own[:, :, :used].index_select(1, kept),
            self._memory.index_select(1, kept),
        )
        # So that the workspace can free a buffer before it makes a larger one.
        del self._own, self._memory
        self._allocate(self._memory_mask.index_select(0, kept), slots)
        self._own[:, : len(kept), :used], self._memory[:, : len(kept)] = own, memory

    def _allocate(self, memory_mask: Tensor, slots: int) -> None:
        live, source = len(memory_mask), memory_mask.size(3)
        groups, depth, width = self._groups_for(live), self._spec.depth, 2 * self._spec.key_width
        slots = _doubled(_FEWEST_SLOTS, slots)
        padded = _doubled(_SHORTEST_SOURCE, source) if self.for_graphs and source else source
        self._own = self.workspace.tensor("own", memory_mask, depth, groups, slots, width)
        self._memory = self.workspace.tensor("memory", memory_mask, depth, groups, padded, width)
        # Whatever attention reads must be cleared first, as a mask can't hide a NaN.
        if self.for_graphs:
            self._own.zero_()
            self._memory.zero_()
        self._memory_mask = memory_mask.new_zeros(groups, 1, 1, padded)
        self._memory_mask[:live, ..., :source] = memory_mask
        self._memory_mask[..., source:] = -torch.inf
        self._rows = torch.arange(live * self.group_size, device=memory_mask.device)


def _doubled(size: int, least: int) -> int:
    """The power of two `size`, doubled until it is at least `least`."""
    return max(size, 1 << (least - 1).bit_length())


def _group_size(labels: Tensor) -> int:
    """The length of the runs of equal labels if all have one length, else 1."""
    lengths = set(torch.unique_consecutive(labels, return_counts=True)[1].tolist())
    return lengths.pop() if len(lengths) == 1 else 1
