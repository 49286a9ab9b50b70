"""What each stage's output was made from."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..files import write_text


@dataclass(frozen=True)
class StageRecord:
    """A `file` that should hold the `settings` and then the `inputs`, a word on each line.

    An input is a file's checksum, or its size and date. All words are stored, but only those that
    `significant` returns are compared. Paths are relative to `root`, so that a run can be moved.
    """

    root: Path
    file: Path
    settings: Sequence[str]
    inputs: Sequence[str] = ()
    significant: Callable[[list[str]], list[str]] = list

    def _text(self) -> str:
        return "\n".join([*self.settings, *self.inputs]).replace(str(self.root), ".").rstrip("\n")

    def saved(self) -> list[str]:
        return self.file.read_text("utf-8").rstrip("\n").split("\n") if self.file.is_file() else []

    def _old_and_new(self) -> tuple[list[str], list[str]]:
        return self.significant(self.saved()), self.significant(self._text().split("\n"))

    def matches(self) -> bool:
        old, new = self._old_and_new()
        return old == new

    def has_same_inputs(self) -> bool:
        """Whatever the settings were."""
        return self.saved()[-len(self.inputs) :] == list(self.inputs)

    def contradicts(self, folder: Path) -> bool:
        """Whether `folder` holds something that was made from other words."""
        return any(folder.glob("*")) and not self.matches()

    def difference(self) -> str:
        """The saved words (-) that differ from the present ones (+)."""
        lines = list(difflib.unified_diff(*self._old_and_new(), n=1, lineterm=""))[2:]
        return "\n".join(line for line in lines if not line.startswith("@@"))

    def write(self) -> None:
        write_text(self.file, f"{self._text()}\n")


def size_and_date(path: Path) -> str:
    """A record's word for a file that is too large to read each time. Empty if it is gone."""
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}" if path.exists() else ""
