"""TSV and CSV files."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain, islice

from ...errors import DataError
from . import headings
from .header import find_header, late_header, names_both_sides
from .quoting import SAMPLE_LINES, Cells, single_cells, split_cells
from .records import Column, ColumnRole, Record, Request, Table

logger = logging.getLogger(__name__)

# In order of preference, as the later ones are also common inside sentences.
_DELIMITERS = "\t;|,"


def starts_with_header(line: str, request: Request) -> bool:
    """Whether a file that is not named as a table shows by its first line that it is one."""
    # In prose, as in "English, German", a space follows the mark.
    marks = (mark for mark in _DELIMITERS if f"{mark} " not in line)
    rows = (cells for mark in marks for _, cells in split_cells([line], mark))
    return any(cells and len(cells) > 1 and names_both_sides(cells, request) for cells in rows)


def read_delimited(lines: Iterator[str], name: str, suffix: str, request: Request) -> Table:
    """Only a header or the suffix of a table lets anything but TABs divide a line."""
    sample = list(islice(lines, SAMPLE_LINES))
    lines = chain(sample, lines)
    delimiter = _delimiter(sample, suffix, request)
    rows: Iterator[Cells]
    if delimiter:
        rows = split_cells(lines, delimiter)
    elif suffix == ".csv" and all(
        c is not None and len(c) < 2 for _, c in split_cells(sample, ",")
    ):
        rows = single_cells(lines)
    else:
        rows = ((number, [line]) for number, line in enumerate(lines, 1))
    kind = {"\t": "TSV", None: "text"}.get(delimiter, "CSV")
    return Table(kind, _records(rows, name, request))


def _with_text(rows: Iterable[Cells]) -> list[list[str]]:
    return [cells for _, cells in rows if cells and any(map(str.strip, cells))]


def _usual_width(rows: Sequence[Sized]) -> tuple[int, float]:
    """The commonest number of cells, and its share of the rows."""
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width > 1), default=1)
    return width, widths[width] / max(1, len(rows))


def _delimiter(sample: list[str], suffix: str, request: Request) -> str | None:
    """None for lines that are each one text, whatever marks they hold."""
    fits = {}
    for mark in _DELIMITERS:
        split = list(split_cells(sample, mark))
        rows = _with_text(split)
        width, share = _usual_width(rows)
        place = find_header(rows, request)
        has_header = place is not None and len(rows[place]) > 1
        if mark == "\t" and suffix != ".csv" and width > 1:
            return mark
        is_plausible = width > 1 and share > (0.5 if len(request.roles) > 1 else 0.9)
        if has_header or (is_plausible and (suffix in (".csv", ".tsv") or request.columns)):
            fits[mark] = has_header, share * len(rows) - sum(cells is None for _, cells in split)
    return max(fits, key=lambda mark: fits[mark], default=None)


def _records(rows: Iterator[Cells], name: str, request: Request) -> Iterator[Record]:
    sample = list(islice(rows, SAMPLE_LINES))
    filled = _with_text(sample)
    header: list[str] = []
    if (place := find_header(filled, request)) is not None:
        header = filled[place]
        start = next(index for index, (_, cells) in enumerate(sample) if cells is header)
        if place:
            logger.info(f"{name}: the header is line {sample[start][0]}; those above are left out")
        sample, filled = sample[start + 1 :], filled[place + 1 :]
    elif (late := late_header(filled, request)) is not None:
        logger.warning(f"{name}: {filled[late]} is read as text, as there are pairs above it")
    columns = _columns(header, filled, request)
    # A header may be wider than its rows. A row that fills it may then have a stray delimiter.
    width = min(len(columns), _usual_width([header or columns, *filled])[0])
    if not header and not request.columns:
        _vouch_for_order(filled, width, name, request)
    gap = is_warned = False
    for number, cells in chain(sample, rows):
        if cells is None:
            yield Record(number, fault="a quotation mark is not closed, or text follows it")
        elif len(cells) > width and any(map(str.strip, cells[width:])):
            yield Record(number, fault=f"{len(cells)} columns, not {width}")
        elif len(columns) == 1:
            yield Record(number, columns, cells or [""])
        elif not any(map(str.strip, cells)):
            gap = True
        # Files joined with `cat` repeat their header.
        elif cells != header:
            if gap and len(request.roles) == 1 and not is_warned:
                is_warned = True
                logger.warning(f"{name}: empty rows, as above line {number}, count as no line")
            yield Record(number, columns, cells)


def _columns(header: list[str], rows: list[list[str]], request: Request) -> tuple[Column, ...]:
    width = _usual_width(rows)[0]
    if not any(cell.strip() and not cell.isdecimal() for cell in header):
        # pandas numbers the columns that have no names, after a blank for its index.
        if header[:1] == [""]:
            return tuple(
                Column(cell, ColumnRole.TEXT if cell else ColumnRole.METADATA) for cell in header
            )
        return (Column(),) * width
    if width > len(header):
        first, *_, last = zip(*(cells for cells in rows if len(cells) == width), strict=True)
        if width == len(header) + 1 and headings.kind_of_metadata(first) and any(last):
            # R writes no heading for its row names.
            header = ["", *header]
        elif request.columns or headings.kind_of_metadata(last) or headings.are_labels(last):
            header = header + [""] * (width - len(header))
    return tuple(map(headings.column, header))


def _vouch_for_order(rows: list[list[str]], width: int, name: str, request: Request) -> None:
    """Without a header, the first columns are taken only if they look like sentences."""
    for place in range(len(request.roles) if width > 1 else 0):
        cells = [row[place] for row in rows if len(row) == width]
        kind = headings.kind_of_metadata(cells)
        if width > 2 and not any(map(str.strip, cells)):
            kind = "nothing"
        elif width > 2 and headings.are_labels(cells):
            kind = kind or "labels"
        if kind:
            raise DataError(
                f"{name} has no header, and its column {place + 1} holds {kind}, such as "
                f"{cells[0][:40]!r}; choose among its {width} columns with {request.flag}"
            )
