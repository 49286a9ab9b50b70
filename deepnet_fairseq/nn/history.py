"""Weighted sums over a growing list of tensors, in memory linear in their number.

Stacking the list at every layer makes autograd keep (L+1)(L+2)/2 copies. Here the forward pass
fills one buffer of L+1 rows, and the backward pass fills a second with the sums' gradients.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


class History:
    """The state of one pass through a stack. `weight` is (count, count), lower-triangular."""

    def __init__(self, weight: Tensor, like: Tensor) -> None:
        self._entries = like.new_empty(len(weight), like.numel())
        self._link = weight.to(like.dtype)
        self._weight = self._link.detach()
        self._count = 0

    def push(self, entry: Tensor) -> Tensor:
        """Add entry r, and return the sum over k <= r of weight[r, k] * entry k, in its shape."""
        total, self._link = _Push.apply(entry, self._link, self._weight, self._entries, self._count)
        self._count += 1
        return total


class _Push(torch.autograd.Function):
    """One `History.push`.

    `link` chains the pushes. Its values are never read: it exists so that autograd hands the
    gradient buffer from each push to the one before. The first link is the weight itself.
    """

    @staticmethod
    def forward(
        ctx: Any, entry: Tensor, link: Tensor, weight: Tensor, entries: Tensor, row: int
    ) -> tuple[Tensor, Tensor]:
        ctx.set_materialize_grads(False)
        ctx.weight, ctx.entries, ctx.row, ctx.shape = weight, entries, row, entry.shape
        entries[row].view(entry.shape).copy_(entry)
        total = entries.new_empty(entry.shape)
        # With out=, autocast leaves the residual stream in its own precision.
        torch.mv(entries[: row + 1].T, weight[row, : row + 1], out=total.view(-1))
        return total, entries.new_empty(()).expand(entries.shape)

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, total_grad: Tensor | None, total_grads: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        row, entries = ctx.row, ctx.entries
        if total_grads is None:
            total_grads = torch.zeros_like(entries)
        if total_grad is not None:
            total_grads[row].view(ctx.shape).copy_(total_grad)
        entry_grad = entries.new_empty(ctx.shape)
        column = ctx.weight[row:, row].contiguous()
        torch.mv(total_grads[row:].T, column, out=entry_grad.view(-1))
        if row > 0:
            return entry_grad, total_grads, None, None, None
        weight_grad = torch.mm(total_grads, entries.T, out=torch.empty_like(ctx.weight))
        return entry_grad, weight_grad.tril_(), None, None, None
