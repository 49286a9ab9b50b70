"""Opening a checkpoint with torch's `weights_only` protection on."""

import pickle
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ..errors import CheckpointError, DamagedCheckpointError


@contextmanager
def naming_failures(path: Path | str) -> Iterator[None]:
    """Turn the many ways in which reading a checkpoint fails into one error that names it."""
    try:
        yield
    except CheckpointError as error:
        raise CheckpointError(f"cannot use {path}: {error}") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise CheckpointError(f"cannot read {path}: {error.strerror}") from None
    except (pickle.UnpicklingError, RuntimeError, OSError, EOFError, LookupError) as error:
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            raise CheckpointError(
                f"cannot use {path}: it holds a {refused[1]}, and loading that could run code"
            ) from None
        raise DamagedCheckpointError(
            f"cannot use {path}: it is truncated, damaged or not a fairseq checkpoint"
        ) from error


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The saved state. Tensors are mapped from the file, so those never used cost no memory."""
    with naming_failures(path):
        mappable = zipfile.is_zipfile(path)
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=mappable)
        if not isinstance(state, dict) or not isinstance(state.get("model"), dict):
            raise CheckpointError("it is not a fairseq checkpoint, as it has no model")
    return state
