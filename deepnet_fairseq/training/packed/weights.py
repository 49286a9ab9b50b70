"""A model's weights and gradients, each in one buffer, so that one operation reaches them all."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...nn.projection import Projection

# Each tensor starts at a multiple of this, as the matrix kernels need aligned addresses.
_ALIGNMENT = 64


class FlatWeights:
    """Moves `model`'s parameters into `values`. The gaps between them stay 0.

    A pass differentiates the `leaves`, one for each parameter. Those of the layers' projections
    are copies in `matrix_dtype`, and come first in the buffers. The others alias the weights.
    """

    def __init__(self, model: nn.Module, matrix_dtype: torch.dtype) -> None:
        self.parameters = list(model.parameters())
        projections = (m for m in model.modules() if isinstance(m, Projection))
        lowered = dict.fromkeys(p for m in projections for p in m.parameters())
        self._lowered = list(lowered) if matrix_dtype != torch.float32 else []
        self._exact = [p for p in self.parameters if not (self._lowered and p in lowered)]
        self._starts: dict[Tensor, int] = {}
        size = 0
        for parameter in (*self._lowered, *self._exact):
            self._starts[parameter] = size
            size += -(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT
        self.values = self.parameters[0].new_zeros(size)
        for parameter, view in zip(self.parameters, self.views(self.values), strict=True):
            parameter.data = view.copy_(parameter.data)
        self.gradient = torch.zeros_like(self.values)
        self._low = self.values.new_zeros(self._starts[self._exact[0]], dtype=matrix_dtype)
        self._low_gradient = torch.zeros_like(self._low)
        self._low_gradients = self.views(self._low_gradient, self._lowered)
        self._exact_gradients = self.views(self.gradient, self._exact)
        tensors = *self.views(self._low, self._lowered), *(p.data for p in self._exact)
        self.leaves = {p: nn.Parameter(t) for p, t in zip(self._starts, tensors, strict=True)}

    def views(self, flat: Tensor, parameters: Sequence[Tensor] | None = None) -> list[Tensor]:
        """The parts of a buffer like `values` that belong to these parameters, or to all."""
        return [
            flat.narrow(0, self._starts[p], p.numel()).view(p.shape)
            for p in (self.parameters if parameters is None else parameters)
        ]

    def show_gradients(self) -> None:
        """Makes each parameter's `grad` its part of `gradient`."""
        for parameter, view in zip(self.parameters, self.views(self.gradient), strict=True):
            parameter.grad = view

    def begin_update(self) -> None:
        self.gradient.zero_()
        self._low.copy_(self.values[: len(self._low)])

    def accumulate(self, outputs: list[Tensor], output_grads: list[Tensor]) -> None:
        """The backward pass. `backward` itself would launch one more kernel for each leaf."""
        leaves = list(self.leaves.values())
        grads: Any = torch.autograd.grad(outputs, leaves, output_grads, materialize_grads=True)
        # One gradient with other strides would send them all down the slow path.
        grads, count = [grad.contiguous() for grad in grads], len(self._lowered)
        torch._foreach_add_(self._exact_gradients, grads[count:])
        if count:
            torch._foreach_copy_(self._low_gradients, grads[:count])
            self.gradient[: len(self._low)] += self._low_gradient

    def gradient_norm(self) -> Tensor:
        # On a CPU, one norm of so many float32 numbers would lose digits. `sum` doesn't.
        return self.gradient.view(-1, _ALIGNMENT).norm(dim=1).square_().sum().sqrt()
