"""Saving an imported model as a checkpoint that our own training could have written."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..checkpoints.composing import as_saved, configuration
from ..checkpoints.fingerprint import Fingerprint
from ..errors import ConfigError


@dataclass(frozen=True)
class Imported:
    """What was found and done, in lines, and the model's flags for fairseq-train."""

    findings: list[str]
    flags: list[str]


def require_new(output: Path) -> None:
    if output.exists():
        raise ConfigError(f"{output} exists already; remove it, or choose another --out")


def imported_configuration(flags: list[str], data: Path, warmup: int = 0) -> Any:
    """`deepnet check` judges a model's age against its warm-up."""
    return configuration([*flags, "--optimizer", "adam", "--warmup-updates", str(warmup)], data)


def imported_state(cfg: Any, task: Any, model: Any, updates: int = 0) -> dict[str, Any]:
    history = {
        "criterion_name": "CrossEntropyCriterion",
        "optimizer_name": "FairseqAdam",
        "lr_scheduler_state": {"best": None},
        "num_updates": updates,
    }
    state = {
        "args": None,
        "cfg": as_saved(cfg),
        "model": model.state_dict(),
        "optimizer_history": [history],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }
    Fingerprint.of_task(task).save_in(state)
    return state
