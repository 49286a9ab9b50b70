"""Reading another project's checkpoint as plain values, under torch's `weights_only` protection."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..checkpoints.flags import Options
from ..checkpoints.storage import naming_failures, read_checkpoint

# Older fairseq pickled its meters, and for a while its configuration as omegaconf's objects.
_PICKLED = {
    "fairseq.meters": "AverageMeter StopwatchMeter TimeMeter",
    "fairseq.logging.meters": "AverageMeter StopwatchMeter TimeMeter",
    "omegaconf.base": "ContainerMetadata Metadata",
    "omegaconf.dictconfig": "DictConfig",
    "omegaconf.listconfig": "ListConfig",
    "omegaconf.nodes": "AnyNode BooleanNode FloatNode IntegerNode StringNode",
    # A node records the type of its value.
    "builtins": "bool dict float int list str",
    "typing": "Any Dict List",
}


class _StandIn:
    """Takes the attributes of a pickled object, and has none of its code."""

    def __init__(self, *_: Any) -> None:
        pass


@dataclass(frozen=True)
class Foreign:
    """A checkpoint's parts, wherever its version of fairseq kept them."""

    state: dict[str, Any]
    model: Options
    task: Options
    scheduler: Options

    @property
    def weights(self) -> dict[str, Tensor]:
        return self.state["model"]

    @property
    def updates(self) -> int:
        return (self.state.get("optimizer_history") or [{}])[-1].get("num_updates", 0)


def read_foreign(path: Path) -> Foreign:
    """No class that the file names is imported or run."""
    stand_ins: list[Any] = [
        (_StandIn, f"{module}.{name}")
        for module, names in _PICKLED.items()
        for name in names.split()
    ]
    # torch fills only true dicts.
    stand_ins.append((lambda *_: {}, "collections.defaultdict"))
    with torch.serialization.safe_globals(stand_ins):
        state = read_checkpoint(path)
    with naming_failures(path):
        if args := _plain(state.get("args")):
            return Foreign(state, model=args, task=args, scheduler=args)
        cfg = _plain(state.get("cfg")) or {}
    model, task, scheduler = (cfg.get(name) or {} for name in ("model", "task", "lr_scheduler"))
    return Foreign(state, _flat(model), task, scheduler)


def _plain(value: Any) -> Any:
    if isinstance(value, _StandIn):
        # omegaconf's containers have a `_content`, and its leaves a `_val`.
        return _plain(vars(value).get("_content", vars(value).get("_val")))
    if isinstance(value, Namespace):
        value = vars(value)
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _flat(model: Options) -> Options:
    """hydra may nest encoder_layers as encoder.layers. As in fairseq, a flat name wins."""
    groups = {name: group for name, group in model.items() if isinstance(group, dict)}
    return {f"{name}_{key}": group[key] for name, group in groups.items() for key in group} | model
