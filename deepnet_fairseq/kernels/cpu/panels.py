"""A linear map in float32 for decoding, where a library would lay its weights out at every step."""

import torch
from torch import Tensor, nn

from .library import call, require_rows

# The outputs are padded to the widest tile of any CPU.
WIDEST_TILE = 64


class PanelLinear(nn.Module):
    """(…, in_features) to (…, out_features) in float32, on a CPU and without a gradient."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        outputs, width = self.out_features, self.in_features = linear.weight.shape
        # Not buffers, so that no `half` or `cuda` changes what the kernel reads.
        self._bias = None if linear.bias is None else require_rows(linear.bias.detach(), outputs)
        self._panels = torch.zeros(outputs + -outputs % WIDEST_TILE, width, dtype=torch.float32)
        weight = require_rows(linear.weight.detach(), width)
        call("panels", "make_panels", weight, outputs, width, self._panels)

    def forward(self, x: Tensor) -> Tensor:
        x = require_rows(x, self.in_features)
        y = x.new_empty(*x.shape[:-1], self.out_features)
        inputs = x, x.numel() // self.in_features, self.in_features, self._panels, self._bias
        call("panels", "linear_in_panels", *inputs, self.out_features, y)
        return y
