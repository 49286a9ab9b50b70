"""Tab-separated parallel text."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from ..errors import DataError
from .lines import Row, read_lines

_SAMPLE_ROWS = 1000
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_HEADINGS = {"source", "target", "src", "tgt", "trg", "reference", "ref"}


def read_table(
    path: Path,
    columns: Sequence[int],
    languages: Sequence[str],
    encoding: str | None,
    strict: bool,
) -> Iterator[Row | None]:
    """The cells in `columns`, which count from 1.

    A row with a stray or missing TAB has no trustworthy cells. It is None, or an error if `strict`.
    """
    numbered = enumerate(read_lines(path, encoding), 1)
    rows = ((number, line.split("\t")) for number, line in numbered if line.strip())
    sample = list(islice(rows, _SAMPLE_ROWS))
    if not sample:
        return
    usual = Counter(len(cells) for _, cells in sample).most_common(1)[0][0]
    if usual < max(columns):
        raise DataError(
            f"{path} has {usual} TAB-separated column(s), and column {max(columns)} is wanted; "
            "check --columns, or give a pair of files as a prefix or as SOURCE,TARGET"
        )
    all_quoted = all(_QUOTED.fullmatch(cell) for _, cells in sample for cell in cells if cell)
    for number, cells in chain(sample, rows):
        if len(cells) < max(columns) or any(cell.strip() for cell in cells[usual:]):
            if strict:
                raise DataError(f"{path}, line {number}: {len(cells)} column(s), not {usual}")
            yield None
            continue
        row = tuple(_unquote(cells[column - 1], all_quoted) for column in columns)
        if number != sample[0][0] or not _is_heading(row, languages, path):
            yield row


def _unquote(cell: str, all_quoted: bool) -> str:
    """Undo a spreadsheet's quoting. A sentence that is merely a quotation keeps its marks."""
    if cell.startswith('"') and (match := _QUOTED.fullmatch(cell)):  # noqa: SIM102
        if all_quoted or '""' in match[1]:
            return match[1].replace('""', '"')
    return cell


def _is_heading(row: Row, languages: Sequence[str], path: Path) -> bool:
    names = [cell.strip().lower() for cell in row[:2]]
    codes = [language.lower() for language in languages]
    if names == codes[::-1]:
        raise DataError(f"{path} is headed {names[0]}, {names[1]}; swap them with --columns")
    return names == codes or set(names) <= _HEADINGS
