"""TMX and XLIFF, the formats of translators' tools."""

from collections.abc import Iterable, Iterator
from typing import Any

from .elements import elements, local_name, text_of
from .records import Column, Record, Role, Table

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# Each side's element, with the attributes that give its language in XLIFF 1.2 and 2.
_XLIFF_SIDES = {
    "source": (Role.SOURCE, "source-language", "srcLang"),
    "target": (Role.REFERENCE, "target-language", "trgLang"),
}
# In these states a target is a placeholder, often a copy of its source.
_UNTRANSLATED = ("new", "needs-translation")


def read_tmx(blocks: Iterable[str], name: str) -> Table:
    """A unit's columns are its languages."""
    records = map(_tmx_record, elements(blocks, name, ["tu"]))
    return Table("TMX", records, is_ordered=False, is_sparse=True)


def _tmx_record(unit: Any) -> Record:
    texts: dict[Column, str] = {}
    for variant in unit.iterchildren("{*}tuv"):
        language = variant.get(_XML_LANG) or variant.get("lang") or ""
        for segment in variant.iterchildren("{*}seg"):
            texts.setdefault(Column(language or "?", None, language, language), text_of(segment))
    return Record(unit.sourceline, tuple(texts), list(texts.values()))


def read_xliff(blocks: Iterable[str], name: str) -> Table:
    """XLIFF 1.2's units and XLIFF 2's segments, without suggested or placeholder translations."""
    records = _xliff_records(elements(blocks, name, ["trans-unit", "unit"]))
    return Table("XLIFF", records, is_ordered=False, is_sparse=True)


def _xliff_records(units: Iterator[Any]) -> Iterator[Record]:
    for unit in units:
        if _inherited(unit, "translate") != "no":
            segments = [unit] if local_name(unit) == "trans-unit" else unit.findall("{*}segment")
            yield from map(_xliff_record, segments)


def _xliff_record(segment: Any) -> Record:
    texts = {}
    for side in segment.iterchildren("{*}source", "{*}target"):
        role, *attributes = _XLIFF_SIDES[tag := local_name(side)]
        if side.get("state") not in _UNTRANSLATED and (text := text_of(side)).strip():
            language = side.get(_XML_LANG) or _inherited(segment, *attributes)
            name = f"{tag}:{language}" if language else tag
            texts[Column(name, Role(role), language, tag)] = text
    return Record(segment.sourceline, tuple(texts), list(texts.values()))


def _inherited(element: Any, *attributes: str) -> str | None:
    nodes = (element, *element.iterancestors())
    return next((value for node in nodes for a in attributes if (value := node.get(a))), None)
