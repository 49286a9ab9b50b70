"""One Transformer layer, for every scheme and both stacks. Attribute names are fairseq's keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor, nn

from .activations import ACTIVATIONS
from .attention import Context, CrossAttention, SelfAttention
from .backends import Cached
from .combinations import Combination
from .dropout import Dropout
from .joins import Join
from .projection import Projection
from .roles import Role
from .schemes import Scheme
from .spec import Init, Site, Sublayer

Execute = Callable[["Layer", Tensor, Context], Tensor]


@dataclass
class LayerBranch:
    """A `joins.Branch` for one pass. `use` is the sub-layer's place in its layer."""

    layer: "Layer"
    use: int
    sublayer: Callable[[Tensor, Context], Tensor]
    norm: nn.Module
    join: Join
    context: Context
    layer_input: Tensor
    has_cached: bool = False

    @property
    def extras(self) -> Sequence[Tensor]:
        return self.context.extras

    def __call__(self, x: Tensor) -> Tensor:
        if self.use == 0 and isinstance(self.context.own, Cached):
            if self.has_cached:
                raise ValueError("the cache lets a join run a decoder's self-attention only once")
            self.has_cached = True
        output = self.join.before_dropout(self.sublayer(x, self.context))
        return self.layer.dropout_module(output, self.use)


class Layer(nn.Module):
    """Self-attention, cross-attention if the stack has a memory, and a feed-forward block."""

    def __init__(self, index: int, scheme: Scheme, combination: Combination) -> None:
        super().__init__()
        self.layer_index = index
        spec = scheme.spec

        def init(site: Site, role: Role) -> Init:
            adjusted = combination.adjust(scheme.draw(site, role), role)
            if spec.uniform_init and not adjusted.uniform:
                adjusted = replace(adjusted.as_uniform(role), has_bias=adjusted.has_bias)
            return adjusted if scheme.keeps_biases else replace(adjusted, has_bias=False)

        new_norm = spec.new_norm if scheme.keeps_layer_norms else nn.Identity
        owner = f"Transformer{spec.side.value.title()}Layer"
        self.dropout_module = Dropout(spec.dropout, owner)

        site = Site(index, Sublayer.SELF_ATTENTION)
        inner_norm = scheme.inner_norm(site, spec.width)
        self.self_attn = SelfAttention(spec, partial(init, site), inner_norm)
        self.self_attn_layer_norm = new_norm()
        self.self_attn_join = combination.join(scheme, site)

        self.has_memory = spec.memory_width is not None
        if self.has_memory:
            site = Site(index, Sublayer.CROSS_ATTENTION)
            inner_norm = scheme.inner_norm(site, spec.width)
            self.encoder_attn = CrossAttention(spec, partial(init, site), inner_norm)
            self.encoder_attn_layer_norm = new_norm()
            self.encoder_attn_join = combination.join(scheme, site)

        site = Site(index, Sublayer.FEED_FORWARD)
        self.is_gated = spec.block.is_gated
        roles = (Role.FFN_IN, Role.GATE) if self.is_gated else (Role.FFN_IN,)
        self.fc1 = Projection(spec.width, dict.fromkeys(roles, spec.ffn_width), partial(init, site))
        self.activation = ACTIVATIONS[spec.activation]
        self.activation_dropout_module = Dropout(spec.activation_dropout, owner)
        self.ffn_inner_norm = scheme.inner_norm(site, spec.ffn_width)
        self.fc2 = Projection(spec.ffn_width, {Role.FFN_OUT: spec.width}, partial(init, site))
        self.final_layer_norm = new_norm()
        self.ffn_join = combination.join(scheme, site)

    def forward(self, x: Tensor, context: Context, execute: Execute) -> Tensor:
        """`execute` is the stack's way of calling `compute`.

        It is applied in here so that a sharding wrapper around the layer stays outside of it.
        """
        return execute(self, x, context)

    def compute(
        self, layer_input: Tensor, context: Context, branch: type[LayerBranch] = LayerBranch
    ) -> Tensor:
        """The stream, (batch, length, …, width), after this layer."""
        x = layer_input
        for use, (sublayer, norm, join) in enumerate(self.sublayers()):
            x = join.run(x, branch(self, use, sublayer, norm, join, context, layer_input))
        return x

    def sublayers(self) -> list[tuple[Callable[[Tensor, Context], Tensor], nn.Module, Join]]:
        """Each sub-layer in order, with its norm and its join."""
        first = (self.self_attn, self.self_attn_layer_norm, self.self_attn_join)
        last = (self._feed_forward, self.final_layer_norm, self.ffn_join)
        if not self.has_memory:
            return [first, last]
        cross = (self.encoder_attn, self.encoder_attn_layer_norm, self.encoder_attn_join)
        return [first, cross, last]

    def closing_norm(self) -> nn.Module:
        return self.ffn_join.closing_norm(self.final_layer_norm)

    def _feed_forward(self, x: Tensor, _: Context) -> Tensor:
        values, gate = self.fc1(x).chunk(2, 2) if self.is_gated else (None, self.fc1(x))
        hidden = self.activation(self.ffn_join.activation_input(gate))
        hidden = hidden if values is None else hidden * values
        return self.fc2(self.ffn_inner_norm(self.activation_dropout_module(hidden)))
