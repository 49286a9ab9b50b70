"""A narrow pre-norm or post-norm layer as one chain of C++ kernels, and one node of autograd."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...kernels.cpu.autograd import Result, differentiable
from ...kernels.cpu.linear import Skip, linear
from ...kernels.cpu.norms import normalize
from ...nn.attention import Context, CrossAttention, SelfAttention
from ...nn.dropout import Dropout
from ...nn.joins import PostNormJoin, PreNormJoin
from ...nn.layer import Layer
from .cpu_modules import CpuDropout, CpuLayerNorm, CpuProjection, CpuRMSNorm

# Any other part, such as a gate or a norm inside a branch, is for `Layer.compute`.
_KNOWN = {Layer, SelfAttention, CrossAttention, PreNormJoin, PostNormJoin, nn.Identity, Dropout}
_KNOWN |= {CpuDropout, CpuLayerNorm, CpuProjection, CpuRMSNorm}


def is_chain(layer: Any) -> bool:
    """Whether `chained` computes this layer, once it has the modules of `cpu_modules`."""
    attentions = [layer.self_attn, *([layer.encoder_attn] if layer.has_memory else [])]
    inner_norms = layer.ffn_inner_norm, *(attention.inner_norm for attention in attentions)
    return (
        all(type(module) in _KNOWN for module in layer.modules())
        and not any(m._forward_hooks or m._forward_pre_hooks for m in layer.modules())
        and all(isinstance(norm, nn.Identity) for norm in inner_norms)
        and not any(isinstance(norm, nn.Identity) for _, norm, _ in layer.sublayers())
        and layer.activation is torch.relu
        and layer.self_attn.q_norm is None
        and len(set(layer.self_attn.qkv_proj.widths)) == 1
    )


def chained(layer: Layer, x: Tensor, context: Context) -> Tensor:
    """As `Layer.compute` without a rotation, for (1, rows, width)."""
    return differentiable(partial(_layer, layer, context), x, context.memory)


def _layer(layer: Any, context: Any, x: Tensor, memory: Tensor | None) -> Result:
    memory_grads: list[Tensor] = []
    branches = [(partial(_self_attention, layer.self_attn, context.own), layer.self_attn.out_proj)]
    if layer.has_memory:
        across = partial(_cross_attention, layer.encoder_attn, context.across, memory, memory_grads)
        branches.append((across, layer.encoder_attn.out_proj))
    noise = layer.activation_dropout_module.noise
    branches.append((partial(linear, layer.fc1, has_relu=True, noise=noise), layer.fc2))
    backward_passes, noise = [], layer.dropout_module.noise
    for use, ((first, last), (_, norm, join)) in enumerate(
        zip(branches, layer.sublayers(), strict=True)
    ):
        finish = partial(linear, last, noise=noise, use=use)
        x, own = _SUBLAYERS[type(join)](join, norm, first, finish, x)
        backward_passes.append(own)

    def backward(grad: Tensor) -> tuple[Tensor, Tensor | None]:
        while backward_passes:
            grad = backward_passes.pop()(grad)
        return grad, memory_grads.pop() if memory_grads else None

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


_SUBLAYERS: dict[type, Callable[..., Result]] = {PreNormJoin: _pre_norm, PostNormJoin: _post_norm}


def _self_attention(module: SelfAttention, backend: Any, x: Tensor) -> Result:
    projected, to_input = linear(module.qkv_proj, x)
    widths = x.size(2), 2 * x.size(2)
    mixed, to_projected = _attend(module, backend, *projected.split_with_sizes(widths, 2))

    def backward(grad: Tensor, *skip: Skip) -> Tensor:
        grads = torch.empty_like(projected)
        to_projected(grad, grads.split_with_sizes(widths, 2))
        return to_input(grads, *skip)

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
