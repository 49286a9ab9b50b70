"""LayerNorm and RMSNorm over the last axis of float32."""

from typing import Any

import torch
from torch import Tensor, nn

from .autograd import Result
from .library import call, require_rows


def normalize(module: Any, x: Tensor) -> Result:
    """`module(x)`. The backward pass takes a second gradient, and adds it to the input's."""
    gain, is_centred = module.weight, isinstance(module, nn.LayerNorm)
    bias, width = module.bias if is_centred else None, gain.numel()
    x = require_rows(x, width)
    rows = x.numel() // width
    problem, y = (x, rows, width, gain, is_centred, x.new_empty(rows, 2)), torch.empty_like(x)
    call("norms", "normalize", *problem, bias, module.eps, y)

    def backward(grad: Tensor, skipped: Tensor | None = None) -> Tensor:
        results = torch.empty_like(x), gain.grad, None if bias is None else bias.grad
        call("norms", "normalize_backward", *problem, grad, skipped, *results)
        return results[0]

    return y, backward
