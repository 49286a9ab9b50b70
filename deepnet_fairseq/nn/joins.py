"""Joins: how one sub-layer's output enters the residual stream, and the scalars that they use."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import Module

from .roles import Role


class Shift(Module):
    """Adds one learned number, from 0."""

    weight_roles = {"shift": Role.SCALE}

    def __init__(self) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.shift


class ShiftAndGain(Shift):
    """Then multiplies by another, from 1."""

    weight_roles = {"shift": Role.SCALE, "gain": Role.SCALE}

    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * super().forward(x)


class HeadGains(Module):
    """Multiplies each head's part of (batch, length, width) by a learned number, from 1."""

    weight_roles = {"gain": Role.SCALE}

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(heads))

    def forward(self, x: Tensor) -> Tensor:
        return (x.unflatten(2, (len(self.gain), -1)) * self.gain.unsqueeze(1)).flatten(2)


class Ramp(Module):
    """A weight for a stack's branches, which rises from 0 to 1 over `updates` and is saved."""

    scale: Tensor

    def __init__(self, updates: int) -> None:
        super().__init__()
        self.updates = updates
        self.register_buffer("scale", torch.zeros(1))

    def advance(self, update: int) -> None:
        # Never lowered: fine-tuning restarts the update count, but must keep the trained scale.
        self.scale.clamp_(min=min(1.0, update / self.updates))


class Branch(Protocol):
    """A sub-layer with its dropout, as a function from (batch, length, width) to that shape.

    The layer owns `norm`, and the join decides where it goes.
    """

    norm: Module
    layer_input: Tensor

    @property
    def extras(self) -> Sequence[Tensor]:
        """What the stack's combination gave this layer beside its input."""

    def __call__(self, x: Tensor) -> Tensor: ...


class Join(Module):
    """Surrounds one sub-layer. Tensors are (batch, length, width), but for several streams."""

    def run(self, stream: Tensor, branch: Branch) -> Tensor:
        """The stream after this sub-layer."""
        output = branch(self.branch_input(stream, branch.norm))
        return self(stream, output, branch.norm, branch.layer_input)

    def branch_input(self, stream: Tensor, norm: Module) -> Tensor:
        return stream

    def activation_input(self, hidden: Tensor) -> Tensor:
        """In a feed-forward block, on (batch, length, feed-forward width)."""
        return hidden

    def before_dropout(self, branch: Tensor) -> Tensor:
        return branch

    def closing_norm(self, norm: Module) -> Module:
        """The norm that the stream passes last, in a scheme that normalises the stream."""
        return norm

    def silence(self) -> None:
        """For a new layer in a trained model, if a zero last matrix would not keep it quiet."""

    def forward(self, stream: Tensor, branch: Tensor, norm: Module, layer_input: Tensor) -> Tensor:
        raise NotImplementedError


class PreNormJoin(Join):
    """x + f(LN(x))"""

    def branch_input(self, stream: Tensor, norm: Module) -> Tensor:
        return norm(stream)

    def forward(self, stream: Tensor, branch: Tensor, norm: Module, layer_input: Tensor) -> Tensor:
        return stream + branch


class PostNormJoin(Join):
    """LN(alpha * x + f(x))"""

    def __init__(self, alpha: float) -> None:
        super().__init__()
        # A Python float, so that model.half() cannot round it.
        self.alpha = alpha

    def forward(self, stream: Tensor, branch: Tensor, norm: Module, layer_input: Tensor) -> Tensor:
        return norm(torch.add(branch, stream, alpha=self.alpha))

    def extra_repr(self) -> str:
        return f"alpha={self.alpha:.4f}"


class AdminJoin(Join):
    """LN(omega * x + f(x)), with a learned omega for each feature."""

    weight_roles = {"omega": Role.SCALE}

    def __init__(self, width: int, start: float) -> None:
        super().__init__()
        self.omega = nn.Parameter(torch.full((width,), start))

    def forward(self, stream: Tensor, branch: Tensor, norm: Module, layer_input: Tensor) -> Tensor:
        return norm(self.omega * stream + branch)


class BottomToTopJoin(Join):
    """LN(the layer's input + x + f(x))"""

    def forward(self, stream: Tensor, branch: Tensor, norm: Module, layer_input: Tensor) -> Tensor:
        return norm(layer_input + stream + branch)


class ReZeroJoin(PreNormJoin):
    """x + gate * f(x). A layer's first join owns the gate, so that it is saved once."""

    def __init__(self, first: "ReZeroJoin | None") -> None:
        super().__init__()
        if first is None:
            self.gate, self.weight_roles = nn.Parameter(torch.zeros(1)), {"gate": Role.SCALE}
        # The tuple keeps PyTorch from registering this shared module, and saving it again.
        self._first = () if first is None else (first,)

    def forward(self, stream: Tensor, branch: Tensor, norm: Module, layer_input: Tensor) -> Tensor:
        owner = self._first[0] if self._first else self
        return stream + owner.gate * branch


class FixupJoin(Join):
    """x + gain * f(x + shift), with one more shift before a feed-forward block's activation."""

    weight_roles = {"gain": Role.SCALE}

    def __init__(self, has_activation: bool) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))
        self.input = Shift()
        if has_activation:
            self.hidden = Shift()

    def branch_input(self, stream: Tensor, norm: Module) -> Tensor:
        return self.input(norm(stream))

    def activation_input(self, hidden: Tensor) -> Tensor:
        return self.hidden(hidden)

    def forward(self, stream: Tensor, branch: Tensor, norm: Module, layer_input: Tensor) -> Tensor:
        return stream + self.gain * branch


class ScaledNormJoin(PreNormJoin):
    """x + f(LN(x) * factor). The factor is saved, so it stays with a layer that is renumbered."""

    factor: Tensor

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.register_buffer("factor", torch.tensor([factor]))

    def branch_input(self, stream: Tensor, norm: Module) -> Tensor:
        return norm(stream) * self.factor


class KeelJoin(PostNormJoin):
    """LN(alpha * x + f(LN(x))). The layer's norm is the inner one."""

    def __init__(self, alpha: float, outer_norm: Module) -> None:
        super().__init__(alpha)
        self.outer_norm = outer_norm

    def branch_input(self, stream: Tensor, norm: Module) -> Tensor:
        return norm(stream)

    def forward(self, stream: Tensor, branch: Tensor, norm: Module, layer_input: Tensor) -> Tensor:
        return super().forward(stream, branch, self.outer_norm, layer_input)

    def closing_norm(self, norm: Module) -> Module:
        return self.outer_norm


class SandwichJoin(PreNormJoin):
    """x + LN(f(LN(x)))"""

    def __init__(self, output_norm: Module) -> None:
        super().__init__()
        self.output_norm = output_norm

    def before_dropout(self, branch: Tensor) -> Tensor:
        return self.output_norm(branch)

    def silence(self) -> None:
        # The norm would bring the first small step of a zero matrix to full size.
        for weight in self.output_norm.parameters():
            nn.init.zeros_(weight)


class BranchNormJoin(Join):
    """LN(x + a * f(x)), where the stack's ramp holds a."""

    def __init__(self, ramp: Ramp) -> None:
        super().__init__()
        # The tuple keeps PyTorch from registering this shared module, and saving it again.
        self._ramp = (ramp,)

    def forward(self, stream: Tensor, branch: Tensor, norm: Module, layer_input: Tensor) -> Tensor:
        return norm(stream + self._ramp[0].scale * branch)
