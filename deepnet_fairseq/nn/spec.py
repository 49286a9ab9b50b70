"""Descriptions of a stack and of the places in it, shared by layers and methods."""

from dataclasses import dataclass
from enum import Enum

from torch import Tensor, nn


class Side(Enum):
    """Which stack. The values are fairseq's prefixes of keys and options."""

    ENCODER = "encoder"
    DECODER = "decoder"


class Sublayer(Enum):
    """The kinds of sub-layer, in the order in which a layer runs them."""

    SELF_ATTENTION = "self-attention"
    CROSS_ATTENTION = "cross-attention"
    FEED_FORWARD = "feed-forward"


class Role(Enum):
    """What a weight matrix does in its sub-layer."""

    QUERY = "query"
    KEY = "key"
    VALUE = "value"
    OUTPUT = "output"
    FFN_IN = "fc1"
    FFN_OUT = "fc2"

    @property
    def carries_values(self) -> bool:
        """Query and key only weigh the values, so they don't scale the sub-layer's output."""
        return self not in (Role.QUERY, Role.KEY)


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
    activation: str = "relu"
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    checkpoint_activations: bool = False
    compile_backend: str | None = None
    steady: bool = False
    layerdrop: float = 0.0

    @property
    def depth(self) -> int:
        return self.encoder_depth if self.side is Side.ENCODER else self.decoder_depth

    @property
    def sublayer_count(self) -> int:
        return self.depth * (2 if self.memory_width is None else 3)


@dataclass(frozen=True)
class Site:
    """One sub-layer of a stack. Layers count from 0."""

    layer: int
    sublayer: Sublayer


@dataclass(frozen=True)
class Draw:
    """A Xavier initialisation of a matrix. Its bias, if it has one, starts at 0."""

    gain: float = 1.0
    uniform: bool = False
    has_bias: bool = True

    def fill(self, matrix: Tensor) -> None:
        xavier = nn.init.xavier_uniform_ if self.uniform else nn.init.xavier_normal_
        xavier(matrix, gain=self.gain)
