"""A narrow linear map from float32 to float32, with what follows it in a layer."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..noise import USE_STRIDE
from .autograd import Result
from .library import call, require_rows

# A larger matrix doesn't stay in the cache, and the libraries are then as fast.
MOST_WEIGHTS = 2**16


class Skip(NamedTuple):
    """`alpha * x` is added to a result of the same shape."""

    x: Tensor | None = None
    alpha: float = 1.0


_NO_SKIP = Skip()


def linear(
    module: Any,
    x: Tensor,
    has_relu: bool = False,
    noise: Tensor | None = None,
    use: int = 0,
    skip: Skip = _NO_SKIP,
) -> Result:
    """dropout(relu(module(x))) + skip, with `noise` and `use` as in `noise.apply_dropout`.

    A ReLU goes with no skip. The backward pass takes a `Skip` too, for the input's gradient.
    If `module.rounds`, the factors of each product are rounded to bfloat16.
    """
    weight, bias = module.weight, module.bias
    outputs, width = weight.shape
    x = require_rows(x, width)
    problem = module.rounds, x, x.numel() // width, width, outputs, weight, noise, use * USE_STRIDE
    y = x.new_empty(*x.shape[:-1], outputs)
    call("linear", "linear", *problem, bias, has_relu, *skip, y)
    activations = y if has_relu else None

    def backward(grad: Tensor, skip: Skip = _NO_SKIP) -> Tensor:
        results = torch.empty_like(x), weight.grad, None if bias is None else bias.grad
        call("linear", "linear_backward", *problem, activations, grad, *skip, *results)
        return results[0]

    return y, backward
