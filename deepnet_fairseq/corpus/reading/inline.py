"""A segment's text, where TMX and XLIFF put the original document's codes into elements."""

import re
from typing import Any

from .elements import local_name

# These come in pairs round formatted text. The others stand alone, and may be variables.
_PAIRED = ("bpt", "ept", "it", "bx", "ex", "sc", "ec")
PLACEHOLDERS = ("ph", "x", "ut")
# Trados keeps tracked deletions in the text.
_DELETED = "x-sdl-deleted"
_SPACE = re.compile(r"(\s|\\[nrt]|\\(line|par|tab)\b|&nbsp;|&#(9|10|13|160);|<br\b[^>]*>)+", re.I)
# The start of a tag, perhaps escaped twice, and RTF's commands and braces.
_FORMATTING = re.compile(r"\s*(<|&lt;|\{?\\[a-z*]|\}\s*$)")


def text_of(element: Any) -> str:
    """With the text of inline elements and variables, and without formatting."""
    parts = [element.text or ""]
    for child in element:
        if local_name(child) in (*_PAIRED, *PLACEHOLDERS):
            parts.append(_in_place_of(child))
        elif child.get("mtype") != _DELETED:
            parts.append(text_of(child))
        parts.append(child.tail or "")
    return "".join(parts)


def is_blank(code: Any) -> bool:
    """Whether the file says neither what a placeholder stands for nor of what kind it is."""
    return not (_original(code) or _kind(code))


def _in_place_of(code: Any) -> str:
    original = _original(code)
    # Dropping a line break or a TAB would join two words.
    if _kind(code).endswith("lb") or _SPACE.fullmatch(original):
        return " "
    return "" if local_name(code) not in PLACEHOLDERS or _FORMATTING.match(original) else original


def _kind(code: Any) -> str:
    return code.get("subType") or code.get("ctype") or code.get("type", "")


def _original(code: Any) -> str:
    """In XLIFF 2, `equiv` comes last, as Angular has only the placeholder's name there."""
    if reference := code.get("dataRef"):
        for unit in code.iterancestors("{*}unit"):
            for data in unit.iterfind("{*}originalData/{*}data"):
                if data.get("id") == reference:
                    return data.text or ""
    return code.text or code.get("equiv-text") or code.get("disp") or code.get("equiv", "")
