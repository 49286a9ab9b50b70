"""Vetting a checkpoint before the trainer resumes or fine-tunes from it."""

from typing import Any

import torch
from fairseq.models import FairseqEncoderDecoderModel
from torch import Tensor

from ..errors import CheckpointError
from ..nn.spec import Side
from . import stamp, stock
from .translation import DeepTransformerModel

_OUTPUT_KEY = "decoder.output_projection.weight"


def saved_stamp(state: dict[str, Any], side: Side) -> stamp.Stamp:
    """One stack's stamp, from a checkpoint of ours or of fairseq's `transformer`."""
    tensor = state["model"].get(f"{side.value}.{stamp.STAMP_KEY}")
    return stock.stamp_from_checkpoint(state, side) if tensor is None else stamp.decode(tensor)


def require_fit(
    state: dict[str, Any], model: DeepTransformerModel, resumes_optimizer: bool
) -> None:
    """Refuse the checkpoint `state` unless `model` computes the same function from its weights."""
    weights = state["model"]
    for stack in (model.encoder, model.decoder):
        stamp.require_same(saved_stamp(state, stack.spec.side), stack.stamp)
    require_vocabularies(weights, model)

    tied = [_OUTPUT_KEY] if model.cfg.share_decoder_input_output_embed else []
    if model.cfg.share_all_embeddings:
        tied = [_OUTPUT_KEY, "encoder.embed_tokens.weight"]
    for key in tied:
        if not torch.equal(weights[key], weights["decoder.embed_tokens.weight"]):
            raise CheckpointError(
                f"its decoder.embed_tokens.weight and {key} differ, so they cannot be tied; drop "
                "--share-all-embeddings or --share-decoder-input-output-embed"
            )

    is_stock = not any(key.endswith(stamp.STAMP_KEY) for key in weights)
    if is_stock and resumes_optimizer and state.get("last_optimizer_state") is not None:
        raise CheckpointError(
            "a stock model's optimiser state does not fit our packed weights; "
            "use --finetune-from-model or --reset-optimizer"
        )


def require_vocabularies(weights: dict[str, Tensor], model: FairseqEncoderDecoderModel) -> None:
    for side in Side:
        saved = len(weights[f"{side.value}.embed_tokens.weight"])
        wanted = len(getattr(model, side.value).dictionary)
        if saved != wanted:
            raise CheckpointError(
                f"its {side.value} knows {saved} tokens and the data has {wanted}; use the folder "
                "that it was trained on, or one prepared from that with --reuse"
            )
