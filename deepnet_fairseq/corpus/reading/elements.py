"""Well-formed XML as a stream of elements, with nothing fetched from outside the file."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from lxml import etree

from ...errors import DataError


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
        raise DataError(f"{name} is not well-formed XML: {' '.join(error.msg.split())}") from None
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
