"""The three shapes of model: encoder-decoder, decoder-only and encoder-only."""

import logging
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoderDecoderModel, FairseqEncoderModel, FairseqLanguageModel
from fairseq.models.roberta.model import RobertaClassificationHead, RobertaLMHead
from torch import Tensor, nn

from ..errors import ConfigError
from ..nn.activations import CLASSIC
from ..nn.embedding import new_embedding
from ..nn.spec import Side
from .base import DeepModel
from .config import DeepTransformerConfig, LanguageModelConfig, MaskedModelConfig
from .decoder import Decoder, DecoderOut
from .encoder import Encoder
from .stacks import side_option

logger = logging.getLogger(__name__)


def token_embedding(dictionary: Dictionary, width: int) -> nn.Embedding:
    return new_embedding(len(dictionary), width, dictionary.pad())


class DeepTransformerModel(DeepModel, FairseqEncoderDecoderModel):
    """The encoder-decoder of each `transformer_*`. `from_pretrained` opens any of them."""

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


class DeepLanguageModel(DeepModel, FairseqLanguageModel):
    """The decoder-only model of each `transformer_lm_*`."""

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


class DeepMaskedModel(DeepModel, FairseqEncoderModel):
    """The encoder-only model of each `roberta_*` of ours, with RoBERTa's heads."""

    def __init__(self, cfg: MaskedModelConfig, task: Any) -> None:
        dictionary, width = task.source_dictionary, cfg.encoder_embed_dim
        embedding = token_embedding(dictionary, width)
        positions = cfg.max_positions or task.cfg.tokens_per_sample
        super().__init__(Encoder(cfg, dictionary, embedding, positions))
        self.cfg = cfg
        # The head is fairseq's, and takes RoBERTa's own activation for one that fairseq lacks.
        activation = cfg.activation_fn if cfg.activation_fn in CLASSIC else "gelu"
        self.lm_head = RobertaLMHead(width, len(dictionary), activation, embedding.weight)
        self.classification_heads = nn.ModuleDict()

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        features_only: bool = False,
        return_all_hiddens: bool = False,
        masked_tokens: Tensor | None = None,
        classification_head_name: str | None = None,
    ) -> tuple[Tensor, dict[str, Any]]:
        """(batch, length) tokens to logits, (batch, length, vocabulary).

        With the boolean `masked_tokens` they are (masked, vocabulary), and with a head's name
        (batch, classes). Features are (batch, length, width).
        """
        with self.precision(src_tokens):
            encoded = self.encoder(src_tokens, return_all_hiddens=return_all_hiddens)
            x = encoded["encoder_out"][0].transpose(0, 1)
            if classification_head_name is not None:
                x = self.classification_heads[classification_head_name](x)
            elif not features_only:
                x = self.lm_head(x, masked_tokens)
        return x, {"inner_states": encoded["encoder_states"]}

    def get_normalized_probs(self, net_output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        normalize = torch.log_softmax if log_probs else torch.softmax
        return normalize(net_output[0], dim=-1, dtype=torch.float32)

    def register_classification_head(self, name: str, num_classes: int) -> None:
        width = self.cfg.encoder_embed_dim
        self.classification_heads[name] = RobertaClassificationHead(
            width, width, num_classes, "tanh", self.cfg.pooler_dropout
        )

    def upgrade_state_dict_named(self, state_dict: dict[str, Any], name: str) -> None:
        """Keeps saved heads that fit this model's, and starts its others afresh."""
        prefix = f"{name}.classification_heads." if name else "classification_heads."
        saved = {key: state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)}
        for head_name, head in self.classification_heads.items():
            own = head.state_dict(prefix=f"{prefix}{head_name}.")
            if all(key in saved and saved[key].shape == own[key].shape for key in own):
                own = {key: saved.pop(key) for key in own}
            else:
                logger.info(f"the classification head {head_name} starts afresh")
            state_dict.update(own)
        if saved:
            logger.warning(f"leaving out a saved head that the model lacks: {', '.join(saved)}")
        super().upgrade_state_dict_named(state_dict, name)
