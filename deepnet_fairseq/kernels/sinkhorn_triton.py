"""mHC's divisions by the sums of columns and rows, as one Triton kernel each way.

The compiler would make over a hundred kernels of them, for every sub-layer.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_TOKENS = 32


@triton.jit
def _places(count, STREAMS: tl.constexpr, PADDED: tl.constexpr, TOKENS: tl.constexpr):
    """Of this program's divisors in a step, (TOKENS, PADDED), and of its matrices, with masks."""
    tokens = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS)[:, None]
    streams = tl.arange(0, PADDED)
    lines = tokens * STREAMS + streams[None, :]
    has_line = (tokens < count) & (streams[None, :] < STREAMS)
    cells = lines[:, :, None] * STREAMS + streams[None, None, :]
    return lines, has_line, cells, has_line[:, :, None] & has_line[:, None, :]


@triton.jit
def _divided(mix, divisors, has_line, epsilon, AXIS: tl.constexpr):
    sums = tl.sum(mix, AXIS) + epsilon
    tl.store(divisors, sums, has_line)
    return mix / tl.expand_dims(sums, AXIS)


@triton.jit
def _undone(mix, grad, divisors, has_line, AXIS: tl.constexpr):
    """The matrices and their gradients before a division, from those after it."""
    sums = tl.expand_dims(tl.load(divisors, has_line, 1.0), AXIS)
    return mix * sums, (grad - tl.expand_dims(tl.sum(grad * mix, AXIS), AXIS)) / sums


# fmt: off
@triton.jit
def forward_kernel(
    inputs, outputs, divisors, count, epsilon,
    STEPS: tl.constexpr, STREAMS: tl.constexpr, PADDED: tl.constexpr, TOKENS: tl.constexpr,
):
    lines, has_line, cells, has_cell = _places(count, STREAMS, PADDED, TOKENS)
    own, stride = divisors + lines, count * STREAMS
    mix = _divided(tl.load(inputs + cells, has_cell, 0.0), own, has_line, epsilon, 1)
    for step in range(1, STEPS, 2):
        mix = _divided(mix, own + step * stride, has_line, epsilon, 2)
        mix = _divided(mix, own + (step + 1) * stride, has_line, epsilon, 1)
    tl.store(outputs + cells, mix, has_cell)


@triton.jit
def backward_kernel(
    outputs, output_grads, divisors, input_grads, count,
    STEPS: tl.constexpr, STREAMS: tl.constexpr, PADDED: tl.constexpr, TOKENS: tl.constexpr,
):
    lines, has_line, cells, has_cell = _places(count, STREAMS, PADDED, TOKENS)
    own, stride = divisors + lines, count * STREAMS
    mix = tl.load(outputs + cells, has_cell, 0.0)
    grad = tl.load(output_grads + cells, has_cell, 0.0)
    for undone in range(1, STEPS, 2):
        mix, grad = _undone(mix, grad, own + (STEPS - undone) * stride, has_line, 1)
        mix, grad = _undone(mix, grad, own + (STEPS - undone - 1) * stride, has_line, 2)
    mix, grad = _undone(mix, grad, own, has_line, 1)
    tl.store(input_grads + cells, grad, has_cell)
# fmt: on


def tiling(steps: int, streams: int) -> dict[str, int]:
    """The kernels' compile-time sizes."""
    padded = triton.next_power_of_2(streams)
    return {"STEPS": steps, "STREAMS": streams, "PADDED": padded, "TOKENS": _TOKENS}


def _launch(kernel: Any, divisors: Tensor, *arguments: Any) -> None:
    steps, count, streams = divisors.shape
    kernel[(triton.cdiv(count, _TOKENS),)](*arguments, **tiling(steps, streams))


def _new_outputs(mix: Tensor, rounds: int, *_: Any) -> tuple[Tensor, Tensor]:
    return mix.new_empty(mix.shape), mix.new_empty(2 * rounds - 1, *mix.shape[:2])


@torch.library.custom_op("deepnet::sinkhorn", mutates_args=())
def _sinkhorn(mix: Tensor, rounds: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """The matrices, and the divisors of each step, (steps, tokens, streams)."""
    output, divisors = _new_outputs(mix, rounds)
    _launch(forward_kernel, divisors, mix.contiguous(), output, divisors, len(mix), epsilon)
    return output, divisors


@torch.library.custom_op("deepnet::sinkhorn_backward", mutates_args=())
def _sinkhorn_backward(output: Tensor, divisors: Tensor, output_grad: Tensor) -> Tensor:
    grad = torch.empty_like(output)
    _launch(backward_kernel, divisors, output, output_grad.contiguous(), divisors, grad, len(grad))
    return grad


_sinkhorn.register_fake(_new_outputs)
_sinkhorn_backward.register_fake(lambda output, *_: torch.empty_like(output))
_sinkhorn.register_autograd(
    lambda ctx, grad, _: (_sinkhorn_backward(*ctx.saved_tensors, grad), None, None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*output),
)


def sinkhorn(mix: Tensor, rounds: int, epsilon: float) -> Tensor:
    """As `nn.streams.sinkhorn`."""
    return _sinkhorn(mix.flatten(0, -3), rounds, epsilon)[0].view(mix.shape)
