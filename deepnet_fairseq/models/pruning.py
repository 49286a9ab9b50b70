"""`--encoder-layers-to-keep` and `--decoder-layers-to-keep`: loading some of a model's layers."""

import logging
import re
from argparse import Namespace
from contextlib import nullcontext
from typing import Any

from omegaconf import DictConfig, open_dict
from torch import Tensor

from ..errors import CheckpointError, ConfigError
from ..nn.spec import Side
from . import stamp
from .arguments import as_dict
from .resizing import resize
from .stacks import sides

logger = logging.getLogger(__name__)

Kept = dict[Side, list[int]]


def layers_to_keep(cfg: Any) -> Kept:
    """The layers that the options list for each side, in rising order as in fairseq."""
    kept = {}
    for side in sides(cfg):
        if (listed := getattr(cfg, f"{side.value}_layers_to_keep", None)) is None:
            continue
        # An override may also be a list.
        words = [word.strip() for word in str(listed).strip("[]").split(",")]
        layers = {int(word) for word in words if re.fullmatch("[0-9]+", word)}
        if len(layers) == len(words):
            kept[side] = sorted(layers)
        elif listed != "":
            raise ConfigError(
                f"--{side.value}-layers-to-keep takes different layers, counted from 0, "
                f"such as 0,2,4, not {listed}"
            )
    return kept


def as_flags(kept: Kept) -> str:
    return " ".join(f"--{s.value}-layers-to-keep {','.join(map(str, kept[s]))}" for s in kept)


def describe_pruned(cfg: Any, kept: Kept) -> None:
    """Make `cfg` the options of the pruned model, which must not be pruned again once saved."""
    with open_dict(cfg) if isinstance(cfg, DictConfig) else nullcontext():
        for side, layers in kept.items():
            setattr(cfg, f"{side.value}_layers", len(layers))
            setattr(cfg, f"{side.value}_layers_to_keep", None)


def prune(weights: dict[str, Tensor], cfg: Any, kept: Kept) -> None:
    """Cut stamped `weights` down to the layers `kept`, for the pruned model's options `cfg`."""
    saved = stamp.saved_in(weights)
    whole = Namespace(**as_dict(cfg))
    for side, layers in kept.items():
        depth = saved[side][f"{side.value}_layers"]
        if layers[-1] >= depth:
            raise CheckpointError(
                f"{as_flags({side: layers})} asks for layer {layers[-1]}, and the saved "
                f"{side.value}'s layers are 0 to {depth - 1}"
            )
        setattr(whole, f"{side.value}_layers", depth)
    # The new stamps would hide any other difference.
    for side in saved:
        stamp.require_same(saved[side], stamp.describe(whole, side))
    resize(weights, cfg, kept)
    logger.info(f"pruned the model, as {as_flags(kept)} asks")


def admit_overrides(state: dict[str, Any]) -> None:
    """fairseq ignores an override of an option that a checkpoint lacks, as older ones do these."""
    saved = state.get("cfg")
    options = saved.get("model") if isinstance(saved, dict) else None
    if isinstance(options, dict) and "residual_scheme" in options:
        for side in sides(Namespace(**options)):
            options.setdefault(f"{side.value}_layers_to_keep", None)
