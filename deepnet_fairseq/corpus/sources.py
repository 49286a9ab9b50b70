"""From what users name on the command line to rows of parallel text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, takewhile
from pathlib import Path

from ..errors import DataError
from . import locations, markup
from .lines import Row, align, read_lines
from .tables import read_table

Pair = tuple[str, str]
# One file is a table. Several are a source and its translations.
Corpus = tuple[Path, ...]

_SUFFIXES = ("", ".gz", ".txt", ".txt.gz", ".sgm", ".sgm.gz", ".xml", ".xml.gz")
_NOT_DATA = re.compile(r"(^|/)([._]|readme|licen[cs]e)", re.I)


@dataclass(frozen=True)
class Reading:
    columns: tuple[int, ...] = (1, 2)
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
    if len(files) == 2 and set(by_language) == set(pair):
        return by_language[pair[0]], by_language[pair[1]]
    example = files[0] if files else archive / "MEMBER"
    raise DataError(f"{archive} holds {len(files)} files; name a file or prefix, as in {example}")


def read_corpus(corpus: Corpus, pair: Pair, reading: Reading, strict: bool) -> Iterator[Row | None]:
    """Rows of a source and its translations. See `read_table` for None and `strict`."""
    if len(corpus) == 1:
        return read_table(corpus[0], reading.columns, pair, reading.encoding, strict)
    return read_parallel(corpus, reading.encoding)


def read_parallel(paths: Sequence[Path], encoding: str | None) -> Iterator[Row]:
    """Aligned rows of plain or marked-up files. One SGML file can hold several translations."""
    sides: list[Iterable[str]] = []
    names: list[str] = []
    first_segments: list[markup.Segment] = []
    for path in paths:
        lines = read_lines(path, encoding)
        head = _through_first_text(lines)
        first_text = head[-1] if head else ""
        found: list[Iterable[str]] = [chain(head, lines)]
        if markup.is_talks(path.name, first_text):
            found = [markup.talk_lines(found[0])]
        elif markup.is_segmented(first_text):
            translations = markup.segments(found[0], str(path))
            if not sides and len(translations) > 1:
                raise DataError(f"{path} holds {len(translations)} versions of the text, not one")
            first_segments = first_segments or translations[0]
            found = [
                [text for _, text in markup.in_order_of(first_segments, translation)]
                for translation in translations
            ]
        sides += found
        names += [str(path)] * len(found)
    return align(sides, names)


def _through_first_text(lines: Iterator[str]) -> list[str]:
    head = []
    for line in lines:
        head.append(line)
        if line.strip():
            break
    return head
