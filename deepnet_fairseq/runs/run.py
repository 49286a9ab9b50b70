"""One resumable run, stage by stage."""

import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ..files import locked
from .averaging import Average
from .evaluating import Score, translations
from .plan import Plan, Planner
from .preparing import Download, Prepare
from .shell import Shell
from .stage import Stage
from .teaching import Derive, Distill
from .training import Train

logger = logging.getLogger(__name__)

# What each name that a user can give comes to, in the order of a run.
STAGES: dict[str, Callable[[Plan], Iterable[Stage]]] = {
    "download": lambda plan: [Download(plan)] if plan.make_corpus or plan.downloads else [],
    "prepare": lambda plan: [Prepare(plan)],
    "grow": lambda plan: [Derive(plan, plan.grow)] if plan.grow else [],
    "distill": lambda plan: [Distill(plan, plan.distill)] if plan.distill else [],
    "train": lambda plan: [Train(plan)],
    "average": lambda plan: [Average(plan)],
    "translate": translations,
    "score": lambda plan: map(Score, translations(plan)),
}
_DATA_STAGES = ("download", "prepare")
# A killed run's commands take a moment to let go of its lock.
_LOCK_SECONDS = 10


class Run:
    """Without a `shell`, it is a dry run, which only prints the commands."""

    def __init__(self, planner: Planner, shell: Shell | None) -> None:
        self._planner, self._shell, self.plan = planner, shell, planner()
        # What `deepnet score --json` gave for each set and direction.
        self.scores: dict[tuple[str, str], dict[str, Any]] = {}

    def execute(self, names: Collection[str]) -> None:
        """Do what is missing of these stages, in their own order."""
        for name in STAGES:
            if name not in names or (name in _DATA_STAGES and self.plan.is_prepared):
                continue
            if name == "translate" and Train(self.plan).has_other_settings():
                logger.warning(f"{self.plan.folder} was trained with other settings than these")
            with self._lock(name):
                for stage in STAGES[name](self.plan):
                    self._run(stage)
            if name in _DATA_STAGES:
                self.plan = self._planner()

    def _run(self, stage: Stage) -> None:
        if self._shell is None:
            print(stage.command_line())
            return
        stage.run(self._shell)
        if isinstance(stage, Score):
            self.scores[stage.test.name, stage.test.direction] = stage.system

    def _lock(self, name: str) -> AbstractContextManager[None]:
        if self._shell is None or not self.plan.is_first_node:
            return nullcontext()
        folder, advice = self.plan.folder, ""
        if name in _DATA_STAGES:
            folder, advice = self.plan.root, "; prepare its data before you start several models"
        return locked(folder / "lock", f"another run is working in {folder}{advice}", _LOCK_SECONDS)
