"""A workload in a process of its own, where its memory is its own and so are its threads."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

from deepnet_fairseq.diagnostics.measures import peak_bytes

_held: list[Any] = []


class Remote:
    """Stands for `kind(setting, *arguments)`, with as many threads as this process has now."""

    def __init__(self, kind: Callable[..., Any], setting: Any, *arguments: Any) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._device = setting.device
        self._process.submit(_build, torch.get_num_threads(), kind, setting, *arguments).result()

    def __call__(self, step: int) -> int:
        return self.ask("__call__", step)

    def ask(self, method: str, *arguments: Any) -> Any:
        return self._process.submit(_ask, method, *arguments).result()

    def close(self) -> float:
        """Returns its peak in GB (10^9 bytes)."""
        with self._process:
            return self._process.submit(peak_bytes, self._device).result() / 1e9


def _build(threads: int, kind: Callable[..., Any], *arguments: Any) -> None:
    torch.set_num_threads(threads)
    _held.append(kind(*arguments))


def _ask(method: str, *arguments: Any) -> Any:
    result = getattr(_held[0], method)(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result
