"""QK-norm and rotary positions in one pass."""

from typing import Any

import torch
from torch import Tensor

from .autograd import Result
from .library import call, require_rows


def for_scoring(module: Any, rotation: tuple[Tensor, Tensor] | None, projected: Tensor) -> Result:
    """The result of `module.qkv_proj`, (1, rows, outputs), with its queries and keys made ready.

    Each wave is (1, rows, 1, head width / 2). The backward pass overwrites its argument.
    """
    if module.q_norm is None and rotation is None:
        return projected, lambda grad: grad
    width, widths = module.head_width, module.qkv_proj.widths
    x, (queries, keys, _) = require_rows(projected, sum(widths)), widths
    rows = x.numel() // x.size(-1)
    half = width // 2
    waves = [require_rows(w, half).view(rows, half) for w in rotation or ()] or (None, None)
    gains, gain_grads, eps = (None, None), (None, None), 0.0
    if module.q_norm is not None:
        gains, eps = (module.q_norm.weight, module.k_norm.weight), module.q_norm.eps
        gain_grads = module.q_norm.weight.grad, module.k_norm.weight.grad
    problem = x, rows, queries // width, keys // width, width, *gains, eps, *waves
    call("scoring", "for_scoring", *problem, y := torch.empty_like(x))

    def backward(grad: Tensor) -> Tensor:
        call("scoring", "for_scoring_backward", *problem, grad, *gain_grads)
        return grad

    return y, backward
