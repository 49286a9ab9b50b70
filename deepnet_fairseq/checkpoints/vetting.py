"""Checking that a checkpoint's weights belong to the model that is about to use them."""

import logging
from typing import Any

import torch
from torch import Tensor

from ..errors import CheckpointError
from ..models import pruning, stamp
from ..models.base import DeepModel
from ..nn.spec import Side
from .matching import SAME_DATA

logger = logging.getLogger(__name__)

Stamps = dict[Side, stamp.Stamp]

_OUTPUT_KEY = "decoder.output_projection.weight"


def own_stamps(weights: dict[str, Tensor]) -> Stamps:
    """The stamp of each stack. There are none in a model that is not ours."""
    keys = {side: f"{side.value}.{stamp.STAMP_KEY}" for side in Side}
    return {side: stamp.decode(weights[key]) for side, key in keys.items() if key in weights}


def saved_stamps(state: dict[str, Any]) -> Stamps:
    """The stamp of each stack, from a checkpoint of ours or of fairseq's `transformer`."""
    return own_stamps(state["model"]) or {
        side: stamp.from_stock_checkpoint(state, side) for side in Side
    }


def _shape_name(stamps: Stamps) -> str:
    names = [side.value for side in stamps]
    return "-".join(names if len(names) > 1 else [*names, "only"])


def prune_for_training(
    state: dict[str, Any], model: DeepModel, kept: pruning.Kept, resumes_optimizer: bool
) -> None:
    """Cut the checkpoint `state` down to the layers `kept`, unless it is of the pruned run."""
    found = _stamps_of_same_shape(state, model)
    if resumes_optimizer:
        if all(found[side][f"{side.value}_layers"] == len(kept[side]) for side in kept):
            logger.info("this run has only the layers to keep already, and is not pruned again")
            return
        if state.get("last_optimizer_state") is not None:
            raise CheckpointError(
                f"its optimiser's state does not fit {pruning.as_flags(kept)}; "
                "use --finetune-from-model or --reset-optimizer"
            )
    # A stock checkpoint has no stamps yet.
    state["model"].update({f"{s.value}.{stamp.STAMP_KEY}": stamp.encode(found[s]) for s in found})
    pruning.prune(state["model"], model.cfg, kept)
    # The EMA is of the whole model, so it starts again.
    for key in ("ema", "ema_fp32_params"):
        state["extra_state"].pop(key, None)


def _stamps_of_same_shape(state: dict[str, Any], model: DeepModel) -> Stamps:
    found, wanted = saved_stamps(state), {stack.side: stack.stamp for stack in model.stacks}
    if found.keys() != wanted.keys():
        raise CheckpointError(f"it is {_shape_name(found)}, and the model is {_shape_name(wanted)}")
    return found


def vet_for_training(
    state: dict[str, Any], model: DeepModel, cfg: Any, resumes_optimizer: bool
) -> None:
    """For a trainer with the options `cfg` that is about to resume or fine-tune from `state`."""
    # A shard has no whole matrices. Its stamps are still checked as it loads.
    if not cfg.distributed_training.use_sharded_state:
        _require_fit(state, model, resumes_optimizer)
    if resumes_optimizer:
        _warn_if_steady_changed(state, model)


def _require_fit(state: dict[str, Any], model: DeepModel, resumes_optimizer: bool) -> None:
    """Refuse the checkpoint `state` unless `model` computes the same function from its weights."""
    weights, found = state["model"], _stamps_of_same_shape(state, model)
    for stack in model.stacks:
        stamp.require_same(found[stack.side], stack.stamp)
    require_vocabularies(weights, model)

    tied = [_OUTPUT_KEY] if getattr(model.cfg, "share_decoder_input_output_embed", False) else []
    if getattr(model.cfg, "share_all_embeddings", False):
        tied = [_OUTPUT_KEY, "encoder.embed_tokens.weight"]
    for key in tied:
        if not torch.equal(weights[key], weights["decoder.embed_tokens.weight"]):
            raise CheckpointError(
                f"its decoder.embed_tokens.weight and {key} differ, so they cannot be tied; drop "
                "--share-all-embeddings or --share-decoder-input-output-embed"
            )

    has_optimizer = state.get("last_optimizer_state") is not None
    if not own_stamps(weights) and resumes_optimizer and has_optimizer:
        raise CheckpointError(
            "a stock model's optimiser state does not fit our packed weights; "
            "use --finetune-from-model or --reset-optimizer"
        )


def _warn_if_steady_changed(state: dict[str, Any], model: DeepModel) -> None:
    """--steady may change when a run resumes, but a forgotten flag could collapse the model."""
    was_steady = bool(getattr(state["cfg"].model, "steady", False))
    if was_steady != model.cfg.steady:
        then, now = ("with", "without") if was_steady else ("without", "with")
        logger.warning(
            f"this run was trained {then} --steady, and resumes {now} it, which changes the "
            "layers' gradients and learning rates"
        )


def require_vocabularies(weights: dict[str, Tensor], model: Any) -> None:
    """Refuse weights whose token or position embeddings differ in number from the model's."""
    for side in (side.value for side in Side if hasattr(model, side.value)):
        stack = getattr(model, side)
        saved, wanted = len(weights[f"{side}.embed_tokens.weight"]), len(stack.dictionary)
        if saved != wanted:
            raise CheckpointError(
                f"its {side} knows {saved} tokens and the data has {wanted}; {SAME_DATA}"
            )
        table = weights.get(f"{side}.embed_positions.weight")
        if table is not None and table.shape != stack.embed_positions.weight.shape:
            learned = len(table) - stack.padding_idx - 1
            raise CheckpointError(
                f"its {side} has learned {learned} positions and the model has "
                f"{stack.max_positions()}; give the same length limit"
            )
