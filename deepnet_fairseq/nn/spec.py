"""Descriptions of a stack and of the places in it, shared by layers and methods."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from torch import Tensor, nn

from .activations import ACTIVATIONS, CLASSIC, GATED
from .norms import NORMS
from .positions import POSITION_TYPES
from .roles import Role as Role  # Methods import it from here.

# The flags that users' methods have declared through `register`, with their defaults.
OWN_OPTIONS: dict[str, Any] = {}
_CHOICES: dict[str, Any] = {
    "activation_fn": ACTIVATIONS,
    "norm_type": NORMS,
    "position_type": POSITION_TYPES,
}
_COUNTS = ("residual_streams", "attnres_blocks")


class Side(Enum):
    """Which stack. The values are fairseq's prefixes of keys and options."""

    ENCODER = "encoder"
    DECODER = "decoder"


class Sublayer(Enum):
    """The kinds of sub-layer, in the order in which a layer runs them."""

    SELF_ATTENTION = "self-attention"
    CROSS_ATTENTION = "cross-attention"
    FEED_FORWARD = "feed-forward"


@dataclass(frozen=True)
class Block:
    """What a layer is made of, apart from its sizes. The names are those of the options."""

    activation_fn: str = "relu"
    norm_type: str = "layer"
    position_type: str = "absolute"
    qk_norm: bool = False
    # None gives each query's head a key's and a value's of its own.
    kv_heads: int | None = None

    @property
    def is_gated(self) -> bool:
        return self.activation_fn in GATED

    @property
    def is_rotary(self) -> bool:
        return self.position_type == "rotary"

    def modern_parts(self) -> dict[str, Any]:
        """The options that a Transformer of 2017 lacks, with their values."""
        classic = Block(self.activation_fn if self.activation_fn in CLASSIC else "relu")
        return {name: value for name, value in vars(self).items() if value != vars(classic)[name]}


@dataclass(frozen=True)
class StackSpec:
    """One stack's sizes, with both depths, as a scheme's constants can depend on either.

    The depth of a stack that the model lacks is 0.
    """

    side: Side
    encoder_depth: int
    decoder_depth: int
    width: int
    ffn_width: int
    heads: int
    memory_width: int | None = None
    block: Block = Block()
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    checkpoint_activations: bool = False
    compile_backend: str | None = None
    steady: bool = False
    uniform_init: bool = False
    layerdrop: float = 0.0
    # This model's values of OWN_OPTIONS, and of its methods' `option_defaults`.
    options: dict[str, Any] = field(default_factory=dict, hash=False)

    @property
    def depth(self) -> int:
        return self.encoder_depth if self.side is Side.ENCODER else self.decoder_depth

    @property
    def sublayers(self) -> list[Sublayer]:
        """Those of one layer, in order."""
        lacking = Sublayer.CROSS_ATTENTION if self.memory_width is None else None
        return [kind for kind in Sublayer if kind is not lacking]

    @property
    def sublayer_count(self) -> int:
        return self.depth * len(self.sublayers)

    def sublayer_index(self, site: "Site") -> int:
        """How many sub-layers come before this one in the stack."""
        return site.layer * len(self.sublayers) + self.sublayers.index(site.sublayer)

    @property
    def activation(self) -> str:
        return self.block.activation_fn

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def key_width(self) -> int:
        """Of all the keys' heads together, and of the values'."""
        return self.head_width * (self.block.kv_heads or self.heads)

    def new_norm(self, width: int | None = None) -> nn.Module:
        """The block's kind of norm, over the stack's width unless another is given."""
        return NORMS[self.block.norm_type](width or self.width)

    def fault(self, named: Callable[[str], str]) -> str | None:
        """Why no stack can be built from this. `named` gives the user's word for a field."""
        block = self.block
        for name, table in _CHOICES.items():
            if (value := getattr(block, name)) not in table:
                return f"{named(name)} {value} is not implemented; choose {', '.join(table)}"
        sizes = {name: getattr(self, name) for name in ("depth", "width", "ffn_width", "heads")}
        sizes["kv_heads"] = self.heads if block.kv_heads is None else block.kv_heads
        sizes |= {name: self.options[name] for name in _COUNTS if name in self.options}
        for name, size in sizes.items():
            if size < 1:
                return f"{named(name)} must be at least 1, not {size}"
        for name in ("dropout", "attention_dropout", "activation_dropout", "layerdrop"):
            if not 0 <= (rate := getattr(self, name)) < 1:
                return f"{named(name)} must be at least 0 and below 1, not {rate}"
        for part, whole in (("heads", "width"), ("kv_heads", "heads")):
            if sizes[whole] % sizes[part]:
                return f"{named(part)} {sizes[part]} does not divide {named(whole)} {sizes[whole]}"
        if block.is_rotary and self.head_width % 2:
            return (
                f"{named('position_type')} rotary turns pairs of channels, and {named('heads')} "
                f"{self.heads} leaves each head {self.head_width}"
            )
        return None


@dataclass(frozen=True)
class Site:
    """One sub-layer of a stack. Layers count from 0."""

    layer: int
    sublayer: Sublayer


@dataclass(frozen=True)
class Init:
    """A Xavier initialisation of a matrix. Its bias, if it has one, starts at 0."""

    gain: float = 1.0
    uniform: bool = False
    has_bias: bool = True

    def as_uniform(self, role: Role) -> "Init":
        """As if query, key and value were drawn as one matrix, which has twice the fan."""
        drawn_together = role in (Role.QUERY, Role.KEY, Role.VALUE)
        return Init(self.gain * (0.5**0.5 if drawn_together else 1.0), uniform=True)

    def fill(self, matrix: Tensor) -> None:
        xavier = nn.init.xavier_uniform_ if self.uniform else nn.init.xavier_normal_
        xavier(matrix, gain=self.gain)


# The name under which methods were first written.
Draw = Init


def are_built_in(*methods: type) -> bool:
    """Whether these schemes and combinations are all ours, and none is a user's code."""
    return all(method.__module__.startswith("deepnet_fairseq.") for method in methods)
