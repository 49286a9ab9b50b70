"""Rewriting a model's weights for other depths, by leaving layers out or by copying them."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from ..errors import CheckpointError
from ..nn.combinations import COMBINATIONS, Combination
from ..nn.layer import Layer
from ..nn.origins import Origins
from ..nn.roles import Role, weight_table
from ..nn.schemes import PostNorm
from ..nn.spec import StackSpec
from . import stamp
from .stacks import combination_name, scheme_of

Weights = dict[str, Tensor]


def resize(weights: Weights, options: Any, origins: Origins) -> None:
    """Rewrite stamped `weights` so that a side's layer i computes what `origins[side][i]` did.

    `options` are the model's, with the new depths. A side that `origins` lacks keeps its layers.
    """
    saved = stamp.saved_in(weights)
    depths = {side: saved[side][f"{side.value}_layers"] for side in saved}
    origins = {side: list(range(depth)) for side, depth in depths.items()} | origins
    # Alpha can depend on both depths, so both stacks are visited.
    for side, depth in depths.items():
        name, wanted, scheme = side.value, stamp.describe(options, side), scheme_of(options, side)
        combination = COMBINATIONS[method := combination_name(options, side)]
        for modules in ("layers", *(f"history.{own}" for own in combination.per_layer)):
            renumber(weights, f"{name}.{modules}.", origins[side])
        special, (first, *others) = scheme.has_special_first_layer, origins[side]
        if special and (first != 0 or 0 in others):
            way = "keep layer 0" if first else "have no copy of it; grow to under twice the depth"
            raise CheckpointError(
                f"the first layer of {options.residual_scheme} differs from the others, so the "
                f"{name} must {way}"
            )
        scale_branches(weights, scheme.spec, wanted["alpha"] / saved[side]["alpha"], int(special))
        weights[f"{name}.{stamp.STAMP_KEY}"] = stamp.encode(wanted)
        mixing = _taken(weights, f"{name}.history.")
        try:
            combination.resize(mixing, scheme.spec, depth, origins)
        except NotImplementedError:
            raise CheckpointError(
                f"its layer combination {method} cannot change its depth in this way; give the "
                "class `pruned` to lose layers, and `deepened` to gain them"
            ) from None
        weights.update({f"{name}.history.{key}": weight for key, weight in mixing.items()})


def scale_branches(weights: Weights, spec: StackSpec, factor: float, first: int = 0) -> None:
    """Multiply each sub-layer's output by `factor`, from the layer `first` up, in new tensors.

    This moves weights to another alpha, as LN(a x + f) = LN(b x + f b / a) up to LN's epsilon.
    """
    # A plain layer tells the names of the last projections, whatever weights a join may add.
    with torch.random.fork_rng(devices=()):
        parts = weight_table(Layer(0, plain := PostNorm(spec), Combination(plain)))
    names = [part.name for part in parts if part.role in (Role.OUTPUT, Role.FFN_OUT)]
    layers = range(first, spec.depth)
    keys = {f"{spec.side.value}.layers.{i}.{name}" for i in layers for name in names}
    weights.update({key: weights[key].float() * factor for key in keys & weights.keys()})


def _taken(weights: Weights, prefix: str) -> Weights:
    """Removes the weights under `prefix`, and returns them without it."""
    keys = [key for key in weights if key.startswith(prefix)]
    return {key.removeprefix(prefix): weights.pop(key) for key in keys}


def renumber(weights: Weights, prefix: str, origins: list[int]) -> None:
    """Make item i of the list of modules under `prefix` what item `origins[i]` was, if any."""
    places = defaultdict(list)
    for place, origin in enumerate(origins):
        places[str(origin)].append(place)
    for key, weight in _taken(weights, prefix).items():
        index, _, name = key.partition(".")
        for copy, place in enumerate(places[index]):
            weights[f"{prefix}{place}.{name}"] = weight.clone() if copy else weight
