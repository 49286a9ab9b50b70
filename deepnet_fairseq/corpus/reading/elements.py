"""Well-formed XML as a stream of elements, with nothing fetched from outside the file."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from lxml import etree

from ...errors import DataError

# In TMX and XLIFF these hold the formatting codes of the original document, and not its text.
_CODES = ("bpt", "ept", "it", "ph", "ut")
# Trados keeps tracked deletions in the text.
_DELETED = "x-sdl-deleted"


class _NothingOutside(etree.Resolver):
    """libxml2 has more ways to load a DTD than the options that are named for it."""

    def resolve(self, _url: str, _public_id: str, context: Any) -> Any:
        return self.resolve_string("", context)


def elements(blocks: Iterable[str], name: str, tags: Collection[str]) -> Iterator[Any]:
    """Each whole element with one of `tags`, in any namespace. It lasts until the next one."""
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{tag}" for tag in tags],
        # The text is decoded already, whatever its declaration says.
        encoding="utf-8",
        resolve_entities="internal",
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    parser.resolvers.add(_NothingOutside())
    try:
        for block in blocks:
            parser.feed(block.encode())
            _refuse_unknown_entity(parser, name)
            for _, element in parser.read_events():
                yield element
                _forget(element)
        parser.close()
    except etree.XMLSyntaxError as error:
        raise DataError(f"{name} is not well-formed XML: {error.msg}") from None
    yield from (element for _, element in parser.read_events())


def _refuse_unknown_entity(parser: Any, name: str) -> None:
    """The parser would drop it without a word if the file names a DTD."""
    for entry in parser.feed_error_log:
        if "ENTITY" in entry.type_name:
            raise DataError(
                f"{name}, line {entry.line}: {entry.message}; nothing outside the file is read, "
                "so write the character itself"
            )


def _forget(element: Any) -> None:
    element.clear()
    for node in (element, *element.iterancestors()):
        while node.getprevious() is not None:
            del node.getparent()[0]


def local_name(element: Any) -> str:
    return element.tag.rpartition("}")[2]


def text_of(element: Any) -> str:
    """With the text of inline elements, but not their codes."""
    parts = [element.text or ""]
    for child in element:
        if _is_line_break(child):
            parts.append(" ")
        elif local_name(child) not in _CODES and child.get("mtype") != _DELETED:
            parts.append(text_of(child))
        parts.append(child.tail or "")
    return "".join(parts)


def _is_line_break(code: Any) -> bool:
    """Dropping it would join two words."""
    is_typed = any(code.get(name, "").endswith("lb") for name in ("ctype", "type", "subType"))
    return is_typed or (local_name(code) in _CODES and (code.text or "").lower().startswith("<br"))
