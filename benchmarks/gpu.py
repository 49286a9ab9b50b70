"""The speed goals on a GPU: stock fairseq, torchscale, CTranslate2 and us, on the same data."""

import argparse
import gc
import random
import statistics
import string
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from tabulate import tabulate

from deepnet_fairseq.cli.options import positive
from deepnet_fairseq.errors import ConfigError

from .cases import DEEPNORM, DLCL, PRENORM, RECIPE, STOCK, STOCK_PRENORM, Run
from .remote import Remote
from .timing import Timings, launched_operations, matrix_rate, summary
from .translating import Translating, exported, untrained
from .workloads import Setting, Training, shape

PACKED = "ours, --packed"


@dataclass(frozen=True)
class Goal:
    """The least speed of --packed over `stock`'s, and its least share of the product rate."""

    name: str
    ours: str
    stock: str
    depths: tuple[int, int]
    speed: float
    share: float = 0.0


GOALS = (
    Goal("DeepNorm", DEEPNORM, STOCK, (100, 100), 4, 0.3),
    Goal("DeepNorm", DEEPNORM, STOCK, (18, 18), 2.5),
    Goal("DLCL", DLCL, STOCK_PRENORM, (30, 6), 2.5),
)
DECODING_GOAL = 3
HEADINGS = "Work", "Contender", "Speed", "/ stock", "Of product rate", "Operations", "H100's goal"


