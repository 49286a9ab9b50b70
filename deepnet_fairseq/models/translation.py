"""The encoder-decoder model."""

from typing import Any

from fairseq.models import FairseqEncoderDecoderModel
from torch import Tensor

from ..errors import ConfigError
from ..nn.spec import Side
from .base import DeepModel
from .config import DeepTransformerConfig
from .decoder import Decoder, DecoderOut
from .encoder import Encoder
from .stacks import side_option
from .token_stack import token_embedding


class DeepTransformerModel(DeepModel, FairseqEncoderDecoderModel):
    """Behind each `transformer_*`. Its `from_pretrained` opens a checkpoint of any of them."""

    def __init__(self, cfg: DeepTransformerConfig, task: Any) -> None:
        source, target = task.source_dictionary, task.target_dictionary
        decoder_width = side_option(cfg, Side.DECODER, "embed_dim")
        if cfg.share_all_embeddings and cfg.encoder_embed_dim != decoder_width:
            raise ConfigError(
                f"--share-all-embeddings needs one width, but --encoder-embed-dim is "
                f"{cfg.encoder_embed_dim} and --decoder-embed-dim is {decoder_width}"
            )
        if cfg.share_all_embeddings and source != target:
            raise ConfigError(
                "--share-all-embeddings needs one dictionary for both languages; prepare the data "
                "with a joint one, or use --share-decoder-input-output-embed"
            )
        source_embedding = target_embedding = token_embedding(source, cfg.encoder_embed_dim)
        if not cfg.share_all_embeddings:
            target_embedding = token_embedding(target, decoder_width)
        super().__init__(
            Encoder(cfg, source, source_embedding, cfg.max_source_positions),
            Decoder(cfg, target, target_embedding, cfg.max_target_positions),
        )
        self.cfg = cfg

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        return_all_hiddens: bool = False,
        **decoder_options: Any,
    ) -> DecoderOut:
        """(batch, source) and (batch, target) tokens to logits, (batch, target, vocabulary)."""
        with self.precision(src_tokens):
            return self.decoder(
                prev_output_tokens,
                self.encoder(src_tokens, src_lengths),
                return_all_hiddens=return_all_hiddens,
                **decoder_options,
            )

    def extract_features(self, *inputs: Any, **options: Any) -> DecoderOut:
        return self(*inputs, features_only=True, **options)

    def make_generation_fast_(self, **options: Any) -> None:
        self.decoder.need_attn = bool(options.get("need_attn"))
        super().make_generation_fast_(**options)

    @property
    def full_context_alignment(self) -> bool:
        """Tells fairseq's aligner to take a full pass when the steps kept no attention weights.

        That happens when alignments are first asked for in a call to a `from_pretrained` model.
        """
        return not self.decoder.need_attn
