"""The layers of deepnet-fairseq as a `transformers` model. Exports carry a copy of this file."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import ModelOutput, Seq2SeqLMOutput

from ...nn.backends import padding_mask
from ...nn.cache import DecodingCache, Workspace
from ...nn.combinations import COMBINATIONS
from ...nn.embedding import EmbeddingStack
from ...nn.positions import positions_of
from ...nn.schemes import SCHEMES
from ...nn.spec import Block, Side, StackSpec

# The label that `transformers` leaves out of a loss.
_IGNORED = -100


class DeepnetConfig(PreTrainedConfig):
    """`stacks` has each side's options, and `tied` names the weights that are another's."""

    model_type = "deepnet"
    stacks: dict[str, dict[str, Any]] | None = None
    tied: dict[str, str] | None = None
    is_encoder_decoder: bool = True


@dataclass
class Encoded(ModelOutput):
    """`generate` repeats both by rows, and `sentences`, (batch,), then tells which are copies.

    `memories` is (batch, 1 or decoder depth, source, width).
    """

    memories: Any = None
    sentences: Any = None


class Cache:
    """A `DecodingCache` under the names that `generate` calls."""

    is_compileable = False

    def __init__(self, state: DecodingCache) -> None:
        self.state = state

    def get_seq_length(self) -> int:
        return self.state.steps

    def reorder_cache(self, new_order: Tensor) -> None:
        self.state.reorder(new_order.long())


class _ConfiguredStack(EmbeddingStack):
    def __init__(self, side: Side, config: DeepnetConfig) -> None:
        assert config.stacks is not None
        options = dict(config.stacks[side.value])
        sizes = dict(options.pop("spec"))
        # Format 2 has only the activation in place of a block.
        block = Block(**sizes.pop("block", None) or {"activation_fn": sizes.pop("activation")})
        spec = StackSpec(side=side, block=block, **sizes)
        super().__init__(
            SCHEMES[options.pop("scheme")](spec),
            COMBINATIONS[options.pop("combination")],
            nn.Embedding(options.pop("vocab_size"), spec.width, config.pad_token_id),
            **options,
        )


class Encoder(_ConfiguredStack):
    """(batch, source) tokens to memories."""

    main_input_name = "input_ids"

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any) -> Encoded:
        x = self.embed(input_ids)
        is_real = input_ids.ne(self.padding_idx) if attention_mask is None else attention_mask
        memories = self.full_pass(x, is_padding=is_real.eq(0)).view(-1, *x.shape)
        return Encoded(memories.transpose(0, 1), torch.arange(len(x), device=x.device))


class Decoder(_ConfiguredStack):
    """(batch, target) tokens, padded on the right, to (batch, target, width)."""

    def forward(
        self, tokens: Tensor, encoded: Encoded, mask: Tensor, cache: Cache | None
    ) -> Tensor:
        memories = encoded.memories.unbind(1)
        if cache is None:
            return self.full_pass(self.embed(tokens), memories, memory_mask=mask)
        return torch.cat([self._step(token, memories, cache) for token in tokens.split(1, 1)], 1)

    def _step(self, token: Tensor, memories: tuple[Tensor, ...], cache: Cache) -> Tensor:
        state, past = cache.state, cache.state.steps
        step = state.advance(self.embed(token, positions_of(token.eq(self.padding_idx), past)))
        contexts = self.step_contexts(state, step, () if past else memories)
        return state.ungrouped(self.run_layers(step.x, contexts))


class DeepnetForConditionalGeneration(PreTrainedModel, GenerationMixin):
    """An encoder-decoder under any of the package's schemes and layer combinations."""

    config_class = DeepnetConfig
    # Format 2 saved sinusoids as a table.
    _keys_to_ignore_on_load_unexpected = ["embed_positions.weight"]

    def __init__(self, config: DeepnetConfig) -> None:
        super().__init__(config)
        self.encoder, self.decoder = Encoder(Side.ENCODER, config), Decoder(Side.DECODER, config)
        vocabulary, width = self.decoder.embed_tokens.weight.shape
        self.lm_head = nn.Linear(width, vocabulary, bias=False)
        # `transformers` builds a model without values, and fills it by its attributes' names.
        # So every buffer is saved, and query, key and value are saved as the one matrix they are.
        for module in self.modules():
            module._non_persistent_buffers_set.clear()
            module._state_dict_hooks.clear()
        self._tied_weights_keys = dict(config.tied or {})
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """Each module has drawn its own."""

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.embed_tokens

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor:
        shifted = nn.functional.pad(labels, (1, -1), value=self.config.decoder_start_token_id)
        return shifted.masked_fill(shifted == _IGNORED, self.config.pad_token_id)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        encoder_outputs: Encoded | None = None,
        cache: Cache | None = None,
        labels: Tensor | None = None,
        use_cache: bool = False,
        return_dict: bool = True,
    ) -> Any:
        """Logits, (batch, target, vocabulary), and with `labels` their mean cross-entropy."""
        if attention_mask is None and input_ids is not None:
            attention_mask = input_ids.ne(self.config.pad_token_id)
        if attention_mask is None:
            raise ValueError("encoder_outputs need their attention_mask")
        if decoder_input_ids is None and labels is not None:
            decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
        encoded = encoder_outputs or self.encoder(input_ids, attention_mask)
        mask = padding_mask(attention_mask.eq(0), encoded.memories.dtype)
        if use_cache and cache is None:
            spec = self.decoder.spec
            cache = Cache(DecodingCache(Workspace(), spec, encoded.sentences, mask, False))
        logits = self.lm_head(self.decoder(decoder_input_ids, encoded, mask, cache))
        result: dict[str, Any] = {"logits": logits, "cache": cache}
        if labels is not None:
            result["loss"] = nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        output = Seq2SeqLMOutput(**result)
        return output if return_dict else output.to_tuple()
