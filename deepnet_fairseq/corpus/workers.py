"""Running a function over a stream on all cores, in order and in bounded memory."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCH_ITEMS = 2000
_function: Callable[[Any], Any]


def available_cores() -> int:
    """The cores that this process may use, which under a scheduler can be fewer than all."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def progress(
    description: str, total: int | None = None, unit: str = " lines", delay: float = 1
) -> tqdm:
    """A bar on a terminal, and a line now and then in a log."""
    pause = 0.2 if sys.stderr.isatty() else 15.0
    return tqdm(
        desc=description, total=total, unit=unit, unit_scale=True, mininterval=pause, delay=delay
    )


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """As `itertools.batched`, which needs Python 3.12."""
    stream = iter(items)
    return iter(lambda: list(islice(stream, size)), [])


def map_batches(
    function: Callable[[list[Item]], Result],
    items: Iterable[Item],
    workers: int,
    description: str,
    total: int | None = None,
) -> Iterator[Result]:
    """`function` of each batch of `items`."""
    batches = batched(items, _BATCH_ITEMS)
    head = list(islice(batches, 2))
    results: Iterator[tuple[int, Result]]
    if workers == 1 or len(head) < 2:
        results = ((len(batch), function(batch)) for batch in chain(head, batches))
    else:
        results = _in_processes(function, chain(head, batches), workers)
    with progress(description, total) as bar:
        for size, result in results:
            bar.update(size)
            yield result


def _in_processes(
    function: Callable[[list[Item]], Result], batches: Iterable[list[Item]], workers: int
) -> Iterator[tuple[int, Result]]:
    # Forked workers share the parent's pages; spawned ones would each import torch.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    waiting: deque[tuple[int, Future[Result]]] = deque()
    with ProcessPoolExecutor(workers, context, _start_worker, (function,)) as pool:
        for batch in batches:
            waiting.append((len(batch), pool.submit(_run, batch)))
            if len(waiting) > 2 * workers:
                size, future = waiting.popleft()
                yield size, future.result()
        for size, future in waiting:
            yield size, future.result()


def _start_worker(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A pool's workers would otherwise wait for ever after `kill -9`."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run(batch: Any) -> Any:
    return _function(batch)
