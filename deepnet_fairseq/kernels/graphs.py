"""CUDA graphs: a function's kernels, recorded once and then launched in one call."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

SWITCH = "DEEPNET_NO_GRAPHS"


def is_gpu(device: torch.device) -> bool:
    """Tests replace this and `capture`, to take a GPU's path on a CPU."""
    return device.type == "cuda"


def are_used(device: torch.device) -> bool:
    return is_gpu(device) and os.environ.get(SWITCH, "0") in ("", "0")


@cache
def _side_stream(device_index: int) -> Any:
    """One for all graphs, as only graphs of one stream can share memory."""
    return torch.cuda.Stream(device_index)


@contextmanager
def collector_paused() -> Iterator[None]:
    """No graph may be destroyed during a capture, and collecting before each would be slow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def capture(
    work: Callable[[], Tensor], device: torch.device, sharing: Any
) -> tuple[Any, Tensor, Tensor]:
    """The graph, the tensor that its replays write, and the result of an ordinary call."""
    with torch.cuda.device(device):
        main, side = torch.cuda.current_stream(), _side_stream(torch.cuda.current_device())
        side.wait_stream(main)
        with torch.cuda.stream(side):
            # Compiling, tuning and the libraries' first allocations can't be recorded.
            expected = work()
        main.wait_stream(side)
        # Each graph gets a cuBLAS workspace in its own memory. A shared one could be freed early.
        torch._C._cuda_clearCublasWorkspaces()
        graph, pool = torch.cuda.CUDAGraph(), None if sharing is None else sharing.pool()
        # In the default mode, the data loader's thread would break the capture by pinning memory.
        recording = torch.cuda.graph(graph, pool, side, capture_error_mode="thread_local")
        with collector_paused(), recording:
            result = work()
        torch._C._cuda_clearCublasWorkspaces()
    return graph, result, expected


class Graphed:
    """`work` for inputs that are nested tuples of tensors, shaped as in `example`.

    Making it runs `work` once, and keeps that result as `expected`. Whatever else `work` reads or
    writes must stay at its address. A call's result lasts until the next call of this graph or of
    one that shares its memory.
    """

    def __init__(
        self,
        work: Callable[[Any], Tensor],
        example: Any,
        device: torch.device,
        sharing: "Graphed | None" = None,
    ) -> None:
        inputs = tree_map(lambda tensor: tensor.to(device, copy=True), example)
        self._inputs = tree_leaves(inputs)
        self._graph: Any
        self._graph, self._result, self.expected = capture(
            lambda: work(inputs), device, sharing and sharing._graph
        )
        # So that a graph which recorded nothing can't pass a check.
        self._result.detach().fill_(torch.nan)

    def __call__(self, inputs: Any) -> Tensor:
        for own, new in zip(self._inputs, tree_leaves(inputs), strict=True):
            own.copy_(new, non_blocking=True)
        self._graph.replay()
        return self._result
