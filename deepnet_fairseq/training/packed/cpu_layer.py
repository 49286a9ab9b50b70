"""A narrow layer as chains of C++ kernels, each of which is one node of autograd.

The whole layer is one chain if its joins have kernels, and otherwise each of its branches is.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...kernels.cpu.autograd import Result, differentiable
from ...kernels.cpu.linear import Skip, linear
from ...kernels.cpu.norms import normalize
from ...kernels.cpu.scoring import for_scoring
from ...kernels.cpu.swiglu import swiglu
from ...models.hooks import has_hooks
from ...nn.activations import ACTIVATIONS
from ...nn.attention import Context, CrossAttention, SelfAttention
from ...nn.dropout import Dropout
from ...nn.joins import Join, PostNormJoin, PreNormJoin
from ...nn.layer import Execute, Layer, LayerBranch
from ...nn.norms import RMS_EPSILON
from .cpu_modules import (
    CpuConstrainedJoin,
    CpuDropout,
    CpuHyperJoin,
    CpuLayerNorm,
    CpuProjection,
    CpuRMSNorm,
    CpuSelfAttention,
)

# Any other part of a branch, such as a norm before its last matrix, is for `Layer.compute`.
_KNOWN = {CpuSelfAttention, CrossAttention, nn.Identity, Dropout, CpuDropout, CpuProjection}


def fastest_compute(layer: Any) -> Execute:
    """What equals `Layer.compute`, once the layer has `cpu_modules`' parts."""
    _, norms, joins = zip(*layer.sublayers(), strict=True)
    qk_norms = layer.self_attn.q_norm, layer.self_attn.k_norm
    parts = (
        part
        for child in layer.children()
        if child not in (*norms, *joins)
        for part in child.modules()
        if part not in qk_norms
    )
    has_known_branches = (
        type(layer) is Layer
        and all(type(part) in _KNOWN for part in parts)
        and not any(map(has_hooks, layer.modules()))
        and layer.activation is ACTIVATIONS["swiglu" if layer.is_gated else "relu"]
        and type(layer.ffn_join).activation_input is Join.activation_input
        and len(set(layer.self_attn.qkv_proj.widths)) == 1
    )
    if not has_known_branches:
        return Layer.compute
    has_kernels = all(type(norm) in (CpuLayerNorm, CpuRMSNorm) for norm in norms)
    if has_kernels and all(type(join) in _SUBLAYERS for join in joins):
        return _chained
    return partial(Layer.compute, branch=_ChainedBranch)


def _halves(layer: Any, use: int, context: Any, memory: Any, memory_grads: list[Tensor]) -> Any:
    """A sub-layer's kernel up to its last projection, and that projection."""
    if use == 0:
        return partial(_self_attention, layer.self_attn, context), layer.self_attn.out_proj
    if use == 1 and layer.has_memory:
        across = partial(_cross_attention, layer.encoder_attn, context.across, memory, memory_grads)
        return across, layer.encoder_attn.out_proj
    noise = layer.activation_dropout_module.noise
    if layer.is_gated:
        return partial(_gated, layer.fc1, noise), layer.fc2
    return partial(linear, layer.fc1, has_relu=True, noise=noise), layer.fc2


class _ChainedBranch(LayerBranch):
    def __call__(self, x: Tensor) -> Tensor:
        dropout = self.layer.dropout_module
        if type(self.join).before_dropout is Join.before_dropout:
            return differentiable(partial(self._kernel, dropout.noise), x, self.context.memory)
        output = differentiable(partial(self._kernel, None), x, self.context.memory)
        return dropout(self.join.before_dropout(output), self.use)

    def _kernel(self, noise: Tensor | None, x: Tensor, memory: Tensor | None) -> Result:
        memory_grads: list[Tensor] = []
        first, last = _halves(self.layer, self.use, self.context, memory, memory_grads)
        hidden, to_input = first(x)
        y, to_hidden = linear(last, hidden, noise=noise, use=self.use)
        return y, lambda grad: (to_input(to_hidden(grad)), next(iter(memory_grads), None))


