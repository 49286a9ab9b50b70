"""A comparison as a table for a paper: means over seeds, with a test against a baseline."""

import csv
import io
import logging
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from ..inference.score import Scoring, paired_test
from .results import DEFAULT_RECIPE, TRANSLATIONS, Result, layers

logger = logging.getLogger(__name__)

# By their names in a result, and in the table.
_METRICS = {"bleu": "BLEU", "chrf": "chrF"}
SUFFIXES = {"markdown": "md", "csv": "csv", "latex": "tex"}


class System(NamedTuple):
    """What the runs of one row share."""

    method: str
    depth: str
    recipe: str

    def baseline(self, name: str) -> "System":
        """`name` is METHOD[.DEPTH[.RECIPE]]. What it leaves out is this system's own."""
        parts = name.split(".", 2)
        return System(*parts, *self[len(parts) :])


@dataclass
class Row:
    """A system's runs, one for each seed."""

    system: System
    runs: list[Result] = field(default_factory=list)
    is_baseline: bool = False
    # By metric. There are none without a baseline.
    p_values: dict[str, float] = field(default_factory=dict)

    def count(self, state: str) -> int:
        return sum(run["state"] == state for run in self.runs)

    @property
    def scored(self) -> list[Result]:
        return [run for run in self.runs if run["state"] != "diverged"]

    def mean_and_spread(self, metric: str) -> tuple[float | None, float | None]:
        """The spread is the sample standard deviation, which takes two seeds."""
        scores = [run[metric] for run in self.scored]
        mean = statistics.fmean(scores) if scores else None
        return mean, statistics.stdev(scores) if len(scores) > 1 else None


def summarize(
    folder: Path, results: list[Result], baseline: str, references: list[Path], language: str
) -> list[Row]:
    """The rows of the comparison in `folder`, by recipe and depth."""
    rows: dict[System, Row] = {}
    for result in results:
        system = System(*(result[name] for name in System._fields))
        rows.setdefault(system, Row(system)).runs.append(result)
    files = {system: found for system, row in rows.items() if (found := _translations(folder, row))}
    rivals = defaultdict(list)
    for system, row in rows.items():
        row.is_baseline = system == system.baseline(baseline)
        if not row.is_baseline and {system, system.baseline(baseline)} <= files.keys():
            rivals[system.baseline(baseline)].append(system)
    for base, systems in rivals.items():
        logger.info(f"testing {len(systems)} system(s) against {'.'.join(base)}")
        outputs = [files[system] for system in (base, *systems)]
        tested = paired_test(outputs, references, Scoring(language))
        for system, p_values in zip(systems, tested, strict=True):
            rows[system].p_values = p_values

    def place(row: Row) -> tuple[object, ...]:
        recipe = row.system.recipe
        return recipe != DEFAULT_RECIPE, recipe, layers(row.system.depth), not row.is_baseline

    return sorted(rows.values(), key=place)


def _translations(folder: Path, row: Row) -> list[Path]:
    files = [folder / f"{'.'.join(row.system)}.{run['seed']}" / TRANSLATIONS for run in row.scored]
    for file in files:
        if not file.is_file():
            logger.warning(f"{file} is gone, so its row is left out of the paired test")
            return []
    return files


def render(rows: list[Row], style: str) -> str:
    """`style` is one of SUFFIXES."""
    if style == "csv":
        return _csv(rows)
    headings = ["Method", "Depth", "Recipe", "Seeds"]
    headings += [text for label in _METRICS.values() for text in (label, "p")]
    cells = [[*row.system, _seeds(row), *_scores(row)] for row in rows]
    is_latex = style == "latex"
    table = tabulate(
        cells, headings, "latex_booktabs" if is_latex else "github", disable_numparse=True
    )
    notes = [
        "Mean ± standard deviation over the seeds that did not diverge.",
        "p is from a paired bootstrap of the mean over sentences, against the baseline.",
    ]
    if any(row.count("failed") for row in rows):
        notes.append("† The monitor judged one or more of the models to have failed.")
    return "\n".join([table, "", *(f"% {note}" if is_latex else note for note in notes), ""])


def _seeds(row: Row) -> str:
    return f"{len(row.scored)} of {len(row.runs)}" if row.count("diverged") else str(len(row.runs))


def _scores(row: Row) -> list[str]:
    cells = []
    for metric in _METRICS:
        mean, spread = row.mean_and_spread(metric)
        score = "diverged" if mean is None else f"{mean:.1f}"
        score += "" if spread is None else f" ± {spread:.1f}"
        p_value = f"{row.p_values[metric]:.3f}" if row.p_values else "–"
        cells += [
            score + "†" * bool(row.count("failed")),
            "baseline" if row.is_baseline else p_value,
        ]
    return cells


def _csv(rows: list[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    measures = [f"{metric}_{name}" for metric in _METRICS for name in ("mean", "sd", "p")]
    writer.writerow([*System._fields, "is_baseline", "seeds", "diverged", "failed", *measures])
    for row in rows:
        counts = int(row.is_baseline), len(row.runs), row.count("diverged"), row.count("failed")
        values = [v for m in _METRICS for v in (*row.mean_and_spread(m), row.p_values.get(m))]
        writer.writerow([*row.system, *counts, *("" if v is None else f"{v:.3f}" for v in values)])
    return text.getvalue()
