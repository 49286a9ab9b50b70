"""Lines to cells. In CSV quotation marks are syntax, and in TSV they may be that or text."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from ..lines import MAX_LINE_CHARACTERS
from .headings import is_number

SAMPLE_LINES = 1000
_LONGEST_ROW_LINES = 500
Line = tuple[int, str]
# A line's number, and its cells unless their quoting is broken.
Cells = tuple[int, list[str] | None]

_TSV_CELL = re.compile(r'"(?P<quoted>[^"]*(?:""[^"]*)*)"(?=[\t\n]|\Z)|[^\t\n]+')


def split_cells(lines: Iterable[str], delimiter: str) -> Iterator[Cells]:
    """A quoted cell can span lines."""
    numbered = enumerate(lines, 1)
    if delimiter == "\t":
        return _tab_separated(numbered)
    return ((number, cells) for number, _, cells in _quoted(numbered, delimiter))


def single_cells(lines: Iterable[str]) -> Iterator[Cells]:
    """For a CSV file of one column, in which a comma outside quotation marks is text."""
    rows = _quoted(enumerate(lines, 1), ",", lambda _, cells: len(cells) > 1)
    return ((number, [line] if cells is None else cells) for number, line, cells in rows)


def _tab_separated(numbered: Iterator[Line]) -> Iterator[Cells]:
    """Both readings agree up to the first quotation mark, so the lines from there on decide."""
    before: deque[str] = deque(maxlen=SAMPLE_LINES)
    for number, line in numbered:
        if '"' in line:
            break
        if "\t" in line:
            before.append(line)
        yield number, line.split("\t")
    else:
        return
    ahead = [(number, line), *islice(numbered, SAMPLE_LINES)]
    counts = Counter(text.count("\t") for text in before)
    counts.update(len(cells) - 1 for *_, cells in _quoted(iter(ahead), "\t") if cells)
    tabs = max(counts, key=lambda tabs: (counts[tabs], tabs), default=1)
    if not _has_quoted_cells(list(before), "\n".join(text for _, text in ahead), tabs):
        yield from ((number, line.split("\t")) for number, line in chain(ahead, numbered))
        return

    def is_prose(lines: list[str], cells: list[str]) -> bool:
        return (len(lines) > 1 or len(cells) != tabs + 1) and _are_whole_rows(lines, tabs)

    for number, line, cells in _quoted(chain(ahead, numbered), "\t", is_prose):
        is_text = cells is None and _are_whole_rows([line], tabs)
        yield number, line.split("\t") if is_text else cells


def _are_whole_rows(lines: list[str], tabs: int) -> bool:
    """A quotation over several sentences seems to be one cell, but each of its lines is a row."""
    return tabs > 0 and all(line.count("\t") == tabs for line in lines)


def _has_quoted_cells(before: list[str], text: str, tabs: int) -> bool:
    """Whether more cells are quoted as a program would do it than as a writer of prose would."""
    cells = list(_TSV_CELL.finditer(text))
    quoted = [cell for cell in cells if cell["quoted"]]
    bare = [cell[0] for cell in cells if cell["quoted"] is None and cell[0].strip()]
    # A header may be without the marks that every other text has.
    if len(before) <= (text.count("\n") > 1) and all(map(is_number, bare)):
        return True

    def needs_marks(cell: re.Match[str]) -> bool:
        if '""' in cell["quoted"] or not re.search("[\t\n]", cell[0]):
            return '""' in cell["quoted"]
        start, end = text.rfind("\n", 0, cell.start()) + 1, text.find("\n", cell.end())
        return not _are_whole_rows(text[start : end if end > 0 else None].split("\n"), tabs)

    others = [cell[0] for cell in quoted if not needs_marks(cell)]
    needed = len(quoted) - len(others)
    # Excel also quotes every cell that has a comma.
    with_comma = sum("," in other for other in others)
    if not any("," in other for other in before + bare) and (needed or with_comma > 2):
        needed += with_comma
    return needed > len(quoted) - needed + sum('"' in other for other in bare)


def _quoted(
    numbered: Iterator[Line],
    delimiter: str,
    is_misread: Callable[[list[str], list[str]], bool] | None = None,
) -> Iterator[tuple[int, str, list[str] | None]]:
    """Each row's first line with its number, and its cells as the csv module reads them.

    They are None if it can't, or if `is_misread(lines, cells)`. It then goes on from the next line.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS + 1))
    again: deque[Line] = deque()
    taken: list[Line] = []

    def feed() -> Iterator[str]:
        while len(taken) < _LONGEST_ROW_LINES and (
            item := again.popleft() if again else next(numbered, None)
        ):
            taken.append(item)
            # A CR inside a line ends nothing here, but would for the csv module.
            yield item[1].replace("\r", " ") + "\n"

    while True:
        with suppress(csv.Error):
            rows = csv.reader(
                feed(), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t"
            )
            for cells in rows:
                if is_misread and is_misread([line for _, line in taken], cells):
                    break
                yield *taken[0], cells
                taken.clear()
        if not taken:
            return
        yield *taken[0], None
        again.extendleft(reversed(taken[1:]))
        taken.clear()
