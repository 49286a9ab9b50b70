"""Dropout as a function of a few integers, for the packed step.

No generator is involved. So a CUDA graph gets new masks from a copy into one tensor, a recomputed
layer gets its old ones, and setting a threshold to 0 switches dropout off without recompiling.

A `noise` is four int32: two random salts, the threshold, and a filler that keeps rows aligned.
"""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

LEVELS = 2**16
# The multipliers of the hash at nullprogram.com/blog/2018/07/31, as signed numbers.
FIRST_FACTOR, SECOND_FACTOR = 0x7FEB352D, 0x846CA68B - 2**32
# Irregular, since the hash mixes indices poorly that differ only in their top bits.
USE_STRIDE = 0x1E3779B9


def threshold(rate: float) -> int:
    """How many of the LEVELS are dropped."""
    return min(round(rate * LEVELS), LEVELS - 1)


def draw_noise(thresholds: Tensor) -> Tensor:
    """(sites,) to (sites, 4), from the CPU's generator."""
    noise = torch.randint(-(2**31), 2**31, (len(thresholds), 4), dtype=torch.int32)
    noise[:, 2] = thresholds
    return noise


def dropout_factors(index: Tensor, noise: Tensor) -> Tensor:
    """0 or 1 / (1 - rate) for each int32 in `index`, as float32."""
    mixed = (index ^ noise[0]) * FIRST_FACTOR
    # The masks make these shifts unsigned.
    mixed = (mixed ^ ((mixed >> 15) & 0x1FFFF) ^ noise[1]) * SECOND_FACTOR
    # With a comparison here, torch.compile would store the mask, and not work it out again.
    is_kept = (((mixed >> 16) & 0xFFFF) - noise[2] + 1).clamp(0, 1)
    return is_kept * (LEVELS / (LEVELS - noise[2]).float())


def apply_dropout(x: Tensor, noise: Tensor, use: int) -> Tensor:
    """`x` after dropout. Each `use` of one noise, from 0 to 3, has its own mask."""

    def dropped(x: Tensor) -> Tensor:
        index = torch.arange(x.numel(), dtype=torch.int32, device=x.device).view(x.shape)
        return (x * dropout_factors(index + use * USE_STRIDE, noise)).to(x.dtype)

    if not torch.compiler.is_compiling():
        return dropped(x)
    # Left to itself, the compiler would keep some of the factors, in float32.
    return checkpoint(dropped, x, use_reentrant=False, preserve_rng_state=False)
