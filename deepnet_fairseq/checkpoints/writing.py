"""Saving a checkpoint whole or not at all."""

from pathlib import Path
from typing import Any

import torch

from ..errors import CheckpointError, ConfigError
from ..files import staged


def write_checkpoint(state: dict[str, Any], path: Path) -> None:
    with staged(path) as partial, partial.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:
            raise CheckpointError(f"cannot write {path}: {error.__context__ or error}") from error


def require_other_file(original: Path, output: Path) -> None:
    if output.resolve() == original.resolve():
        raise ConfigError(f"writing to {output} would replace the checkpoint; choose another name")
