"""What all figures share. matplotlib is imported only when one is drawn."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..files import staged
from .fonts import cover_labels

_DASHES = ("-", "--", ":", "-.")


def panels(rows: int, columns: int, size: tuple[float, float] = (4.4, 3.2), **shared: Any) -> Any:
    """A figure and its (rows, columns) axes, each of `size` inches."""
    from matplotlib.figure import Figure

    figure = Figure((size[0] * columns + 0.6, size[1] * rows + 0.5), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def plain(text: str) -> str:
    """A user's text, kept from being read as mathematics."""
    return text.replace("$", r"\$")


def style(index: int) -> dict[str, str]:
    """The colour and dashes of a figure's line, distinct for 40 lines."""
    return {"color": f"C{index % 10}", "linestyle": _DASHES[index // 10 % len(_DASHES)]}


def legend(figure: Any) -> None:
    """One legend for all panels, below them."""
    lines = [line for axis in figure.axes for line in axis.get_lines()]
    named = {line.get_label(): line for line in lines if not line.get_label().startswith("_child")}
    if named:
        fitting = int(figure.get_figwidth() / (0.8 + 0.08 * max(map(len, named))))
        columns = max(1, min(len(named), fitting))
        figure.legend(named.values(), named, loc="outside lower center", ncols=columns)


def heat_maps(axes: Sequence[Any], grids: Sequence[tuple[Any, Any]], label: str) -> None:
    """Each grid is the updates and their (updates, layers) values. All share one log scale."""
    from matplotlib.colors import LogNorm
    from matplotlib.ticker import LogFormatter, MaxNLocator

    arrays = [np.ma.masked_invalid(np.array(values, dtype=float)) for _, values in grids]
    positive = np.concatenate([array[array > 0].compressed() for array in arrays])
    low, high = (positive.min(), positive.max()) if positive.size else (1, 1)
    low, high = max(low, high * 1e-12), max(high, low * 1.01)
    scale = LogNorm(low, high)
    for axis, (updates, _), array in zip(axes, grids, arrays, strict=True):
        edges = [max(0, 2 * updates[0] - updates[1]) if len(updates) > 1 else 0, *updates]
        layers = np.arange(array.shape[1] + 1) + 0.5
        # As an image, 1,000 layers neither bloat a vector file nor show seams.
        mesh = axis.pcolormesh(edges, layers, array.T.clip(low), norm=scale, rasterized=True)
        axis.set(xlabel="update", ylabel="layer")
        for scale_axis in (axis.xaxis, axis.yaxis):
            scale_axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    bar = axes[0].figure.colorbar(mesh, ax=list(axes), label=label)
    if high < 100 * low:
        for set_formatter in (bar.ax.yaxis.set_major_formatter, bar.ax.yaxis.set_minor_formatter):
            set_formatter(LogFormatter(minor_thresholds=(2, 1)))


def render(figure: Any, file_format: str) -> bytes:
    """The figure as a file's bytes."""
    cover_labels(figure)
    file = io.BytesIO()
    with warnings.catch_warnings():
        # `cover_labels` has said so once, where matplotlib would for each glyph.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=file_format, dpi=110 if file_format == "png" else 300)
    return file.getvalue()


def save(figure: Any, path: Path) -> None:
    """Write atomically, in the format that the suffix names."""
    with staged(path) as partial:
        partial.write_bytes(render(figure, path.suffix[1:]))
