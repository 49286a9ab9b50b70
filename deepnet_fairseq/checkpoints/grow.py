"""A trained model at other depths: with new or copied layers, or with only some of its own."""

import logging
import os
from argparse import Namespace
from pathlib import Path

from torch import Tensor

from ..errors import ConfigError
from ..files import require_other_file
from ..models import stamp
from ..models.preserving import deepen
from ..models.resizing import resize
from ..models.stacks import validate
from ..nn.schemes import SCHEMES, PostNorm
from ..nn.spec import Side
from .extending import Move, extend
from .opening import input_files
from .storage import naming_failures, read_checkpoint, write_checkpoint
from .vetting import require_ours

logger = logging.getLogger(__name__)

# What a tensor takes beside its values, roughly.
_TENSOR_BYTES = 1000


def sources(old: int, new: int) -> list[int]:
    """The old layer behind each new one.

    Growing copies the top layers (Li et al. 2020), and more than doubling repeats the whole stack
    first. Shrinking keeps evenly spaced layers, from the first to the last.
    """
    if new < old:
        return [round(place * (old - 1) / max(new - 1, 1)) for place in range(new)]
    whole, top = divmod(new, old)
    return [*range(old)] * whole + [*range(old - top, old)]


def grow(
    path: Path,
    layers: dict[Side, int | list[int]],
    output: Path,
    preserve: bool = False,
    scheme: str | None = None,
    move: Move | None = None,
) -> None:
    """Write the checkpoint at `path` with other layers, and no optimiser state.

    For a stack, `layers` has its new depth, or the old layers to keep. With `preserve` the model
    computes what it did. `scheme` is a post-norm scheme to turn it into, and `move` leads to
    other dictionaries.
    """
    require_other_file(input_files(path, move.old, move.new) if move else path, output)
    state = read_checkpoint(path)
    require_ours(state["model"], path)
    weights, options = state["model"], state["cfg"]["model"]
    stamps = stamp.saved_in(weights)
    old = {side: saved[f"{side.value}_layers"] for side, saved in stamps.items()}
    with naming_failures(path):
        validate(Namespace(**options))
        for side, saved in stamps.items():
            stamp.require_same(saved, stamp.describe(Namespace(**options), side))
    _require_room(weights, layers)
    origins = {side: _origins(side, old.get(side), wanted) for side, wanted in layers.items()}
    before = Namespace(**options)
    if scheme not in (None, before.residual_scheme):
        _require_post_norm(before.residual_scheme, path)
        options["residual_scheme"] = scheme
    elif not move and all(kept == [*range(old[side])] for side, kept in origins.items()):
        raise ConfigError("give an --encoder-layers or --decoder-layers other than the model's")
    for side, kept in origins.items():
        options[f"{side.value}_layers"] = len(kept)
        if len(kept) < old[side]:
            if preserve:
                raise ConfigError(
                    f"--preserve only adds layers, and the {side.value} has {old[side]} already"
                )
            logger.info(
                f"kept layers, as --{side.value}-layers-to-keep: {','.join(map(str, kept))}"
            )
    with naming_failures(path):
        if preserve:
            change = deepen(weights, before, Namespace(**options))
            logger.info(f"on random tokens, the output has changed by at most {change:.1e}")
        else:
            resize(weights, Namespace(**options), origins)
    if move:
        extend(state, path, move)
    # The optimiser's moments and the EMA belong to the former model.
    state.pop("last_optimizer_state", None)
    state["extra_state"] = {
        k: v for k, v in state["extra_state"].items() if not k.startswith("ema")
    }
    write_checkpoint(state, output)


def _require_post_norm(scheme: str, path: Path) -> None:
    """Only between these does alpha make all the difference."""
    if SCHEMES[scheme].join is not PostNorm.join:
        raise ConfigError(f"--residual-scheme needs a post-norm model, and {path} is {scheme}")


def _require_room(weights: dict[str, Tensor], layers: dict[Side, int | list[int]]) -> None:
    memory, needed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), 0
    for side, wanted in layers.items():
        layer = (w for key, w in weights.items() if key.startswith(f"{side.value}.layers.0."))
        depth = wanted if isinstance(wanted, int) else len(wanted)
        needed += depth * sum(weight.nbytes + _TENSOR_BYTES for weight in layer)
    if needed > memory:
        raise ConfigError(
            f"that many layers take {needed // 10**9:,} GB, and this machine has "
            f"{memory // 10**9:,}"
        )


def _origins(side: Side, depth: int | None, wanted: int | list[int]) -> list[int]:
    if depth is None:
        raise ConfigError(f"--{side.value}-layers: the model has no {side.value}")
    if isinstance(wanted, int):
        return sources(depth, wanted)
    if max(wanted) >= depth:
        raise ConfigError(f"--{side.value}-layers-to-keep: the layers are 0 to {depth - 1}")
    return wanted
