"""The encoder, behind fairseq's interface."""

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoder
from torch import Tensor, nn

from ..nn.attention import Context, padding_mask
from ..nn.spec import Side
from .config import DeepTransformerConfig
from .token_stack import TokenStack

EncoderOut = dict[str, list[Tensor]]

_BATCH_AXIS = {"encoder_out": 1, "encoder_states": 1, "encoder_padding_mask": 0, "sentences": 0}


class Encoder(TokenStack, FairseqEncoder):
    def __init__(
        self, cfg: DeepTransformerConfig, dictionary: Dictionary, embed_tokens: nn.Embedding
    ) -> None:
        super().__init__(cfg, Side.ENCODER, dictionary, embed_tokens, cfg.max_source_positions)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        return_all_hiddens: bool = False,
    ) -> EncoderOut:
        """Encode (batch, source) tokens, padded on either side.

        As in fairseq, "encoder_out" and "encoder_states" are (source, batch, width) and
        "encoder_padding_mask" is (batch, source). "sentences" is (batch,), and tells the decoder
        which rows are copies of one sentence after reordering.
        """
        is_padding = src_tokens.eq(self.padding_idx)
        x = self.embed(src_tokens)
        states = [x] if return_all_hiddens else None
        context = Context(self_mask=padding_mask(is_padding, x.dtype))
        x = self.run_layers(x, [context] * self.spec.depth, states)
        return {
            "encoder_out": [x.transpose(0, 1)],
            "encoder_states": [state.transpose(0, 1) for state in states or []],
            "encoder_padding_mask": [is_padding],
            "sentences": [torch.arange(len(x), device=x.device)],
        }

    def reorder_encoder_out(self, encoder_out: EncoderOut, new_order: Tensor) -> EncoderOut:
        return {
            name: [
                tensor.transpose(0, axis).index_select(0, new_order).transpose(0, axis)
                for tensor in encoder_out[name]
            ]
            for name, axis in _BATCH_AXIS.items()
        }
