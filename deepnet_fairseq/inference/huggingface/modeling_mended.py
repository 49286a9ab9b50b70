"""Stock classes of `transformers`, mended for training. Exports carry a copy of this file.

Each has its parent's name, configuration and weights. So a folder, and any that is saved from it,
loads as the parent without `trust_remote_code`.
"""

from functools import wraps
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.models.fsmt import modeling_fsmt

from .labels import ShiftsLabels
from .vocabulary_tables import ResizesEachTable

# An empty weight. A stock class has no place for it, and so shows its name as it loads.
NOTICE = "to_train_or_resize_load_with_trust_remote_code"


class _Mended(ShiftsLabels, ResizesEachTable):
    _keys_to_ignore_on_load_missing: Any = [NOTICE]

    def __init__(self: Any, config: Any) -> None:
        super().__init__(config)  # type: ignore[call-arg]
        # These parents go wrong in silence: FSMT in its loss, the others in resizing.
        if config.model_type == "fsmt" or not config.tie_word_embeddings:
            self.register_buffer(NOTICE, torch.empty(0))


class _OfBartsFamily(_Mended):
    def _note_size(self: Any, rows: int) -> None:
        self.config.vocab_size = rows
        self._get_resized_embeddings(self.model.shared, rows, mean_resizing=False)
        if hasattr(self, "final_logits_bias"):
            self._resize_final_logits_bias(rows)


class M2M100ForConditionalGeneration(_OfBartsFamily, transformers.M2M100ForConditionalGeneration):
    """Pre-norm, with sinusoids."""


class BartForConditionalGeneration(_OfBartsFamily, transformers.BartForConditionalGeneration):
    """Post-norm, with learned positions and normalised embeddings."""


class MBartForConditionalGeneration(_OfBartsFamily, transformers.MBartForConditionalGeneration):
    """Pre-norm, with learned positions and normalised embeddings."""


class _EncoderLayer(GradientCheckpointingLayer, modeling_fsmt.EncoderLayer):
    pass


class _DecoderLayer(GradientCheckpointingLayer, modeling_fsmt.DecoderLayer):
    pass


class _Encoder(modeling_fsmt.FSMTEncoder):
    """`generate` gives it no ids beside `inputs_embeds`, and FSMT's insists on them."""

    @wraps(modeling_fsmt.FSMTEncoder.forward)
    def forward(self, input_ids: Any = None, *inputs: Any, **options: Any) -> Any:
        return super().forward(input_ids, *inputs, **options)


class _CausalDecoder(modeling_fsmt.FSMTDecoder):
    """FSMT has no causal mask with a cache, with `inputs_embeds` or with `encoder_outputs`."""

    def forward(self, tokens: Any, *inputs: Any, **options: Any) -> Any:
        given, cache = options["inputs_embeds"] if tokens is None else tokens, options["cache"]
        keys = length = given.size(1)
        past = 0
        if cache is not None:
            # A static cache also returns the slots that are still empty.
            past, keys = int(cache.get_seq_length()), cache.get_mask_sizes(length, 0)[0]
        hidden = self.embed_positions.weight.new_full((length, keys), -torch.inf).triu(past + 1)
        return super().forward(tokens, *inputs, **options | {"decoder_causal_mask": hidden})


class FSMTForConditionalGeneration(_Mended, transformers.FSMTForConditionalGeneration):
    """Post-norm, with sinusoids. Marian's are others, and it drops ours from what it saves."""

    supports_gradient_checkpointing = True

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        encoder, decoder = self._stacks()
        encoder.__class__, decoder.__class__ = _Encoder, _CausalDecoder
        for stack, kind in ((encoder, _EncoderLayer), (decoder, _DecoderLayer)):
            for layer in stack.layers:
                layer.__class__ = kind

    def get_output_embeddings(self) -> nn.Module:
        return self.model.decoder.output_projection

    def set_output_embeddings(self, value: Any) -> None:
        self.model.decoder.output_projection = value

    def _note_size(self, rows: int) -> None:
        self.config.src_vocab_size = self.config.tgt_vocab_size = rows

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
        **options: Any,
    ) -> Any:
        """Given only `labels`, FSMT would feed the source to its decoder."""
        if labels is not None and decoder_input_ids is None and decoder_inputs_embeds is None:
            decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
        if decoder_inputs_embeds is not None and inputs_embeds is None and encoder_outputs is None:
            # It would do so here too, if it were given the source's ids.
            input_ids, inputs_embeds = None, self.get_input_embeddings()(input_ids)
        return super().forward(
            *(input_ids, attention_mask, decoder_input_ids, decoder_attention_mask),
            encoder_outputs=encoder_outputs,
            inputs_embeds=inputs_embeds,
            decoder_inputs_embeds=decoder_inputs_embeds,
            labels=labels,
            **options | ({} if cache is None else {"cache": cache}),
        )


# By a configuration's `model_type`.
MENDED: dict[str, Any] = {
    "fsmt": FSMTForConditionalGeneration,
    "m2m_100": M2M100ForConditionalGeneration,
    "bart": BartForConditionalGeneration,
    "mbart": MBartForConditionalGeneration,
}
