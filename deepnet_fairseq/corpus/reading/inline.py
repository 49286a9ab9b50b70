"""A segment's text, where TMX and XLIFF put the original document's codes into elements."""

import html
import re
from typing import Any

from .elements import local_name

# These come in pairs round formatted text. The others stand alone, and may be variables.
_PAIRED = ("bpt", "ept", "it", "bx", "ex", "sc", "ec")
PLACEHOLDERS = ("ph", "x", "ut")
# Trados keeps tracked deletions in the text.
_DELETED = "x-sdl-deleted"
# Kinds of placeholder that hold no words. The first two break a line.
_BREAKING, _WORDLESS = ("lb", "pb"), ("fmt", "image", "link")
# Dropping one of these would join two words. They are HTML's, Word's, RTF's and a program's.
_BREAK = re.compile(
    r"</?(\w+:)?(br|p|div|li|tr|td|h\d|tab)\b[^<>]*>|\\(line|par|tab|e[mn]dash|[nrt])(?![a-z])",
    re.I,
)
_TAG = re.compile(r"<[^<>]*>")
# Only beside a command, or alone, is a brace RTF's and not a variable's.
_RTF = re.compile(r"\\[a-z]|^\s*([{}]|\{\s+\})\s*$")


def text_of(element: Any) -> str:
    """With the text of inline elements and variables, and without formatting."""
    parts = [element.text or ""]
    for child in element:
        if local_name(child) in (*_PAIRED, *PLACEHOLDERS, "cp"):
            parts.append(_in_place_of(child))
        elif child.get("mtype") != _DELETED:
            parts.append(text_of(child))
        parts.append(child.tail or "")
    return "".join(parts)


def is_blank(code: Any) -> bool:
    """Whether a placeholder may stand for words, and the file doesn't say for which."""
    return not (_original(code) or _is_of_kind(code, _BREAKING + _WORDLESS))


def _in_place_of(code: Any) -> str:
    # XLIFF 2 writes a control character as <cp>.
    if local_name(code) == "cp" or _is_of_kind(code, _BREAKING):
        return " "
    text = _TAG.sub("", _BREAK.sub("\n", html.unescape(_original(code))))
    has_words = local_name(code) in PLACEHOLDERS and not _is_of_kind(code, _WORDLESS)
    if has_words and not _RTF.search(text):
        return re.sub(r"\s+", " ", text)
    return " " if "\n" in text or text.isspace() else ""


def _is_of_kind(code: Any, kinds: tuple[str, ...]) -> bool:
    return any(code.get(name, "").endswith(kinds) for name in ("ctype", "type", "subType"))


def _original(code: Any) -> str:
    """In XLIFF 2, `equiv` comes last, as Angular has only the placeholder's name there."""
    if reference := code.get("dataRef"):
        for unit in code.iterancestors("{*}unit"):
            for data in unit.iterfind("{*}originalData/{*}data"):
                if data.get("id") == reference:
                    return data.text or ""
    return code.text or code.get("equiv-text") or code.get("disp") or code.get("equiv", "")
