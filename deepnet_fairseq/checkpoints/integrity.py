"""Proof that a checkpoint is damaged, or that its weights are not numbers."""

import errno
import functools
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch

from ..errors import CheckpointError, DamagedCheckpointError

NOT_WHOLE = "it is truncated, damaged or not a fairseq checkpoint"

_PICKLE_START = b"\x80"
_FOLDER_BIT = 0x10
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)
_needs_finite = ContextVar("needs_finite", default=True)


def is_archive(path: Path) -> bool:
    """Before its archives, torch saved bare pickles, which have no checksums."""
    with path.open("rb") as file:
        return file.read(1) != _PICKLE_START


def require_intact(path: Path) -> None:
    """Check the archive's CRCs. A failure of the system to read it stays an OSError."""
    if not is_archive(path):
        return
    status = path.stat()
    _check_archive(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@functools.lru_cache
def _check_archive(path: Path, _version: tuple[int, ...]) -> None:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                # torch can be told to write zeros in place of CRCs.
                has_crcs = any(member.CRC for member in archive.infolist())
                bad_member = archive.testzip() if has_crcs else None
                # No CRC covers this bit, and torch fills a folder's tensor with stray memory.
                has_false_folder = any(
                    member.external_attr & _FOLDER_BIT and member.file_size
                    for member in archive.infolist()
                )
        except _BAD_ARCHIVE as error:
            for cause in (error, error.__context__):
                # EINVAL is a seek to where a damaged offset points.
                if isinstance(cause, OSError) and cause.errno not in (None, errno.EINVAL):
                    raise cause from None
            raise DamagedCheckpointError(NOT_WHOLE) from error
    if has_false_folder:
        raise DamagedCheckpointError(NOT_WHOLE)
    if bad_member is not None:
        raise DamagedCheckpointError(f"it is damaged: {bad_member} fails its checksum")


@contextmanager
def allowing_non_finite() -> Iterator[None]:
    """For reading a diverged model in order to describe it."""
    token = _needs_finite.set(False)
    try:
        yield
    finally:
        _needs_finite.reset(token)


def non_finite_keys(weights: dict[str, Any]) -> Iterator[str]:
    """The names of the weights that hold NaN or infinity."""
    # Other models keep masks of -inf and uninitialised markers among their buffers. The stamp's
    # key is spelled out, as importing it would import fairseq.
    is_ours = any(key.endswith(".version_stamp") for key in weights)
    for key, weight in weights.items():
        is_learned = is_ours or key.endswith((".weight", ".bias"))
        if not is_learned or key.endswith("_float_tensor") or not torch.is_tensor(weight):
            continue
        # The sum is quicker, but can overflow where no weight does.
        if weight.is_floating_point() and not (weight.sum().isfinite() or weight.isfinite().all()):
            yield key


def require_finite(state: Any) -> None:
    """Refuse a saved `state` whose model has NaN or infinity in its weights."""
    weights = state.get("model") if isinstance(state, dict) else None
    if _needs_finite.get() and isinstance(weights, dict):
        for key in non_finite_keys(weights):
            raise CheckpointError(
                f"its {key} holds NaN or infinity; use a checkpoint from before the run diverged"
            )
