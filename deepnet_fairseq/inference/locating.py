"""From the paths that a user gives to a model's files, its data folder and its engine."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..corpus.folder import MANIFEST, DataFolder
from ..errors import CheckpointError, ConfigError
from .ctranslate2_engine import CTranslate2Engine
from .exported_model import DESCRIPTION, ExportedModel
from .fairseq_engine import FairseqEngine
from .huggingface.engine import TransformersEngine
from .search import Decoding, Engine, Languages

logger = logging.getLogger(__name__)

# A recipe's model folder has the first two, and a --save-dir the others.
_CHECKPOINTS = (
    "average.pt",
    "checkpoints/checkpoint_last.pt",
    "checkpoint_best.pt",
    "checkpoint_last.pt",
)


@dataclass(frozen=True)
class StoredModel:
    """An export has no `checkpoints`, and is its own `data`."""

    checkpoints: list[Path]
    data: DataFolder

    def engine(self, asked: Languages, decoding: Decoding) -> Engine:
        if self.checkpoints:
            return FairseqEngine(self.checkpoints, self.data, asked, decoding)
        is_huggingface = ExportedModel.open(self.data.path).engine == "huggingface"
        engine = TransformersEngine if is_huggingface else CTranslate2Engine
        return engine(self.data, asked, decoding)


def is_export(path: Path) -> bool:
    """Whether this is a folder from `deepnet export`."""
    return (path / DESCRIPTION).is_file()


def locate(paths: Sequence[Path], data: Path | None) -> StoredModel:
    """Each path is a checkpoint, a run's folder or an export."""
    if not paths:
        raise ConfigError("give a checkpoint, a run's folder or an export")
    if any(map(is_export, paths)):
        if data or len(paths) > 1:
            raise ConfigError("an exported folder goes alone, without --data or an ensemble")
        return StoredModel([], DataFolder.open(paths[0]))
    checkpoints = [_checkpoint_in(path) if path.is_dir() else path for path in paths]
    if not (data := data or _data_of_run(checkpoints[0])):
        if not paths[0].exists():
            raise ConfigError(f"there is no {paths[0]}")
        raise ConfigError("a checkpoint needs --data, the folder that it was trained on")
    return StoredModel(checkpoints, DataFolder.open(data))


def _own_checkpoint(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / name for name in _CHECKPOINTS)), None)


def _checkpoint_in(folder: Path) -> Path:
    """The folder's own, or that of the only model in it."""
    own = _own_checkpoint(folder)
    found = [own] if own else list(filter(None, map(_own_checkpoint, sorted(folder.iterdir()))))
    if not found:
        raise CheckpointError(
            f"{folder} is a folder, and not one from `deepnet export` or with a trained model; "
            f"it has neither {DESCRIPTION} nor a checkpoint"
            + (". Run `deepnet import` on a Hugging Face one" * (folder / "config.json").is_file())
        )
    if len(found) > 1:
        names = ", ".join(path.relative_to(folder).parts[0] for path in found)
        raise ConfigError(f"{folder} has several models; name the folder of one of {names}")
    logger.info(f"translating with {found[0]}")
    return found[0]


def _data_of_run(checkpoint: Path) -> Path | None:
    """A recipe keeps its data beside its models' folders, which it marks with `train.data`."""
    for folder in checkpoint.resolve().parents[:2]:
        if (folder / "train.data").is_file() and (folder.parent / "data" / MANIFEST).is_file():
            return folder.parent / "data"
    return None
