"""One Transformer layer, for every scheme and both stacks. Attribute names are fairseq's keys."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from .attention import Context, CrossAttention, SelfAttention
from .combinations import Combination
from .dropout import Dropout
from .joins import Join
from .projection import Projection
from .schemes import Scheme
from .spec import Draw, Role, Site, Sublayer

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "gelu": functional.gelu,
    "gelu_accurate": partial(functional.gelu, approximate="tanh"),
}

Execute = Callable[["Layer", Tensor, Context], Tensor]


class Layer(nn.Module):
    """Self-attention, cross-attention if the stack has a memory, and a feed-forward block."""

    def __init__(self, index: int, scheme: Scheme, combination: Combination) -> None:
        super().__init__()
        self.index = index
        spec = scheme.spec

        def draw(site: Site, role: Role) -> Draw:
            adjusted = combination.adjust(scheme.draw(site, role), role)
            return adjusted if scheme.keeps_biases else replace(adjusted, has_bias=False)

        norm_type = nn.LayerNorm if scheme.keeps_layer_norms else nn.Identity
        owner = f"Transformer{spec.side.value.title()}Layer"
        self.dropout_module = Dropout(spec.dropout, owner)

        site = Site(index, Sublayer.SELF_ATTENTION)
        inner_norm = scheme.inner_norm(site, spec.width)
        self.self_attn = SelfAttention(spec, partial(draw, site), inner_norm)
        self.self_attn_layer_norm = norm_type(spec.width)
        self.self_attn_join = scheme.join(site)

        self.has_memory = spec.memory_width is not None
        if self.has_memory:
            site = Site(index, Sublayer.CROSS_ATTENTION)
            inner_norm = scheme.inner_norm(site, spec.width)
            self.encoder_attn = CrossAttention(spec, partial(draw, site), inner_norm)
            self.encoder_attn_layer_norm = norm_type(spec.width)
            self.encoder_attn_join = scheme.join(site)

        site = Site(index, Sublayer.FEED_FORWARD)
        self.fc1 = Projection(spec.width, spec.ffn_width, draw(site, Role.FFN_IN))
        self.activation = ACTIVATIONS[spec.activation]
        self.activation_dropout_module = Dropout(spec.activation_dropout, owner)
        self.ffn_inner_norm = scheme.inner_norm(site, spec.ffn_width)
        self.fc2 = Projection(spec.ffn_width, spec.width, draw(site, Role.FFN_OUT))
        self.final_layer_norm = norm_type(spec.width)
        self.ffn_join = scheme.join(site)

    def forward(self, x: Tensor, context: Context, execute: Execute) -> Tensor:
        """`execute` is the stack's way of calling `compute`.

        It is applied in here so that a sharding wrapper around the layer stays outside of it.
        """
        return execute(self, x, context)

    def compute(self, layer_input: Tensor, context: Context) -> Tensor:
        """(batch, length, width) to the same shape."""
        x = layer_input
        for use, (sublayer, norm, join) in enumerate(self.sublayers()):
            branch = join.before_dropout(sublayer(join.branch_input(x, norm), context))
            x = join(x, self.dropout_module(branch, use), norm, layer_input)
        return x

    def sublayers(self) -> list[tuple[Callable[[Tensor, Context], Tensor], nn.Module, Join]]:
        """Each sub-layer in order, with its LN and its join."""
        first = (self.self_attn, self.self_attn_layer_norm, self.self_attn_join)
        last = (self._feed_forward, self.final_layer_norm, self.ffn_join)
        if not self.has_memory:
            return [first, last]
        cross = (self.encoder_attn, self.encoder_attn_layer_norm, self.encoder_attn_join)
        return [first, cross, last]

    def _feed_forward(self, x: Tensor, _: Context) -> Tensor:
        hidden = self.activation(self.ffn_join.activation_input(self.fc1(x)))
        return self.fc2(self.ffn_inner_norm(self.activation_dropout_module(hidden)))
