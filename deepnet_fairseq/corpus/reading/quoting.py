"""Lines to cells. In CSV quotation marks are syntax, and in TSV they may be that or text."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from ..lines import MAX_LINE_CHARACTERS
from .headings import is_number

SAMPLE_LINES = 1000
# A line's number, and its cells unless their quoting is broken.
Cells = tuple[int, list[str] | None]

_TSV_CELL = re.compile(r'"(?P<quoted>[^"]*(?:""[^"]*)*)"(?=[\t\n]|\Z)|[^\t\n]+')


def split_cells(lines: Iterable[str], delimiter: str) -> Iterator[Cells]:
    """A quoted cell can span lines."""
    numbered = enumerate(lines, 1)
    return _tab_separated(numbered) if delimiter == "\t" else _quoted(numbered, delimiter)


def _tab_separated(numbered: Iterator[tuple[int, str]]) -> Iterator[Cells]:
    """Both readings agree up to the first quotation mark, so the lines from there on decide."""
    before: deque[str] = deque(maxlen=SAMPLE_LINES)
    for number, line in numbered:
        if '"' in line:
            ahead = [(number, line), *islice(numbered, SAMPLE_LINES)]
            rest = chain(ahead, numbered)
            if _has_quoted_cells(list(before), [text for _, text in ahead]):
                yield from _quoted(rest, "\t")
            else:
                yield from ((number, text.split("\t")) for number, text in rest)
            return
        if "\t" in line:
            before.append(line)
        yield number, line.split("\t")


def _has_quoted_cells(before: list[str], lines: list[str]) -> bool:
    """Whether more cells are quoted as a program would do it than as a writer of prose would."""
    cells = list(_TSV_CELL.finditer("\n".join(lines)))
    quoted = [cell["quoted"] for cell in cells if cell["quoted"]]
    bare = [cell[0] for cell in cells if cell["quoted"] is None and cell[0].strip()]
    if len(before) < min(2, len(lines) - 1) or not before:  # noqa: SIM102
        if all(map(is_number, bare)):
            return True
    # A quotation that runs over several sentences also seems to hold TABs and line breaks.
    is_ragged = len({line.count("\t") for line in before + lines if line.strip()}) > 1
    needed = sum('""' in text or (is_ragged and ("\t" in text or "\n" in text)) for text in quoted)
    # Excel also quotes every cell that has a comma.
    with_comma = sum("," in text and '""' not in text for text in quoted)
    if not any("," in text for text in before + bare) and (needed or with_comma > 2):
        needed += with_comma
    return needed > len(quoted) - needed + sum('"' in text for text in bare)


def _quoted(numbered: Iterator[tuple[int, str]], delimiter: str) -> Iterator[Cells]:
    """After a mark that is never closed, reading goes on from the next line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS + 1))
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while item := (again.popleft() if again else next(numbered, None)):
            taken.append(item)
            # A CR inside a line ends nothing here, but would for the csv module.
            yield item[1].replace("\r", " ") + "\n"

    while True:
        try:
            for cells in csv.reader(
                feed(), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t"
            ):
                yield taken[0][0], cells
                taken.clear()
            return
        except csv.Error:
            yield taken[0][0], None
            again.extendleft(reversed(taken[1:]))
            taken.clear()
