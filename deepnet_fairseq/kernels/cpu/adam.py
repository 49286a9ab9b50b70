"""`kernels.adam` in one pass, with nothing to compile for each model."""

from torch import Tensor

from .library import call


def adam_step(weights: Tensor, *others: Tensor | None) -> None:
    """As `kernels.adam.adam_step`, for contiguous float32 buffers and a `low` in bfloat16."""
    call("adam", "adam_step", weights, *others, *weights.shape)