def _chained(layer: Layer, x: Tensor, context: Context) -> Tensor:
    return differentiable(partial(_layer, layer, context), x, context.memory)


def _layer(layer: Any, context: Any, x: Tensor, memory: Tensor | None) -> Result:
    memory_grads: list[Tensor] = []
    backward_passes, noise = [], layer.dropout_module.noise
    for use, (_, norm, join) in enumerate(layer.sublayers()):
        first, last = _halves(layer, use, context, memory, memory_grads)
        finish = partial(linear, last, noise=noise, use=use)
        x, own = _SUBLAYERS[type(join)](join, norm, first, finish, x)
        backward_passes.append(own)

    def backward(grad: Tensor) -> tuple[Tensor, Tensor | None]:
        return _back_through(backward_passes, grad), memory_grads.pop() if memory_grads else None

    return x, backward


def _pre_norm(_: PreNormJoin, norm: nn.Module, first: Any, last: Any, x: Tensor) -> Result:
    normalized, to_input = normalize(norm, x)
    hidden, to_normalized = first(normalized)
    y, to_hidden = last(hidden, skip=Skip(x.contiguous()))
    return y, lambda grad: to_input(to_normalized(to_hidden(grad)), grad)


def _post_norm(join: PostNormJoin, norm: nn.Module, first: Any, last: Any, x: Tensor) -> Result:
    hidden, to_input = first(x)
    total, to_hidden = last(hidden, skip=Skip(x.contiguous(), join.alpha))
    y, to_total = normalize(norm, total)

    def backward(grad: Tensor) -> Tensor:
        grad = to_total(grad)
        return to_input(to_hidden(grad), Skip(grad, join.alpha))

    return y, backward


def _mixing(join: Any, norm: nn.Module, first: Any, last: Any, stream: Tensor) -> Result:
    steps, backward_passes, x = join.steps(), [], stream
    read = partial(steps.read, join, RMS_EPSILON)
    for kernel in (read, partial(normalize, norm), first, last, steps.write):
        x, own = kernel(x)
        backward_passes.append(own)
    return x, partial(_back_through, backward_passes)


def _back_through(backward_passes: list[Callable[[Tensor], Tensor]], grad: Tensor) -> Tensor:
    while backward_passes:
        grad = backward_passes.pop()(grad)
    return grad


_SUBLAYERS: dict[type, Callable[..., Result]] = {
    PreNormJoin: _pre_norm,
    PostNormJoin: _post_norm,
    CpuHyperJoin: _mixing,
    CpuConstrainedJoin: _mixing,
}


def _gated(fc1: nn.Module, noise: Tensor | None, x: Tensor) -> Result:
    both, to_input = linear(fc1, x)
    hidden, to_both = swiglu(noise, both)
    return hidden, lambda grad, *skip: to_input(to_both(grad), *skip)


def _self_attention(module: SelfAttention, context: Context, x: Tensor) -> Result:
    projected, to_input = linear(module.qkv_proj, x)
    ready, to_projected = for_scoring(module, context.rotation, projected)
    mixed, to_ready = _attend(module, context.own, *ready.split_with_sizes(module.widths, 2))

    def backward(grad: Tensor, *skip: Skip) -> Tensor:
        grads = torch.empty_like(ready)
        to_ready(grad, grads.split_with_sizes(module.widths, 2))
        return to_input(to_projected(grads), *skip)

    return mixed, backward


def _cross_attention(
    module: CrossAttention, backend: Any, memory: Any, memory_grads: list[Tensor], x: Tensor
) -> Result:
    (query, to_input), (pairs, to_memory) = linear(module.q_proj, x), linear(module.kv_proj, memory)
    mixed, to_projected = _attend(module, backend, query, pairs)

    def backward(grad: Tensor, *skip: Skip) -> Tensor:
        query_grad, pair_grads = to_projected(grad)
        memory_grads.append(to_memory(pair_grads))
        return to_input(query_grad, *skip)

    return mixed, backward


def _attend(module: Any, backend: Any, query: Tensor, pairs: Tensor) -> Result:
    heads = query.size(2) // module.head_width
    return backend.spans.kernel(heads, module.dropout_module.noise, query, pairs)
