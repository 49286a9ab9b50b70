"""Interleaved timing, and peak memory in a process of its own."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from tqdm import trange

from deepnet_fairseq.kernels import products
from deepnet_fairseq.kernels.cpu.panels import PanelLinear

from .remote import Remote
from .workloads import Setting, Training


def timed(work: Callable[[int], int], step: int) -> tuple[float, int]:
    """Seconds, and what `work` returns."""
    synchronize = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    synchronize()
    start = time.perf_counter()
    amount = work(step)
    synchronize()
    return time.perf_counter() - start, amount


class Timings:
    """Each round gives every contender the same batch, in an order that rotates.

    Round 0 warms up, and counts only in `cold_seconds`.
    """

    def __init__(
        self, contenders: Mapping[str, Callable[[int], int]], rounds: int, rotate: bool = True
    ) -> None:
        names = list(contenders)
        self.seconds: dict[str, list[float]] = {name: [] for name in names}
        self.amounts: dict[str, list[int]] = {name: [] for name in names}
        self.cold_seconds: dict[str, float] = {}
        for step in trange(rounds + 1, desc="rounds", leave=False, disable=None):
            first = step % len(names) if rotate else 0
            for name in names[first:] + names[:first]:
                seconds, amount = timed(contenders[name], step)
                if step == 0:
                    self.cold_seconds[name] = seconds
                else:
                    self.seconds[name].append(seconds)
                    self.amounts[name].append(amount)

    def rates(self, name: str) -> list[float]:
        return [n / s for n, s in zip(self.amounts[name], self.seconds[name], strict=True)]

    def time_ratios(self, name: str, other: str) -> list[float]:
        """Round by round, which cancels the batch's size and the machine's drift."""
        return [a / b for a, b in zip(self.seconds[name], self.seconds[other], strict=True)]


def summary(values: Sequence[float], digits: int = 2, unit: str = "") -> str:
    """The median, with the smallest and the largest."""
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:.{digits}f}{unit} ({low:.{digits}f}-{high:.{digits}f})"


def matrix_rate(device: str) -> float:
    """The best FLOP/s of a large square product, in float32 on a CPU and bfloat16 on a GPU."""
    size, dtype = (2048, torch.float32) if device == "cpu" else (8192, torch.bfloat16)
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    ways: list[Callable[..., torch.Tensor]] = [partial(torch.matmul, other=matrix)]
    if device == "cpu":
        ways += [partial(products.onednn, weight=matrix), PanelLinear(torch.nn.Linear(size, size))]
    seconds = [timed(lambda i: len(ways[i % len(ways)](matrix)), i)[0] for i in range(15)]
    return 2 * size**3 / min(seconds)


def launched_operations(work: Callable[[int], int]) -> int:
    """The operators that the host calls. Those inside a replayed CUDA graph aren't its work."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        work(0)
    # `profile.events()` would build a tree of them, which takes a deep model many seconds.
    events = profile.profiler.kineto_results.events()
    return sum(event.name().startswith("aten::") for event in events)


def isolated_training(setting: Setting, flags: str, steps: int) -> tuple[float, float]:
    """The median seconds an update after the first, and the peak in GB (10^9 bytes)."""
    training = Remote(Training, setting, flags, steps)
    return statistics.median(Timings({"": training}, steps - 1).seconds[""]), training.close()
