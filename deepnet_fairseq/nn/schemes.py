"""Residual schemes: how a sub-layer joins the stream, and how its weights start."""

import torch
from torch import Tensor, nn

from .spec import Draw, Role, Side, Site, StackSpec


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


class Scheme:
    """The residual scheme of one stack."""

    # Whether the stream is left unnormalised, so that the stack ends in an LN.
    normalizes_first = False
    # The weight of the skip path, and the gain of the matrices that carry values.
    alpha = 1.0
    beta = 1.0

    def __init__(self, spec: StackSpec) -> None:
        self.spec = spec

    def join(self, site: Site) -> Join:
        raise NotImplementedError

    def draw(self, site: Site, role: Role) -> Draw:
        return Draw(gain=1.0 if role in (Role.QUERY, Role.KEY) else self.beta)

    def inner_norm(self, site: Site, width: int) -> nn.Module:
        """What comes just before the sub-layer's last projection."""
        return nn.Identity()


class PreNorm(Scheme):
    normalizes_first = True

    def join(self, site: Site) -> Join:
        return PreNormJoin()


class PostNorm(Scheme):
    def join(self, site: Site) -> Join:
        return PostNormJoin(self.alpha)


class DeepNorm(PostNorm):
    """Wang et al. 2022, arXiv 2203.00555."""

    def __init__(self, spec: StackSpec) -> None:
        super().__init__(spec)
        self.alpha, self.beta = deepnorm_constants(
            spec.side, spec.encoder_depth, spec.decoder_depth
        )


def deepnorm_constants(side: Side, encoder_depth: int, decoder_depth: int) -> tuple[float, float]:
    """Alpha and beta for one stack of an encoder-decoder with these depths."""
    if side is Side.DECODER:
        return (3 * decoder_depth) ** 0.25, (12 * decoder_depth) ** -0.25
    growth = (encoder_depth**4 * decoder_depth) ** (1 / 16)
    return 0.81 * growth, 0.87 / growth


SCHEMES: dict[str, type[Scheme]] = {"postnorm": PostNorm, "prenorm": PreNorm, "deepnorm": DeepNorm}
