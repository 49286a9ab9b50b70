"""Taking the chosen cells out of a table's records, and telling the user which they are."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...errors import DataError
from .. import languages
from ..lines import Row, limited
from .columns import AbsentColumnError, ColumnError, choose, label
from .records import Column, ColumnRole, Record, Request, Table

logger = logging.getLogger(__name__)

_BREAK = re.compile("[\t\r\n]")
_DESCRIBED = {
    ColumnRole.SOURCE_LANGUAGE: [ColumnRole.SOURCE],
    ColumnRole.TARGET_LANGUAGE: [ColumnRole.REFERENCE],
    ColumnRole.LANGUAGE_PAIR: [ColumnRole.SOURCE, ColumnRole.REFERENCE],
}
_MOST_REPORTS = 3
_MOST_CHOICES = 1000

Columns = tuple[Column, ...]


class RowError(DataError):
    """A record that gives no trustworthy row."""


class Picker:
    """Columns are chosen anew for each set of them, as records needn't all have the same."""

    def __init__(self, table: Table, name: str, request: Request) -> None:
        if not table.is_ordered and any(isinstance(column, int) for column in request.columns):
            logger.warning(
                f"{name}: {table.format} has no numbered columns, so they are chosen as without "
                f"{request.flag}"
            )
            request = replace(request, columns=())
        self._table, self._name, self._request = table, name, request
        self._choices: dict[Columns, list[int] | AbsentColumnError] = {}
        # Spares most rows the cost of working out their labels.
        self._last_reported: list[int] = []
        self._reported: list[set[str]] = []
        # The names of the first row's columns.
        self.chosen: list[str] = []

    def row(self, record: Record) -> Row:
        """Raises RowError or AbsentColumnError if this record has none."""
        if record.fault:
            raise RowError(record.fault)
        columns, cells = record.columns, record.cells
        if (places := self._choices.get(columns)) is None:
            columns = _with_languages(columns, cells)
            places = self._choices.get(columns) or self._choose(columns, cells)
        if isinstance(places, AbsentColumnError):
            raise places.with_traceback(None)
        if max(places) >= len(cells):
            raise RowError(f"{len(cells)} column(s), not {len(columns)}")
        row = tuple([self._text(cells[place], record.number) for place in places])
        if not self.chosen:
            self._settle_on(columns, places)
        if places is not self._last_reported and all(row):
            self._last_reported = places
            self._report(columns, places, row)
        return row

    def _choose(self, columns: Columns, cells: Sequence[Any]) -> list[int] | AbsentColumnError:
        if len(self._choices) > _MOST_CHOICES:
            self._choices.clear()
        try:
            self._choices[columns] = choose(columns, cells, self._request)
        except AbsentColumnError as error:
            self._choices[columns] = error
        except ColumnError as error:
            raise DataError(f"{self._name}: {error}") from None
        return self._choices[columns]

    def _settle_on(self, columns: Columns, places: list[int]) -> None:
        self.chosen = [columns[place].name or str(place + 1) for place in places]
        is_by_number = any(isinstance(column, int) for column in self._request.columns)
        if is_by_number and columns[0].name:
            # The keys of later objects may come in another order.
            self._request = replace(self._request, columns=tuple(self.chosen))

    def _text(self, value: Any, number: int) -> str:
        if isinstance(value, bytes):
            try:
                value = value.decode(self._request.encoding or "utf-8")
            except UnicodeDecodeError:
                raise RowError("a cell is bytes, and not text; --encoding may help") from None
        elif isinstance(value, bool | list):
            raise RowError(f"{str(value)[:40]} is not a sentence")
        elif not isinstance(value, str):
            is_missing = value is None or (isinstance(value, float) and math.isnan(value))
            value = "" if is_missing else str(value)
        if _BREAK.search(value):
            value = " ".join(filter(None, map(str.strip, _BREAK.split(value))))
        return limited(value.strip(), self._name, number)

    def _report(self, columns: Columns, places: list[int], row: Row) -> None:
        """Again if later records spell their languages in another way."""
        labels = [label(columns, place) for place in places]
        had_no_choice = len(columns) == 1 and (
            self._table.is_usually_one_side or not columns[0].name
        )
        if had_no_choice or set(labels) in self._reported or len(self._reported) == _MOST_REPORTS:
            return
        self._reported.append(set(labels))
        roles, width = self._request.roles, max(map(len, labels))
        lines = [f"{self._name} is {self._table.format}, read as"]
        for index, (name, text) in enumerate(zip(labels, row, strict=True)):
            role = roles[min(index, len(roles) - 1)].value
            example = text if len(text) <= 70 else f"{text[:69]}…"
            lines.append(f"  {role} from {name:<{width}}  such as {example!r}")
        if not (columns[places[0]].name or self._request.columns) and len(columns) > 2:
            lines.append(f"  it has {len(columns)} columns; {self._request.flag} chooses others")
        logger.info("\n".join(lines))


def _with_languages(columns: Columns, cells: Sequence[Any]) -> Columns:
    """Applies the cells under headings such as source_lang to the columns that they describe."""
    declared: dict[ColumnRole | None, str] = {}
    for column, cell in zip(columns, cells, strict=False):
        if column.role in _DESCRIBED and cell:
            roles = _DESCRIBED[column.role]
            codes = str(cell).strip().split("-", len(roles) - 1)
            if len(codes) == len(roles) and all(map(languages.identify, codes)):
                declared.update(zip(roles, codes, strict=True))
    if ColumnRole.REFERENCE in declared:
        declared[ColumnRole.HYPOTHESIS] = declared[ColumnRole.REFERENCE]
    return tuple(
        column._replace(role=ColumnRole.METADATA)
        if column.role in _DESCRIBED
        else column._replace(language=column.language or declared.get(column.role))
        for column in columns
    )
