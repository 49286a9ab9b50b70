"""Rows of text from a file in any format, or from several parallel ones."""

import json
import logging
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat, tee
from operator import itemgetter
from pathlib import Path

from ...errors import DataError
from ..lines import Row, align
from ..locations import display_name, open_bytes
from . import headings
from .columns import AbsentColumnError
from .formats import open_text
from .picking import Picker, RowError
from .quoting import SAMPLE_LINES
from .records import ColumnRole, Request, StandIn, Table
from .sgml import DocumentOrder

logger = logging.getLogger(__name__)


class Reader:
    """A row that can't be trusted is an error if `strict`, and otherwise None."""

    def __init__(
        self, path: Path, request: Request, strict: bool = True, order: DocumentOrder | None = None
    ) -> None:
        self._path, self._name, self._request = path, display_name(path), request
        self._strict, self._order = strict, order or DocumentOrder()
        # The names of the columns of the first row, once that has been read.
        self.chosen: list[str] = []
        self._width = 0

    def rows(self) -> Iterator[Row | None]:
        with open_bytes(self._path) as stream:
            found = open_text(stream, self._path, self._request, self._order)
            if not isinstance(found, Table):
                yield from zip(found)
                return
            rows = self._table_rows(found)
            if self._strict and self._is_ragged(found):
                rows = self._evened(rows)
            if len(self._request.roles) == 1:
                yield from rows
            else:
                sample = list(islice(rows, SAMPLE_LINES))
                # Two columns leave no room for an id, so a user who names them means them.
                if not (self._request.columns and self._width == 2):
                    self._refuse_metadata([row for row in sample if row])
                yield from chain(sample, rows)

    def _is_ragged(self, table: Table) -> bool:
        return table.is_ragged and self._request.roles[-1] is ColumnRole.REFERENCE

    def _evened(self, rows: Iterator[Row | None]) -> Iterator[Row]:
        """A row's last reference fills its gaps, which unlike a blank doesn't change BLEU."""
        with tempfile.TemporaryFile("w+", encoding="utf-8") as waiting:
            width = 0
            for row in filter(None, rows):
                width = max(width, len(row))
                print(json.dumps(row), file=waiting)
            self.chosen = self.chosen + [str(n + 1) for n in range(len(self.chosen), width)]
            waiting.seek(0)
            for texts in map(json.loads, waiting):
                yield *texts, *[StandIn(texts[-1])] * (width - len(texts))

    def _table_rows(self, table: Table) -> Iterator[Row | None]:
        picker = Picker(table, self._name, self._request)
        first: tuple[int, DataError] | None = None
        faults = gaps = 0
        # One side alone must stay in step with the other, which is read apart.
        keeps_gaps = table.is_sparse and len(self._request.roles) == 1
        for record in table.records:
            try:
                row = picker.row(record)
                self.chosen, self._width = picker.chosen, len(record.columns)
                if self._strict and len(row) != len(self.chosen) and not self._is_ragged(table):
                    raise RowError(f"{len(row)} texts, where the first row has {len(self.chosen)}")
            except (AbsentColumnError, RowError) as error:
                first, faults = first or (record.number, error), faults + 1
                if table.is_sparse:
                    gaps += keeps_gaps
                    continue
                if self._strict:
                    raise DataError(self._fault(table, *first)) from None
                if faults >= SAMPLE_LINES and not self.chosen:
                    break
                yield None
            else:
                if gaps:
                    yield from repeat(("",) * len(row), gaps)
                    gaps = 0
                yield row
        if first and not self.chosen:
            raise DataError(self._fault(table, *first))
        yield from repeat(("",) * len(self.chosen), gaps)
        if first:
            outcome = "taken as empty" if keeps_gaps else "left out"
            logger.warning(f"{self._fault(table, *first)}; {faults:,} row(s) are {outcome} in all")

    def _fault(self, table: Table, number: int, error: DataError) -> str:
        """Until some row has been read, an absent column is the whole file's fault."""
        if not isinstance(error, AbsentColumnError):
            return f"{self._name}, {table.unit} {number}: {error}"
        if not self.chosen:
            return f"{self._name}: {error}"
        return f"{self._name}, {table.unit} {number}: {error.cause}"

    def _refuse_metadata(self, sample: list[Row]) -> None:
        """However a column was chosen, ids and scores are not text to train on."""
        for name, cells in zip(self.chosen, zip(*sample, strict=False), strict=False):
            if kind := headings.kind_of_metadata(cells):
                raise DataError(
                    f"{self._name}: column {name} holds {kind}, such as {cells[0][:40]!r}; choose "
                    f"with {self._request.flag}, or give text like this as a pair of files"
                )


def read_parallel(files: Sequence[tuple[Path, Request]]) -> tuple[list[list[str]], Iterator[Row]]:
    """The names of each file's chosen columns, and rows of one text from each of them."""
    order, names = DocumentOrder(), []
    columns: list[Iterator[str]] = []
    for path, request in files:
        reader, name = Reader(path, request, order=order), display_name(path)
        rows = filter(None, reader.rows())
        first = list(islice(rows, 1))
        names.append([f"{name}:{c}" for c in reader.chosen] if len(reader.chosen) > 1 else [name])
        copies = tee(chain(first, rows), len(names[-1]))
        columns += (map(itemgetter(place), copy) for place, copy in enumerate(copies))
    return names, align(columns, list(chain(*names)))
