"""Writing files and folders so that nothing half written ever has the final name."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import DeepnetError


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a free name beside `path`. What is made there becomes `path` if the block succeeds."""
    path = path.resolve()
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise DeepnetError(f"{path} is a device or a pipe, which renaming a file would replace")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    _remove_abandoned(path)
    try:
        yield partial
        partial.replace(path)
    finally:
        _remove(partial)


def write_text(path: Path, text: str) -> None:
    with staged(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent) + "\n")


def _remove_abandoned(path: Path) -> None:
    """Clear what killed writers of `path` left behind."""
    for other in path.parent.glob(".*.partial"):
        name, _, pid = other.stem.rpartition(".")
        if name == f".{path.name}" and pid.isdigit() and not _is_other_process(int(pid)):
            _remove(other)


def _is_other_process(pid: int) -> bool:
    if os.name != "posix":
        return pid != os.getpid()
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    return pid != os.getpid()


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
