"""Proof that a checkpoint is damaged, or that its weights are not numbers."""

import errno
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import torch

from ..errors import CheckpointError, DamagedCheckpointError
from . import archive

NOT_WHOLE = "it is truncated, damaged or not a fairseq checkpoint"

_PICKLE_START = b"\x80"
_WORTH_A_PROCESS_BYTES = 64 << 20
_MOST_PROCESSES = 4
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)
_needs_finite = ContextVar("needs_finite", default=True)
# The versions of files that have passed, so that none is read through twice.
_intact: set[tuple[int, ...]] = set()


def is_archive(path: Path) -> bool:
    """Before its archives, torch saved bare pickles, which have no checksums."""
    with path.open("rb") as file:
        return file.read(1) != _PICKLE_START


def require_intact(path: Path) -> None:
    """Check the archive's CRCs. A failure of the system to read it stays an OSError."""
    if not is_archive(path) or (version := _version(path)) in _intact:
        return
    with path.open("rb") as file:
        try:
            bad_member = archive.first_bad_member(file)
        except _BAD_ARCHIVE as error:
            for cause in (error, error.__context__):
                # EINVAL is a seek to where a damaged offset points.
                if isinstance(cause, OSError) and cause.errno not in (None, errno.EINVAL):
                    raise cause from None
            raise DamagedCheckpointError(NOT_WHOLE) from error
    if bad_member is not None:
        raise DamagedCheckpointError(f"it is damaged: {bad_member} fails its checksum")
    _intact.add(version)


@contextmanager
def verify_crc_in_background(path: Path) -> Iterator[None]:
    """`require_intact`, while the block runs. A thread would wait, as torch.load holds the GIL."""
    version = _version(path)
    is_worth_it = version not in _intact and path.stat().st_size >= _WORTH_A_PROCESS_BYTES
    parts = min(os.cpu_count() or 1, _MOST_PROCESSES) if is_worth_it else 0
    with ExitStack() as stack:
        checkers = []
        with suppress(OSError):
            for part in range(parts):
                command = [sys.executable, "-I", "-S", archive.__file__, str(part), str(parts)]
                with path.open("rb") as file:
                    checker = Popen(command, stdin=file, stdout=PIPE, stderr=DEVNULL)
                checkers.append(stack.enter_context(checker))
                stack.callback(checker.kill)
        yield
        # An exit status would always read 0 in a process that ignores SIGCHLD.
        if parts and [checker.communicate()[0] for checker in checkers] == [archive.WHOLE] * parts:
            _intact.add(version)
    # After any failure of those processes, this finds and names the cause.
    require_intact(path)


def _version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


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
    # The stamp's key is spelled out, as importing it would import fairseq.
    is_ours = any(key.endswith(".version_stamp") for key in weights)
    for key, weight in weights.items():
        # Other models keep uninitialised markers among their buffers.
        is_named_weight = key.endswith((".weight", ".bias"))
        if not (is_ours or is_named_weight) or key.endswith("_float_tensor"):
            continue
        # The sum is quicker, but can overflow where no weight does.
        if torch.is_tensor(weight) and weight.is_floating_point() and not weight.sum().isfinite():
            # A user's own buffer may be a mask of -inf.
            is_mask = weight.isneginf() & (not is_named_weight)
            if not (weight.isfinite() | is_mask).all():
                yield key


def require_finite(state: dict[str, Any]) -> None:
    """Refuse a saved `state` whose model has NaN or infinity in its weights."""
    if _needs_finite.get():
        for key in non_finite_keys(state["model"]):
            raise CheckpointError(
                f"its {key} holds NaN or infinity; use a checkpoint from before the run diverged"
            )
