"""The layers of deepnet-fairseq as a `transformers` model. Exports carry a copy of this file."""

from typing import Any

from torch import Tensor, nn
from transformers import (
    DynamicCache,
    EncoderDecoderCache,
    GenerationMixin,
    PreTrainedConfig,
    PreTrainedModel,
    initialization,
)
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput

from ...nn.spec import Side
from .labels import ShiftsLabels
from .stacks import Decoder, Encoder
from .vocabulary_tables import ResizesEachTable


class DeepnetConfig(PreTrainedConfig):
    """`stacks` has each side's options, and `tied` names the weights that are another's."""

    model_type = "deepnet"
    stacks: dict[str, dict[str, Any]] | None = None
    tied: dict[str, str] | None = None
    # Formats 2 and 3 have query, key and value in one matrix.
    split_projections: bool = False
    output_bias: bool = False
    is_encoder_decoder: bool = True


class DeepnetForConditionalGeneration(
    ShiftsLabels, ResizesEachTable, PreTrainedModel, GenerationMixin
):
    """An encoder-decoder under any of the package's schemes and layer combinations."""

    config_class = DeepnetConfig
    supports_gradient_checkpointing = True
    # Format 2 saved sinusoids as a table.
    _keys_to_ignore_on_load_unexpected = ["embed_positions.weight"]

    def __init__(self, config: DeepnetConfig) -> None:
        super().__init__(config)
        self.encoder, self.decoder = Encoder(Side.ENCODER, config), Decoder(Side.DECODER, config)
        vocabulary, width = self.decoder.embed_tokens.weight.shape
        self.lm_head = nn.Linear(width, vocabulary, bias=config.output_bias)
        # `transformers` builds a model without values, and fills it by its attributes' names.
        # So every buffer is saved, and nothing is renamed as it is for fairseq.
        for module in self.modules():
            module._non_persistent_buffers_set.clear()
            module._state_dict_hooks.clear()
            module._load_state_dict_pre_hooks.clear()
        self._tied_weights_keys = dict(config.tied or {})
        # PEFT turns this off if the encoder's table is not among those that are tied.
        config.tie_word_embeddings = bool(config.tied)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """For the rows of a table that has grown. Our own modules have drawn theirs."""
        if type(module) in (nn.Embedding, nn.Linear):
            weight: Any = module.weight
            initialization.normal_(weight, std=weight.size(1) ** -0.5)

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        """`forward` makes its own, as `generate` would look for the sizes under other names."""
        return False

    def _note_size(self, rows: int) -> None:
        self.config.vocab_size = rows
        for stack in self.config.stacks.values():
            stack["vocab_size"] = rows

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: Any = None,
        cache: Any = None,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        past_key_values: Any = None,
    ) -> Any:
        """Logits, (batch, target, vocabulary), and with `labels` their mean cross-entropy.

        The arguments are BART's. `past_key_values` is the older name of `cache`.
        """
        wanted = output_attentions, output_hidden_states
        encoded = encoder_outputs or self.encoder(input_ids, attention_mask, inputs_embeds, *wanted)
        if isinstance(encoded, tuple):
            encoded = BaseModelOutput(encoded[0])
        memory = encoded.last_hidden_state
        if attention_mask is None:
            everything = memory.new_ones(len(memory), memory.size(-2))
            attention_mask = encoded.get("attention_mask", everything)
        if labels is not None and decoder_input_ids is None and decoder_inputs_embeds is None:
            decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
        cache = past_key_values if cache is None else cache
        # A layer that is computed again would add its keys twice.
        if (
            use_cache
            and cache is None
            and not (self.training and self.decoder.gradient_checkpointing)
        ):
            cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        target = decoder_input_ids, decoder_attention_mask, decoder_inputs_embeds
        decoded = self.decoder(*target, memory, attention_mask, cache, *wanted)
        logits = self.lm_head(decoded.last_hidden_state)
        loss: Any = None
        if labels is not None:
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        output = Seq2SeqLMOutput(
            loss=loss,
            logits=logits,
            cache=cache,
            decoder_hidden_states=decoded.hidden_states,
            decoder_attentions=decoded.attentions,
            cross_attentions=decoded.cross_attentions,
            encoder_last_hidden_state=memory,
            encoder_hidden_states=encoded.hidden_states,
            encoder_attentions=encoded.attentions,
        )
        return output.to_tuple() if return_dict is False else output
