"""Checkpoint averaging, with the results of fairseq's scripts/average_checkpoints.py."""

import re
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from ..errors import CheckpointError
from ..files import require_other_file
from ..models import stamp
from ..models.stamp import Stamps
from .fingerprint import Fingerprint
from .matching import require_alike
from .storage import naming_failures, read_checkpoint, write_checkpoint
from .vetting import saved_stamps

_NAMES = {
    "epoch": re.compile(r"checkpoint(\d+)\.pt"),
    "update": re.compile(r"checkpoint_\d+_(\d+)\.pt"),
    "best": re.compile(r"checkpoint\.best_.+_(-?\d+\.?\d*)\.pt"),
}


def select(folder: Path, kind: str, count: int, upper_bound: int | None = None) -> list[Path]:
    """The last `count` "epoch" or "update" checkpoints, or the "best" ones, in that order."""
    if not folder.is_dir():
        raise CheckpointError(f"{folder} is not a folder, which --num-{kind}-checkpoints needs")
    numbered = [
        (float(match[1]), path)
        for path in folder.iterdir()
        if (match := _NAMES[kind].fullmatch(path.name))
        and (upper_bound is None or float(match[1]) <= upper_bound)
    ]
    if len(numbered) < count:
        raise CheckpointError(
            f"{folder} has {len(numbered)} {kind} checkpoints"
            + ("" if upper_bound is None else f" up to {upper_bound}")
            + f", fewer than the {count} asked for"
        )
    highest_first = kind != "best" or _maximises(numbered[0][1])
    return [path for _, path in sorted(numbered, reverse=highest_first)[:count]]


def _maximises(path: Path) -> bool:
    state = read_checkpoint(path, verify=False)
    with naming_failures(path):
        return state["cfg"]["checkpoint"]["maximize_best_checkpoint_metric"]


def average(inputs: Sequence[Path], output: Path, keep_optimizer: bool = True) -> None:
    """Write the first input with its weights replaced by the mean of all inputs' weights."""
    require_other_file(inputs, output)
    totals: dict[str, Tensor] = OrderedDict()
    first_stamps: Stamps = {}
    fingerprints: dict[Path, Fingerprint] = {}
    for path in tqdm(inputs, desc="averaging", unit="checkpoint", disable=None):
        state = read_checkpoint(path)
        with naming_failures(path):
            stamps = stamp.saved_in(state["model"])
            # Models of other kinds can be averaged too, on their keys and shapes alone.
            with suppress(CheckpointError):
                stamps = stamps or saved_stamps(state)
        if not totals:
            first_stamps = stamps
            totals.update((key, _float_copy(value)) for key, value in state["model"].items())
        else:
            if mismatch := _mismatch(stamps, first_stamps, state["model"], totals):
                raise CheckpointError(f"{path} does not match {inputs[0]}: {mismatch}")
            for key, total in totals.items():
                total += state["model"][key]
        if fingerprint := Fingerprint.saved_in(state):
            fingerprints[path] = fingerprint
            first = next(iter(fingerprints))
            require_alike(fingerprint, path, fingerprints[first], first)
        del state
    for total in totals.values():
        total.div_(len(inputs), rounding_mode=None if total.is_floating_point() else "floor")
    state = read_checkpoint(inputs[0], verify=False) | {"model": totals}
    if fingerprints:
        next(iter(fingerprints.values())).save_in(state)
    if not keep_optimizer:
        # "optimizer_history" stays, as fairseq reads the update count from it.
        state.pop("last_optimizer_state", None)
    write_checkpoint(state, output)


def _float_copy(weight: Tensor) -> Tensor:
    is_half = weight.dtype in (torch.float16, torch.bfloat16)
    return weight.float() if is_half else weight.clone()


def _mismatch(
    stamps: Stamps, first_stamps: Stamps, weights: dict[str, Tensor], totals: dict[str, Tensor]
) -> str | None:
    for found, wanted in zip(stamps.values(), first_stamps.values(), strict=False):
        if differences := stamp.differences(found, wanted, "here", "there"):
            return differences
    if lone := weights.keys() ^ totals.keys():
        return f"only one of them has {min(lone)}"
    for key, total in totals.items():
        if weights[key].shape != total.shape:
            return f"{key} is {tuple(weights[key].shape)} here and {tuple(total.shape)} there"
    return None
