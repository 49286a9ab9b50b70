"""One resumable run, stage by stage."""

import logging
from collections.abc import Callable, Collection
from contextlib import ExitStack, nullcontext
from pathlib import Path

from ..corpus.folder import MANIFEST
from ..diagnostics import journal
from ..errors import DeepnetError, DivergenceError
from ..files import locked
from . import teaching
from .averaging import average
from .evaluating import Evaluator, Scores
from .plan import Plan, checksum
from .shell import Shell
from .validation import require_validation_sets
from .workspace import Workspace, keep_as_old

logger = logging.getLogger(__name__)

STAGES = ("download", "prepare", "grow", "distill", "train", "average", "translate", "score")
# A killed run's commands take a moment to let go of its lock.
_LOCK_SECONDS = 10


class Run:
    """`planner` is asked before each stage, as the training's plan depends on the data."""

    def __init__(self, planner: Callable[[], Plan], shell: Shell, restart: bool = False) -> None:
        self._planner, self._shell, self._restart = planner, shell, restart
        self._space = Workspace(planner(), shell)
        self.checkpoints = self._space.checkpoints
        self.scores: Scores = {}

    def execute(self, stages: Collection[str]) -> None:
        """Do what is missing of these stages, in their own order."""
        for stage in (stage for stage in STAGES if stage in stages):
            self._space.plan = plan = self._planner()
            is_shared = stage in ("download", "prepare")
            if is_shared and plan.is_prepared:
                continue
            folder = plan.root if is_shared else plan.folder
            busy = f"another run is working in {folder}"
            busy += "; prepare its data before you start several models" if is_shared else ""
            lock = locked(folder / "lock", busy, _LOCK_SECONDS)
            with lock if plan.is_first_node and not self._shell.is_dry else nullcontext():
                getattr(self, f"_{stage}")()

    def vet(self, stages: Collection[str]) -> None:
        """Refuse now what training would refuse after hours of downloading and preparing."""
        if "train" in stages:
            is_kept = (self._space.plan.data / MANIFEST).is_file() and not self.has_other_data()
            require_validation_sets(
                self._space.plan, will_prepare="prepare" in stages and not is_kept
            )

    def has_other_data(self) -> bool:
        """Whether the folder's data was prepared from other settings or files."""
        plan = self._space.plan
        return not plan.is_prepared and self._space.data_settings().contradicts(plan.data)

    def _download(self) -> None:
        plan, folder = self._space.plan, self._space.plan.root / "downloads"
        if plan.make_corpus:
            self._shell.call(plan.make_corpus)
        elif plan.downloads:
            command = ["deepnet", "download", "--list", plan.download_list, "--out", str(folder)]
            listed = checksum(Path(plan.download_list))
            done = self._space.record(plan.root / "download.done", *plan.downloads, listed)
            if not done.is_done(*(folder / name for name in plan.downloads)):
                self._shell.call(command + plan.downloads)
                done.write()

    def _prepare(self) -> None:
        plan = self._space.plan
        if not plan.prepare:
            raise DeepnetError("the recipe needs your corpus; give TRAIN=...")
        with ExitStack() as models:
            if self._restart and not self._shell.is_dry and self.has_other_data():
                for lock in plan.root.glob("*/lock"):
                    models.enter_context(locked(lock, f"{lock.parent} is still using the data"))
            self._space.data_settings().claim(plan.data, self._restart)
        if self._shell.is_dry or not (plan.data / MANIFEST).is_file():
            self._shell.call(plan.prepare)
        else:
            self._shell.note(f"{plan.data} is up to date")

    def _distill(self) -> None:
        if step := self._space.plan.distill:
            teaching.distill(self._space, step, self._restart)

    def _grow(self) -> None:
        if step := self._space.plan.grow:
            teaching.grow(self._space, step)

    def _train(self) -> None:
        plan = self._space.plan
        self._space.require(plan.data / MANIFEST, "prepare")
        teaching.require_done(self._space)
        length = str(plan.max_update), str(plan.max_epoch)
        done = self._space.train_record("train.done", *length)
        if self._shell.is_dry:
            self._shell.call(plan.train)
        elif not plan.is_first_node:
            # Only the first node keeps records. The others must come to its decision without it.
            is_resumed = not self._has_other_training()
            is_done = done.matches() and self._space.last.exists()
            if not (is_resumed and (is_done or self._is_at_last_update())):
                self._shell.call(plan.train)
        else:
            if plan.identity:
                self._claim_checkpoints()
            self._space.train_data().write()
            if not done.is_done(self._space.last):
                self._resume_training()
                done.write()

    def _claim_checkpoints(self) -> None:
        if self._restart and self._has_other_training():
            # First, or a kill would leave the old results under the new settings' records.
            self._set_results_aside()
        self._space.train_settings().claim(self.checkpoints, self._restart)
        content = self._space.train_content()
        if self._space.has_other_content():
            content.claim(self.checkpoints, self._restart)
        elif content.words:
            content.write()

    def _has_other_training(self) -> bool:
        is_other = self._space.train_settings().contradicts(self.checkpoints)
        return is_other or (self._space.has_other_content() and any(self.checkpoints.glob("*")))

    def _set_results_aside(self) -> None:
        """No later stage may take the former model's average or translations for this one's."""
        plan = self._space.plan
        for record in plan.folder.glob("*.done"):
            record.unlink()
        if plan.average:
            keep_as_old(self._space.model)
        for output in {*plan.folder.glob("*.hyp"), *(test.output for test in plan.evaluations)}:
            keep_as_old(output, output.with_suffix(".score"), output.with_suffix(".json"))

    def _resume_training(self) -> None:
        from ..checkpoints import run_folder  # It loads torch, which a dry run doesn't need.

        plan, events = self._space.plan, self.checkpoints / journal.JOURNAL
        if self.checkpoints.is_dir():
            run_folder.repair(self.checkpoints)
        if not self._is_at_last_update():
            self._set_results_aside()
            start = events.stat().st_size if events.exists() else 0
            try:
                self._shell.call(plan.train, log=plan.folder / "train.log")
            except DeepnetError:
                for entry in journal.read(events, start):
                    if entry["event"] == journal.DIVERGED:
                        raise DivergenceError(
                            f"training diverged after update {entry['update']}; lower LR, or "
                            "add -- --steady"
                        ) from None
                raise
        if plan.monitor_may_stop and (stopped := self.checkpoints / journal.STOPPED).is_file():
            raise DeepnetError(f"the monitor stopped this run:\n{stopped.read_text().strip()}")
        if plan.average:
            run_folder.newest(self.checkpoints, plan.average, delete_older=True)

    def _is_at_last_update(self) -> bool:
        """fairseq checks --max-update only after an update, so resuming at the end adds one."""
        from ..checkpoints.run_folder import updates_done

        limit = self._space.plan.max_update
        done = updates_done(self.checkpoints) if limit and self.checkpoints.is_dir() else 0
        if done > limit:
            logger.warning(f"{self.checkpoints} is at update {done}, already past {limit}")
        return done >= limit > 0

    def _average(self) -> None:
        average(self._space)

    def _translate(self) -> None:
        Evaluator(self._space).translate()

    def _score(self) -> None:
        self.scores = Evaluator(self._space).score()
