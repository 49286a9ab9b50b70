"""The encoder, behind fairseq's interface."""

from typing import Any

import torch
from fairseq.models import FairseqEncoder
from torch import Tensor

from ..nn.backends import Padded, padding_mask
from ..nn.spec import Side
from .cpu_attention import CpuPadded, is_possible
from .token_stack import TokenStack

EncoderOut = dict[str, Any]

_BATCH_AXIS = {"encoder_out": 1, "encoder_states": 1, "encoder_padding_mask": 0}


class Encoder(TokenStack, FairseqEncoder):
    """A stack in which every token attends to all tokens but padding."""

    side = Side.ENCODER

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        return_all_hiddens: bool = False,
    ) -> EncoderOut:
        """Encode (batch, source) tokens, padded on either side.

        As in fairseq, "encoder_out" and "encoder_states" are (source, batch, width) and
        "encoder_padding_mask" is (batch, source). "sentences" is (batch,), and tells the decoder
        which rows are copies of one sentence after reordering. "encoder_out" lists one memory for
        all decoder layers, or one for each.
        """
        is_padding = src_tokens.eq(self.padding_idx)
        x = self.embed(src_tokens)
        states = [x] if return_all_hiddens else None
        kind = CpuPadded if self.is_done_training and is_possible(x) else Padded
        own = kind(padding_mask(is_padding, x.dtype))
        output = self.full_pass(x, is_padding=is_padding, own=own, states=states)
        return {
            "encoder_out": [memory.transpose(0, 1) for memory in output.view(-1, *x.shape)],
            "encoder_states": [state.transpose(0, 1) for state in states or []],
            "encoder_padding_mask": [is_padding],
            # fairseq's NanDetector crashes unless one value of this dict is a tensor.
            "sentences": torch.arange(len(x), device=x.device),
        }

    def reorder_encoder_out(self, encoder_out: EncoderOut, new_order: Tensor) -> EncoderOut:
        return {"sentences": encoder_out["sentences"].index_select(0, new_order)} | {
            name: [
                tensor.transpose(0, axis).index_select(0, new_order).transpose(0, axis)
                for tensor in encoder_out[name]
            ]
            for name, axis in _BATCH_AXIS.items()
        }
