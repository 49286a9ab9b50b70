"""Telling a stack where each token stands."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

# "absolute" leaves them to the embeddings.
POSITION_TYPES = ("absolute", "rotary")
ROTARY_BASE = 10000


def positions_of(is_padding: Tensor, past: int = 0) -> Tensor:
    """For (batch, length) tokens after `past` others. They count from 1, and padding has 0."""
    is_real = is_padding.logical_not()
    return (is_real.cumsum(1) + past) * is_real


class Rotation(NamedTuple):
    """Rotary positions. Each is (batch, length, 1, head width / 2), in float32.

    Channel j of a head's first half turns with channel j of its second, as in Llama.
    """

    cos: Tensor
    sin: Tensor

    @classmethod
    def at(cls, positions: Tensor, head_width: int) -> "Rotation":
        """`positions` are as from `positions_of`."""
        pairs = torch.arange(0, head_width, 2, dtype=torch.float32, device=positions.device)
        angles = (positions - 1)[..., None, None] * ROTARY_BASE ** -(pairs / head_width)
        return cls(angles.cos(), angles.sin())

    def turn(self, heads: Tensor) -> Tensor:
        """(batch, length, heads, head width) to the same shape and type."""
        x, y = heads.chunk(2, 3)
        turned = x * self.cos - y * self.sin, y * self.cos + x * self.sin
        return torch.cat(turned, 3).to(heads.dtype)


class Sinusoids(nn.Module):
    """fairseq's fixed embeddings, as a table of any length whose row `padding_idx` is 0."""

    def __init__(self, width: int, padding_idx: int) -> None:
        super().__init__()
        self.width, self.padding_idx = width, padding_idx

    def forward(self, rows: Tensor) -> Tensor:
        """Any shape of integers to (…, width) in float32."""
        half = self.width // 2
        steps = torch.arange(half, dtype=torch.float32, device=rows.device)
        angles = rows.unsqueeze(-1) * torch.exp(steps * -(math.log(10000) / (half - 1)))
        waves = nn.functional.pad(torch.cat([angles.sin(), angles.cos()], -1), (0, self.width % 2))
        return waves.masked_fill_(rows.eq(self.padding_idx).unsqueeze(-1), 0)
