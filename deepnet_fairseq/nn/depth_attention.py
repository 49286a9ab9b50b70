"""Attention over the outputs of earlier sub-layers, in the two phases of arXiv 2603.15031.

A query is a weight, so a whole block's queries can attend to the finished sources before the block
runs. Each sub-layer then only merges its result with the block's own, open sources.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from .joins import Branch, Join
from .norms import RMS_EPSILON
from .roles import Role


class Queries(nn.Module):
    """`count` queries, each with the gain of its keys' norm. At 0 they take a plain mean."""

    weight_roles = {"weight": Role.QUERY, "gain": Role.QK_NORM}

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(count, width))
        self.gain = nn.Parameter(torch.ones(count, width))

    def forward(self) -> Tensor:
        return self.weight * self.gain


class DepthAttention(nn.Module):
    """For `queries` (count, width) and `sources` that are each (batch, length, width).

    Returns each query's weighted mean, (batch, length, width), and then each one's log of the
    softmax's denominator, (batch, length). One query's `earlier` pair stands for further sources.
    """

    def forward(
        self, queries: Tensor, sources: Sequence[Tensor], earlier: Sequence[Tensor] = ()
    ) -> Sequence[Tensor]:
        if earlier or not torch.is_grad_enabled():
            return _attend(queries, sources, earlier)
        # Keeping each block's stack of sources would take memory quadratic in their number.
        return checkpoint(
            _attend, queries, tuple(sources), (), use_reentrant=False, preserve_rng_state=False
        )


def _attend(queries: Tensor, sources: Sequence[Tensor], earlier: Sequence[Tensor]) -> list[Tensor]:
    values = torch.stack([*sources, *earlier[:1]], -2)
    keys = functional.rms_norm(values[..., : len(sources), :], queries.shape[1:], eps=RMS_EPSILON)
    scores = functional.linear(keys, queries).mT
    scores = scores.to(torch.promote_types(values.dtype, torch.float32))
    if earlier:
        scores = torch.cat([scores, earlier[1][..., None, None]], -1)
    means = (scores.softmax(-1).to(values.dtype) @ values).to(values.dtype)
    # With strides that depend on the number of queries, a layer would compile anew for each.
    parts = means.movedim(-2, 0), scores.logsumexp(-1).movedim(-1, 0)
    return [own for part in parts for own in part.contiguous().unbind()]


class DepthJoin(Join):
    """The stream holds the block's open sources, (batch, length, sources, width), from none.

    With `adds_up` there is at most one, the sum of the block's outputs so far. The layer's `extras`
    have a query, a mean and a log for each sub-layer, and this one's is number `place`.
    """

    def __init__(self, place: int, adds_up: bool) -> None:
        super().__init__()
        self.place, self.adds_up = place, adds_up
        self.attention = DepthAttention()

    def run(self, stream: Tensor, branch: Branch) -> Tensor:
        query, x, log_total = branch.extras[3 * self.place : 3 * self.place + 3]
        if count := stream.size(2):
            # Unlike unbind, squeeze copies no gradient.
            sources = [stream.squeeze(2)] if count == 1 else stream.unbind(2)
            x, _ = self.attention(query[None], sources, (x, log_total))
        output = branch(branch.norm(x)).to(stream.dtype).unsqueeze(2)
        if not count:
            return output
        return stream + output if self.adds_up else torch.cat([stream, output], 2)
