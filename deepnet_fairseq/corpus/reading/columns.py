"""Choosing the columns that hold a request's text."""

from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

from ...errors import DataError
from .. import languages
from . import headings
from .records import Column, ColumnRole, Request

Columns = Sequence[Column]
_NOT_TEXT = (
    ColumnRole.METADATA,
    ColumnRole.LANGUAGE_PAIR,
    ColumnRole.SOURCE_LANGUAGE,
    ColumnRole.TARGET_LANGUAGE,
)
_MOST_LISTED = 12


class ColumnError(DataError):
    """A choice that the user must make. The reader adds the file's name."""


class AbsentColumnError(ColumnError):
    """No column holds a wanted text. The `advice` is moot if other records have such a column."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause}; {advice}" if advice else cause)
        self.cause = cause


def choose(columns: Columns, cells: Sequence[Any], request: Request) -> list[int]:
    """The places of the wanted columns, in order of their roles. `cells` are one row's."""
    if not columns:
        raise AbsentColumnError("it holds no text")
    if request.columns:
        chosen = [_given(columns, wanted, request) for wanted in request.columns]
        _refuse_swap([columns[place] for place in chosen], request)
    elif any(column.name for column in columns):
        chosen = _by_heading(columns, cells, request)
    else:
        chosen = _by_order(len(columns), request)
    if len(set(chosen)) < len(chosen):
        raise ColumnError(f"one column would serve twice; {_advice(columns, request)}")
    return chosen


def label(columns: Columns, place: int) -> str:
    """How a message names a column."""
    return repr(columns[place].name) if columns[place].name else f"column {place + 1}"


def _advice(columns: Columns, request: Request) -> str:
    names = [
        f"{c.name!r} (in {c.language})"
        if c.language and c.role not in (None, ColumnRole.METADATA)
        else repr(c.name)
        for c in columns
        if c.name
    ]
    listed = ", ".join(names[:_MOST_LISTED] + ["…"] * (len(names) > _MOST_LISTED))
    return f"choose among {listed or f'its {len(columns)} columns'} with {request.flag}"


def _given(columns: Columns, wanted: str | int, request: Request) -> int:
    if isinstance(wanted, int):
        if wanted > len(columns):
            raise AbsentColumnError(
                f"it has {len(columns)} column(s), and {request.flag} asks for column {wanted}"
            )
        return wanted - 1
    names = [column.name.strip().casefold() for column in columns]
    name = wanted.casefold()
    for found in (
        [place for place, other in enumerate(names) if other == name],
        # "de" also names translation.de, and "A" the reference ref:A.
        [place for place, other in enumerate(names) if other.endswith((f".{name}", f":{name}"))],
        _in_language(columns, range(len(columns)), wanted),
    ):
        if len(found) > 1:
            raise ColumnError(f"{len(found)} columns fit {wanted!r}; {_advice(columns, request)}")
        if found:
            return found[0]
    raise AbsentColumnError(f"it has no column {wanted!r}", _advice(columns, request))


def _refuse_swap(chosen: Columns, request: Request) -> None:
    if len(request.roles) < 2 or not (request.source and request.target):
        return
    as_given, swapped = (
        [languages.closeness(code, c.language or "") for code, c in zip(pair, chosen, strict=False)]
        for pair in ((request.source, request.target), (request.target, request.source))
    )
    if all(swapped) and not any(as_given):
        raise ColumnError(
            f"{request.flag} takes {chosen[0].name!r} for {request.source} and "
            f"{chosen[1].name!r} for {request.target}; swap them"
        )


def _by_order(width: int, request: Request) -> list[int]:
    """A table without a header begins with the source and its translation."""
    if width == len(request.roles) or (request.roles[0] is ColumnRole.SOURCE and width > 1):
        return list(range(len(request.roles)))
    if width < len(request.roles):
        raise ColumnError(
            "it has one column, and a source and a target are wanted; give a table, or a pair of "
            "files as SOURCE,TARGET or as a prefix, which is their name without .LANG"
        )
    raise ColumnError(
        f"it has {width} columns and no header; choose with {request.flag}, or name it *.txt if "
        "each line is one text"
    )


