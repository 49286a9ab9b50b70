"""Matrix products through the library that is fastest on this CPU.

torch gives float32 products to MKL, which leaves AVX-512 unused on AMD's CPUs, and so reaches under
half of oneDNN's rate there. Elsewhere the two are level, and MKL costs less for each call. The
choice follows from the CPU and the sizes alone: a timing could choose otherwise when a run resumes.
"""

import os
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..errors import ConfigError
from .machine import is_amd

SWITCH = "DEEPNET_PRODUCTS"
LIBRARIES = ("torch", "onednn")
# A GPU's matrix kernels need rows whose length is a multiple of this.
COLUMN_MULTIPLE = 8
# Below this many multiplications, calling oneDNN costs more than it can save.
_FEWEST_FOR_ONEDNN = 2**22


@cache
def library() -> str:
    """One of LIBRARIES."""
    if given := os.environ.get(SWITCH, "").lower():
        if given not in LIBRARIES:
            raise ConfigError(f"{SWITCH} must be {' or '.join(LIBRARIES)}, not {given!r}")
        return given
    is_wasted = is_amd() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return "onednn" if is_wasted and torch.backends.mkldnn.is_available() else "torch"


def limit_caches() -> None:
    """Before oneDNN's first product. It keeps code for 1,024 shapes, and each batch has new ones.

    Those lasting allocations between the activations made a small training's heap 40% larger. A
    layer's backward pass has about a dozen shapes, which the next layer then finds again.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "16")


def are_panels_fastest() -> bool:
    """Whether weights that never change should go to `cpu.panels`, whose tiles suit x86."""
    is_suited = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return is_suited and not os.environ.get(SWITCH)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `functional.linear`."""
    if not _suits_onednn(x, weight):
        return functional.linear(x, weight, bias)
    if torch.is_grad_enabled():
        return _OneDnnLinear.apply(x, weight, bias)
    return onednn(x, weight, bias)


def add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """`total += left @ right`, without a gradient. `total` may have more precision."""
    if total.dtype == left.dtype and not _suits_onednn(left, right.T):
        total.addmm_(left, right)
    else:
        total += linear(left, right.T)


def onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # This operator takes another layout of the input for a mistake, and is slow for a weight
    # that is neither contiguous nor the transpose of one.
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        # Whatever records, casts or transforms operators knows only torch's own.
        not torch.compiler.is_compiling()
        and library() == "onednn"
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and not (torch.jit.is_tracing() or torch.is_autocast_enabled("cpu"))
        and not torch._C._are_functorch_transforms_active()
        and x.numel() * len(weight) >= _FEWEST_FOR_ONEDNN
    )


class _OneDnnLinear(torch.autograd.Function):
    """oneDNN's operator has no gradient of its own."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        # The result is a view, which autograd would forbid changing in place.
        return onednn(x, weight, bias).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        rows, inputs = grad.reshape(-1, len(weight)), x.reshape(-1, weight.size(1))
        return (
            linear(grad, weight.T) if needs[0] else None,
            _sum_of_outer_products(rows, inputs) if needs[1] else None,
            rows.sum(0) if needs[2] else None,
        )


def _sum_of_outer_products(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right`. oneDNN needs one side turned in memory, so that is the smaller copy."""
    if left.numel() <= right.numel() + left.size(1) * right.size(1):
        return linear(left.T, right.T)
    return linear(right.T, left.T).T.contiguous()
