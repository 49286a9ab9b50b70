"""Attention through the C++ kernel, for a model that only decodes any more."""

from typing import Any

import torch
from torch import Tensor

from ..kernels import graphs
from ..kernels.cpu.attention import attend_masked
from ..kernels.cpu.library import can_build
from ..nn.backends import Cached, Padded

# From here on, PyTorch's kernel has enough work to be as fast.
_TOO_MANY_QUERIES = 128


def is_possible(like: Tensor) -> bool:
    """For a pass over tensors like this one. Whatever records operators would miss the kernel."""
    is_recorded = torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_compiling()
    is_on_cpu = like.is_cpu and not graphs.is_gpu(like.device)
    return is_on_cpu and not is_recorded and can_build()


class _ByKernel:
    mask: Any

    def _mix(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        is_float32 = query.dtype == key.dtype == self.mask.dtype == torch.float32
        if is_float32 and not dropout and query.size(2) < _TOO_MANY_QUERIES:
            return attend_masked(query, key, value, self.mask)
        return super()._mix(query, key, value, dropout)  # type: ignore[misc]


class CpuPadded(_ByKernel, Padded):
    """For an encoder, which has a mask and is not causal."""


class CpuCached(_ByKernel, Cached):
    pass
