"""A run's stage `average`."""

import logging
import shlex
from functools import cached_property

from ..errors import DeepnetError
from .plan import Plan
from .records import StageRecord, size_and_date
from .shell import Shell
from .stage import Stage, require

logger = logging.getLogger(__name__)


class Average(Stage):
    """Of the newest checkpoints, whose paths go at the end of the command."""

    def __init__(self, plan: Plan) -> None:
        command = ["deepnet", "average", "--output", str(plan.model), "--inputs"]
        super().__init__(plan, command, plan.model)
        file, last = plan.folder / "average.done", size_and_date(plan.last_checkpoint)
        self.record = StageRecord(plan.root, file, [str(plan.average)], [last])

    def command_line(self) -> str:
        newest = shlex.join(["deepnet", "checkpoints", str(self.plan.checkpoints), "--newest"])
        return f"{newest} {self.plan.average} | xargs -d '\\n' {super().command_line()}"

    def is_stale(self) -> bool:
        return super().is_stale() and not self._has_lost_its_inputs

    def renew(self, shell: Shell) -> None:
        """For a later stage. An average whose checkpoints are gone is used as it is."""
        is_used = self.plan.average and not self.plan.ensemble
        if is_used and self._exists_with_checkpoints() and self.is_stale():
            self.run(shell)

    def _exists_with_checkpoints(self) -> bool:
        return self.output.exists() and self.plan.last_checkpoint.exists()

    @cached_property
    def _has_lost_its_inputs(self) -> bool:
        """Copying a folder changes its dates, and users delete checkpoints to save space."""
        count = self.plan.average
        if self.record.saved()[:1] != [str(count)] or not self._exists_with_checkpoints():
            return False
        from ..checkpoints.run_folder import newest, update_of

        left = newest(self.plan.checkpoints, count)
        if len(left) >= count or len(set(map(update_of, [self.output, *left[:1]]))) > 1:
            return False
        logger.warning(f"{self.output} is kept, as only {len(left)} of {count} checkpoints remain")
        return True

    def _make(self, shell: Shell) -> None:
        from ..checkpoints.run_folder import newest

        count, folder = self.plan.average, self.plan.checkpoints
        require(folder, "train")
        if not (inputs := newest(folder, count)):
            raise DeepnetError(f"{folder} has no whole checkpoint; run the stage train")
        if len(inputs) < count:
            shell.note(f"only {len(inputs)} of {count} checkpoints exist")
        shell.call([*self.command, *map(str, inputs)])
