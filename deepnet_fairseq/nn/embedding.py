"""A stack that reads tokens, for fairseq's models and Hugging Face's alike."""

from typing import Any

from torch import Tensor, nn

from .combinations import Combination
from .dropout import Dropout
from .positions import Sinusoids, positions_of
from .schemes import Scheme
from .stack import Stack


def new_embedding(rows: int, width: int, padding_idx: int) -> nn.Embedding:
    """Initialised as in fairseq's `transformer`."""
    embedding = nn.Embedding(rows, width, padding_idx)
    nn.init.normal_(embedding.weight, std=width**-0.5)
    nn.init.zeros_(embedding.weight[padding_idx])
    return embedding


class EmbeddingStack(Stack):
    """With no `position_rows`, no position is embedded. Sinusoids go on past that many."""

    def __init__(
        self,
        scheme: Scheme,
        combination: type[Combination],
        embed_tokens: nn.Embedding,
        embed_scale: float,
        position_rows: int,
        learned_positions: bool,
        layernorm_embedding: bool,
        **base_args: Any,
    ) -> None:
        super().__init__(scheme, combination, **base_args)
        spec, pad = self.spec, embed_tokens.padding_idx
        assert pad is not None
        self.embed_tokens, self.embed_scale, self.padding_idx = embed_tokens, embed_scale, pad
        self.position_rows, self.learned_positions = position_rows, learned_positions
        self.embed_positions: nn.Module | None = None
        if learned_positions:
            self.embed_positions = new_embedding(position_rows, spec.width, pad)
        elif position_rows:
            self.embed_positions = Sinusoids(spec.width, pad)
        self.layernorm_embedding = spec.new_norm() if layernorm_embedding else None
        self.dropout_module = Dropout(spec.dropout, f"Transformer{spec.side.value.title()}")

    def embed(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        """(batch, length) to (batch, length, width). `positions` are as from `positions_of`."""
        if positions is None and self.embed_positions is not None:
            positions = positions_of(tokens.eq(self.padding_idx))
        return self.place(self.embed_tokens(tokens), positions)

    def place(self, vectors: Tensor, positions: Any) -> Tensor:
        """As `embed`, from the tokens' rows of `embed_tokens`."""
        x = self.embed_scale * vectors
        if self.embed_positions is not None:
            # As in fairseq, the first position's row follows the padding's.
            x = x + self.embed_positions(positions + self.padding_idx).to(x.dtype)
        if self.layernorm_embedding is not None:
            x = self.layernorm_embedding(x)
        return self.dropout_module(x)
