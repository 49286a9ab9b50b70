"""Scores of several runs or directions together: tables, means and a figure."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from tabulate import tabulate

from ..errors import DataError

Result = dict[str, Any]

RESULT, TRANSLATIONS = "result.json", "translations.txt"
DEFAULT_RECIPE = "default"


@dataclass(frozen=True)
class Cell:
    """One run of a comparison. `recipe` names a set of further flags."""

    method: str
    depth: str
    recipe: str
    seed: int

    @classmethod
    def of(cls, result: Result) -> "Cell":
        return cls(*(result[field.name] for field in fields(cls)))

    @property
    def name(self) -> str:
        return f"{self.method}.{self.depth}.{self.recipe}.{self.seed}"

    @property
    def flags(self) -> list[str]:
        """Those of fairseq-train that its name stands for, but for the recipe's."""
        encoder, decoder = self.depth.split("-")
        return f"""--monitor-health --arch transformer_{self.method} --seed {self.seed}
            --encoder-layers {encoder} --decoder-layers {decoder}""".split()


def means_over_languages(scores: dict[tuple[str, str], Result]) -> Iterator[str]:
    """For each set, the plain mean BLEU into and out of a language that all its pairs have."""
    sets: dict[str, dict[str, float]] = defaultdict(dict)
    for (name, direction), system in scores.items():
        sets[name][direction] = system["scores"]["BLEU"]["score"]
    for name, bleu in sets.items():
        groups = {"over all": list(bleu)}
        shared = set.intersection(*(set(direction.split("-")) for direction in bleu))
        for hub in shared if len(shared) == 1 else ():
            groups[f"into {hub}"] = [way for way in bleu if way.endswith(f"-{hub}")]
            groups[f"out of {hub}"] = [way for way in bleu if way.startswith(f"{hub}-")]
        for label, ways in groups.items():
            mean = statistics.fmean(bleu[way] for way in ways)
            yield f"{name}: mean BLEU {label} = {mean:.2f} ({len(ways)} directions)\n"


def read_results(folder: Path, methods: list[str]) -> list[Result]:
    """Those of a comparison's finished runs, in the order of `methods`. A copy is no run."""
    results = []
    for path in sorted(folder.glob(f"*/{RESULT}")):
        try:
            result = json.loads(path.read_bytes())
            results += [result] if Cell.of(result).name == path.parent.name else []
        except (ValueError, KeyError, TypeError):
            raise DataError(f"{path} is damaged; delete it to score that run again") from None
    order = {name: index for index, name in enumerate(methods)}
    return sorted(results, key=lambda r: (order.get(r["method"], len(order)), r["seed"]))


def layers(depth: str) -> tuple[int, str]:
    """A key that sorts depths such as 30-6."""
    return sum(map(int, depth.split("-"))), depth


def _cell(result: Result) -> str:
    if result["state"] == "diverged":
        return "diverged"
    return f"{result['bleu']:.1f}" + ("†" if result["state"] == "failed" else "")


def table(results: list[Result]) -> str:
    """Markdown. A row is a method, a column a depth and a recipe, and a cell lists its seeds."""
    cells: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        cells[result["method"]][result["recipe"], result["depth"]].append(_cell(result))
    columns = sorted(
        {column for row in cells.values() for column in row},
        key=lambda column: (column[0] != DEFAULT_RECIPE, column[0], layers(column[1])),
    )
    headings = [d if recipe == DEFAULT_RECIPE else f"{d} {recipe}" for recipe, d in columns]
    rows = [[method, *(" / ".join(row[c]) for c in columns)] for method, row in cells.items()]
    lines = [tabulate(rows, ["BLEU", *headings], "github", disable_numparse=True)]
    if any(result["state"] == "failed" for result in results):
        lines += ["", "† The monitor judged the model to have failed."]
    return "\n".join(lines) + "\n"


def draw(results: list[Result], path: Path) -> None:
    """BLEU against depth, in one panel for each recipe. A diverged run counts as 0."""
    from ..diagnostics import plots

    runs: dict[str, Any] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for result in results:
        runs[result["recipe"]][result["method"]][result["depth"]].append(result.get("bleu", 0))
    # A method at one depth has no curve, and would only crowd those that do.
    curves = {
        recipe: kept
        for recipe, methods in runs.items()
        if (kept := {name: depths for name, depths in methods.items() if len(depths) > 1})
    } or runs
    colours = list(dict.fromkeys(method for methods in curves.values() for method in methods))
    figure, axes = plots.panels(1, len(curves), size=(6, 4), sharey=True)
    for axis, (recipe, methods) in zip(axes[0], curves.items(), strict=True):
        depths = sorted({depth for scores in methods.values() for depth in scores}, key=layers)
        for method, scores in methods.items():
            style = plots.style(colours.index(method))
            places = [place for place, depth in enumerate(depths) if depth in scores]
            means = [statistics.fmean(scores[depths[place]]) for place in places]
            axis.plot(places, means, marker="o", label=method, **style)
            for place in places:
                seeds = scores[depths[place]]
                axis.plot([place] * len(seeds), seeds, "_", color=style["color"], markersize=10)
        axis.set_xticks(range(len(depths)), depths)
        axis.set(xlabel="encoder and decoder layers", ylabel="BLEU", title=f"recipe: {recipe}")
        axis.set_ylim(bottom=0)
    plots.legend(figure)
    plots.save(figure, path)
