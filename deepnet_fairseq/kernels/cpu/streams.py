"""One sub-layer's reading and writing of four streams, (…, 4, width).

The stream is an input of `read` alone, so autograd never adds up gradients of its size. `write`
leaves the new stream's gradient on the object, for the backward pass of `read`.
"""

from typing import Any

import torch
from torch import Tensor

from .autograd import Result
from .library import call, require_rows

STREAMS = 4


class _Connection:
    def _begin(self, stream: Tensor) -> None:
        self._stream = require_rows(stream.detach(), width := stream.size(-1))
        self._sizes = stream.numel() // (STREAMS * width), width

    def _new_row(self) -> Tensor:
        return self._stream.new_empty(*self._stream.shape[:-2], self._sizes[1])

    def _write(self, output: Tensor, write: Tensor, write_grad: Tensor) -> Result:
        """`write` and its gradient are (…, 4), and may be a column of a join's weights."""
        problem = *self._sizes, write, write.stride(-1), require_rows(output, self._sizes[1])
        result = torch.empty_like(self._stream)
        call("streams", "write_streams", self._stream, *problem, result)

        def backward(grad: Tensor) -> Tensor:
            self._new_grad, output_grad = grad, self._new_row()
            call("streams", "write_backward", grad, *problem, write_grad, output_grad)
            return output_grad

        return result, backward


class Mixing(_Connection):
    """The steps of `nn.streams.MixingJoin`. `balancing` is Sinkhorn's (rounds, epsilon), or 0s."""

    def read(self, join: Any, epsilon: float, stream: Tensor) -> Result:
        self._begin(stream)
        parameters = join.projection, join.static, join.scale
        tokens, width = self._sizes
        each, x = STREAMS * width // parameters[0].size(1), self._new_row()
        projected, self._weights, self._grads = stream.new_empty(3, tokens, STREAMS, 2 + STREAMS)
        kept = stream.new_empty(tokens * each), projected, self._weights
        problem = self._stream, tokens, width, each, *parameters, *join.balancing, *kept
        call("streams", "mixing_read", *problem, epsilon, x)

        def backward(grad: Tensor) -> Tensor:
            grads = grad, self._new_grad, self._grads, torch.empty_like(self._stream)
            call("streams", "mixing_read_backward", *problem, *grads, *(p.grad for p in parameters))
            return grads[-1]

        return x, backward

    def write(self, output: Tensor) -> Result:
        return self._write(output, self._weights[..., 1], self._grads[..., 1])


class Gating(_Connection):
    """The steps of `nn.streams.GatedJoin`, in their order."""

    def read(self, join: Any, epsilon: float, stream: Tensor) -> Result:
        self._begin(stream)
        gain, down, up = join.read.norm.weight, join.read.down, join.read.up
        length, rank = up.shape
        low, x = stream.new_empty(*stream.shape[:-2], len(down)), self._new_row()
        problem = self._stream, *self._sizes, rank, gain, down, up, epsilon, low
        call("gates", "gated_read", *problem, x)
        self._write_weights = low[..., rank:].sigmoid().mul_(2)
        self._write_grad = torch.empty_like(self._write_weights)

        def backward(grad: Tensor) -> Tensor:
            logit_grad = self._write_grad * self._write_weights * (1 - self._write_weights / 2)
            grads = grad, logit_grad, self._new_grad, torch.empty_like(self._stream)
            totals = gain.grad, down.grad, grad.new_zeros(rank, length)
            call("gates", "gated_read_backward", *problem, *grads, *totals)
            up.grad += totals[-1].T
            return grads[-1]

        return x, backward

    def write(self, output: Tensor) -> Result:
        return self._write(output, self._write_weights, self._write_grad)
