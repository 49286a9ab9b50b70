"""The study's tables and its figure."""

import itertools
import statistics
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from deepnet_fairseq.diagnostics import plots

from .design import (
    DEEP,
    DEEPEST,
    DEPTHS,
    METHODS,
    MIDDLE,
    RATES,
    SHALLOW,
    Record,
    Run,
    candidates,
    chosen,
    loss,
    seeds_of,
)

# The validation BLEU of `deepnet run multi30k_deep LAYERS=500`.
_DEEPNORM_AT_DEEPEST = 18.9
_KEY = """A cell has the validation NLL in bits a token with the BLEU in brackets, for each seed in
turn. † marks a run that the monitor failed, and ‡ a GPU's. The minutes were timed on this machine,
one figure for each depth. A run's name is its method, depth, rate, seed and addition."""


def _curve(record: Record, method: str) -> list[Run]:
    return [run for depth in DEPTHS if (run := chosen(record, method, depth))]


def drawn_runs(record: Record) -> list[Run]:
    """Each method's chosen run at each depth, and those with an addition."""
    curves = (run for method in METHODS for run in _curve(record, method))
    return [*curves, *(run for run in record if run.addition)]


def draw(record: Record, minutes: dict[Run, float], path: Path) -> None:
    """The first seed's loss, against the depth and against the time. Other seeds are hollow."""
    figure, ((by_depth, by_time),) = plots.panels(1, 2, size=(5, 5))
    for index, method in enumerate(METHODS):
        runs, style = _curve(record, method), plots.style(index)
        style["marker"] = "os"[index // 10]
        losses = [loss(record, run) for run in runs]
        by_depth.plot([run.depth for run in runs], losses, label=method, **style)
        by_time.plot([minutes[run] for run in runs], losses, **style)
        for other in (other for run in runs for other in seeds_of(record, run)[1:]):
            by_depth.plot(other.depth, loss(record, other), fillstyle="none", **style)
    for run, marker in zip((run for run in record if run.addition), itertools.cycle("*x+^D")):
        label = f"{run.method} {run.depth}-{run.depth} with {run.addition}"
        by_time.plot(minutes[run], loss(record, run), f"k{marker}", label=label)
    measure = "validation NLL, bits a token"
    by_depth.set(xlabel="layers in each stack", ylabel=measure, xscale="log")
    by_depth.set_xticks(DEPTHS, map(str, DEPTHS))
    by_depth.minorticks_off()
    by_time.set(xlabel="minutes of training on one thread", ylabel=measure)
    plots.legend(figure)
    plots.save(figure, path)


def _cell(record: Record, run: Run) -> str:
    """The loss with the BLEU beside it, for each seed."""

    def one(own: Run) -> str:
        row = record[own]
        marks = "†" * (row["state"] == "failed") + "‡" * (row["device"] == "cuda")
        if row["state"] == "diverged":
            return f"diverged{marks}"
        return f"{loss(record, own):.3f} ({float(row['bleu']):.1f}){marks}"

    return ", ".join(map(one, seeds_of(record, run)))


def _methods(record: Record, minutes: dict[Run, float]) -> Iterator[list[str]]:
    """The best first, by the first seed at 18-18, and then any that have only 6-6."""
    columns = [(depth, rate) for depth in (SHALLOW, MIDDLE) for rate in RATES]
    yield ["Method", *(f"{n}-{n} at {rate}" for n, rate in columns), f"{DEEP}-{DEEP}", "Minutes"]
    curves = filter(None, (_curve(record, method) for method in METHODS))
    for curve in sorted(curves, key=lambda runs: (len(runs) < 2, loss(record, runs[:2][-1]))):
        method = curve[0].method
        cells = [_cell(record, Run(method, *column)) for column in columns]
        deep = (run for run in candidates(record, method, DEEP) if run in record)
        cells.append("; ".join(f"{_cell(record, run)} at {run.rate}" for run in deep))
        yield [f"`{method}`", *cells, ", ".join(f"{minutes[run]:.1f}" for run in curve)]


def _others(record: Record) -> Iterator[list[str]]:
    """The additions beside the run that they add to, the control and the run of 1,000 layers."""
    yield ["Run", "NLL (BLEU)"]
    runs = {run for run in record if run.addition or run.rate not in RATES}
    beside = f" with --steady on Multi30k, where DeepNorm has {_DEEPNORM_AT_DEEPEST} BLEU"
    for run in sorted(runs | {run._replace(addition="") for run in runs}):
        yield [run.name + beside * (run.depth == DEEPEST), _cell(record, run)]


def monitor_errors(record: Record) -> tuple[list[Run], list[Run], list[Run]]:
    """The runs that failed, those of them that drew no warning in time, and the false alarms.

    A failure is told without the monitor: by under half of the usual BLEU on its corpus.
    """
    scores = {run: float(row["bleu"] or 0) for run, row in record.items()}
    median = statistics.median(score for run, score in scores.items() if run.depth != DEEPEST)
    usual = {run: _DEEPNORM_AT_DEEPEST if run.depth == DEEPEST else median for run in record}
    failed = [run for run in record if scores[run] < usual[run] / 2]
    warned = {run: int(row["first_warning"]) for run, row in record.items() if row["first_warning"]}
    in_time = {run for run, update in warned.items() if update < run.budget.updates}
    return failed, [r for r in failed if r not in in_time], [r for r in warned if r not in failed]


def tables(record: Record, minutes: dict[Run, float]) -> str:
    """Markdown."""
    parts = [
        tabulate(rows, "firstrow", "github", disable_numparse=True)
        for rows in ([*_methods(record, minutes)], [*_others(record)])
        if rows[1:]
    ]
    kinds = "failed", "were missed by the monitor", "drew a false alarm"
    for kind, runs in zip(kinds, monitor_errors(record), strict=True):
        updates = {run.name: record[run]["first_warning"] or "none" for run in runs}
        names = "".join(f"\n- {name}, first warning: {update}" for name, update in updates.items())
        parts.append(f"{len(runs)} of {len(record)} runs {kind}.{names}")
    return "\n\n".join([*parts, _KEY]) + "\n"
