"""Telling a file's format from its name and its first characters."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from ...errors import DataError
from ..lines import decode_blocks, split_lines
from ..locations import COMPRESSIONS, display_name
from .columns import ColumnError, choose
from .delimited import read_delimited, starts_with_header
from .memories import read_tmx, read_xliff
from .objects import json_record, read_json_lines, read_parquet
from .records import Request, Table
from .sgml import DocumentOrder, read_sgml, talk_lines
from .wmt_xml import read_wmt_xml

_HEAD_CHARACTERS = 1 << 16
# "PAR1" alone could begin a sentence.
_PARQUET = b"PAR1\x15"
_ZIP = b"PK\x03\x04"
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", re.I)
_PROLOG = re.compile(r"(\s*(<\?.*?\?>|<!--.*?-->|<!doctype[^[>]*(\[.*?\]\s*)?>))*\s*", re.I | re.S)
_ROOTS = "tmx|xliff|dataset|mteval|(?:src|ref|tst)set|doc|seg"
_DECLARATION = re.compile(rf"<(\?xml|!doctype\s+({_ROOTS}))\s", re.I)
# A tag that only begins a sentence, as a placeholder does, is followed by text and by no </seg>.
_ROOT = re.compile(
    rf"<(?:\w+:)?({_ROOTS})"
    r"(?:\s+[\w:.-]+\s*=[^>]*(?:>[ \t\r]*(?:<|\n|\Z)|\Z)|\s*>\s*<(?!\1>)|\b[^>]*>.*?</seg>)",
    re.I | re.S,
)
_SEGMENT = re.compile(r"<seg\s+id\s*=", re.I)
_TALKS = re.compile(
    r"(<doc\b[^>]*>\s*)?<url>.+</url>\s*<(keywords|speaker|talkid|title|description)>"
)
# Read as lines, their keys and times would pass for sentences, and match in any score.
_UNREAD = {
    "a gettext file; convert it to XLIFF or TMX, as `po2xliff` and `po2tmx` do": re.compile(
        r'((#.*|\r)?\n)*msg(id|ctxt) "'
    ),
    "a file of subtitles; take out their text, one on each line": re.compile(
        r"(WEBVTT\b(?s:.*?)|\d+\r?)\n[\d:,.]+ --> "
    ),
}
_XML_READERS = {"tmx": read_tmx, "xliff": read_xliff, "dataset": read_wmt_xml}
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def open_text(
    stream: io.BufferedReader, path: Path, request: Request, order: DocumentOrder
) -> Table | Iterator[str]:
    """A table, or the lines of plain text. Lines from a pipe are not held up by this."""
    name, suffix, start = display_name(path), _suffix(path), stream.peek()
    if start.startswith(_PARQUET) or suffix == ".parquet":
        return read_parquet(stream, name, request)
    if start.startswith(_ZIP):
        raise DataError(f"{name} is a spreadsheet or a zip file; save it as CSV, or name it *.zip")
    blocks = decode_blocks(stream, name, request.encoding or _declared_encoding(start))
    head = _head(blocks)
    text = head.lstrip("\ufeff \t\r\n")
    for kind, start_of_one in _UNREAD.items():
        if start_of_one.match(text):
            raise DataError(f"{name} is {kind}")
    is_named_table = suffix in (".tsv", ".csv")
    root = None if is_named_table else _ROOT.match(_after_prolog(text))
    if root and (read_xml := _XML_READERS.get(root[1].lower())):
        return read_xml(chain([text], blocks), name)
    blocks = chain([head], blocks)
    is_talks = path.name.startswith("train.tags.") or _TALKS.match(text)
    if not (is_talks or is_named_table) and (
        root or _DECLARATION.match(text) or _SEGMENT.match(text)
    ):
        return read_sgml(blocks, name, request, order)
    lines, first_line = split_lines(blocks, name), text.partition("\n")[0].rstrip()
    must_be_table = len(request.roles) > 1 or bool(request.columns)
    is_named_json = suffix in _JSON_SUFFIXES and (must_be_table or text.startswith(tuple('{["')))
    if is_named_json or _is_json(first_line, request, must_be_table):
        return read_json_lines(lines, name, request)
    if must_be_table or is_named_table or starts_with_header(first_line, request):
        return read_delimited(lines, name, suffix, request)
    return talk_lines(lines) if is_talks else lines


def _suffix(path: Path) -> str:
    is_compressed = path.suffix.lower() in COMPRESSIONS
    return (Path(path.stem) if is_compressed else path).suffix.lower()


def _declared_encoding(start: bytes) -> str | None:
    with suppress(LookupError):
        if declared := _DECLARED_ENCODING.match(start):
            return codecs.lookup(declared[1].decode()).name
    return None


def _after_prolog(text: str) -> str:
    return _PROLOG.sub("", text[:_HEAD_CHARACTERS], count=1)


def _head(blocks: Iterator[str]) -> str:
    """Through the first line, or after XML's declaration through the root's tag."""
    head = ""
    for block in blocks:
        head += block
        text = head.lstrip("\ufeff \t\r\n")
        is_enough = _ROOT.match(_after_prolog(text)) if _DECLARATION.match(text) else "\n" in head
        if is_enough or len(head) >= _HEAD_CHARACTERS:
            break
    return head


def _is_json(line: str, request: Request, must_be_table: bool) -> bool:
    """Lines of JSON can also be the very text, as in semantic parsing."""
    if not line.startswith("{") or (record := json_record(1, line, request)).fault:
        return False
    try:
        return must_be_table or bool(choose(record.columns, record.cells, request))
    except ColumnError:
        return False
