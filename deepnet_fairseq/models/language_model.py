"""The decoder-only model."""

from typing import Any

from fairseq.models import FairseqLanguageModel
from torch import Tensor

from .base import DeepModel
from .config import LanguageModelConfig
from .decoder import Decoder, DecoderOut
from .token_stack import token_embedding


class DeepLanguageModel(DeepModel, FairseqLanguageModel):
    """Behind each `transformer_lm_*`."""

    def __init__(self, cfg: LanguageModelConfig, task: Any) -> None:
        assert cfg.decoder_embed_dim is not None
        dictionary = task.target_dictionary
        embedding = token_embedding(dictionary, cfg.decoder_embed_dim)
        positions = cfg.max_target_positions or cfg.tokens_per_sample
        super().__init__(Decoder(cfg, dictionary, embedding, positions))
        self.cfg = cfg

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor | None = None, **decoder_options: Any
    ) -> DecoderOut:
        """(batch, length) tokens to the logits of the next ones, (batch, length, vocabulary)."""
        with self.precision(src_tokens):
            return self.decoder(src_tokens, **decoder_options)
