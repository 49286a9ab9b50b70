"""The layers of deepnet-fairseq as a `transformers` model. Exports carry a copy of this file."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import ModelOutput, Seq2SeqLMOutput

from ...nn.attention import Context, padding_mask
from ...nn.cache import DecodingCache, Workspace
from ...nn.combinations import COMBINATIONS
from ...nn.schemes import SCHEMES
from ...nn.spec import Side, StackSpec
from ...nn.stack import Stack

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
        self.state, self.length = state, 0

    def get_seq_length(self) -> int:
        return self.length

    def reorder_cache(self, new_order: Tensor) -> None:
        self.state.reorder(new_order.long())


class EmbeddingStack(Stack):
    """A stack with its embeddings. Sinusoids are saved as a table, like learned positions."""

    def __init__(self, side: Side, config: DeepnetConfig) -> None:
        assert config.stacks is not None
        options = config.stacks[side.value]
        spec = StackSpec(side=side, **options["spec"])
        super().__init__(SCHEMES[options["scheme"]](spec), COMBINATIONS[options["combination"]])
        self.pad, self.embed_scale = config.pad_token_id, options["embed_scale"]
        self.embed_tokens = nn.Embedding(options["vocab_size"], spec.width, self.pad)
        self.embed_positions = None
        if options["position_rows"]:
            self.embed_positions = nn.Embedding(options["position_rows"], spec.width)
        self.learns_positions = options["learned_positions"]
        norm_type = nn.LayerNorm if options["layernorm_embedding"] else nn.Identity
        self.layernorm_embedding = norm_type(spec.width)

    def embed(self, tokens: Tensor, past: int = 0) -> Tensor:
        """(batch, length) tokens, after `past` others, to (batch, length, width)."""
        x = self.embed_scale * self.embed_tokens(tokens)
        if self.embed_positions is not None:
            # As in fairseq, padding takes no position, and the first follows the padding's id.
            is_real = tokens.ne(self.pad)
            positions = self.embed_positions((is_real.cumsum(1) + past) * is_real + self.pad)
            x = x + (positions if self.learns_positions else positions.detach())
        return nn.functional.dropout(self.layernorm_embedding(x), self.spec.dropout, self.training)


class Encoder(EmbeddingStack):
    """(batch, source) tokens to memories."""

    main_input_name = "input_ids"

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any) -> Encoded:
        is_padding = input_ids.eq(self.pad) if attention_mask is None else attention_mask.eq(0)
        x = self.embed(input_ids)
        context = Context(self_mask=padding_mask(is_padding, x.dtype))
        memories = self.run_layers(x, [context] * self.spec.depth).view(-1, *x.shape)
        return Encoded(memories.transpose(0, 1), torch.arange(len(x), device=x.device))


class Decoder(EmbeddingStack):
    """(batch, target) tokens, padded on the right, to (batch, target, width)."""

    def forward(
        self, tokens: Tensor, encoded: Encoded, mask: Tensor, cache: Cache | None
    ) -> Tensor:
        memories = encoded.memories.expand(-1, self.spec.depth, -1, -1).unbind(1)
        if cache is None:
            contexts = [Context(causal=True, memory=m, memory_mask=mask) for m in memories]
            return self.run_layers(self.embed(tokens), contexts)
        return torch.cat([self._step(token, memories, cache) for token in tokens.split(1, 1)], 1)

    def _step(self, token: Tensor, memories: tuple[Tensor, ...], cache: Cache) -> Tensor:
        state, is_first = cache.state, cache.length == 0
        step = state.advance(self.embed(token, cache.length))
        cache.length += 1
        contexts = [
            Context(
                step.self_mask,
                memory=memory[:: state.group_size] if is_first else None,
                memory_mask=step.memory_mask,
                cache=layer,
            )
            for memory, layer in zip(memories, state.layers(step), strict=True)
        ]
        return state.ungrouped(self.run_layers(step.x, contexts))


class DeepnetForConditionalGeneration(PreTrainedModel, GenerationMixin):
    """An encoder-decoder under any of the package's schemes and layer combinations."""

    config_class = DeepnetConfig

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
