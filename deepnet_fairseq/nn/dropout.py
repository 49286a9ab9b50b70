"""Dropout that can stay on in decoding, with a cheaper mask on the CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..kernels.noise import LEVELS, apply_dropout, threshold


class Dropout(nn.Module):
    """`owner` is the name that fairseq's --retain-dropout-modules knows this dropout by."""

    def __init__(self, p: float, owner: str) -> None:
        super().__init__()
        self.p = p
        self.owner = owner
        self.apply_during_inference = False
        # The packed step sets this, and the mask is then a function of it.
        self.noise: Tensor | None = None

    @property
    def rate(self) -> float:
        """The probability in force now."""
        return self.p if self.training or self.apply_during_inference else 0.0

    def forward(self, x: Tensor, use: int = 0) -> Tensor:
        """`use` tells apart the calls that one pass makes."""
        if self.noise is not None:
            return apply_dropout(x, self.noise, use)
        rate = self.rate
        if rate == 0:
            return x
        if x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_compiling():
            return x * _scaled_mask(x, rate)
        return functional.dropout(x, rate)

    def extra_repr(self) -> str:
        return f"p={self.p}"


def _scaled_mask(like: Tensor, rate: float) -> Tensor:
    """Four mask entries from each 64-bit random number, as the RNG dominates dropout on a CPU.

    The rate is rounded to a multiple of 2^-16, and the scale matches the rounded rate.
    """
    cut = threshold(rate)
    words = torch.empty((like.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    levels = words.view(torch.int16)[: like.numel()].view(like.shape)
    return levels.float().ge_(cut - LEVELS // 2).mul_(LEVELS / (LEVELS - cut))
