"""Checking that a checkpoint's weights belong to the model that is about to use them."""

import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import CheckpointError
from ..models import pruning, stamp
from ..models.base import DeepModel
from ..models.stamp import Stamps
from ..nn.spec import Side
from .matching import require_size
from .storage import naming_failures

logger = logging.getLogger(__name__)

EMBEDDING, OUTPUT_LAYER = "decoder.embed_tokens.weight", "decoder.output_projection.weight"
OUTPUT_BIAS = "decoder.output_projection.bias"


def require_ours(weights: dict[str, Tensor], path: Path) -> None:
    """Refuse a checkpoint whose weights carry no stamp, such as a stock model's."""
    with naming_failures(path):
        if not stamp.saved_in(weights):
            raise CheckpointError(
                "its architecture is not one of deepnet_fairseq's; `deepnet import` converts a "
                "stock Transformer"
            )


def saved_stamps(state: dict[str, Any]) -> Stamps:
    """The stamp of each stack, from a checkpoint of ours or of fairseq's `transformer`."""
    return stamp.saved_in(state["model"]) or {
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
    require_tied(weights, model.cfg)
    has_optimizer = state.get("last_optimizer_state") is not None
    if not stamp.saved_in(weights) and resumes_optimizer and has_optimizer:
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


def tied_keys(cfg: Any) -> list[str]:
    """The keys of the tables that a model with these options ties to EMBEDDING."""
    if getattr(cfg, "share_all_embeddings", False):
        return [OUTPUT_LAYER, "encoder.embed_tokens.weight"]
    return [OUTPUT_LAYER] if getattr(cfg, "share_decoder_input_output_embed", False) else []


def require_tied(weights: dict[str, Tensor], cfg: Any) -> None:
    """Loading would keep only one of two tables that differ."""
    for key in tied_keys(cfg):
        if not torch.equal(weights[key], weights[EMBEDDING]):
            raise CheckpointError(
                f"its {EMBEDDING} and {key} differ, so they cannot be tied, as "
                "--share-all-embeddings or --share-decoder-input-output-embed asks"
            )


def require_vocabularies(weights: dict[str, Tensor], model: Any) -> None:
    """Refuse weights whose token or position embeddings differ in number from the model's."""
    for side in (side.value for side in Side if hasattr(model, side.value)):
        stack, saved = getattr(model, side), len(weights[f"{side}.embed_tokens.weight"])
        require_size("source" if side == "encoder" else "target", saved, len(stack.dictionary))
        table = weights.get(f"{side}.embed_positions.weight")
        own = getattr(stack.embed_positions, "weight", None)
        if table is not None and own is not None and table.shape != own.shape:
            learned = len(table) - stack.padding_idx - 1
            raise CheckpointError(
                f"its {side} has learned {learned} positions and the model has "
                f"{stack.max_positions()}; give the same length limit"
            )
