"""The input of `deepnet translate`, in windows of numbered lines that are batched together."""

import logging
import queue
import shutil
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from itertools import chain, count, islice, repeat
from pathlib import Path
from typing import NamedTuple

from ..corpus.lines import align
from ..corpus.locations import STANDARD_INPUT, display_name, is_pipe, open_bytes
from ..corpus.reading.reader import Reader
from ..corpus.reading.records import Request
from ..corpus.workers import batched

Line = tuple[int, str]

WINDOW_LINES = 10_000
# A window from a pipe closes after a silence of the first length, or at the latest the second.
_SILENCE_SECONDS, _LONGEST_WAIT_SECONDS = 0.02, 0.5


class Shard(NamedTuple):
    """One of `total` runs of consecutive lines, so that the outputs can simply be joined."""

    number: int = 0
    total: int = 1

    def bounds(self, lines: int) -> tuple[int, int]:
        """Where it starts and stops among so many lines."""
        return lines * self.number // self.total, lines * (self.number + 1) // self.total


def windows(
    path: Path, request: Request, shard: Shard, draws_by_batch: bool
) -> Iterator[list[Line]]:
    """Full windows from a file, and from a pipe whatever has come."""
    if shard.total > 1:
        return batched(_shard_lines(path, request, shard), WINDOW_LINES)
    if not is_pipe(path):
        return batched(_lines(path, request), WINDOW_LINES)
    lines = _lines(path, request)
    # If random draws depend on the batch, the pipe's timing would keep a seed from repeating them.
    return batched(lines, 1) if draws_by_batch else _as_they_come(lines)


def windows_beside(
    path: Path, request: Request, shard: Shard, other: Path, texts: list[str]
) -> Iterator[list[tuple[int, str, str]]]:
    """With each line's own of the `texts` of the file `other`. Their numbers are checked first."""
    sources = [text for _, text in _lines(path, request)]
    deque(align([sources, texts], [display_name(path), display_name(other)]), maxlen=0)
    rows = zip(count(1), sources, chain(texts, repeat("")))
    return batched(islice(rows, *shard.bounds(len(sources))), WINDOW_LINES)


def _lines(path: Path, request: Request) -> Iterator[Line]:
    rows = filter(None, Reader(path, request).rows())
    return ((number, row[0]) for number, row in enumerate(rows, 1))


def _shard_lines(path: Path, request: Request, shard: Shard) -> Iterator[Line]:
    """The input is read twice, first to count it, so standard input or a pipe is copied."""
    if path == STANDARD_INPUT or is_pipe(path):
        with tempfile.TemporaryDirectory() as folder, open_bytes(path) as stream:
            copy = Path(folder, Path(display_name(path)).name)
            with copy.open("wb") as file:
                shutil.copyfileobj(stream, file)
            yield from _shard_lines(copy, request, shard)
        return
    # The second reading gives the same warnings.
    logging.disable(logging.WARNING)
    try:
        total = sum(1 for _ in _lines(path, request))
    finally:
        logging.disable(logging.NOTSET)
    yield from islice(_lines(path, request), *shard.bounds(total))


def _as_they_come(lines: Iterator[Line]) -> Iterator[list[Line]]:
    """While one window is translated, a thread gathers the next."""
    waiting: queue.Queue[Line | Exception] = queue.Queue(WINDOW_LINES)

    def gather() -> None:
        try:
            while True:
                waiting.put(next(lines))
        except Exception as end:
            waiting.put(end)

    threading.Thread(target=gather, daemon=True).start()
    window: list[Line] = []
    deadline = 0.0
    while True:
        try:
            item = waiting.get(timeout=_SILENCE_SECONDS if window else None)
        except queue.Empty:
            item = None
        if isinstance(item, tuple):
            deadline = deadline if window else time.monotonic() + _LONGEST_WAIT_SECONDS
            window.append(item)
            if len(window) < WINDOW_LINES and time.monotonic() < deadline:
                continue
        if window:
            yield window
            window = []
        if isinstance(item, StopIteration):
            return
        if isinstance(item, Exception):
            raise item
