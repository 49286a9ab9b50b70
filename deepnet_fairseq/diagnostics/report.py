"""One self-contained HTML page about several runs."""

import base64
import os
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate
from tqdm import tqdm

from ..checkpoints import run_folder
from ..checkpoints.storage import read_checkpoint
from ..nn.spec import Side
from . import plots
from .findings import top_gradient
from .run_log import RunLog

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Training report</title>
<style>
body { font-family: sans-serif; max-width: 75em; margin: 2em auto; padding: 0 1em; }
img { max-width: 100%; display: block; }
table { border-collapse: collapse; }
th, td { border-bottom: 1px solid #ccc; padding: .3em .8em; text-align: left; }
</style>
<h1>Training report</h1>"""
_COLUMNS = {
    "Validation loss": ("loss", "{:.2f}"),
    "BLEU": ("bleu", "{:.1f}"),
    "Source gain": ("source_gain", "{:.2f}"),
    "Verdict": ("state", "{}"),
}
_CURVES = {
    ("layers", "loss"): ("Training loss", "bits a token"),
    ("validation", "loss"): ("Validation loss", "bits a token"),
    ("validation", "bleu"): ("Validation BLEU", "BLEU"),
    ("validation", "source_gain"): ("Source gain", "bits a token"),
    ("validation", "encoder_likeness"): ("Encoder likeness", "cosine between sentences"),
    ("layers", "gradients"): ("Top layer's gradient", "norm"),
}


def page(runs: Sequence[RunLog], figure_folder: Path | None, figure_format: str) -> str:
    """Each figure is also saved in `figure_folder`, if there is one."""

    def picture(name: str, figure: Any, caption: str) -> str:
        if figure is None:
            return ""
        if figure_folder is not None:
            plots.save(figure, figure_folder / f"{name}.{figure_format}")
        encoded = base64.b64encode(plots.render(figure, "png")).decode()
        return f'<p>{caption}</p>\n<img alt="{caption}" src="data:image/png;base64,{encoded}">'

    labels = _labels(runs)
    rows = [[label, *_summary(run)] for run, label in zip(runs, labels, strict=True)]
    # The "html" format escapes every cell.
    parts = [_HEAD, tabulate(rows, ["Run", "Updates", *_COLUMNS], "html", disable_numparse=True)]
    parts.append(picture("curves", _curves(runs, labels), "All runs, by update."))
    if not any(run.series("validation", "bleu")[0] for run in runs):
        parts.append("<p>There is no BLEU curve, as no run had <code>--eval-bleu</code>.</p>")
    numbered = list(enumerate(zip(runs, labels, strict=True), 1))
    for number, (run, label) in tqdm(numbered, "drawing", unit="run", disable=None, leave=False):
        parts += [f"<h2>{escape(label)}</h2>", *_warnings(run)]
        layers = picture(f"layers_{number}", _layer_maps(run), "Layers, by update.")
        parts.append(
            layers or "<p>There are no layers to show without <code>--monitor-health</code>.</p>"
        )
        caption = "DLCL's learned weights, where 1 is the starting value."
        parts.append(picture(f"dlcl_{number}", _mixing_weights(run), caption))
    return "\n".join(filter(None, parts)) + "\n</html>\n"


def _labels(runs: Sequence[RunLog]) -> list[str]:
    """The folders, without the parents that all of them share."""
    paths = [Path(run.name).resolve() for run in runs]
    shared = os.path.commonpath([path.parent for path in paths])
    names = (os.fsencode(path.relative_to(shared)).decode(errors="replace") for path in paths)
    return [f"{number}: {name}" for number, name in enumerate(names, 1)]


def _summary(run: RunLog) -> Iterator[str]:
    yield str(run.history[-1]["update"])
    for key, template in _COLUMNS.values():
        values = run.series("validation", key)[1]
        yield template.format(values[-1]) if values else ""


def _warnings(run: RunLog) -> Iterator[str]:
    seen: dict[str, list[tuple[int, str]]] = {}
    for entry in run.history:
        for kind, why in entry.get("faults", {}).items():
            seen.setdefault(kind, []).append((entry["update"], why))
    for kind, times in seen.items():
        (first, _), (last, why) = times[0], times[-1]
        yield (
            f"<p><strong>{escape(kind.capitalize())}</strong>, first at update {first} and last "
            f"at {last}: {escape(why)}.</p>"
        )


def _curves(runs: Sequence[RunLog], labels: Sequence[str]) -> Any:
    shown = {key: names for key, names in _CURVES.items() if any(r.series(*key)[0] for r in runs)}
    if not shown:
        return None
    columns = 2 if len(shown) == 4 else min(3, len(shown))
    figure, axes = plots.panels(-(-len(shown) // columns), columns)
    for axis, (key, (title, unit)) in zip(axes.flat, shown.items(), strict=False):
        for index, (run, label) in enumerate(zip(runs, labels, strict=True)):
            updates, values = run.series(*key)
            values = list(map(top_gradient, values)) if key[1] == "gradients" else values
            style = plots.style(index) | {"marker": "." if len(updates) < 30 else ""}
            axis.plot(updates, values, label=plots.plain(label), **style)
        axis.set(title=title, xlabel="update", ylabel=unit)
    for unused in axes.flat[len(shown) :]:
        unused.remove()
    plots.legend(figure)
    return figure


def _layer_maps(run: RunLog) -> Any:
    """Layers against updates, with a row for gradients and one for LN inputs."""
    rows = {
        label: series
        for label, key in {"gradient norm": "gradients", "LN input norm / √d": "ln_inputs"}.items()
        if (series := run.series("layers", key))[0]
    }
    if not rows:
        return None
    sides = list(next(iter(rows.values()))[1][-1])
    figure, axes = plots.panels(len(rows), len(sides))
    for row, (label, (updates, values)) in zip(axes, rows.items(), strict=True):
        # A layer has one gradient norm, and of its LN inputs the largest is shown.
        arrays = (np.array([value[side] for value in values], dtype=float) for side in sides)
        plots.heat_maps(row, [(updates, np.atleast_3d(array).max(2)) for array in arrays], label)
        for axis, side in zip(row, sides, strict=True):
            axis.set_title(side)
    return figure


def _mixing_weights(run: RunLog) -> Any:
    """DLCL's W in the newest whole checkpoint, with each row in units of its starting value."""
    newest = run_folder.newest(run.checkpoints, 1)
    weights = read_checkpoint(newest[0], verify=False)["model"] if newest else {}
    matrices = {
        side.value: weight.float().numpy()
        for side in Side
        if (weight := weights.get(f"{side.value}.history.weight")) is not None
        and f"{side.value}.history.layer_norms.0.weight" in weights
        and weight.dim() == 2
    }
    if not matrices:
        return None
    figure, (axes,) = plots.panels(1, len(matrices), size=(4.6, 3.8))
    for axis, (side, matrix) in zip(axes, matrices.items(), strict=True):
        # Rows start at 1 / (r + 1), so on one scale all but the first few would look blank.
        relative = matrix * np.arange(1, len(matrix) + 1)[:, None]
        lower = np.ma.masked_where(~np.tri(len(matrix), dtype=bool), relative)
        reach = max(1e-3, np.nanpercentile(np.abs(lower.compressed() - 1), 99))
        image = axis.imshow(lower, cmap="coolwarm", vmin=1 - reach, vmax=1 + reach)
        axis.set(title=side, xlabel="output k (0: the embeddings)", ylabel="row r")
        axis.locator_params(integer=True, nbins=6)
        figure.colorbar(image, ax=axis, label="W[r, k] × (r + 1)", extend="both")
    return figure
