"""A run's files, and the records that say what each was made from."""

from functools import cached_property
from pathlib import Path

from ..errors import DeepnetError
from ..files import crc32
from .plan import Plan, content_checksums, data_checksum
from .records import Record
from .shell import Shell
from .training_flags import SPEED_OPTIONS


class Workspace:
    """What the stages share. `plan` is replaced before each, but keeps its folders."""

    def __init__(self, plan: Plan, shell: Shell) -> None:
        self.plan, self.shell = plan, shell
        self.checkpoints = plan.folder / "checkpoints"
        self.last = self.checkpoints / "checkpoint_last.pt"
        self.model = plan.folder / "average.pt" if plan.average else self.last

    def has_other_content(self) -> bool:
        """Older folders have no such record, and a user may have deleted the binarised sets."""
        if self.shell.is_dry or not self.plan.identity:
            return False
        content = self.train_content()
        saved = dict(line.rpartition(" ")[::2] for line in content.saved().splitlines())
        present = (word.rpartition(" ")[::2] for word in content.words)
        return any(saved.get(name, crc) != crc for name, crc in present)

    def require(self, path: Path, stage: str) -> None:
        if not (self.shell.is_dry or path.exists()):
            raise DeepnetError(f"there is no {path}; run the stage {stage} first")

    def record(self, file: Path, *words: str, harmless: str = "") -> Record:
        return Record(file, list(words), self.plan.root, self.shell, harmless)

    def data_settings(self) -> Record:
        plan = self.plan
        return self.record(plan.root / "data.settings", *plan.prepare, *plan.own_files)

    def train_settings(self) -> Record:
        return self.train_record("train.settings")

    def train_record(self, name: str, *words: str) -> Record:
        plan = self.plan
        return self.record(plan.folder / name, *plan.identity, *words, harmless=SPEED_OPTIONS)

    def train_data(self) -> Record:
        return self.record(self.plan.folder / "train.data", data_checksum(self.plan.data))

    @cached_property
    def _content(self) -> list[str]:
        # Read once, as a corpus can be gigabytes. No stage before training asks for it.
        starts = filter(Path.exists, [self.plan.grow.output] if self.plan.grow else [])
        return content_checksums(self.plan.training_data) + [f"{p.name} {crc32(p)}" for p in starts]

    def train_content(self) -> Record:
        return self.record(self.plan.folder / "train.content", *self._content)

    def average_record(self) -> Record:
        file = self.plan.folder / "average.done"
        return self.record(file, str(self.plan.average), size_and_date(self.last))


def keep_as_old(*files: Path) -> None:
    for file in filter(Path.exists, files):
        file.replace(f"{file}.old")


def size_and_date(path: Path) -> str:
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}" if path.exists() else ""
