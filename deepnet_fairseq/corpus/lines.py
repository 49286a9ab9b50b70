"""The one place where bytes become lines. Only LF and CRLF end a line."""

import codecs
import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from io import BufferedIOBase
from itertools import repeat, zip_longest
from pathlib import Path

from ..errors import DataError
from .locations import open_bytes

logger = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 1_000_000
_BLOCK_BYTES = 1 << 18
# UTF-32 comes first, as its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}

Row = tuple[str, ...]


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The lines of a file, which may be compressed or inside an archive."""
    with open_bytes(path) as stream:
        yield from split_lines(decode_blocks(stream, str(path), encoding), str(path))


def split_lines(blocks: Iterable[str], name: str) -> Iterator[str]:
    """Lines without their endings."""
    number, rest = 0, ""
    for text in blocks:
        *lines, rest = (rest + text).split("\n")
        rest = rest[: MAX_LINE_CHARACTERS + 2]
        for line in lines:
            number += 1
            # Files joined with `cat` carry their byte-order marks into the middle.
            yield limited(line.lstrip("\ufeff").rstrip("\r"), name, number)
    if number == 0 and "\r" in rest.rstrip("\r"):
        raise DataError(f"{name} ends its lines with CR alone; save it with LF or CRLF")
    if rest := rest.lstrip("\ufeff"):
        yield limited(rest.rstrip("\r"), name, number + 1)


def limited(text: str, name: str, number: int) -> str:
    """Cut to the longest that a line or cell may be, with a warning."""
    if len(text) > MAX_LINE_CHARACTERS:
        logger.warning(f"{name}, line {number}: cut to {MAX_LINE_CHARACTERS:,} characters")
    return text[:MAX_LINE_CHARACTERS]


def decode_blocks(stream: BufferedIOBase, name: str, encoding: str | None = None) -> Iterator[str]:
    """Text as it arrives. `encoding` serves only if the text is not Unicode already."""
    number = 1
    try:
        for text in _decode(stream, name, encoding):
            number += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        number += error.object[: error.start].decode(error.encoding, "replace").count("\n")
        raise DataError(
            f"{name}, line {number}: not valid {error.encoding}; "
            "name the file's encoding with --encoding, such as gb18030 or cp1252"
        ) from None


def _decode(stream: BufferedIOBase, name: str, fallback: str | None) -> Iterator[str]:
    # Unlike `read`, this doesn't wait for more than a pipe holds.
    read = stream.read1
    block = read(_BLOCK_BYTES)
    encoding = next((codec for mark, codec in _MARKS.items() if block.startswith(mark)), None)
    if encoding is None and fallback is not None and "\n".encode(fallback) != b"\n":
        encoding = fallback
    if encoding is None and block.count(0) > len(block) // 8:
        raise DataError(
            f"{name}, line 1: not text, or UTF-16 without a byte-order mark; "
            "for the latter, pass --encoding utf-16-le or utf-16-be"
        )
    # ASCII reads the same in all remaining encodings, so the choice waits for other bytes.
    while encoding is None and block and block.isascii():
        yield block.decode("ascii")
        block = read(_BLOCK_BYTES)
    if encoding is None and fallback is not None:
        block += stream.readline(_BLOCK_BYTES) if not block.endswith(b"\n") else b""
        encoding = None if _is_utf8(block) else fallback
    decoder = codecs.getincrementaldecoder(encoding or "utf-8")()
    try:
        while block:
            yield decoder.decode(block)
            block = read(_BLOCK_BYTES)
        yield decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        error.encoding = encoding or "utf-8"  # Single-byte codecs all call themselves "charmap".
        raise


def _is_utf8(block: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(block, final=len(block) < _BLOCK_BYTES)
    except UnicodeDecodeError:
        return False
    return True


def align(
    sides: Sequence[Iterable[str]], names: Sequence[str], keeps_blank_end: bool = False
) -> Iterator[Row]:
    """Rows of one line from each side.

    Blank lines after the last text on any side don't count, unless `keeps_blank_end`.
    """
    lengths = [0] * len(sides)

    def counted(index: int) -> Iterator[str]:
        for line in sides[index]:
            lengths[index] += 1
            yield line

    rows = zip_longest(*map(counted, range(len(sides))))
    blank_rows = 0
    for row in rows:
        if not (keeps_blank_end or any(line and not line.isspace() for line in row)):
            blank_rows += 1
        elif None in row:
            deque(rows, maxlen=0)
            sizes = ", ".join(f"{n} has {size}" for n, size in zip(names, lengths, strict=True))
            raise DataError(f"the numbers of lines differ: {sizes}")
        else:
            yield from repeat(("",) * len(row), blank_rows)
            yield row
            blank_rows = 0
