"""Telling a stack where each token stands."""

import math

import torch
from torch import Tensor, nn


def positions_of(is_padding: Tensor, past: int = 0) -> Tensor:
    """For (batch, length) tokens after `past` others. They count from 1, and padding has 0."""
    is_real = is_padding.logical_not()
    return (is_real.cumsum(1) + past) * is_real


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
