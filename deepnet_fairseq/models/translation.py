"""The encoder-decoder model."""

import logging
from contextlib import nullcontext
from typing import Any

import torch
from fairseq.models import FairseqEncoderDecoderModel
from torch import Tensor

from ..errors import ConfigError
from ..nn.dropout import Dropout
from ..nn.spec import Side
from .config import DeepTransformerConfig, side_option, validate
from .decoder import Decoder, DecoderOut
from .encoder import Encoder
from .run_options import validate_run
from .token_stack import token_embedding

logger = logging.getLogger(__name__)


class DeepTransformerModel(FairseqEncoderDecoderModel):
    """The class behind every --arch. Its `from_pretrained` opens a checkpoint of any of them."""

    def __init__(self, cfg: DeepTransformerConfig, encoder: Encoder, decoder: Decoder) -> None:
        super().__init__(encoder, decoder)
        self.cfg = cfg
        self.bf16_autocast = cfg.bf16_autocast

    @classmethod
    def build_model(cls, cfg: DeepTransformerConfig, task: Any) -> "DeepTransformerModel":
        validate(cfg)
        validate_run(cfg)
        source, target = task.source_dictionary, task.target_dictionary
        if cfg.share_all_embeddings and source != target:
            raise ConfigError(
                "--share-all-embeddings needs one dictionary for both languages; prepare the data "
                "with a joint one, or use --share-decoder-input-output-embed"
            )
        source_embedding = target_embedding = token_embedding(source, cfg.encoder_embed_dim)
        if not cfg.share_all_embeddings:
            target_embedding = token_embedding(target, side_option(cfg, Side.DECODER, "embed_dim"))
        encoder = Encoder(cfg, source, source_embedding)
        decoder = Decoder(cfg, target, target_embedding)
        for stack in (encoder, decoder):
            logger.info(
                f"{stack.spec.side.value}: {stack.spec.depth} layers, {cfg.residual_scheme}, "
                f"layer combination {cfg.layer_combination}, "
                f"alpha={stack.scheme.alpha:.4f}, beta={stack.scheme.beta:.4f}"
            )
        return cls(cfg, encoder, decoder)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        return_all_hiddens: bool = False,
        **decoder_options: Any,
    ) -> DecoderOut:
        """(batch, source) and (batch, target) tokens to logits, (batch, target, vocabulary)."""
        mixed = self.training and self.bf16_autocast
        with torch.autocast(src_tokens.device.type, torch.bfloat16) if mixed else nullcontext():
            return self.decoder(
                prev_output_tokens,
                self.encoder(src_tokens, src_lengths),
                return_all_hiddens=return_all_hiddens,
                **decoder_options,
            )

    def extract_features(self, *inputs: Any, **options: Any) -> DecoderOut:
        return self(*inputs, features_only=True, **options)

    def set_num_updates(self, num_updates: int) -> None:
        """Nothing here counts updates, and fairseq's version asks every module at each one."""

    def make_generation_fast_(self, **options: Any) -> None:
        self.decoder.need_attn = bool(options.get("need_attn"))
        retained = options.get("retain_dropout_modules")
        if options.get("retain_dropout"):
            dropouts = [module for module in self.modules() if isinstance(module, Dropout)]
            owners = {dropout.owner for dropout in dropouts}
            if unknown := set(retained or ()) - owners:
                raise ConfigError(
                    f"--retain-dropout-modules has no {', '.join(sorted(unknown))}; "
                    f"choose from {', '.join(sorted(owners))}"
                )
            for dropout in dropouts:
                dropout.apply_during_inference = retained is None or dropout.owner in retained
        super().make_generation_fast_(**options)

    @property
    def full_context_alignment(self) -> bool:
        """Tells fairseq's aligner to take a full pass when the steps kept no attention weights.

        That happens when alignments are first asked for in a call to a `from_pretrained` model.
        """
        return not self.decoder.need_attn
