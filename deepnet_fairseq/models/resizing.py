"""Rewriting a model's weights for other depths, by leaving layers out or by copying them."""

import re
from itertools import pairwise
from typing import Any

from torch import Tensor

from ..errors import CheckpointError
from ..nn.combinations import COMBINATIONS
from ..nn.spec import Side
from . import stamp
from .stacks import combination_name, sides, stack_spec

_PER_LAYER = re.compile(r"(\w+)\.(layers|history\.layer_norms)\.(\d+)\.(.+)")
_LAST_PROJECTION = re.compile(r"layers\.\d+\.(\w+_attn\.out_proj|fc2)\.(weight|bias)")


def resize(weights: dict[str, Tensor], options: Any, origins: dict[Side, list[int]]) -> None:
    """Rewrite stamped `weights` so that a side's layer i computes what `origins[side][i]` did.

    `options` are the model's, with the new depths. A side that `origins` lacks keeps its layers.
    A layer combination keeps its weights for as long as the origins rise, and takes the layers
    after that as new ones.
    """
    saved = {s: stamp.decode(weights[f"{s.value}.{stamp.STAMP_KEY}"]) for s in sides(options)}
    whole = {side: list(range(saved[side][f"{side.value}_layers"])) for side in saved}
    origins = whole | origins
    kept = {side: _rising_start(origins[side]) for side in saved}
    # Alpha can depend on both depths, so both stacks are visited.
    for side in saved:
        name, wanted = side.value, stamp.describe(options, side)
        _move_layers(weights, name, origins[side])
        scale_branches(weights, name, wanted["alpha"] / saved[side]["alpha"])
        weights[f"{name}.{stamp.STAMP_KEY}"] = stamp.encode(wanted)
        if (key := f"{name}.history.weight") not in weights:
            continue
        method = combination_name(options, side)
        combination = COMBINATIONS[method]
        try:
            if kept[side] != whole[side]:
                weights[key] = combination.pruned(weights[key], kept[side])
            if combination.feeds_decoder_layers:
                weights[key] = weights[key][kept[Side.DECODER]]
            if kept != origins:
                weights[key] = combination.deepened(weights[key], stack_spec(options, side))
        except NotImplementedError:
            raise CheckpointError(
                f"its layer combination {method} cannot change its depth in this way; give the "
                "class `pruned` to lose layers, and `deepened` to gain them"
            ) from None


def scale_branches(weights: dict[str, Tensor], stack: str, factor: float) -> None:
    """Multiply the output of each sub-layer of `stack` by `factor`, in new tensors.

    This moves weights to another alpha, as LN(a x + f) = LN(b x + f b / a) up to LN's epsilon.
    """
    for key, weight in weights.items():
        if key.startswith(f"{stack}.") and _LAST_PROJECTION.fullmatch(key[len(stack) + 1 :]):
            weights[key] = weight.float() * factor


def _rising_start(origins: list[int]) -> list[int]:
    falls = (i for i, (below, above) in enumerate(pairwise(origins), 1) if above <= below)
    return origins[: next(falls, len(origins))]


def _move_layers(weights: dict[str, Tensor], stack: str, origins: list[int]) -> None:
    places: dict[int, list[int]] = {}
    for place, origin in enumerate(origins):
        places.setdefault(origin, []).append(place)
    moved = {}
    for key in list(weights):
        if (match := _PER_LAYER.fullmatch(key)) and match[1] == stack:
            weight = weights.pop(key)
            for copy, place in enumerate(places.get(int(match[3]), [])):
                moved[f"{stack}.{match[2]}.{place}.{match[4]}"] = weight.clone() if copy else weight
    weights.update(moved)
