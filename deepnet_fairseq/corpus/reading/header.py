"""Finding the header of a TSV or CSV file, if it has one."""

from collections.abc import Sequence
from dataclasses import replace

from .. import languages
from . import headings
from .columns import ColumnError, choose
from .records import ColumnRole, Request

Rows = Sequence[Sequence[str]]
# A title, a date and such may stand above it.
_LATEST_HEADER = 10


def find_header(rows: Rows, request: Request) -> int | None:
    """Its place among the first `rows` that have any text."""
    for place, row in enumerate(rows[:_LATEST_HEADER]):
        below = rows[place + 1] if place + 1 < len(rows) else row
        filled = sum(bool(cell.strip()) for cell in row)
        if filled < min(2, len(below)) or (place and filled < 2):
            continue
        if _answers(row, below, request) or _looks_like_header(row, rows[place + 1 :], request):
            return place
        if filled > 1:
            break
    late = late_header(rows, request)
    if late is None or any(_is_pair(above, len(rows[late])) for above in rows[:late]):
        return None
    return late


def late_header(rows: Rows, request: Request) -> int | None:
    """The place of an early row that names both sides, whatever stands above it."""
    early = enumerate(rows[:_LATEST_HEADER])
    return next((place for place, row in early if names_both_sides(row, request)), None)


def _is_pair(row: Sequence[str], width: int) -> bool:
    """As against a title, a comment, a label with its value, or headings over the headings."""
    cells = [cell.strip() for cell in row]
    if len(cells) != width or not all(cells) or cells[0].startswith("#") or cells[0].endswith(":"):
        return False
    return not any(map(headings.is_identifier, cells[1:]))


def names_both_sides(row: Sequence[str], request: Request) -> bool:
    """Strong enough a sign to take text for a table, or the rows above for a title."""
    both = replace(request, roles=(ColumnRole.SOURCE, ColumnRole.REFERENCE), columns=())
    is_specific = all(headings.column(cell).role is not ColumnRole.TEXT for cell in row)
    return all(map(headings.could_be_heading, row)) and is_specific and _answers(row, row, both)


def _answers(row: Sequence[str], below: Sequence[str], request: Request) -> bool:
    if not any(isinstance(column, str) for column in request.columns):
        request = replace(request, columns=())
    try:
        choose([headings.column(cell) for cell in row], below, request)
    except ColumnError:
        return False
    # "Source<TAB>La source est tarie." begins a table without a header.
    return bool(request.columns) or sum(map(headings.could_be_heading, row)) >= min(2, len(row))


def _looks_like_header(row: Sequence[str], body: Rows, request: Request) -> bool:
    """One that doesn't answer the request must still not be taken for text."""
    if len(row) < 2 or any(map(headings.ends_a_sentence, row)):
        return False
    columns = [headings.column(cell) for cell in row]
    spellings = [c.language for c in columns if c.language and c.role is not ColumnRole.METADATA]
    # Most short words are the code of some rare language, and "Hi" is that of Hindi.
    common = {
        tag.language
        for spelling in spellings
        if (tag := languages.parse(spelling)) and len(str(tag.language)) == 2
        if len(spelling) > 3 or not spelling.istitle()
    }
    if len(common) == 1 and len(set(spellings)) == len(row):
        return False  # "German" and "Deutsch" are a pair.
    wanted = [languages.identify(code) for code in (request.source, request.target)]
    if any(tag and tag.language in common for tag in wanted):
        return True
    heads_numbers = any(
        headings.kind_of_metadata([cells[place] for cells in body if len(cells) == len(row)])
        for place, cell in enumerate(row)
        if not headings.is_identifier(cell) and (cell.strip() or place == 0)
    )
    return all(map(headings.could_be_heading, row)) and (
        heads_numbers
        or len(common) > 1
        or len({column.name.lower() for column in columns if column.role}) > 1
        # What pandas writes for columns without names.
        or [cell for cell in row if cell] in (["0", "1"], ["0", "1", "2"])
    )
