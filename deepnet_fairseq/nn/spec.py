"""Descriptions of a stack and of the places in it, shared by layers and methods."""

from dataclasses import dataclass
from enum import Enum

from torch import Tensor, nn

from .roles import Role as Role  # Methods import it from here.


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
    layerdrop: float = 0.0

    @property
    def depth(self) -> int:
        return self.encoder_depth if self.side is Side.ENCODER else self.decoder_depth

    @property
    def sublayer_count(self) -> int:
        return self.depth * (2 if self.memory_width is None else 3)

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def key_width(self) -> int:
        """Of all the keys' heads together, and of the values'."""
        return self.width

    def new_norm(self, width: int | None = None) -> nn.Module:
        """The block's kind of norm, over the stack's width unless another is given."""
        return nn.LayerNorm(width or self.width)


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

    def fill(self, matrix: Tensor) -> None:
        xavier = nn.init.xavier_uniform_ if self.uniform else nn.init.xavier_normal_
        xavier(matrix, gain=self.gain)


# The name under which methods were first written.
Draw = Init
