"""Modules that train through the C++ kernels, for the packed step's own copy of a model."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...kernels.cpu.autograd import differentiable
from ...kernels.cpu.dropout import drop
from ...kernels.cpu.linear import MOST_WEIGHTS, linear
from ...kernels.cpu.norms import normalize
from ...nn.dropout import Dropout
from ...nn.norms import RMSNorm
from ...nn.projection import Projection


def use_cpu_kernels(model: nn.Module) -> None:
    """The modules keep their weights and hooks. Subclasses, which may differ, stay as they are."""
    module: Any
    for module in model.modules():
        kind, weight = type(module), module._parameters.get("weight")
        if kind is Dropout and module.noise is not None:
            module.__class__ = CpuDropout
        # A weight in bfloat16 has no `grad` to add to.
        elif kind is Projection and weight.grad is not None and weight.numel() <= MOST_WEIGHTS:
            module.__class__ = CpuProjection
        elif kind in (nn.LayerNorm, RMSNorm) and weight is not None and weight.dim() == 1:
            module.__class__ = CpuLayerNorm if kind is nn.LayerNorm else CpuRMSNorm


class CpuDropout(Dropout):
    noise: Tensor

    def forward(self, x: Tensor, use: int = 0) -> Tensor:
        return differentiable(partial(drop, self.noise, use), x)


class CpuProjection(Projection):
    def forward(self, x: Tensor) -> Tensor:
        return differentiable(partial(linear, self), x)


class _CpuNorm(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        if x.dtype == torch.float32:
            return differentiable(partial(normalize, self), x)
        return differentiable(partial(normalize, self), x.float()).to(x.dtype)


class CpuLayerNorm(_CpuNorm, nn.LayerNorm):
    pass


class CpuRMSNorm(_CpuNorm, RMSNorm):
    pass
