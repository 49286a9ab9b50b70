"""What the encoder and the decoder share: fairseq's options and keys, and checked loading."""

import re
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.distributed import fsdp_wrap
from torch import Tensor, nn

from ..nn.combinations import COMBINATIONS
from ..nn.dropout import Dropout
from ..nn.embedding import EmbeddingStack
from ..nn.positions import Sinusoids
from ..nn.spec import Side
from . import stamp
from .stacks import combination_name, scheme_of, side_option

# Language tags in fairseq's two styles, a masked model's mask, and SentencePiece's bytes.
_MARKER = re.compile(r"__[\w-]+__|\[[\w-]+\]|<mask>|<0x[0-9A-F]{2}>")


def is_text(dictionary: Dictionary, token: int) -> bool:
    """Whether a token stands for its own spelling."""
    return token >= dictionary.nspecial and not _MARKER.fullmatch(dictionary[token])


class TokenStack(EmbeddingStack):
    """Refuses weights that were trained in another function."""

    side: Side
    is_done_training = False
    dictionary: Dictionary
    is_droppable: Tensor

    def __init__(
        self, cfg: Any, dictionary: Dictionary, embed_tokens: nn.Embedding, max_positions: int
    ) -> None:
        side, scheme = self.side, scheme_of(cfg, self.side)
        has_positions = not (cfg.no_token_positional_embeddings or scheme.spec.block.is_rotary)
        super().__init__(
            scheme,
            COMBINATIONS[combination_name(cfg, side)],
            embed_tokens,
            embed_scale=1.0 if cfg.no_scale_embedding else scheme.spec.width**0.5,
            position_rows=max_positions + dictionary.pad() + 1 if has_positions else 0,
            learned_positions=has_positions and side_option(cfg, side, "learned_pos"),
            layernorm_embedding=cfg.layernorm_embedding,
            dictionary=dictionary,
        )
        for index, layer in enumerate(self.layers):
            # This returns the layer itself unless the backend is fully_sharded.
            self.layers[index] = fsdp_wrap(layer, min_num_params=cfg.min_params_to_wrap)
        self._max_positions = max_positions
        # A table that both stacks share is scaled once, by the encoder.
        if side is Side.ENCODER or not getattr(cfg, "share_all_embeddings", False):
            embed_tokens.weight.data.mul_(scheme.embedding_start)
        self.token_dropout: Dropout | None = None
        if rate := getattr(cfg, f"{side.value}_token_dropout", 0.0):
            self.token_dropout = Dropout(rate, self.dropout_module.owner)
            # A buffer, so that --clean-finish reaches into a CUDA graph by clearing it.
            is_droppable = torch.tensor([is_text(dictionary, i) for i in range(len(dictionary))])
            self.register_buffer("is_droppable", is_droppable, persistent=False)
        self.stamp = stamp.describe(cfg, side)
        # fairseq's own stacks save these two markers.
        self.register_buffer("version", torch.tensor([3.0]))
        if isinstance(self.embed_positions, Sinusoids):
            self.embed_positions.register_buffer("_float_tensor", torch.zeros(1))
        self.register_buffer(stamp.STAMP_KEY, stamp.encode(self.stamp))

    def embed(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        if self.training and self.token_dropout is not None:
            is_drawn = self.token_dropout(torch.ones_like(tokens, dtype=torch.float32)).eq(0)
            is_hidden = is_drawn & self.is_droppable.take(tokens)
            tokens = tokens.masked_fill(is_hidden, self.dictionary.unk())
        return super().embed(tokens, positions)

    def make_generation_fast_(self, **_: Any) -> None:
        self.is_done_training = True

    def max_positions(self) -> int:
        return self._max_positions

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
