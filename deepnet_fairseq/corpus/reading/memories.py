"""TMX and XLIFF, the formats of translators' tools."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from .elements import elements, local_name
from .inline import PLACEHOLDERS, is_blank, text_of
from .records import Column, ColumnRole, Record, Table

logger = logging.getLogger(__name__)

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# Each side's element, with the attributes that give its language in XLIFF 1.2 and 2.
_XLIFF_SIDES = {
    "source": (ColumnRole.SOURCE, "source-language", "srcLang"),
    "target": (ColumnRole.REFERENCE, "target-language", "trgLang"),
}
# In these states a target is a placeholder, often a copy of its source.
_UNTRANSLATED = ("new", "needs-translation")
_GETTEXT_HEADER = "x-gettext-domain-header"


def read_tmx(blocks: Iterable[str], name: str) -> Table:
    """A unit's columns are its languages."""
    records = map(_tmx_record, _units(blocks, name, "tu"))
    return Table("TMX", records, is_ordered=False, is_sparse=True)


def _units(blocks: Iterable[str], name: str, *tags: str) -> Iterator[Any]:
    placeholders, first, count = [f"{{*}}{tag}" for tag in PLACEHOLDERS], 0, 0
    for unit in elements(blocks, name, tags):
        if any(map(is_blank, unit.iter(placeholders))):
            first, count = first or unit.sourceline, count + 1
        yield unit
    if count:
        logger.warning(
            f"{name}, line {first}: a placeholder doesn't say what it stands for, so it is left "
            f"out of the text; {count:,} unit(s) have one"
        )


def _tmx_record(unit: Any) -> Record:
    texts: dict[Column, str] = {}
    for variant in unit.iterchildren("{*}tuv"):
        language = variant.get(_XML_LANG) or variant.get("lang") or ""
        for segment in variant.iterchildren("{*}seg"):
            texts.setdefault(Column(language or "?", None, language, language), text_of(segment))
    return Record(unit.sourceline, tuple(texts), list(texts.values()))


def read_xliff(blocks: Iterable[str], name: str) -> Table:
    """XLIFF 1.2's units and XLIFF 2's segments, without suggested or placeholder translations."""
    records = _xliff_records(_units(blocks, name, "trans-unit", "unit"))
    return Table("XLIFF", records, is_ordered=False, is_sparse=True)


def _xliff_records(units: Iterator[Any]) -> Iterator[Record]:
    for unit in units:
        if _inherited(unit, "translate") != "no" and unit.get("restype") != _GETTEXT_HEADER:
            yield from (_xliff_record(unit, sides) for sides in _segments(unit))


def _segments(unit: Any) -> list[dict[str, Any]]:
    """The "source" and "target" element, or None, of each of a unit's sentences."""
    if local_name(unit) == "unit":
        return [_sides(segment) for segment in unit.iterchildren("{*}segment")]
    sources, targets = (
        {mark.get("mid"): mark for mark in unit.iterfind(f"{{*}}{tag}//{{*}}mrk[@mtype='seg']")}
        for tag in ("seg-source", "target")
    )
    if not (sources and targets):
        return [_sides(unit)]
    return [{"source": mark, "target": targets.get(number)} for number, mark in sources.items()]


def _sides(segment: Any) -> dict[str, Any]:
    return {tag: segment.find(f"{{*}}{tag}") for tag in _XLIFF_SIDES}


def _xliff_record(unit: Any, sides: dict[str, Any]) -> Record:
    texts = {}
    for tag, side in sides.items():
        if side is None or (tag == "target" and _inherited(side, "state") in _UNTRANSLATED):
            continue
        if (text := text_of(side)).strip():
            role, *attributes = _XLIFF_SIDES[tag]
            language = side.get(_XML_LANG) or _inherited(unit, *attributes)
            texts[Column(f"{tag}:{language}" if language else tag, role, language, tag)] = text
    return Record(unit.sourceline, tuple(texts), list(texts.values()))


def _inherited(element: Any, *attributes: str) -> str | None:
    nodes = (element, *element.iterancestors())
    return next((value for node in nodes for a in attributes if (value := node.get(a))), None)
