"""Rotary positions in one pass."""

from functools import partial

import torch
from torch import Tensor

from .autograd import Result
from .library import call, require_rows


def turn(cos: Tensor, sin: Tensor, heads: Tensor) -> Result:
    """`heads` is (1, rows, heads, head width), and each wave is (1, rows, 1, head width / 2)."""
    _, rows, _, half = cos.shape
    waves = require_rows(cos, half), require_rows(sin, half)

    def turned(direction: int, x: Tensor) -> Tensor:
        y = torch.empty_like(x := require_rows(x, 2 * half))
        count = x.view(rows, -1, 2 * half).size(1)
        call("rotation", "turn", x, rows, count, half, *waves, direction, y)
        return y

    return turned(1, heads), partial(turned, -1)
