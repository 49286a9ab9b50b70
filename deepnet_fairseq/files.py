"""Locks, writes that leave nothing half written under the final name, and versioned JSON."""

import filecmp
import json
import logging
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import portalocker

from .errors import ConfigError, DataError, DeepnetError

logger = logging.getLogger(__name__)

T = TypeVar("T")


@contextmanager
def locked(file: Path, busy: str, wait: float = 0, keep: bool = True) -> Iterator[None]:
    """Hold a lock on `file`, or fail with the message `busy`."""
    file.parent.mkdir(parents=True, exist_ok=True)
    kind = portalocker.Lock if keep else portalocker.TemporaryFileLock
    with ExitStack() as stack:
        try:
            stack.enter_context(kind(str(file), timeout=wait, fail_when_locked=not wait))
        except portalocker.AlreadyLocked:
            raise DeepnetError(busy) from None
        except portalocker.LockException:
            # Some clusters' file systems have no locks, and work must go on there.
            file.unlink(missing_ok=True)
        yield


@contextmanager
def staged(path: Path, keeps_old: bool = False) -> Iterator[Path]:
    """Yield a free name beside `path`. What is made there becomes `path` if the block succeeds.

    With `keeps_old`, a file of other content that is there already is set aside.
    """
    path = path.resolve()
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise DeepnetError(f"{path} is a device or a pipe, which renaming a file would replace")
    if keeps_old and path.is_dir():
        raise DeepnetError(f"{path} is a folder; give the name of a file")
    partial, lock = (path.with_name(f".{path.name}.{end}") for end in ("partial", "lock"))
    with locked(lock, f"another program is writing {path}", keep=False):
        # A writer that was killed has left this behind.
        _remove(partial)
        try:
            yield partial
            if keeps_old and path.is_file() and not filecmp.cmp(partial, path, shallow=False):
                keep_as_old(path)
                logger.warning(f"the earlier {path} is kept as {path.name}.old")
            partial.replace(path)
        finally:
            _remove(partial)


def keep_as_old(*files: Path) -> None:
    """Rename those that exist to *.old. Earlier ones become *.old.N, with one N for them all."""
    if not any(map(Path.exists, files)):
        return
    olds = [Path(f"{file}.old") for file in files]
    number = next(n for n in count(1) if not any(Path(f"{old}.{n}").exists() for old in olds))
    for file, old in zip(files, olds, strict=True):
        if old.exists():
            old.replace(f"{old}.{number}")
        if file.exists():
            file.replace(old)


def require_other_file(original: Path | Iterable[Path], output: Path) -> None:
    """Refuse an `output` that is one of the inputs, also through a link, or a folder with one."""
    # As in `staged`, which takes absent/../name for name.
    target = output.resolve()
    if not target.exists():
        return
    for path in filter(Path.exists, [original] if isinstance(original, Path) else original):
        if any(map(target.samefile, [path, *path.resolve().parents])):
            raise ConfigError(
                f"writing to {output} would replace the input {path}; choose another name"
            )


def require_literal(*paths: Path | str) -> None:
    """For what goes into fairseq's configuration, whose omegaconf 2.0 has no way to escape this."""
    for path in paths:
        if re.search(r"\$\{.+\}", str(path)):
            raise ConfigError(f"fairseq takes the ${{...}} in {path} for a variable; rename it")


def require_unused(out: Path, flag: str = "--out") -> None:
    """Refuse to write a folder where there is anything but an empty one."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise DataError(f"{out} already exists; choose another {flag}, or move it away")


def crc32(path: Path) -> str:
    """Of a file of any size, in hexadecimal."""
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return f"{crc:08x}"


def write_text(path: Path, text: str) -> None:
    """As UTF-8, whole or not at all."""
    with staged(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    """Whole or not at all."""
    write_text(path, json.dumps(value, indent=indent) + "\n")


def read_versioned(
    file: Path, newest: int, build: Callable[..., T], error: type[DeepnetError]
) -> T:
    """`build` takes the other keys. A damaged file, or a format above `newest`, raises `error`."""
    try:
        saved = json.loads(file.read_bytes())
        if (version := saved.pop("format")) <= newest:
            return build(**saved)
    except (ValueError, TypeError, KeyError, AttributeError) as cause:
        raise error(f"{file} is damaged: {cause}") from cause
    raise error(
        f"{file.parent} has format {version}, and this release reads up to {newest}; "
        "upgrade deepnet-fairseq"
    )


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
