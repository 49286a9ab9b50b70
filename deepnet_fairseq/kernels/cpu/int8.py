"""A linear map with int8 weights, for decoding.

Each output's weights have a scale of their own, and so has each row of the input, which makes a
sentence's result independent of its batch.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from .library import call, require_rows
from .panels import WIDEST_TILE

# As in int8.cpp.
_PANEL = 16


def rounded_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """(outputs, width) to whole numbers, with the width padded to 4, and their scales, (outputs,).

    Without VNNI, a CPU adds two neighbouring products in 16 bits. So the scale keeps the sizes of
    each two weights to 128 in all, and no sum overflows.
    """
    weight = pad(weight.detach().float(), (0, -weight.size(1) % 4))
    sizes = weight.abs()
    scales = (sizes[:, ::2] + sizes[:, 1::2]).amax(1).clamp(min=1e-30) / 127
    return (weight / scales[:, None]).round_(), scales


def plain_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """What an `Int8Linear` of these weights computes, in PyTorch."""
    whole, scales = rounded_weights(weight)
    low, high = x.aminmax(dim=-1, keepdim=True)
    step = (high - low).clamp(min=1e-30) / 255
    rounded = low + step * ((x - low) / step + 0.5).floor()
    return nn.functional.linear(rounded, whole[:, : x.size(-1)] * scales[:, None], bias)


class Int8Linear(nn.Module):
    """(…, in_features) to (…, out_features) in float32, on a CPU and without a gradient."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.out_features, self.in_features = linear.weight.shape
        whole, scales = rounded_weights(linear.weight)
        bias = torch.zeros_like(scales) if linear.bias is None else linear.bias.detach().float()
        spare = -self.out_features % WIDEST_TILE
        panels = pad(whole.char(), (0, 0, 0, spare)).view(-1, _PANEL, whole.size(1) // 4, 4)
        # Not buffers, so that no `half` or `cuda` changes what the kernel reads.
        self._panels = panels.transpose(1, 2).contiguous().cpu()
        self._terms = pad(torch.stack([scales, scales * whole.sum(1), bias]), (0, spare)).cpu()

    def forward(self, x: Tensor) -> Tensor:
        x, terms = require_rows(x, self.in_features), self._terms
        y = x.new_empty(*x.shape[:-1], self.out_features)
        inputs = x, x.numel() // self.in_features, self.in_features, self._panels
        call("int8", "linear_int8", *inputs, terms, terms.size(1), self.out_features, y)
        return y
