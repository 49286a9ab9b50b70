"""Ways of running a layer in training: compiled, recomputed in the backward pass, or both."""

import ctypes
import functools
import platform
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .attention import Context
from .layer import Execute, Layer

_LAYERS_BETWEEN_TRIMS = 32


@functools.cache
def compiled(backend: str) -> Execute:
    """The layer is an argument, so one compilation serves all layers of a stack, at any length."""
    return torch.compile(Layer.compute, backend=backend, dynamic=True)


def recomputed(execute: Execute, layer: Layer, x: Tensor, context: Context) -> Tensor:
    """Keeps only the layer's input, and runs the layer again for its gradients."""

    def run(layer_input: Tensor) -> Tensor:
        if layer_input.is_cpu and layer.index % _LAYERS_BETWEEN_TRIMS == _LAYERS_BETWEEN_TRIMS - 1:
            _release_free_heap()
        return execute(layer, layer_input, context)

    return checkpoint(run, x, use_reentrant=False)


@functools.cache
def _malloc_trim() -> Callable[[int], Any] | None:
    return ctypes.CDLL(None).malloc_trim if platform.libc_ver()[0] == "glibc" else None


def _release_free_heap() -> None:
    """What outlives each layer pins the freed memory around it, which glibc would keep."""
    if trim := _malloc_trim():
        trim(0)
