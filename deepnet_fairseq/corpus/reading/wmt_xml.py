"""WMT's XML since 2021, in which a document holds its source, references and system outputs."""

import logging
from collections.abc import Iterable, Iterator

from ...errors import DataError
from .elements import elements, local_name
from .inline import text_of
from .records import Column, ColumnRole, Record, Table
from .versions import Versions

logger = logging.getLogger(__name__)

# Each version's element, with the attribute that names its author.
_VERSIONS = {
    "src": (ColumnRole.SOURCE, ""),
    "ref": (ColumnRole.REFERENCE, "translator"),
    "hyp": (ColumnRole.HYPOTHESIS, "system"),
}


def read_wmt_xml(blocks: Iterable[str], name: str) -> Table:
    """The columns are src, ref:TRANSLATOR and hyp:SYSTEM."""
    return Table("WMT XML", _records(blocks, name), unit="segment", is_ordered=False)


def _load(blocks: Iterable[str], name: str) -> Versions:
    versions = Versions()
    for number, document in enumerate(elements(blocks, name, ["doc"])):
        for version in document.iterchildren("{*}src", "{*}ref", "{*}hyp"):
            role, attribute = _VERSIONS[tag := local_name(version)]
            author = version.get(attribute) if attribute else None
            column = Column(f"{tag}:{author}" if author else tag, role, version.get("lang"), tag)
            for place, segment in enumerate(version.iter("{*}seg"), 1):
                key = str(number), segment.get("id", str(place))
                versions.add(column, key, text_of(segment).strip())
    return versions


def _records(blocks: Iterable[str], name: str) -> Iterator[Record]:
    versions = _load(blocks, name)
    if len(sources := versions.of_role(ColumnRole.SOURCE)) != 1:
        raise DataError(f"{name} has <src> elements in {len(sources)} languages, and not in one")
    if not versions.has_unique_keys(sources[0]):
        raise DataError(f"{name} has a document in which two <seg> elements share an id")
    if len({column.language for column in versions.of_role(ColumnRole.REFERENCE)}) == 1:
        versions.join_if_disjoint(versions.of_role(ColumnRole.REFERENCE))
    references = [versions.numbers[column] for column in versions.of_role(ColumnRole.REFERENCE)]
    present: set[int] = set()
    left_out = 0
    for texts in versions.beside(sources[0]):
        if _is_scored(texts, references):
            present.update(texts)
        else:
            left_out += 1
    if left_out:
        logger.info(f"{name}: {left_out:,} segments have no reference, and are left out")
    numbers = {column: number for column, number in versions.numbers.items() if number in present}
    scored = (texts for texts in versions.beside(sources[0]) if _is_scored(texts, references))
    columns = tuple(numbers)
    for number, texts in enumerate(scored, 1):
        yield Record(number, columns, _cells(texts, numbers))


def _is_scored(texts: dict[int, str], references: list[int]) -> bool:
    """The test suites have no references, and WMT's own scores leave them out."""
    return not references or any(map(texts.get, references))


def _cells(texts: dict[int, str], numbers: dict[Column, int]) -> list[str]:
    """Another reference fills a translator's gap, which unlike a blank doesn't change BLEU."""
    cells = {column: texts.get(number, "") for column, number in numbers.items()}
    stand_ins = {c.language: text for c, text in cells.items() if c.family == "ref" and text}
    return [
        text or (stand_ins.get(column.language, "") if column.family == "ref" else "")
        for column, text in cells.items()
    ]
