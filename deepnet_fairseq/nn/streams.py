"""Several residual streams, (…, streams, width), and the joins that read and write them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..errors import ConfigError
from .joins import Branch, Join
from .norms import RMS_EPSILON
from .roles import Role

SINKHORN_ROUNDS = 20
# Keeps mHC's weights above 0, and its divisions finite.
SINKHORN_EPSILON = 1e-6
# How much the token's own state counts in a hyper-connection at first.
_DYNAMIC_START = 0.01
_DEVIATION = 0.02


class CopyStreams(nn.Module):
    """(…, width) to (…, streams, width)."""

    def __init__(self, streams: int) -> None:
        super().__init__()
        if streams < 1:
            raise ConfigError(f"a scheme needs at least 1 stream, not {streams}")
        self.streams = streams

    def forward(self, x: Tensor) -> Tensor:
        return x.unsqueeze(-2).repeat_interleave(self.streams, -2)


class SumStreams(nn.Module):
    """(…, streams, width) to (…, width)."""

    def forward(self, x: Tensor) -> Tensor:
        return x.sum(-2)


def _unit_rms(x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], eps=RMS_EPSILON)


def _drawn(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * _DEVIATION)


def _weighted_sum(weights: Tensor, stream: Tensor) -> Tensor:
    """With `weights` (…, streams). Not a matrix product, which autocast would round."""
    return (weights.unsqueeze(-1) * stream).sum(-2)


class MixingJoin(Join):
    """Stream j becomes Σᵢ mixᵢⱼ·Hᵢ + writeⱼ·f(LN(Σᵢ readᵢ·Hᵢ)), with weights for each token.

    `projection` takes a normalised token: each of its streams alone, or all of them as one vector.
    """

    weight_roles = dict.fromkeys(("projection", "static", "scale"), Role.SCALE)
    projection: Tensor

    def __init__(self, static: Tensor) -> None:
        super().__init__()
        self.streams, self.static = len(static), nn.Parameter(static)

    def weights(self, projected: Tensor) -> Tensor:
        """(…, streams, 2 + streams) to the same shape. Row i has readᵢ, writeᵢ and each mixᵢⱼ."""
        raise NotImplementedError

    def run(self, stream: Tensor, branch: Branch) -> Tensor:
        tokens = stream.shape[:-2]
        rows = _unit_rms(stream.reshape(*tokens, -1, self.projection.size(1)))
        projected = functional.linear(rows, self.projection).view(*tokens, self.streams, -1)
        weights = self.weights(projected.to(stream.dtype)).to(stream.dtype)
        read, write, mix = weights[..., 0], weights[..., 1:2], weights[..., 2:]
        output = branch(branch.norm(_weighted_sum(read, stream)))
        return _weighted_sum(mix.mT, stream.unsqueeze(-3)) + write * output.unsqueeze(-2)


class HyperJoin(MixingJoin):
    """Starts as pre-norm, reading the stream `first`. Reading and mixing share one scale."""

    # Each holds a part of the mix, which nothing bounds here.
    weight_roles = dict.fromkeys(MixingJoin.weight_roles, Role.MIX)

    def __init__(self, streams: int, width: int, first: int) -> None:
        mix = torch.eye(streams)
        super().__init__(torch.cat([mix[:, [first]], torch.ones(streams, 1), mix], 1))
        self.projection = nn.Parameter(torch.zeros(2 + streams, width))
        self.scale = nn.Parameter(torch.full((2,), _DYNAMIC_START))

    def weights(self, projected: Tensor) -> Tensor:
        scales = torch.cat([self.scale, self.scale[:1].expand(self.streams)])
        return self.static + scales * projected.tanh()


def sinkhorn(mix: Tensor, rounds: int, epsilon: float) -> Tensor:
    """Balances (…, streams, streams). A softmax has done the first round's division of the rows."""
    for axis in ([-1, -2] * rounds)[1:]:
        mix = mix / (mix.sum(axis, keepdim=True) + epsilon)
    return mix


class ConstrainedJoin(MixingJoin):
    """Reads and writes through sigmoids, and mixes by a doubly stochastic matrix."""

    sinkhorn = staticmethod(sinkhorn)

    def __init__(self, streams: int, width: int) -> None:
        super().__init__(torch.zeros(streams, 2 + streams))
        self.projection = _drawn(self.static.numel(), streams * width)
        self.scale = nn.Parameter(torch.full((3,), _DYNAMIC_START))

    def weights(self, projected: Tensor) -> Tensor:
        scales = torch.cat([self.scale[:2], self.scale[2:].expand(self.streams)])
        logits = self.static + scales * projected
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        mix = logits[..., 2:].softmax(-1) + SINKHORN_EPSILON
        mix = self.sinkhorn(mix, SINKHORN_ROUNDS, SINKHORN_EPSILON)
        read, write = logits[..., :2].sigmoid().chunk(2, -1)
        return torch.cat([read + SINKHORN_EPSILON, 2 * write, mix], -1)


class ConstrainedRead(nn.Module):
    """mHC's last read, from (…, streams, width) to (…, width)."""

    def __init__(self, streams: int, width: int) -> None:
        super().__init__()
        self.static = nn.Parameter(torch.zeros(streams))
        self.projection = _drawn(streams, streams * width)
        self.scale = nn.Parameter(torch.full((1,), _DYNAMIC_START))

    def forward(self, stream: Tensor) -> Tensor:
        projected = functional.linear(_unit_rms(stream.flatten(-2)), self.projection)
        read = (self.static + self.scale * projected).sigmoid() + SINKHORN_EPSILON
        return _weighted_sum(read, stream)


class StreamNorm(nn.Module):
    """An RMSNorm for each stream. Its gain is 1 + `weight`, so weight decay draws it to 1."""

    weight_roles = {"weight": Role.NORM}

    def __init__(self, streams: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(streams, width))

    def forward(self, stream: Tensor) -> Tensor:
        return _unit_rms(stream) * (1 + self.weight)


class GatedRead(nn.Module):
    """The mean of the normalised streams, each channel through a gate of low rank.

    The last `writes` rows of `down` are for a join, which gets their logits from the same product.
    """

    weight_roles = {"down": Role.SCALE, "up": Role.SCALE}

    def __init__(self, streams: int, width: int, writes: int = 0) -> None:
        super().__init__()
        self.rank = max(1, width // 8)
        self.norm = StreamNorm(streams, width)
        self.down = _drawn(self.rank + writes, streams * width)
        self.up = _drawn(streams * width, self.rank)

    def with_write_logits(self, stream: Tensor) -> tuple[Tensor, Tensor]:
        """(…, streams, width) to (…, width) and (…, writes)."""
        normalized = self.norm(stream)
        low = functional.linear(normalized.flatten(-2), self.down) / stream.size(-2)
        gates = functional.linear(functional.silu(low[..., : self.rank]), self.up).sigmoid()
        return (gates.view_as(stream) * normalized).mean(-2), low[..., self.rank :]

    def forward(self, stream: Tensor) -> Tensor:
        return self.with_write_logits(stream)[0]


class GatedJoin(Join):
    """Streams that never mix. The read normalises, so the layer's own norm can be the identity."""

    def __init__(self, streams: int, width: int) -> None:
        super().__init__()
        self.streams, self.read = streams, GatedRead(streams, width, writes=streams)

    def run(self, stream: Tensor, branch: Branch) -> Tensor:
        x, logits = self.read.with_write_logits(stream)
        write = 2 * logits.to(stream.dtype).sigmoid()
        return stream + write.unsqueeze(-1) * branch(branch.norm(x)).unsqueeze(-2)
