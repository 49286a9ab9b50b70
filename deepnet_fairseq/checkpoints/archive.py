"""The checksums of a checkpoint's zip archive.

`python archive.py PART PARTS < FILE` prints WHOLE if that share of the members is whole. To start
quickly, it imports only the standard library.
"""

import sys
import zipfile
from typing import BinaryIO

WHOLE = b"whole"

_FOLDER_BIT = 0x10
# Small enough to stay in the processor's cache between reading and summing.
_BLOCK_BYTES = 1 << 18


def first_bad_member(file: BinaryIO, part: int = 0, parts: int = 1) -> str | None:
    """The name of a member that is not as it was saved. A broken archive raises as zipfile does."""
    with zipfile.ZipFile(file) as archive:
        # torch can be told to write zeros in place of CRCs.
        has_crcs = any(member.CRC for member in archive.infolist())
        for member in sorted(archive.infolist(), key=lambda m: m.file_size)[part::parts]:
            # No CRC covers this bit, and torch fills a folder's tensor with stray memory.
            is_false_folder = member.external_attr & _FOLDER_BIT and member.file_size
            if is_false_folder or (has_crcs and not _is_whole(archive, member)):
                return member.filename
    return None


def _is_whole(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    try:
        with archive.open(member) as content:
            while content.read(_BLOCK_BYTES):
                pass
    except zipfile.BadZipFile:
        return False
    return True


if __name__ == "__main__":
    if first_bad_member(sys.stdin.buffer, *map(int, sys.argv[1:])) is None:
        sys.stdout.buffer.write(WHOLE)
