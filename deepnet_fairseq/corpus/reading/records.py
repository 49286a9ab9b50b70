"""What every format is read into, and what a command asks of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple


class ColumnRole(str, Enum):
    """What a column holds."""

    SOURCE = "source"
    REFERENCE = "target"
    HYPOTHESIS = "system output"
    # Sentences under a heading, such as "text", that says no more.
    TEXT = "text"
    # The language of a row's source, of its target, or of both, as in "de-en".
    LANGUAGE_PAIR = "language pair"
    SOURCE_LANGUAGE = "source language"
    TARGET_LANGUAGE = "target language"
    METADATA = "metadata"


class StandIn(str):
    """Another reference, repeated where a row has fewer than the rest."""


class Column(NamedTuple):
    """A heading or key, and what it says. A table without a header has no names."""

    name: str = ""
    role: ColumnRole | None = None
    language: str | None = None
    # Equal for versions of one text, such as ref1 and ref2.
    family: str = ""


class Record(NamedTuple):
    """A row, an object or a translation unit. One that can't be read has a `fault` instead."""

    number: int
    columns: tuple[Column, ...] = ()
    cells: Sequence[Any] = ()
    fault: str = ""


@dataclass(frozen=True)
class Table:
    """An open file of records."""

    format: str
    records: Iterator[Record]
    # What a record's number counts.
    unit: str = "line"
    # Whether columns have an order, so that they can be chosen by number.
    is_ordered: bool = True
    # Whether a record without a wanted language is normal, as in a translation memory.
    is_sparse: bool = False
    # Whether a file normally has a single column, whose name then tells the user nothing.
    is_usually_one_side: bool = False
    # Whether a record may have more references than another, as a list of them can.
    is_ragged: bool = False


@dataclass(frozen=True)
class Request:
    """Which text to take from a file. The last of `roles` may come in several versions."""

    roles: tuple[ColumnRole, ...]
    source: str | None = None
    target: str | None = None
    # The user's choice, by name or by number from 1, and the flag that makes it.
    columns: tuple[str | int, ...] = ()
    flag: str = "--columns"
    # For text that is not Unicode.
    encoding: str | None = None
    # Whether the file gives the references too, which then can't stand in for system outputs.
    holds_references: bool = False

    def language(self, role: ColumnRole) -> str | None:
        return self.source if role is ColumnRole.SOURCE else self.target
