"""Joins: how one sub-layer's output enters the residual stream."""

import torch
from torch import Tensor, nn


class Join(nn.Module):
    """Surrounds one sub-layer. All tensors are (batch, length, width); the layer owns `norm`."""

    def branch_input(self, stream: Tensor, norm: nn.Module) -> Tensor:
        return stream

    def forward(
        self, stream: Tensor, branch: Tensor, norm: nn.Module, layer_input: Tensor
    ) -> Tensor:
        raise NotImplementedError


class PreNormJoin(Join):
    """x + f(LN(x))"""

    def branch_input(self, stream: Tensor, norm: nn.Module) -> Tensor:
        return norm(stream)

    def forward(
        self, stream: Tensor, branch: Tensor, norm: nn.Module, layer_input: Tensor
    ) -> Tensor:
        return stream + branch


class PostNormJoin(Join):
    """LN(alpha * x + f(x))"""

    def __init__(self, alpha: float) -> None:
        super().__init__()
        # A Python float, so that model.half() cannot round it.
        self.alpha = alpha

    def forward(
        self, stream: Tensor, branch: Tensor, norm: nn.Module, layer_input: Tensor
    ) -> Tensor:
        return norm(torch.add(branch, stream, alpha=self.alpha))

    def extra_repr(self) -> str:
        return f"alpha={self.alpha:.4f}"


class AdminJoin(Join):
    """LN(omega * x + f(x)), with a learned omega for each feature."""

    def __init__(self, width: int, start: float) -> None:
        super().__init__()
        self.omega = nn.Parameter(torch.full((width,), start))

    def forward(
        self, stream: Tensor, branch: Tensor, norm: nn.Module, layer_input: Tensor
    ) -> Tensor:
        return norm(self.omega * stream + branch)


class BottomToTopJoin(Join):
    """LN(the layer's input + x + f(x))"""

    def forward(
        self, stream: Tensor, branch: Tensor, norm: nn.Module, layer_input: Tensor
    ) -> Tensor:
        return norm(layer_input + stream + branch)
