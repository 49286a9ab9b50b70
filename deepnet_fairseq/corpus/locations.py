"""Opening files by a path that may lead through a tar or zip archive, or end in a compressed file.

Members are read where they are and never unpacked, so no archive can write anywhere.
"""

import io
import os
import posixpath
import re
import stat
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from xopen import xopen

from ..errors import DataError

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
COMPRESSIONS = (".gz", ".xz", ".bz2", ".zst")
STANDARD_INPUT = Path("-")
_BUFFER_BYTES = 1 << 18


def display_name(path: Path) -> str:
    """For messages."""
    return "standard input" if path == STANDARD_INPUT else str(path)


def is_archive(path: Path) -> bool:
    """Whether `path` is an existing file with a tar or zip suffix."""
    return path.name.lower().endswith(_ARCHIVE_SUFFIXES) and path.is_file()


def enclosing_archive(path: Path) -> Path | None:
    """The archive that `path` leads through, as corpus.tgz/train.en does, if any."""
    return next(filter(is_archive, path.parents), None)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    # Each archive and compression library has errors of its own, with no common base.
    except Exception as error:
        if isinstance(error, DataError | MemoryError) or getattr(error, "errno", None):
            raise
        raise DataError(f"{display_name(path)} is truncated or damaged; fetch it again") from error


@lru_cache(maxsize=256)
def _index(archive: Path, _modified: int) -> dict[str, Any]:
    with _naming_damage(archive):
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                entries = [info for info in zipped.infolist() if not info.is_dir()]
                return {posixpath.normpath(info.filename): info for info in entries}
        with tarfile.open(archive) as tarred:
            return {posixpath.normpath(info.name): info for info in tarred if info.isfile()}


def members(archive: Path) -> dict[str, Any]:
    """The archive's regular files by name. Listing a tar file reads all of it, so it is cached."""
    return _index(archive.resolve(), archive.stat().st_mtime_ns)


def exists(path: Path) -> bool:
    """Whether `path` is a file or an archive's member. A folder is neither."""
    archive = enclosing_archive(path)
    if archive is None:
        return path == STANDARD_INPUT or (path.exists() and not path.is_dir())
    return path.relative_to(archive).as_posix() in members(archive)


def is_pipe(path: Path) -> bool:
    """Whether its content may be yet to come, and can be read only once."""
    if enclosing_archive(path):
        return False
    status = os.fstat(sys.stdin.fileno()) if path == STANDARD_INPUT else path.stat()
    return not stat.S_ISREG(status.st_mode)


def missing(path: Path) -> DataError:
    """The error to raise for an absent file or member."""
    archive = enclosing_archive(path)
    if archive is None:
        return DataError(f"there is no file {path}")
    return DataError(
        f"{archive} has no member {path.relative_to(archive)}; if the archive's layout has "
        "changed, unpack it by hand and give the files' paths"
    )


class _Unpacking(io.RawIOBase):
    """A stream whose faults name its file. It has no name, so xopen goes by its content."""

    def __init__(self, stream: Any, path: Path) -> None:
        self._stream, self._path = stream, path

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _naming_damage(self._path):
            return self._stream.readinto(buffer)


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """The uncompressed content. It can seek only if it is that of an ordinary file."""
    if not exists(path):
        raise missing(path)
    with ExitStack() as stack:
        raw = stack.enter_context(_open_raw(path, stack))
        stream: Any = io.BufferedReader(_Unpacking(raw, path), _BUFFER_BYTES)
        # xopen takes any text that begins with "BZh" for bzip2, which has a digit there.
        is_text = re.match(rb"BZh\D", stream.peek())
        unpacked: Any = stream if is_text else xopen(stream, "rb", threads=0)
        if unpacked is not stream:
            stream = io.BufferedReader(
                _Unpacking(stack.enter_context(unpacked), path), _BUFFER_BYTES
            )
        elif isinstance(raw, io.FileIO) and raw.seekable():
            raw.seek(-len(stream.peek()), io.SEEK_CUR)
            stream = io.BufferedReader(raw, _BUFFER_BYTES)
        yield stream


def _open_raw(path: Path, stack: ExitStack) -> Any:
    if path == STANDARD_INPUT:
        return io.FileIO(sys.stdin.fileno(), closefd=False)
    if (archive := enclosing_archive(path)) is None:
        return io.FileIO(str(path))
    member = members(archive)[path.relative_to(archive).as_posix()]
    with _naming_damage(path):
        if isinstance(member, zipfile.ZipInfo):
            return stack.enter_context(zipfile.ZipFile(archive)).open(member)
        return stack.enter_context(tarfile.open(archive)).extractfile(member)
