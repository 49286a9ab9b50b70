"""What the encoder and the decoder share: embeddings below the stack, and checked loading."""

from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.distributed import fsdp_wrap
from fairseq.modules import PositionalEmbedding
from torch import Tensor, nn

from ..nn.combinations import COMBINATIONS
from ..nn.dropout import Dropout
from ..nn.schemes import SCHEMES
from ..nn.spec import Side
from ..nn.stack import Stack
from . import stamp
from .stacks import combination_name, side_option, stack_spec


def token_embedding(dictionary: Dictionary, width: int) -> nn.Embedding:
    """A (vocabulary, width) table, initialised as in fairseq's `transformer`."""
    embedding = nn.Embedding(len(dictionary), width, padding_idx=dictionary.pad())
    nn.init.normal_(embedding.weight, std=width**-0.5)
    nn.init.zeros_(embedding.weight[dictionary.pad()])
    return embedding


class TokenStack(Stack):
    """A stack with embeddings, which refuses weights that were trained in another function."""

    side: Side

    def __init__(
        self, cfg: Any, dictionary: Dictionary, embed_tokens: nn.Embedding, max_positions: int
    ) -> None:
        side = self.side
        spec = stack_spec(cfg, side)
        scheme = SCHEMES[cfg.residual_scheme](spec)
        super().__init__(scheme, COMBINATIONS[combination_name(cfg, side)], dictionary=dictionary)
        for index, layer in enumerate(self.layers):
            # This returns the layer itself unless the backend is fully_sharded.
            self.layers[index] = fsdp_wrap(layer, min_num_params=cfg.min_params_to_wrap)
        self.padding_idx = dictionary.pad()
        self._max_positions = max_positions
        self.embed_tokens = embed_tokens
        # A table that both stacks share is scaled once, by the encoder.
        if side is Side.ENCODER or not getattr(cfg, "share_all_embeddings", False):
            embed_tokens.weight.data.mul_(scheme.embedding_start)
        self.embed_scale = 1.0 if cfg.no_scale_embedding else spec.width**0.5
        self.embed_positions = None
        if not cfg.no_token_positional_embeddings:
            learned = side_option(cfg, side, "learned_pos")
            positions = PositionalEmbedding(max_positions, spec.width, self.padding_idx, learned)
            # fairseq leaves its placeholder buffer uninitialised, so it could save a NaN.
            for buffer in positions.buffers():
                if buffer.numel() == 1:
                    buffer.zero_()
            self.embed_positions = positions
        self.layernorm_embedding = nn.LayerNorm(spec.width) if cfg.layernorm_embedding else None
        self.dropout_module = Dropout(spec.dropout, f"Transformer{side.value.title()}")
        self.stamp = stamp.describe(cfg, side)
        self.register_buffer("version", torch.tensor([3.0]))
        self.register_buffer(stamp.STAMP_KEY, stamp.encode(self.stamp))

    def max_positions(self) -> int:
        return self._max_positions

    def embed(self, tokens: Tensor, last_only: bool = False) -> Tensor:
        """(batch, length) to (batch, length, width), or to (batch, 1, width) for the last."""
        positions = None
        if self.embed_positions is not None:
            positions = self.embed_positions(tokens, incremental_state={} if last_only else None)
        return self._embed(tokens[:, -1:] if last_only else tokens, positions)

    def embed_at(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """As `embed`, given each token's row in the `weight` of the position embeddings."""
        if self.embed_positions is None:
            return self._embed(tokens, None)
        return self._embed(tokens, nn.functional.embedding(positions, self.embed_positions.weight))

    def _embed(self, tokens: Tensor, positions: Tensor | None) -> Tensor:
        x = self.embed_scale * self.embed_tokens(tokens)
        if positions is not None:
            x = x + positions
        if self.layernorm_embedding is not None:
            x = self.layernorm_embedding(x)
        return self.dropout_module(x)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kw: Any) -> None:
        key = prefix + stamp.STAMP_KEY
        # EMA loads partial state dicts with neither key. A strict load refuses those anyway.
        if key in state_dict or f"{prefix}version" in state_dict:
            if key in state_dict:
                found = stamp.decode(state_dict[key])
            else:
                found = stamp.from_stock_keys(state_dict, prefix)
            stamp.require_same(found, self.stamp)
            stamp.drop_fast_path_copies(state_dict, prefix)
            state_dict[key] = stamp.encode(self.stamp)
        super()._load_from_state_dict(state_dict, prefix, *args, **kw)