def make_data(folder: Path, pairs: int, vocabulary: int) -> Path:
    """Made-up words by Zipf's law, in sentences of about 25. Only the lengths matter for speed."""
    rng = random.Random(1)
    words = ["".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(vocabulary)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    with (folder / "text.tsv").open("w") as file:
        for _ in range(pairs):
            length = min(rng.lognormvariate(2.9, 0.5), 80)
            counts = (round(length * rng.uniform(0.85, 1.15)) + 1 for _ in "st")
            sides = (" ".join(rng.choices(words, cum_weights=weights, k=n)) for n in counts)
            print(*sides, sep="\t", file=file)
    flags = f"prepare -s en -t de --vocab-size {vocabulary} --hold-out-valid {pairs // 30}"
    paths = "--train", f"{folder}/text.tsv", "--out", f"{folder}/data"
    command = [sys.executable, "-m", "deepnet_fairseq", *flags.split(), *paths]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return folder / "data"


def _verdict(is_met: bool, goal: str) -> str:
    return f"{goal}: {'met' if is_met else 'MISSED'}"


def _measure(run: Run, flags: str) -> tuple[list[float], list[float], int, int]:
    """Each update's seconds and tokens a second, their FLOP in all, and one's operations."""
    training = Training(run.setting, flags, run.rounds + 1)
    # The first update compiles, and empties the allocator's cache.
    training(0)
    timings = Timings({"": training}, run.rounds)
    flops = sum(training.matrix_flops(step + 1) for step in range(run.rounds))
    return timings.seconds[""], timings.rates(""), flops, launched_operations(training)


def training_rows(run: Run, width: int, shrink: int) -> Iterator[list[str]]:
    """One contender at a time, as a card can't hold them all at 100-100."""
    half = "--fp16 --fp16-init-scale 4" if run.setting.device == "cuda" else ""
    peak_rate, launches = matrix_rate(run.setting.device), set()
    print(f"matrix products: {peak_rate / 1e12:.3g} TFLOP/s", flush=True)
    for goal in GOALS:
        encoder, decoder = (-(-depth // shrink) for depth in goal.depths)
        work, size = f"training {goal.name} {encoder}-{decoder}", shape(encoder, decoder, width)
        contenders = {
            "stock": f"{goal.stock} {half}",
            "torchscale": f"--arch torchscale_deepnorm {RECIPE} {half}",
            "ours": f"{goal.ours} {RECIPE} --bf16-autocast",
            PACKED: f"{goal.ours} --packed",
        }
        for name, flags in contenders.items():
            seconds, rates, flops, count = _measure(run, f"{flags} {size}")
            gc.collect()
            torch.cuda.empty_cache()
            if name == "stock":
                stock_rate = statistics.median(rates)
            # By tokens, as the packed batches are fuller.
            ratios = [rate / stock_rate for rate in rates]
            share, verdicts = flops / sum(seconds) / peak_rate, []
            if name == PACKED:
                verdicts = [_verdict(statistics.median(ratios) >= goal.speed, f"{goal.speed}x")]
                verdicts += [_verdict(share >= goal.share, f"{goal.share:.0%}")] * bool(goal.share)
                launches |= {count} if goal.ours == DEEPNORM else set()
            figures = f"{summary(rates, 0)} tokens/s", summary(ratios), f"{share:.0%}", str(count)
            yield [work, name, *figures, ", ".join(verdicts)]
    counts = ", ".join(map(str, sorted(launches)))
    verdict = _verdict(len(launches) == 1, "equal")
    yield ["both DeepNorm depths", PACKED, "", "", "", counts, verdict]


def decoder_rows(run: Run, width: int, shrink: int, scratch: Path) -> Iterator[list[str]]:
    """The whole validation set. The first pass over it, which makes the graphs, is timed apart."""
    depth, on_gpu = -(-18 // shrink), run.setting.device == "cuda"
    size, work = shape(depth, depth, width), f"decoding pre-norm {depth}-{depth}, beam 4"
    stock, ours, half = (
        scratch / "stock.pt",
        scratch / "ours.pt",
        "float16" if on_gpu else "float32",
    )
    untrained(run.setting, f"{STOCK_PRENORM} {size}", stock)
    batches = untrained(run.setting, f"{PRENORM} {size}", ours)
    for name, model, precision in (
        ("stock", stock, "fp16" if on_gpu else half),
        ("ours", ours, half),
        ("CTranslate2", exported(run.setting, ours), half),
    ):
        contender = Remote(Translating, run.setting, model, precision, batches)
        try:
            timings = Timings({name: contender}, run.rounds // 4 + 1)
        except ConfigError as error:
            yield [work, name, f"failed: {error}", "", "", "", ""]
            continue
        finally:
            contender.close()
        cold, warm = timings.cold_seconds[name], statistics.median(timings.seconds[name])
        if name == "stock":
            stock_cold, stock_warm = cold, warm
        speed = f"{summary(timings.rates(name), 1)} sentences/s"
        ratios = f"{stock_warm / warm:.2f}, and {stock_cold / cold:.2f} at first"
        verdict = _verdict(stock_cold / cold >= DECODING_GOAL, f"{DECODING_GOAL}x")
        yield [work, name, speed, ratios, "", "", verdict if name == "ours" else ""]


def main() -> None:
    """Print one table, also if a later row fails."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="a data folder with a joint dictionary (default: made-up text)")
    add("--max-tokens", type=positive, default=4096)
    add("--rounds", type=positive, default=8, help="timed updates")
    add("--rehearse", action="store_true", help="only try the benchmark, at toy size on a CPU")
    args = parser.parse_args()
    if not (args.rehearse or torch.cuda.is_available()):
        parser.error("torch sees no GPU; --rehearse tries the benchmark without one")
    device, width, shrink, pairs, vocabulary = (
        ("cpu", 64, 25, 900, 500) if args.rehearse else ("cuda", 512, 1, 30_000, 32_000)
    )
    machine = "a rehearsal on a CPU" if args.rehearse else torch.cuda.get_device_name()
    print(f"torch {torch.__version__}, {machine}, width {width}, {args.max_tokens} tokens a batch")
    table = [list(HEADINGS)]
    with TemporaryDirectory() as scratch:
        data = args.data or make_data(Path(scratch), pairs, vocabulary)
        run = Run(Setting(data, device, args.max_tokens), args.rounds)
        try:
            decoding = decoder_rows(run, width, shrink, Path(scratch))
            for row in chain(training_rows(run, width, shrink), decoding):
                print(*row[:-1], sep="; ", file=sys.stderr)
                table.append(row)
        finally:
            # A rehearsal can neither meet nor miss a goal.
            shown = [row[:-1] for row in table] if args.rehearse else table
            print(tabulate(shown, "firstrow", "github", disable_numparse=True))


if __name__ == "__main__":
    main()
