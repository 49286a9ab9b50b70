"""What stands between the two matrices of a feed-forward block."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "gelu": functional.gelu,
    "gelu_accurate": partial(functional.gelu, approximate="tanh"),
    "swish": functional.silu,
    "swiglu": functional.silu,
}
# Those that fairseq's own models have too.
CLASSIC = ("relu", "gelu", "gelu_accurate")
# These act on a gate, which then multiplies the values of the first matrix.
GATED = ("swiglu",)
