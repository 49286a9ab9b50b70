"""SwiGLU and its dropout in one pass."""

import torch
from torch import Tensor

from .autograd import Result
from .library import call, require_rows


def swiglu(noise: Tensor | None, x: Tensor) -> Result:
    """From (…, 2 * width), the values and then the gates, to (…, width)."""
    width = x.size(-1) // 2
    x = require_rows(x, 2 * width)
    problem = x, x.numel() // (2 * width), width, noise
    call("swiglu", "swiglu", *problem, None, y := x.new_empty(*x.shape[:-1], width))

    def backward(grad: Tensor) -> Tensor:
        call("swiglu", "swiglu", *problem, grad, x_grad := torch.empty_like(x))
        return x_grad

    return y, backward
