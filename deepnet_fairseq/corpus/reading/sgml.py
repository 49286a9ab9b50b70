"""WMT and NIST SGML, IWSLT XML and IWSLT's tagged training files.

They have bare ampersands and unquoted attributes, which XML parsers refuse or drop.
"""

import html
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest

from ...errors import DataError
from ..lines import MAX_LINE_CHARACTERS, align
from .records import Column, ColumnRole, Record, Request, Table
from .versions import Key, Versions

logger = logging.getLogger(__name__)

_ELEMENT = re.compile(
    r"<!--.*?(?P<comment_end>-->|\Z)|<(?P<tag>(?:src|ref|tst)set|doc)\b(?P<attributes>[^>]*)>"
    r"|<seg\b(?P<segment>[^>]*?)(?:/>|>(?P<text>.*?)(?P<end></seg\s*>|(?=<seg\b)|\Z))",
    re.I | re.S,
)
_ATTRIBUTE = re.compile(r"""(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_ESCAPED = re.compile(r"<!\[CDATA\[(.*?)\]\]>|&(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);", re.S)
_SETS = {
    "srcset": ColumnRole.SOURCE,
    "refset": ColumnRole.REFERENCE,
    "tstset": ColumnRole.HYPOTHESIS,
}
_TALK_TEXT = re.compile(r"<(title|description)>(.*)</\1>")
_TALK_METADATA = re.compile(r"</?(doc|url|keywords|speaker|talkid|reviewer|translator)\b[^>]*>.*")
# Between segments: IWSLT's notes on a talk, and any tag. The group is whatever else there is.
_BETWEEN = re.compile(
    r"<(url|keywords|speaker|talkid|reviewer|translator|title|description)\b[^<>]*>[^<]*</\1>"
    r"|<[/?!]?[a-z][^<>]*>|(?P<text>[^\s\ufeff])",
    re.I,
)


def talk_lines(lines: Iterable[str]) -> Iterator[str]:
    """The sentences, titles and descriptions, which is what fairseq's IWSLT14 recipe keeps."""
    for line in lines:
        if text := _TALK_TEXT.fullmatch(line.strip()):
            yield text[2]
        elif not _TALK_METADATA.fullmatch(line.strip()):
            yield line


@dataclass
class DocumentOrder:
    """That of the first of several parallel files, as the others' documents can be shuffled."""

    first: tuple[Versions, Column] | None = None

    def texts(self, versions: Versions, version: Column) -> Iterator[str]:
        """In the common order if this version has the same segments, and otherwise in its own."""
        leader, leading = self.first = self.first or (versions, version)
        number = versions.numbers[version]
        if (leader, leading) != (versions, version) and leader.has_unique_keys(leading):
            keys = zip_longest(versions.sorted_keys(version), leader.sorted_keys(leading))
            if all(own == other for own, other in keys):
                return (versions.at(key)[number] for key, _ in leader.segments(leading))
        return (text for _, text in versions.segments(version))


def read_sgml(blocks: Iterable[str], name: str, request: Request, order: DocumentOrder) -> Table:
    """A column for each version in the file, told apart by `sysid` or `refid`."""
    records = _records(blocks, name, request, order)
    return Table("SGML", records, "segment", is_ordered=False, is_usually_one_side=True)


def _records(
    blocks: Iterable[str], name: str, request: Request, order: DocumentOrder
) -> Iterator[Record]:
    versions = Versions()
    for segment in _segments(blocks, name):
        versions.add(*segment)
    if not versions.numbers:
        raise DataError(f"{name} looks like SGML or XML but has no <seg> elements")
    roles = {version.role for version in versions.numbers}
    for role in roles:
        versions.join_if_disjoint(versions.of_role(role))
    columns = tuple(versions.numbers)
    sides = [order.texts(versions, version) for version in columns]
    names = [f"{column.name} of {name}" for column in columns]
    if len(roles) == 1:
        if len(request.roles) > 1:
            raise DataError(f"{name} holds one side; give a prefix or SOURCE,TARGET for both")
        # A test set is often used in the other direction.
        columns = tuple(column._replace(role=request.roles[0]) for column in columns)
    for number, row in enumerate(align(sides, names, keeps_blank_end=True), 1):
        yield Record(number, columns, row)


def _segments(blocks: Iterable[str], name: str) -> Iterator[tuple[Column, Key, str]]:
    kind, author, document = "", "", {}
    for element in _elements(blocks, name):
        if (tag := (element["tag"] or "").lower()) == "doc":
            document = _attributes(element["attributes"])
        elif tag:
            attributes = _attributes(element["attributes"])
            kind, author = tag, attributes.get("refid") or attributes.get("sysid", "")
        elif element["segment"] is not None:
            label = ":".join(filter(None, (kind, author, document.get("sysid")))) or "seg"
            key = document.get("docid", ""), _attributes(element["segment"]).get("id", "")
            yield Column(label, _SETS.get(kind), None, kind), key, _text(element["text"] or "")


def _elements(blocks: Iterable[str], name: str) -> Iterator[re.Match[str]]:
    content, line, gaps = "", 1, _Gaps(name)
    for block in blocks:
        content += block
        done = 0
        for element in _ELEMENT.finditer(content):
            if "" in (element["end"], element["comment_end"]):
                is_cut = element.end() == len(content)
                if not is_cut or len(content) - element.start() > 2 * MAX_LINE_CHARACTERS:
                    raise _never_closed(
                        name, line + content.count("\n", 0, element.start()), element
                    )
                break
            gaps.look(content, line, done, element.start())
            gaps.note(element)
            done = element.end()
            yield element
        else:
            # A gap waits for its end, unless it is very long.
            gaps.look(content, line, done, done := max(done, len(content) - MAX_LINE_CHARACTERS))
        line += content.count("\n", 0, done)
        content = content[done:]
    if unclosed := _ELEMENT.search(content):
        raise _never_closed(name, line + content.count("\n", 0, unclosed.start()), unclosed)
    gaps.look(content, line, 0, len(content))


@dataclass
class _Gaps:
    """Text outside any <seg>. In a document it may be a title, and with none the file is prose."""

    name: str
    has_document: bool = False
    has_segment: bool = False
    has_warned: bool = False

    def note(self, element: re.Match[str]) -> None:
        self.has_document |= bool(element["tag"])
        self.has_segment |= element["segment"] is not None

    def look(self, content: str, first_line: int, start: int, end: int) -> None:
        if self.has_warned or not (self.has_document or self.has_segment):
            return
        if text := next((m for m in _BETWEEN.finditer(content, start, end) if m["text"]), None):
            line = first_line + content.count("\n", 0, text.start())
            where = f"{self.name}, line {line}: text outside <seg>"
            if not self.has_document:
                raise DataError(f"{where}, in a file that begins as SGML; tag every line, or none")
            logger.warning(f"{where} is left out, here and from here on")
            self.has_warned = True


def _never_closed(name: str, line: int, element: re.Match[str]) -> DataError:
    what = "a comment" if element["segment"] is None else "<seg>"
    return DataError(f"{name}, line {line}: {what} is never closed")


def _attributes(text: str) -> dict[str, str]:
    return {name.lower(): "".join(values) for name, *values in _ATTRIBUTE.findall(text)}


def _text(content: str) -> str:
    return _ESCAPED.sub(lambda m: html.unescape(m[0]) if m[1] is None else m[1], content)
