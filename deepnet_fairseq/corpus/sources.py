"""From what users name on the command line to rows of parallel text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

from ..errors import DataError
from . import locations
from .lines import Row, align
from .reading.reader import Reader, read_parallel
from .reading.records import ColumnRole, Request

# A source and a target language, or the one language of a language model's text.
Pair = tuple[str, ...]
# One file holds both languages. Several are a source and its translations.
Corpus = tuple[Path, ...]

_SUFFIXES = [
    kind + compression
    for kind in ("", ".txt", ".sgm", ".xml")
    for compression in ("", *locations.COMPRESSIONS)
]
_NOT_DATA = re.compile(r"(^|/)([._]|readme|licen[cs]e)", re.I)


@dataclass(frozen=True)
class Reading:
    """How to read corpora: the user's columns, and the encoding of non-Unicode text."""

    columns: tuple[str | int, ...] = ()
    encoding: str | None = None


def find_corpora(specs: Sequence[str], pair: Pair) -> list[Corpus]:
    """Each spec is a prefix, a table, SOURCE,TARGET[,...] or one of a run of such files."""
    corpora: list[Corpus] = []
    open_run = False
    for spec in specs:
        corpus = _find(spec.replace("{pair}", "-".join(pair)), pair)
        language = _language_of(corpus[0], pair) if len(corpus) == 1 else None
        if open_run and language == pair[1]:
            corpora[-1] += corpus
        else:
            corpora.append(corpus)
            open_run = language == pair[0]
    return corpora


def find_texts(specs: Sequence[str], pair: Pair) -> list[Corpus]:
    """Monolingual text in the source language. Each spec is a file, or a prefix of one."""
    texts: list[Corpus] = []
    for spec in (spec.replace("{pair}", "-".join(pair)) for spec in specs):
        if locations.is_archive(path := Path(spec)):
            texts.append(_whole_archive(path, pair[:1]))
        elif found := _by_prefix(spec, pair[0]) or ([path] if locations.exists(path) else []):
            texts += zip(found)
        else:
            raise locations.missing(path)
    return texts


def _language_of(path: Path, pair: Pair) -> str | None:
    parts = {part.rstrip("0123456789") for part in path.name.split(".")[1:]}
    named = [language for language in pair if language in parts]
    return named[0] if len(named) == 1 else None


def _find(spec: str, pair: Pair) -> Corpus:
    path = Path(spec)
    if locations.is_archive(path):
        return _whole_archive(path, pair)
    source, targets = _by_prefix(spec, pair[0]), _by_prefix(spec, pair[1])
    if source and targets:
        return (source[0], *targets)
    if locations.exists(path):
        return (path,)
    if "," in spec and not source and not targets:
        corpus = tuple(map(Path, spec.split(",")))
        for file in corpus:
            if not locations.exists(file):
                raise locations.missing(file)
        return corpus
    absent = locations.missing(Path(f"{spec}.{pair[1] if source else pair[0]}"))
    raise absent if source or targets else DataError(f"{spec} is no file or prefix: {absent}")


def _by_prefix(prefix: str, language: str) -> list[Path]:
    """PREFIX.LANG, or else the references PREFIX.LANG0, 1, ... or PREFIX.LANG.0, 1, ..."""

    def find(stem: str) -> Path | None:
        return next(filter(locations.exists, (Path(stem + end) for end in _SUFFIXES)), None)

    if single := find(f"{prefix}.{language}"):
        return [single]
    for separator, start in (("", 0), ("", 1), (".", 0), (".", 1)):
        stems = (f"{prefix}.{language}{separator}{number}" for number in count(start))
        if numbered := [path for path in takewhile(bool, map(find, stems)) if path]:
            return numbered
    return []


def _whole_archive(archive: Path, pair: Pair) -> Corpus:
    files = [archive / name for name in locations.members(archive) if not _NOT_DATA.search(name)]
    by_language = {_language_of(file, pair): file for file in files}
    if len(files) == 1:
        return (files[0],)
    if len(files) == len(pair) and set(by_language) == set(pair):
        return by_language[pair[0]], by_language[pair[1]]
    example = files[0] if files else archive / "MEMBER"
    raise DataError(f"{archive} holds {len(files)} files; name a file or prefix, as in {example}")


def read_corpus(corpus: Corpus, pair: Pair, reading: Reading, strict: bool) -> Iterator[Row | None]:
    """Rows of a source and its translations. See `Reader` for None and `strict`."""
    if len(corpus) == 1:
        both = _request((ColumnRole.SOURCE, ColumnRole.REFERENCE), pair, reading)
        return Reader(corpus[0], both, strict).rows()
    whole = Reading(encoding=reading.encoding)
    source, target = (
        _request((role,), pair, whole) for role in (ColumnRole.SOURCE, ColumnRole.REFERENCE)
    )
    return read_parallel([(corpus[0], source), *((path, target) for path in corpus[1:])])[1]


def read_text(corpus: Corpus, pair: Pair, reading: Reading, strict: bool) -> Iterator[Row | None]:
    """As `read_corpus`, for the source alone."""
    rows = Reader(corpus[0], _request((ColumnRole.SOURCE,), pair, reading), strict).rows()
    if strict:
        return align([(row[0] for row in rows if row)], [str(corpus[0])])
    return (row and row[:1] for row in rows)


def _request(roles: tuple[ColumnRole, ...], pair: Pair, reading: Reading) -> Request:
    target = pair[1] if len(pair) == 2 else None
    return Request(roles, pair[0], target, reading.columns, encoding=reading.encoding)
