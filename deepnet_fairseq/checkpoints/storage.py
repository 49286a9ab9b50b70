"""Reading a checkpoint under torch's `weights_only` protection, and writing it whole."""

import argparse
import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import CheckpointError, DamagedCheckpointError, is_out_of_memory
from ..files import staged
from .integrity import (
    NOT_WHOLE,
    is_archive,
    require_finite,
    require_intact,
    verify_crc_in_background,
)


def allow_checkpoint_types() -> None:
    """Let `weights_only` loading accept the plain data types that fairseq saves.

    Options are a Namespace, and --eval-bleu leaves NumPy counts in the meters.
    """
    allowed: list[Any] = [argparse.Namespace, np.ndarray, np.dtype]
    allowed += [type(np.dtype(name)) for name in ("int32", "int64", "float32", "float64")]
    for sample in (np.zeros(1), np.float64(0)):
        rebuild: Any = sample.__reduce__()[0]
        # NumPy 2 renamed the module, and a checkpoint may come from either.
        for module in ("numpy.core.multiarray", "numpy._core.multiarray"):
            allowed.append((rebuild, f"{module}.{rebuild.__name__}"))
    torch.serialization.add_safe_globals(allowed)


@contextmanager
def naming_failures(path: Path | str) -> Iterator[None]:
    """Turn the many ways in which reading a checkpoint fails into one error that names it."""
    try:
        yield
    except CheckpointError as error:
        if str(error).startswith(("cannot use ", "cannot read ")):
            raise
        raise type(error)(f"cannot use {path}: {error}") from None
    except IsADirectoryError:
        raise CheckpointError(f"cannot read {path}: it is a folder; name a .pt file") from None
    except OSError as error:
        raise CheckpointError(f"cannot read {path}: {error.strerror or error}") from None
    except (RuntimeError, MemoryError, LookupError) as error:
        if is_out_of_memory(error) or os.strerror(errno.ENOMEM) in str(error):
            raise CheckpointError(f"cannot read {path}: there is not enough memory") from None
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            raise CheckpointError(
                f"cannot use {path}: it holds a {refused[1]}, and loading that could run code"
            ) from None
        if isinstance(error, LookupError):
            raise CheckpointError(
                f"cannot use {path}: it is not a fairseq checkpoint of this model ({error!r})"
            ) from error
        cause = " ".join(str(error).split())
        raise CheckpointError(f"cannot use {path}: {cause}") from error


def _load(path: Path, **options: Any) -> Any:
    """`torch.load`, whose failure is put down to damage only if the file proves it."""
    try:
        return torch.load(path, **options)
    except Exception as error:
        if not is_out_of_memory(error):
            require_intact(path)
        # A bare pickle has no checksums, but its early end is proof too.
        if isinstance(error, EOFError) or "unexpected EOF" in str(error):
            raise DamagedCheckpointError(NOT_WHOLE) from error
        if isinstance(error, OSError | MemoryError):
            raise
        raise RuntimeError(str(error)) from error


def read_checkpoint(path: Path, verify: bool = True, **options: Any) -> dict[str, Any]:
    """The saved state, which with `verify` has the right checksums and finite weights.

    Unless `options` for `torch.load` are given, tensors are mapped from the file, so that those
    never used cost no memory.
    """
    with naming_failures(path):
        options = options or {"map_location": "cpu", "weights_only": True, "mmap": is_archive(path)}
        try:
            with verify_crc_in_background(path) if verify else nullcontext():
                state = _load(path, **options)
            if not isinstance(state, dict) or not isinstance(state.get("model"), dict):
                require_intact(path)
                raise CheckpointError("it is not a fairseq checkpoint, as it has no model")
        except DamagedCheckpointError as error:
            remedy = "; copy it again, or run `deepnet checkpoints --repair` on its folder"
            raise DamagedCheckpointError(f"{error}{remedy if verify else ''}") from None
        if verify:
            require_finite(state)
    return state


def copy_checkpoint(source: Path, target: Path) -> None:
    """Atomically. A link at `target` is replaced, as it may point to another checkpoint."""
    partial = target.with_name(f"{target.name}.tmp")
    try:
        shutil.copyfile(source, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_checkpoint(state: dict[str, Any], path: Path) -> None:
    """`path` never holds half a checkpoint, and one that it held is set aside."""
    with staged(path, keeps_old=True) as partial, partial.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:
            raise CheckpointError(f"cannot write {path}: {error.__context__ or error}") from error
