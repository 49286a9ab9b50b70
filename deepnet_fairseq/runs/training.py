"""A run's stage `train`."""

import logging
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..corpus.folder import MANIFEST
from ..diagnostics import journal
from ..errors import DeepnetError, DivergenceError, TimeLimitError
from ..files import keep_as_old
from .plan import Plan, data_checksum
from .progress import TrainingBar
from .records import StageRecord
from .shell import Shell
from .stage import Stage, require
from .teaching import Distill, Grow
from .training_flags import TIME_LIMIT, without_speed_options
from .words import Command, flag_names, split_flags

if TYPE_CHECKING:
    from ..checkpoints.run_folder import Progress

logger = logging.getLogger(__name__)


class Train(Stage):
    """`record` says how far training has got. Three more say what the checkpoints belong to."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, plan.train, plan.last_checkpoint)
        length = [str(plan.max_update), str(plan.max_epoch)]
        length += [str(plan.patience)] if plan.patience else []
        self.record = self._record("train.done", plan.identity + length)
        self._settings = self._record("train.settings", plan.identity)

    def _record(self, name: str, words: list[str]) -> StageRecord:
        file = self.plan.folder / name
        return StageRecord(self.plan.root, file, words, significant=without_speed_options)

    def _data(self) -> StageRecord:
        return self._record("train.data", [data_checksum(self.plan.data)])

    def _content(self) -> StageRecord:
        return self._record("train.content", self.plan.content)

    def has_other_settings(self) -> bool:
        return bool(self.plan.identity) and self._settings.contradicts(self.plan.checkpoints)

    def was_on_other_data(self) -> bool:
        return self._has_other_content() or not self._data().matches()

    def _has_other_content(self) -> bool:
        """Only files that are recorded and still there count, as users delete them for space."""
        saved = dict(word.rpartition(" ")[::2] for word in self._content().saved())
        present = (word.rpartition(" ")[::2] for word in self.plan.content)
        return any(saved.get(name, crc) != crc for name, crc in present)

    def _has_other_checkpoints(self) -> bool:
        has_any = any(self.plan.checkpoints.glob("*"))
        return self.has_other_settings() or (has_any and self._has_other_content())

    def is_stale(self) -> bool:
        # Earlier releases recorded a training as done when its time limit had stopped it.
        had_limit = TIME_LIMIT in flag_names([*self.record.saved(), *self.command])
        return super().is_stale() or (had_limit and self._stopped_at() is not None)

    def _stopped_at(self) -> int | None:
        """The update at which the time limit cut the training short, if it did."""
        progress, length = (
            self._progress(),
            (self.plan.max_update, self.plan.max_epoch, self.plan.patience),
        )
        return progress.updates if progress.was_cut_short(*length) else None

    def refuse_conflicts(self) -> None:
        if self.plan.identity:
            self._require_claimable(self._settings, self.plan.checkpoints)
        if self._has_other_content():
            self._require_claimable(self._content(), self.plan.checkpoints)

    def run(self, shell: Shell) -> None:
        self._require_data_and_teachers()
        if self.plan.is_first_node:
            self._claim_checkpoints(shell)
            super().run(shell)
        # Only the first node keeps records. The others must come to its decision without it.
        elif self._has_other_checkpoints() or (self.is_stale() and not self._is_finished()):
            shell.call(self._resuming_command())

    def _require_data_and_teachers(self) -> None:
        plan = self.plan
        require(plan.data / MANIFEST, "prepare")
        for name, kind, given in (("grow", Grow, plan.grow), ("distill", Distill, plan.distill)):
            if given:
                require(given.output, name)
                if kind(plan, given).is_stale():
                    raise DeepnetError(f"{given.output} is out of date; run the stage {name} first")

    def _claim_checkpoints(self, shell: Shell) -> None:
        plan = self.plan
        if plan.restart and self._has_other_checkpoints():
            self._require_known_flags()
            # First, or a kill would leave the old results under the new settings' records.
            self._set_results_aside()
        if plan.identity:
            self._claim(self._settings, plan.checkpoints, shell)
        if self._has_other_content():
            self._claim(self._content(), plan.checkpoints, shell)
        elif plan.content:
            self._content().write()
        self._data().write()

    def _require_known_flags(self) -> None:
        """fairseq-train would say so only after a restart has moved everything."""
        from ..training.flags import read

        data, *flags = self.command[self.command.index("fairseq-train") + 1 :]
        read(Path(data), flags)

    def _set_results_aside(self) -> None:
        """No later stage may take the former model's average or translations for this one's."""
        plan = self.plan
        for record in plan.folder.glob("*.done"):
            record.unlink()
        outputs = {*plan.folder.glob("*.hyp"), *(test.output for test in plan.evaluations)}
        scores = (output.with_suffix(end) for output in outputs for end in (".score", ".json"))
        keep_as_old(*([plan.model] if plan.average else []), *outputs, *scores)

    def _make(self, shell: Shell) -> None:
        from ..checkpoints import run_folder  # It loads torch, which a dry run doesn't need.

        plan = self.plan
        if plan.checkpoints.is_dir():
            run_folder.repair(plan.checkpoints)
        if not self._is_finished():
            self._set_results_aside()
            self._call_fairseq(shell)
        if plan.monitor_may_stop and (stopped := plan.checkpoints / journal.STOPPED).is_file():
            raise DeepnetError(f"the monitor stopped this run:\n{stopped.read_text().strip()}")
        if self._time_limit and (update := self._stopped_at()) is not None:
            raise TimeLimitError(
                f"{TIME_LIMIT} stopped {plan.folder} at update {update}, before its length; give "
                "the same command again to train on"
            )
        if plan.average:
            run_folder.newest(plan.checkpoints, plan.average, delete_older=True)

    @property
    def _time_limit(self) -> float:
        """In hours, or 0. fairseq itself refuses a value that is no number."""
        with suppress(TypeError, ValueError):
            return max(0, float(split_flags(self.command, TIME_LIMIT, "?")[0].get(TIME_LIMIT, 0)))
        return 0

    def _resuming_command(self) -> Command:
        """fairseq's limit counts the hours behind the checkpoint that it starts from, too."""
        from ..checkpoints.run_folder import hours_of

        if not self._time_limit:
            return self.command
        given = split_flags(self.command, "--finetune-from-model --restore-file", "?")[0]
        starts = filter(Path.is_file, map(Path, filter(None, given.values())))
        spent = self._progress().hours or max(map(hours_of, starts), default=0)
        return [*self.command, TIME_LIMIT, str(spent + self._time_limit)]

    def _call_fairseq(self, shell: Shell) -> None:
        events = self.plan.checkpoints / journal.JOURNAL
        start = events.stat().st_size if events.exists() else 0
        try:
            with TrainingBar(self.plan.max_update, self.plan.max_epoch) as bar:
                show = bar.show if sys.stderr.isatty() and not shell.is_quiet else None
                shell.call(self._resuming_command(), log=self.plan.folder / "train.log", show=show)
        except DeepnetError:
            for entry in journal.read(events, start):
                if entry["event"] == journal.DIVERGED:
                    raise DivergenceError(
                        f"training diverged after update {entry['update']}; lower LR, or "
                        "add -- --steady"
                    ) from None
            raise

    def _is_finished(self) -> bool:
        """By the checkpoints. fairseq would add an update to a run that resumes at its limit."""
        plan, progress = self.plan, self._progress()
        if (done := progress.updates) > (limit := plan.max_update) > 0:
            logger.warning(f"{plan.checkpoints} is at update {done}, already past {limit}")
        if is_out_of_patience := progress.reaches(0, 0, plan.patience):
            logger.warning(f"PATIENCE ended this training at update {done}; raise it to train on")
        return is_out_of_patience or progress.reaches(plan.max_update, plan.max_epoch)

    def _progress(self) -> "Progress":
        from ..checkpoints.run_folder import Progress, progress_of

        folder = self.plan.checkpoints
        return progress_of(folder) if folder.is_dir() else Progress()
