"""Files of BPE merges, as subword-nmt and fastBPE write them."""

import re
from pathlib import Path

from ..errors import DataError

_HEADER = re.compile(r"#version: 0\.[12]")
# fastBPE marks the end of a word as this version of subword-nmt does, and merges alike.
_FASTBPE_HEADER = "#version: 0.2"


def read_codes(path: Path) -> list[str]:
    """The lines in subword-nmt's form: its header, if the file has or implies one, and pairs."""
    wrong = f"{path} is neither a SentencePiece model nor BPE codes"
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{wrong} in UTF-8") from None
    lines = [line.strip("\r ") for line in text.rstrip("\r\n ").split("\n")]
    header = [lines.pop(0)] if _HEADER.fullmatch(lines[0]) else []
    merges = [line.split(" ") for line in lines]
    has_counts = not header and len(merges[0]) == 3
    for number, merge in enumerate(merges, 1 + len(header)):
        if (
            len(merge) != 2 + has_counts
            or not all(merge)
            or (has_counts and not merge[2].isdigit())
        ):
            raise DataError(f"{wrong}: line {number}, {' '.join(merge)[:40]!r}, is not a merge")
    # A dictionary has two columns too.
    if not merges or not (header or "</w>" in text):
        raise DataError(f"{wrong}: it has no merge with </w>, the end of a word")
    return ([_FASTBPE_HEADER] if has_counts else header) + [" ".join(m[:2]) for m in merges]
