"""Several versions of a set of documents, kept on disk until they can be put side by side."""

import sqlite3
import weakref
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from .records import Column, ColumnRole

# A segment's document and its number there.
Key = tuple[str, str]


class Versions:
    """A test set's source, references and system outputs, which its file gives one by one."""

    def __init__(self) -> None:
        # With no name, this is a temporary file with a small cache in memory.
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.executescript(
            """CREATE TABLE segment (version, document, id, text);
            CREATE INDEX by_key ON segment (document, id);
            CREATE INDEX by_version ON segment (version)"""
        )
        # Each version's number, in order of appearance.
        self.numbers: dict[Column, int] = {}

    def add(self, version: Column, key: Key, text: str) -> None:
        number = self.numbers.setdefault(version, len(self.numbers))
        self._database.execute("INSERT INTO segment VALUES (?, ?, ?, ?)", (number, *key, text))

    def segments(self, version: Column) -> Iterator[tuple[Key, str]]:
        """In the order in which they were added."""
        query = "SELECT document, id, text FROM segment WHERE version = ? ORDER BY rowid"
        for document, number, text in self._database.execute(query, [self.numbers[version]]):
            yield (document, number), text

    def at(self, key: Key) -> dict[int, str]:
        """The texts of one segment, by their versions' numbers."""
        query = "SELECT version, text FROM segment WHERE document = ? AND id = ?"
        return dict(self._database.execute(query, key))

    def beside(self, version: Column) -> Iterator[dict[int, str]]:
        """As `at`, for each segment of `version` in turn."""
        query = """SELECT own.rowid, other.version, other.text
            FROM segment AS own JOIN segment AS other USING (document, id)
            WHERE own.version = ? ORDER BY own.rowid, other.rowid"""
        rows = self._database.execute(query, [self.numbers[version]])
        for _, texts in groupby(rows, itemgetter(0)):
            yield {number: text for _, number, text in texts}

    def sorted_keys(self, version: Column) -> Iterator[Key]:
        query = "SELECT document, id FROM segment WHERE version = ? ORDER BY document, id"
        return self._database.execute(query, [self.numbers[version]])

    def has_unique_keys(self, version: Column) -> bool:
        query = "SELECT 1 FROM segment WHERE version = ? GROUP BY document, id HAVING count(*) > 1"
        return self._database.execute(query, [self.numbers[version]]).fetchone() is None

    def join_if_disjoint(self, versions: list[Column]) -> None:
        """Translators who shared out the documents have made one translation between them."""
        numbers = ", ".join(str(self.numbers[version]) for version in versions)
        among = f"version IN ({numbers})"
        shared = f"""SELECT 1 FROM segment WHERE {among}
            GROUP BY document, id HAVING count(DISTINCT version) > 1"""
        if len(versions) > 1 and self._database.execute(shared).fetchone() is None:
            first = self.numbers[versions[0]]
            self._database.execute(f"UPDATE segment SET version = {first} WHERE {among}")
            for version in versions[1:]:
                del self.numbers[version]

    def of_role(self, role: ColumnRole | None) -> list[Column]:
        return [version for version in self.numbers if version.role is role]
