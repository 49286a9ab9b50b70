"""Modules that train through the C++ kernels, for the packed step's own copy of a model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from ...kernels.cpu.autograd import Result, differentiable
from ...kernels.cpu.depth_attention import attend_depth
from ...kernels.cpu.dropout import drop
from ...kernels.cpu.linear import MOST_WEIGHTS, linear
from ...kernels.cpu.norms import normalize
from ...kernels.cpu.scoring import for_scoring
from ...kernels.cpu.streams import STREAMS, Gating, Mixing
from ...models.hooks import has_hooks
from ...nn.attention import SelfAttention
from ...nn.depth_attention import DepthAttention
from ...nn.dropout import Dropout
from ...nn.joins import Branch
from ...nn.norms import RMS_EPSILON, RMSNorm
from ...nn.positions import Rotation
from ...nn.projection import Projection
from ...nn.streams import SINKHORN_EPSILON, SINKHORN_ROUNDS, ConstrainedJoin, GatedJoin, HyperJoin


def use_cpu_kernels(model: nn.Module, rounds: bool) -> None:
    """The modules keep their weights and hooks. Subclasses, which may differ, stay as they are.

    With `rounds`, the projections' kernels multiply in bfloat16.
    """
    module: Any
    for module in model.modules():
        kind, weight = type(module), module._parameters.get("weight")
        if kind is Dropout and module.noise is not None:
            module.__class__ = CpuDropout
        # A weight in bfloat16 has no `grad` to add to.
        elif kind is Projection and weight.grad is not None and weight.numel() <= MOST_WEIGHTS:
            module.__class__, module.rounds = CpuProjection, rounds
        elif kind is SelfAttention and all(map(_is_plain, (module.q_norm, module.k_norm))):
            module.__class__ = CpuSelfAttention
        elif kind in (nn.LayerNorm, RMSNorm) and weight is not None and weight.dim() == 1:
            module.__class__ = CpuLayerNorm if kind is nn.LayerNorm else CpuRMSNorm
        elif kind is DepthAttention:
            module.__class__ = CpuDepthAttention
        elif kind in _STREAM_JOINS and module.streams == STREAMS:
            module.__class__ = _STREAM_JOINS[kind]


def _is_plain(norm: nn.Module | None) -> bool:
    """Whether a kernel can do a QK-norm's work without calling it."""
    return norm is None or (type(norm) is RMSNorm and not has_hooks(norm))


class CpuDropout(Dropout):
    noise: Tensor

    def forward(self, x: Tensor, use: int = 0) -> Tensor:
        return differentiable(partial(drop, self.noise, use), x)


class CpuProjection(Projection):
    def forward(self, x: Tensor) -> Tensor:
        return differentiable(partial(linear, self), x)


class CpuSelfAttention(SelfAttention):
    def project(self, x: Tensor, rotation: Rotation | None) -> Sequence[Tensor]:
        if self.q_norm is None and rotation is None:
            return super().project(x, rotation)

        def kernel(projected: Tensor) -> Result:
            y, overwrite = for_scoring(self, rotation, projected)
            return y, lambda grad: overwrite(grad.clone())

        return _in_float32(kernel, self.qkv_proj(x)).split_with_sizes(self.widths, 2)


def _in_float32(kernel: Callable[[Tensor], Result], x: Tensor) -> Tensor:
    return differentiable(kernel, x.float()).to(x.dtype)


class _CpuNorm(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return _in_float32(partial(normalize, self), x)


class CpuLayerNorm(_CpuNorm, nn.LayerNorm):
    pass


class CpuRMSNorm(_CpuNorm, RMSNorm):
    pass


class CpuDepthAttention(DepthAttention):
    def forward(
        self, queries: Tensor, sources: Sequence[Tensor], earlier: Sequence[Tensor] = ()
    ) -> Sequence[Tensor]:
        kernel = partial(attend_depth, RMS_EPSILON, bool(earlier))
        return differentiable(kernel, queries, *sources, *earlier)


class _CpuStreams:
    steps: type[Mixing | Gating]

    def run(self, stream: Tensor, branch: Branch) -> Tensor:
        steps = self.steps()
        x = differentiable(partial(steps.read, self, RMS_EPSILON), stream)
        return differentiable(steps.write, branch(branch.norm(x)).float())


class CpuHyperJoin(_CpuStreams, HyperJoin):
    steps, balancing = Mixing, (0, 0.0)


class CpuConstrainedJoin(_CpuStreams, ConstrainedJoin):
    steps, balancing = Mixing, (SINKHORN_ROUNDS, SINKHORN_EPSILON)


class CpuGatedJoin(_CpuStreams, GatedJoin):
    steps = Gating


_STREAM_JOINS = {
    HyperJoin: CpuHyperJoin,
    ConstrainedJoin: CpuConstrainedJoin,
    GatedJoin: CpuGatedJoin,
}
