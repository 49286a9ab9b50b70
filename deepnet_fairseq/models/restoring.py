"""Vetting a checkpoint before the trainer resumes or fine-tunes from it."""

from typing import Any

import torch
from torch import nn

from ..errors import CheckpointError
from ..nn.spec import Side
from . import stamp, stock
from .token_stack import TokenStack

_EMBEDDINGS = (
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
    "decoder.output_projection.weight",
)


def saved_stamp(state: dict[str, Any], side: Side) -> stamp.Stamp:
    """One stack's stamp, from a checkpoint of ours or of fairseq's `transformer`."""
    tensor = state["model"].get(f"{side.value}.{stamp.STAMP_KEY}")
    return stock.stamp_from_checkpoint(state, side) if tensor is None else stamp.decode(tensor)


def require_fit(state: dict[str, Any], model: nn.Module, resumes_optimizer: bool) -> None:
    """Refuse the checkpoint `state` unless `model` computes the same function from its weights."""
    weights = state["model"]
    for stack in model.children():
        if isinstance(stack, TokenStack):
            stamp.require_same(saved_stamp(state, stack.spec.side), stack.stamp)

    first_key_of: dict[nn.Parameter, str] = {}
    for key in filter(weights.__contains__, _EMBEDDINGS):
        parameter = model.get_parameter(key)
        if weights[key].shape != parameter.shape:
            raise CheckpointError(
                f"its {key} has {len(weights[key])} tokens and the data's dictionary has "
                f"{len(parameter)}; prepare the data with the checkpoint's dictionaries"
            )
        tied = first_key_of.setdefault(parameter, key)
        if tied != key and not torch.equal(weights[key], weights[tied]):
            raise CheckpointError(
                f"its {tied} and {key} differ, so they cannot be tied; drop "
                "--share-all-embeddings or --share-decoder-input-output-embed"
            )

    is_stock = not any(key.endswith(stamp.STAMP_KEY) for key in weights)
    if is_stock and resumes_optimizer and state.get("last_optimizer_state") is not None:
        raise CheckpointError(
            "a stock model's optimiser state does not fit our packed weights; "
            "use --finetune-from-model or --reset-optimizer"
        )
