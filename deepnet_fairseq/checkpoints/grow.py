"""Deepening a trained model by copying its top layers (Li et al. 2020)."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from torch import Tensor

from ..errors import ConfigError
from ..files import require_other_file
from ..models import stamp
from ..models.stacks import stack_spec, validate
from ..nn.combinations import COMBINATIONS
from ..nn.spec import Side
from .opening import require_ours
from .storage import naming_failures, read_checkpoint, write_checkpoint
from .vetting import own_stamps

_PER_LAYER = re.compile(r"(\w+)\.(layers|history\.layer_norms)\.(\d+)\.(.+)")
_LAST_PROJECTION = re.compile(r"layers\.\d+\.(\w+_attn\.out_proj|fc2)\.(weight|bias)")


def sources(old: int, new: int) -> list[int]:
    """The old layer behind each new one. More than doubling repeats the whole stack first."""
    whole, top = divmod(new, old)
    return [*range(old)] * whole + [*range(old - top, old)]


def scale_branches(weights: dict[str, Tensor], stack: str, factor: float) -> None:
    """Multiply the output of each sub-layer of `stack` by `factor`, in new tensors.

    This moves weights to another alpha, as LN(a x + f) = LN(b x + f b / a) up to LN's epsilon.
    """
    for key, weight in weights.items():
        if key.startswith(f"{stack}.") and _LAST_PROJECTION.fullmatch(key[len(stack) + 1 :]):
            weights[key] = weight.float() * factor


def grow(path: Path, depths: dict[Side, int], output: Path) -> None:
    """Write the checkpoint at `path` with its stacks at `depths`, and no optimiser state."""
    require_other_file(path, output)
    state = read_checkpoint(path)
    require_ours(state, path)
    weights, options = state["model"], state["cfg"]["model"]
    stamps = own_stamps(weights)
    old = {side: saved[f"{side.value}_layers"] for side, saved in stamps.items()}
    with naming_failures(path):
        validate(Namespace(**options))
        for side, saved in stamps.items():
            stamp.require_same(saved, stamp.describe(Namespace(**options), side))
    for side, depth in depths.items():
        if side not in old:
            raise ConfigError(f"--{side.value}-layers: the model has no {side.value}")
        if depth < old[side]:
            raise ConfigError(f"--{side.value}-layers {depth} is below the model's {old[side]}")
        options[f"{side.value}_layers"] = depth
    if old | depths == old:
        raise ConfigError("give an --encoder-layers or --decoder-layers above the model's")
    # Each stack's alpha can depend on both depths, so both stacks are visited.
    for side, saved in stamps.items():
        _grow_stack(weights, side, saved, Namespace(**options))
    # The optimiser's moments and the EMA belong to the shallow model.
    state.pop("last_optimizer_state", None)
    state["extra_state"] = {
        k: v for k, v in state["extra_state"].items() if not k.startswith("ema")
    }
    write_checkpoint(state, output)


def _grow_stack(weights: dict[str, Tensor], side: Side, saved: stamp.Stamp, cfg: Any) -> None:
    name, spec, grown = side.value, stack_spec(cfg, side), stamp.describe(cfg, side)
    old_depth = saved[f"{name}_layers"]
    origins = sources(old_depth, spec.depth)
    for key in list(weights):
        if (match := _PER_LAYER.fullmatch(key)) and match[1] == name:
            for index in range(old_depth, spec.depth):
                if origins[index] == int(match[3]):
                    weights[f"{name}.{match[2]}.{index}.{match[4]}"] = weights[key].clone()
    scale_branches(weights, name, grown["alpha"] / saved["alpha"])
    if (mixing := f"{name}.history.weight") in weights:
        weights[mixing] = COMBINATIONS[grown["layer_combination"]].deepened(weights[mixing], spec)
    weights[f"{name}.{stamp.STAMP_KEY}"] = stamp.encode(grown)
