"""What a run will do, and the checksums that tell one run's data from another's."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..corpus.folder import MANIFEST, DataFolder
from ..files import crc32
from .records import StageRecord
from .words import Command


@dataclass(frozen=True)
class Evaluation:
    """One set of the data folder, translated in one direction."""

    name: str
    direction: str
    output: Path
    flags: Command
    # The direction in which the folder holds the set. The other one swaps its files.
    pair: str

    @property
    def is_reversed(self) -> bool:
        return self.direction != self.pair


@dataclass(frozen=True)
class Derivation:
    """A command that makes `output` from the trained `model`."""

    model: Path
    output: Path
    command: Command


@dataclass(frozen=True)
class Plan:
    """Everything that the stages need. Their records name paths relative to `root`."""

    root: Path
    data: Path
    folder: Path
    train: Command
    max_update: int
    evaluations: list[Evaluation]
    max_epoch: int = 0
    patience: int = 0
    # What makes this another run if it changes. Without any, the caller guards the folder.
    identity: list[str] = field(default_factory=list)
    # How many checkpoints are kept and averaged. With 0 all stay, and the last one translates.
    average: int = 0
    # Checkpoints that translate in place of the run's own.
    ensemble: list[Path] = field(default_factory=list)
    monitor_may_stop: bool = False
    is_first_node: bool = True
    score_flags: Command = field(default_factory=list)
    make_corpus: Command = field(default_factory=list)
    download_list: str = ""
    downloads: list[str] = field(default_factory=list)
    prepare: Command = field(default_factory=list)
    # The sizes and dates of the user's corpus, so that an edit counts as a change.
    own_files: list[str] = field(default_factory=list)
    # Whether `data` is the user's own folder, which no stage writes.
    is_prepared: bool = False
    distill: Derivation | None = None
    grow: Derivation | None = None
    # The checkpoint whose weights training starts from.
    start: Path | None = None
    # Whether data or checkpoints of other settings are set aside, and not refused.
    restart: bool = False

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def last_checkpoint(self) -> Path:
        return self.checkpoints / "checkpoint_last.pt"

    @property
    def model(self) -> Path:
        """The checkpoint that translates."""
        return self.folder / "average.pt" if self.average else self.last_checkpoint

    @property
    def data_record(self) -> StageRecord:
        return StageRecord(self.root, self.root / "data.settings", self.prepare, self.own_files)

    def has_other_data(self) -> bool:
        """Whether the folder's data was prepared from other settings or files."""
        return not self.is_prepared and self.data_record.contradicts(self.data)

    @cached_property
    def content(self) -> list[str]:
        """The checksums of all that training starts from. Cached, as a corpus can be gigabytes."""
        if not self.identity:
            return []
        starts = filter(Path.exists, [self.start] if self.start else [])
        sentences = content_checksums(self.distill.output if self.distill else self.data)
        return sentences + [f"{path.name} {crc32(path)}" for path in starts]


# A plan depends on the data, so a run makes it again after downloading and preparing.
Planner = Callable[[], Plan]


def is_under_way(folder: Path) -> bool:
    """Whether this is a model's folder whose training has begun, and not come to its end."""
    return (folder / "train.data").exists() and not (folder / "train.done").exists()


def checksum(*files: Path, start: bytes = b"") -> str:
    """Of `start` and the files joined. It is POSIX's, because run folders hold such sums."""
    content = start + b"".join(file.read_bytes() for file in files)
    return subprocess.check_output(["cksum"], input=content).decode().strip()


def data_checksum(data: Path) -> str:
    """Tells one data folder's sizes and dictionaries from another's. Empty before it is made."""
    if not (data / MANIFEST).is_file():
        return ""
    manifest, dictionaries = DataFolder.open(data).manifest, sorted(data.glob("dict.*"))
    if manifest.format > 1:
        return checksum(*dictionaries, start=json.dumps(manifest.without_raw_text()).encode())
    return checksum(data / MANIFEST, *dictionaries)


def content_checksums(data: Path) -> list[str]:
    """Of the sentences that training reads, which can change while all their counts stay."""
    paths = sorted([*data.glob("train*.bin"), *data.glob("valid.*.bin")])
    return [f"{path.name} {crc32(path)}" for path in paths]
