"""Adam's step on flat buffers, which on a GPU is compiled into one kernel."""

from torch import Tensor


def adam_step(
    weights: Tensor,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    low: Tensor | None,
    lr_scales: Tensor | None,
    gradient_factor: Tensor,
    settings: Tensor,
) -> None:
    """Also copies the new weights to `low`, and clears the gradient.

    The first five are (blocks, block), and `lr_scales` is (blocks, 1). The settings are a tensor,
    so that a change compiles nothing.
    """
    mean_rate, square_rate, eps, step_size, decay = settings.unbind()
    scaled = gradient * gradient_factor
    mean += mean_rate * (scaled - mean)
    square += square_rate * (scaled.square() - square)
    change = decay * weights + step_size * mean / (square.sqrt() + eps)
    weights -= change if lr_scales is None else lr_scales * change
    gradient.zero_()
    if low is not None:
        low.copy_(weights)
