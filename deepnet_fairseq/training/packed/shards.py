"""A flat buffer cut into one part for each process, for --zero-sharding os."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed

from .weights import ALIGNMENT


class Shards:
    """Without a `group`, the one part is the whole. Every process must make the same calls."""

    def __init__(self, size: int, group: Any) -> None:
        self._size, self._group, self.is_whole = size, group, group is None
        self._ranks = [0] if self.is_whole else distributed.get_process_group_ranks(group)
        self._index = 0 if self.is_whole else distributed.get_rank(group)
        blocks, count = size // ALIGNMENT, len(self._ranks)
        borders = [blocks * index // count * ALIGNMENT for index in range(count + 1)]
        self._parts = list(map(slice, borders, borders[1:]))
        self.own = self._parts[self._index]

    def share(self, flat: Tensor) -> None:
        """Give every process the others' parts of `flat`."""
        if not self.is_whole:
            for rank, part in zip(self._ranks, self._parts, strict=True):
                distributed.broadcast(flat[part], rank, self._group)

    def gather(self, own: Tensor) -> Tensor | None:
        """All parts, for the first process. They go to its host, as its card has no room."""
        if self.is_whole:
            return own
        if self._index > 0:
            distributed.send(own, self._ranks[0], self._group)
            return None
        whole, piece = torch.empty(self._size), own.new_empty(len(own) + ALIGNMENT)
        whole[self.own] = own
        for rank, part in zip(self._ranks[1:], self._parts[1:], strict=True):
            distributed.recv(arrived := piece[: part.stop - part.start], rank, self._group)
            whole[part] = arrived
        return whole

    def scatter(self, make: Callable[[slice], Any]) -> Any:
        """What the first process makes for this one's part. It holds one other at a time."""
        if self._index > 0:
            box = [None]
            distributed.recv_object_list(box, self._ranks[0], self._group)
            return box[0]
        for rank, part in zip(self._ranks[1:], self._parts[1:], strict=True):
            distributed.send_object_list([make(part)], rank, self._group)
        return make(self.own)
