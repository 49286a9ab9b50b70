"""One resumable run, stage by stage."""

import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ..files import locked
from .averaging import Average
from .evaluating import Score, translations
from .plan import Plan, Planner, is_under_way
from .preparing import Download, Prepare
from .shell import Shell
from .stage import Stage
from .teaching import Distill, Grow
from .training import Train

logger = logging.getLogger(__name__)

# What each name that a user can give comes to, in the order of a run.
STAGES: dict[str, Callable[[Plan], Iterable[Stage]]] = {
    "download": lambda plan: [Download(plan)] if plan.make_corpus or plan.downloads else [],
    "prepare": lambda plan: [Prepare(plan)],
    "grow": lambda plan: [Grow(plan, plan.grow)] if plan.grow else [],
    "distill": lambda plan: [Distill(plan, plan.distill)] if plan.distill else [],
    "train": lambda plan: [Train(plan)],
    "average": lambda plan: [Average(plan)],
    "translate": translations,
    "score": lambda plan: map(Score, translations(plan)),
}
_DATA_STAGES = ("download", "prepare")
_MODEL_STAGES = ("grow", "distill", "train")
# A killed run's commands take a moment to let go of its lock.
_LOCK_SECONDS = 10

# What `deepnet score --json` gave for each set and direction.
Scores = dict[tuple[str, str], dict[str, Any]]


def execute(planner: Planner, names: Collection[str], shell: Shell | None) -> Scores:
    """Do what is missing of these stages. Without a `shell`, only print their commands."""
    plan, scores = planner(), {}
    for name in STAGES:
        if name not in names or (name in _DATA_STAGES and plan.is_prepared):
            continue
        if name == "translate":
            _warn_of_training(Train(plan))
        if shell is None:
            for stage in STAGES[name](plan):
                print(stage.command_line())
            continue
        if name == _first_derivation(plan, names):
            _refuse_conflicts(planner(), [n for n in _MODEL_STAGES if n in names])
        with _lock(plan, name) if plan.is_first_node else nullcontext():
            for stage in STAGES[name](plan):
                stage.run(shell)
                if isinstance(stage, Score):
                    scores[stage.test.name, stage.test.direction] = stage.system
        if name in _DATA_STAGES:
            plan = planner()
    return scores


def _first_derivation(plan: Plan, names: Collection[str]) -> str | None:
    """Without one, nothing comes before the refusals of `train` itself."""
    return next((n for n in _MODEL_STAGES[:-1] if n in names and STAGES[n](plan)), None)


def _refuse_conflicts(plan: Plan, names: list[str]) -> None:
    """This takes a plan of its own, as one keeps the checksums of files that are yet to be made."""
    for name in names:
        for stage in STAGES[name](plan):
            stage.refuse_conflicts()


def _warn_of_training(training: Train) -> None:
    if training.has_other_settings():
        logger.warning(f"{training.plan.folder} was trained with other settings than these")
    elif is_under_way(training.plan.folder):
        logger.warning(f"the training of {training.plan.folder} has not finished")


def _lock(plan: Plan, name: str) -> AbstractContextManager[None]:
    folder, advice = plan.folder, ""
    if name in _DATA_STAGES:
        folder, advice = plan.root, "; prepare its data before you start several models"
    return locked(folder / "lock", f"another run is working in {folder}{advice}", _LOCK_SECONDS)
