"""What all stages of a run share: when one is stale, and the order in which it is remade."""

import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ..errors import DeepnetError
from .plan import Plan
from .records import StageRecord
from .shell import Shell, command_line
from .words import Command


class Stage:
    """A `command` that makes `output`, which is a file or a folder with the files `parts`.

    Building one changes nothing and reads no large file, so a dry run can print it.
    """

    # The files that the command reads and writes through its standard streams, and its log.
    stdin: Path | None = None
    stdout: Path | None = None
    log: Path | None = None

    def __init__(
        self, plan: Plan, command: Command, output: Path, parts: Sequence[str] = ()
    ) -> None:
        self.plan, self.command, self.output, self._parts = plan, command, output, parts

    @cached_property
    def record(self) -> StageRecord:
        """The settings and inputs that decide the output."""
        raise NotImplementedError

    def command_line(self) -> str:
        """For a user to paste into a shell."""
        return command_line(self.command, self.stdin, self.stdout)

    def is_stale(self) -> bool:
        """Whether the output is missing, or was made from other settings or inputs."""
        files = [self.output, *(self.output / part for part in self._parts)]
        return not (self.record.matches() and all(map(Path.exists, files)))

    def refuse_conflicts(self) -> None:
        """Raise now what `run` would, before an earlier stage has changed anything."""

    def run(self, shell: Shell) -> None:
        """Make the output if it is stale. A kill at any point leaves it stale or whole."""
        self._check_inputs(shell)
        if self.is_stale():
            self._invalidate(shell)
            self._make(shell)
            self.record.write()
        else:
            shell.note(f"{self.output} is up to date")

    def _check_inputs(self, shell: Shell) -> None:
        """Refuse or renew what earlier stages have left, as any stage can be run alone."""

    def _invalidate(self, shell: Shell) -> None:
        """Keep the stale output from passing for the new one, and set aside what must be kept."""
        self.record.file.unlink(missing_ok=True)

    def _make(self, shell: Shell) -> None:
        # A progress bar needs the terminal itself, so only a quiet run logs it.
        shell.call(self.command, self.stdin, self.stdout, self.log if shell.is_quiet else None)

    def _claim(self, record: StageRecord, folder: Path, shell: Shell) -> None:
        """Data or checkpoints of other settings are never deleted. --restart renames them."""
        self._require_claimable(record, folder)
        if record.contradicts(folder):
            aside = tempfile.mkdtemp(prefix=f"{folder.name}.old-", dir=folder.parent)
            shell.note(f"moved the old {folder} to {folder.replace(aside)}")
        record.write()

    def _require_claimable(self, record: StageRecord, folder: Path) -> None:
        if self.plan.restart or not record.contradicts(folder):
            return
        if not record.file.exists():
            raise DeepnetError(f"`deepnet run` didn't make {folder}; choose another --dir")
        raise DeepnetError(
            f"{folder} was made with other settings or data (-) than these (+):\n"
            f"{record.difference()}\n"
            "Add --restart to set it aside, or choose another --dir."
        )


def require(path: Path, stage: str) -> None:
    """Refuse to go on without the output of an earlier `stage`."""
    if not path.exists():
        raise DeepnetError(f"there is no {path}; run the stage {stage} first")
