"""Gradient centring for --steady: subtracts the gradient's mean over tokens between layers."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


class Centring:
    """The identity on (batch, length, …) states. Their gradient loses its mean over tokens.

    `is_padding` is (batch, length). Padding has no gradient, and is given none.
    """

    def __init__(self, is_padding: Tensor) -> None:
        self._is_real = is_padding.logical_not().float()
        self._count = self._is_real.sum().clamp(min=1)

    def __call__(self, x: Tensor) -> Tensor:
        is_real = self._is_real.view(*x.shape[:2], *[1] * (x.dim() - 2))
        return _Centre.apply(x, is_real, self._count)


class _Centre(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, is_real: Tensor, count: Tensor) -> Tensor:
        ctx.is_real, ctx.count = is_real, count
        # A view would cost as little, but autograd would forbid changing it in place.
        return x.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        # A sum of loss-scaled float16 gradients could overflow where none of them does.
        wide = torch.promote_types(grad.dtype, torch.float32)
        mean = grad.sum((0, 1), dtype=wide) / ctx.count
        return torch.addcmul(grad, ctx.is_real, mean, value=-1).to(grad.dtype), None, None
