"""What each stage was made from. A record is a file of the words that decided its result."""

import difflib
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ..errors import DeepnetError
from ..files import write_text
from .shell import Shell


@dataclass(frozen=True)
class Record:
    """`words` are what `file` should hold. Under a dry `shell`, nothing is done or written.

    The file has a word on each line. Text that matches `harmless` is kept, but not compared.
    """

    file: Path
    words: list[str]
    root: Path
    shell: Shell
    harmless: str = ""

    def _wanted(self) -> str:
        # With relative paths, so that the folder can be moved.
        return "\n".join(self.words).replace(str(self.root), ".").rstrip("\n")

    def saved(self) -> str:
        return self.file.read_text(encoding="utf-8").rstrip("\n") if self.file.is_file() else ""

    def _old_and_new(self) -> list[list[str]]:
        texts = self.saved(), self._wanted()
        return [re.sub(self.harmless, "", text, flags=re.M).split("\n") for text in texts]

    def matches(self) -> bool:
        old, new = self._old_and_new()
        return self.file.is_file() and old == new

    def ends_with(self, words: list[str]) -> bool:
        """Whether the saved words end in these, whatever comes before them."""
        return self.saved().split("\n")[-len(words) :] == words

    def write(self) -> None:
        if not self.shell.is_dry:
            write_text(self.file, f"{self._wanted()}\n")

    def is_done(self, *outputs: Path) -> bool:
        """Whether `outputs` were made from the words. If not, the record is deleted."""
        if self.shell.is_dry:
            return False
        if is_done := self.matches() and all(map(Path.exists, outputs)):
            self.shell.note(f"{outputs[0] if len(outputs) == 1 else 'downloads'} is up to date")
        else:
            self.file.unlink(missing_ok=True)
        return is_done

    def contradicts(self, folder: Path) -> bool:
        """Whether `folder` holds something that was made from other words."""
        return any(folder.glob("*")) and not self.matches()

    def claim(self, folder: Path, restart: bool) -> None:
        """Data and checkpoints are dear, so those of other settings are at most set aside."""
        if self.contradicts(folder) and not self.shell.is_dry:
            if not restart:
                raise DeepnetError(self._difference(folder))
            aside = tempfile.mkdtemp(prefix=f"{folder.name}.old-", dir=folder.parent)
            self.shell.note(f"moved the old {folder} to {folder.replace(aside)}")
        self.write()

    def _difference(self, folder: Path) -> str:
        if not self.file.exists():
            return f"`deepnet run` didn't make {folder}; choose another --dir"
        old, new = self._old_and_new()
        lines = list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:]
        changes = "\n".join(line for line in lines if not line.startswith("@@"))
        return (
            f"{folder} was made with other settings or data (-) than these (+):\n{changes}\n"
            "Add --restart to set it aside, or choose another --dir."
        )
