"""The manual's table of speeds on a CPU: stock fairseq, CTranslate2 and us, taking turns."""

import argparse
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from fairseq.data import Dictionary
from tabulate import tabulate

from deepnet_fairseq.cli.options import positive
from deepnet_fairseq.kernels import machine, products

from .cases import DEEPNORM, DLCL, PRENORM, STOCK, STOCK_PRENORM
from .remote import Remote
from .timing import Timings, matrix_rate, summary
from .translating import Translating, exported, untrained
from .workloads import Setting, Training, shape

# The work, the contender, its figures, and its peak in GB.
Rows = Iterator[tuple[str, str, str, float | None]]


@dataclass(frozen=True)
class Bench:
    """A rehearsal has one layer a stack, and few tokens."""

    data: Path
    scratch: Path
    rounds: int
    is_rehearsal: bool

    def size(self, encoder: int, decoder: int, width: int) -> str:
        return shape(1, 1, 64) if self.is_rehearsal else shape(encoder, decoder, width)

    def setting(self, tokens: int, vocabulary: int = 0) -> Setting:
        """Its dictionary is filled up with unused pieces, which cost what real ones would."""
        if self.is_rehearsal:
            tokens, vocabulary = 64, vocabulary // 100
        if not (data := self.scratch / f"data{vocabulary}").exists():
            shutil.copytree(self.data, data)
            for file in data.glob("dict.*.txt"):
                spare = range(len(Dictionary.load(str(file))), vocabulary)
                with file.open("a") as dictionary:
                    dictionary.writelines(f"spare{number} 0\n" for number in spare)
        return Setting(data, "cpu", tokens)


def _training(work: str, setting: Setting, stock: str, ours: str, size: str, rounds: int) -> Rows:
    flags = {"stock": stock, "`--arch` alone": ours, "`--packed`": f"{ours} --packed"}
    if machine.has_bfloat16():
        flags["`--packed --bf16-autocast`"] = f"{ours} --packed --bf16-autocast"
    runs = {name: Remote(Training, setting, f"{flags[name]} {size}", rounds + 1) for name in flags}
    timings, best_rate = Timings(runs, rounds), matrix_rate("cpu")
    for name, run in runs.items():
        flops = sum(run.ask("matrix_flops", step + 1) for step in range(rounds))
        share = flops / sum(timings.seconds[name]) / best_rate
        figure = summary(timings.time_ratios("stock", name), unit="×")
        figure = summary(timings.seconds[name], unit=" s") if name == "stock" else figure
        yield work, name, f"{figure}, {share:.0%}", run.close()


def train_wide(bench: Bench) -> Rows:
    work, size = "train pre-norm 30-6, width 512", bench.size(30, 6, 512)
    return _training(work, bench.setting(1024), STOCK_PRENORM, PRENORM, size, bench.rounds)


def train_small(bench: Bench) -> Rows:
    work, size = "train DeepNorm 4-4, width 128, 10,000 pieces", bench.size(4, 4, 128)
    return _training(work, bench.setting(4096, 10_000), STOCK, DEEPNORM, size, 3 * bench.rounds)


def train_deep(bench: Bench) -> Rows:
    work, size = "train DeepNorm 100-100, width 64", bench.size(100, 100, 64)
    return _training(work, bench.setting(1024), STOCK, DEEPNORM, size, 3 * bench.rounds)


def decode(bench: Bench) -> Rows:
    setting, size = bench.setting(1024, 32_000), bench.size(18, 6, 512)
    prenorm, dlcl = (bench.scratch / f"{name}.pt" for name in ("prenorm", "dlcl"))
    batches = untrained(setting, f"{PRENORM} {size}", prenorm)
    if not dlcl.exists():
        untrained(setting, f"{DLCL} {size}", dlcl)
        exported(setting, prenorm)
    middle, both = (
        batches[len(batches) // 2],
        {"CTranslate2": prenorm.with_suffix(""), "ours": prenorm},
    )
    for work, precision, own_batches, models in (
        ("decode pre-norm 18-6, width 512, float32", "float32", [middle], both),
        ("the same in int8", "int8", [middle], both | {"ours, DLCL": dlcl}),
        ("the same, one sentence at a time", "int8", [[one] for one in middle[:8]], both),
    ):
        runs = {n: Remote(Translating, setting, models[n], precision, own_batches) for n in models}
        timings = Timings(runs, bench.rounds)
        for name, run in runs.items():
            figure = summary(timings.time_ratios("CTranslate2", name), unit="×")
            if name == "CTranslate2":
                figure = summary(timings.rates(name), 1, " sentences/s")
            yield work, name, figure, run.close()


@contextmanager
def _two_busy_processes() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(2):
            process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            stack.callback(stack.enter_context(process).kill)
        yield


def busy(bench: Bench) -> Rows:
    """Each figure is the time of all updates, as a busy machine delays a few by much."""
    flags, rounds = f"{DEEPNORM} {bench.size(12, 12, 64)}", 15 * bench.rounds
    for name, way in (("`--arch` alone", ""), ("`--packed`", "--packed")):
        run = Remote(Training, bench.setting(384), f"{flags} {way}", rounds + 1)
        idle = sum(Timings({name: run}, rounds).seconds[name])
        with _two_busy_processes():
            loaded = sum(Timings({name: run}, rounds).seconds[name])
        run.close()
        work = "train 12-12, width 64, beside two busy processes"
        yield work, name, f"{loaded / idle:.1f}× the idle time", None


CASES = {case.__name__: case for case in (train_wide, train_small, train_deep, decode, busy)}


def main() -> None:
    """Print one table, with a column for each number of threads."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="a data folder with a joint dictionary")
    add("--only", nargs="+", choices=CASES, default=list(CASES))
    add("--threads", nargs="+", type=positive, default=[1, 2])
    add("--rounds", type=positive, default=3, help="of the slowest work; quicker work takes more")
    add("--rehearse", action="store_true", help="only try the benchmark, at toy size")
    args = parser.parse_args()
    cells: dict[tuple[str, str], list[str]] = defaultdict(list)
    peaks: dict[tuple[str, str], str] = {}
    headings = ["Work", "Contender"]
    with TemporaryDirectory() as scratch:
        bench = Bench(args.data, Path(scratch), args.rounds, args.rehearse)
        for threads in dict.fromkeys(args.threads):
            torch.set_num_threads(threads)
            headings.append(f"Threads: {threads} ({matrix_rate('cpu') / 1e9:.0f} GFLOP/s)")
            for work, name, figure, peak in (row for c in args.only for row in CASES[c](bench)):
                assert torch.get_num_threads() == threads, "a library has changed the threads"
                print(f"{threads} | {work} | {name} | {figure}", file=sys.stderr, flush=True)
                cells[work, name].append(figure)
                peaks[work, name] = "" if peak is None else f"{peak:.2f}"
    print(
        f"{machine.cpu_name()}, {torch.backends.cpu.get_cpu_capability()}, "
        f"{'with' if machine.has_bfloat16() else 'no'} bfloat16; torch {torch.__version__}; "
        f"wide products through {products.library()}\n"
    )
    table = [[*key, *figures, peaks[key]] for key, figures in cells.items()]
    print(tabulate(table, [*headings, "Peak GB"], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
