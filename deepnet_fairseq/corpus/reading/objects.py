"""JSON Lines and Parquet, whose rows are objects with named and perhaps nested fields."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any

from ...errors import ConfigError, DataError
from . import headings
from .records import Column, Record, Request, Table

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_DOCUMENT = re.compile(r"[{[]|\[\s*[{[].*")
_BATCH_ROWS = 1000
_BUFFER_BYTES = 1 << 20


def read_json_lines(lines: Iterable[str], name: str, request: Request) -> Table:
    """A line is an object, or a list or string whose texts have only their order."""
    return Table("JSON Lines", _json_records(lines, name, request), is_ragged=True)


def json_record(number: int, line: str, request: Request) -> Record:
    """One line's fields, with a name such as translation.de for each nested one."""
    try:
        value = json.loads(line, strict=False)
        if _SURROGATE.search(line):
            json.dumps(value, ensure_ascii=False).encode()
        if isinstance(value, dict):
            return _record(number, value, request)
    except UnicodeEncodeError:
        return Record(number, fault="half of an escaped character, such as \\ud83d")
    except (ValueError, RecursionError) as error:
        return Record(number, fault=f"not JSON: {getattr(error, 'msg', error)}")
    cells = value if isinstance(value, list) else [value]
    if not all(isinstance(cell, str) for cell in cells):
        return Record(number, fault="neither an object nor text")
    return Record(number, (Column(),) * len(cells), cells)


def _json_records(lines: Iterable[str], name: str, request: Request) -> Iterator[Record]:
    is_first = True
    for number, line in enumerate(lines, 1):
        if not (text := line.strip()):
            continue
        record = json_record(number, text, request)
        if is_first and record.fault and _DOCUMENT.fullmatch(text):
            raise DataError(
                f"{name} is one JSON document, and not JSON Lines; write one object on each "
                "line, as `jq -c '.[]'` does for a list"
            )
        is_first = False
        yield record


def _record(number: int, row: dict[str, Any], request: Request) -> Record:
    fields = list(_flatten(row, ""))
    columns = tuple(headings.column(name) for name, _ in fields)
    # Only --columns chooses these. They come last, so that no column's number moves.
    listed = [inner for field in fields for inner in _in_list(*field)] if request.columns else []
    columns += tuple(Column(name) for name, _ in listed)
    return Record(number, columns, [value for _, value in fields + listed])


def _in_list(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The fields of the objects in a list, with names such as targets.1.text."""
    for place, item in enumerate(value if isinstance(value, list) else (), 1):
        if isinstance(item, dict):
            for field in _flatten(item, f"{name}.{place}."):
                yield field
                yield from _in_list(*field)


def _flatten(row: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list) and _are_sentences(key, value):
            yield from ((f"{prefix}{key}.{n}", text) for n, text in enumerate(value, 1))
        else:
            yield f"{prefix}{key}", value


def _are_sentences(key: str, items: list[Any]) -> bool:
    """As against one sentence's tokens."""
    if not all(isinstance(item, str) for item in items):
        return False
    return len(items) < 2 or key.lower().startswith("ref") or any(" " in item for item in items)


def read_parquet(stream: IO[bytes], name: str, request: Request) -> Table:
    """Needs the optional pyarrow."""
    return Table("Parquet", _parquet_records(stream, name, request), unit="row", is_ragged=True)


def _parquet_records(stream: IO[bytes], name: str, request: Request) -> Iterator[Record]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise ConfigError(f"{name} is Parquet, which needs `pip install pyarrow`") from None
    with ExitStack() as stack:
        # Parquet's index is at its end, so a pipe or a compressed file is copied first.
        if not stream.seekable():
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            stream = copy
        try:
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            batches = file.iter_batches(_BATCH_ROWS, use_threads=False)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
            yield from (_record(number, row, request) for number, row in enumerate(rows, 1))
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            cause = str(error).partition("\n")[0]
            raise DataError(f"{name} is truncated or damaged Parquet: {cause}") from None