def _by_heading(columns: Columns, cells: Sequence[Any], request: Request) -> list[int]:
    texts = [
        place
        for place, (column, cell) in enumerate(zip(columns, chain(cells, repeat("")), strict=False))
        if column.role not in _NOT_TEXT or (column.language and not headings.is_identifier(cell))
    ]
    found = {role: _for_role(columns, texts, role, request) for role in request.roles}
    for role, places in found.items():
        places += (
            _rivals(columns, cells, places, request)
            if places
            else _last_resort(columns, role, request)
        )
    # Headings such as sentence1 and sentence2 say no more than the order does.
    unspecific = [place for place in texts if columns[place].role is ColumnRole.TEXT]
    lacking = [role for role, places in found.items() if not places]
    if len(unspecific) == len(lacking):
        found |= {role: [place] for role, place in zip(lacking, unspecific, strict=True)}
    for role, places in found.items():
        language = request.language(role)
        what = f"the {role.value}" + (f", {language}" if language else "")
        if not places:
            raise AbsentColumnError(f"nothing is marked as {what}", _advice(columns, request))
        are_versions = len({columns[place].family for place in places}) == 1
        may_be_several = role is ColumnRole.HYPOTHESIS or (
            role is ColumnRole.REFERENCE and are_versions
        )
        if len(places) > 1 and not may_be_several:
            rivals = _advice([columns[place] for place in places], request)
            raise ColumnError(f"{len(places)} columns could be {what}; {rivals}")
    return [place for places in found.values() for place in places]


def _rivals(
    columns: Columns, cells: Sequence[Any], found: list[int], request: Request
) -> list[int]:
    """Columns that are as likely to be meant as the one found."""
    first = columns[found[0]]
    if first.name.strip().lower() == "source" and not first.language:
        # After a column "text", it may say where that text is from.
        earlier = zip(columns[: found[0]], cells, strict=False)
        return [
            place
            for place, (column, cell) in enumerate(earlier)
            if column.role is ColumnRole.TEXT and not headings.is_identifier(cell)
        ]
    if request.roles == (ColumnRole.REFERENCE,) and first.role is None:
        # Beside a column "reference", one named for the language may be a system's.
        return [
            p for p, c in enumerate(columns) if c.role is ColumnRole.REFERENCE and not c.language
        ]
    return []


def _last_resort(columns: Columns, role: ColumnRole, request: Request) -> list[int]:
    """With no rival, "output" is a pair's target, and "id" is Indonesian whatever its cell."""
    names = [column.name.strip().lower() for column in columns]
    if role is ColumnRole.REFERENCE and len(request.roles) > 1 and "output" in names:
        return [names.index("output")]
    doubtful = [place for place, column in enumerate(columns) if column.role is ColumnRole.METADATA]
    language = request.language(role) if role is not ColumnRole.HYPOTHESIS else None
    return _in_language(columns, doubtful, language) if language else []


def _for_role(columns: Columns, texts: list[int], role: ColumnRole, request: Request) -> list[int]:
    """A language outweighs a role, so a file can be read in the other direction."""
    language = request.language(role)
    outputs = [place for place in texts if columns[place].role is ColumnRole.HYPOTHESIS]
    if role is ColumnRole.HYPOTHESIS and not (outputs or request.holds_references):
        return _for_role(columns, texts, ColumnRole.REFERENCE, request)
    places = outputs if role is ColumnRole.HYPOTHESIS else [p for p in texts if p not in outputs]
    in_language = _in_language(columns, places, language) if language else []
    is_checked = languages.identify(language) is not None
    unclaimed = [place for place in places if not (is_checked and columns[place].language)]
    if language and not in_language:
        # A label such as "noisy" is no language, but can still be a heading.
        in_language = [p for p in places if columns[p].name.strip().lower() == language.lower()]
    return [p for p in in_language or unclaimed if columns[p].role is role] or in_language


def _in_language(columns: Columns, places: Sequence[int], language: str) -> list[int]:
    fits = {place: languages.closeness(language, columns[place].language or "") for place in places}
    best = max(fits.values(), default=0)
    return [place for place, fit in fits.items() if fit == best > 0]
