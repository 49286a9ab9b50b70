"""What a column's heading says, and what its cells give away."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from .. import languages
from .records import Column, ColumnRole

_ROLES = {
    word: role
    for role, words in {
        ColumnRole.SOURCE: "source src input original",
        ColumnRole.REFERENCE: "target tgt trg reference references ref refs translation",
        ColumnRole.HYPOTHESIS: "hypothesis hyp mt prediction pred output system machine",
    }.items()
    for word in words.split()
}
_LANGUAGE_OF = {
    ColumnRole.SOURCE: ColumnRole.SOURCE_LANGUAGE,
    ColumnRole.REFERENCE: ColumnRole.TARGET_LANGUAGE,
}
_PAIR_HEADINGS = ("lp", "lang pair", "langpair", "language pair", "direction")
_FILLERS = re.compile(r"(text|txt|sent|sentence|segment|seg|string|phrase|content|col|column)s?")
_NUMBERING = re.compile(r"\d+|[a-z]")
_METADATA = re.compile(
    r"id|uid|uuid|idx|index|key|no|nr|num|number|row|line|unnamed|#|score|prob|probability"
    r"|similarity|confidence|url|uri|doc|docid|len|length|label|domain|date|split|licen[cs]e"
)
_WORD_BREAK = re.compile(r"[\s_\-.:/()\[\]]+|(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d)|(?<=\w{3})(?=lang)")
_SENTENCE_END = re.compile(r"[!?。！？]$|(?<!\bNo)(?<!\bNr)\.$")
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?%?", re.ASCII)
_IDENTIFIER = re.compile(r"(https?://|www\.)\S+|(?=\D*\d)[\w.:/#+-]*\w", re.ASCII)
_LONGEST_HEADING = 60


@lru_cache(maxsize=4096)
def column(name: str) -> Column:
    """Reads headings such as de, German text, sourceString, ref2, translation.de and doc_id."""
    # Hugging Face's column of that name holds the source too.
    heading = re.sub(r"(?i)^translation\.(?=\D)", "", name.strip())
    if heading != name.strip() and languages.parse(heading):
        return Column(name, None, heading, heading)
    if not could_be_heading(heading):
        return Column(name)
    words = [word.lower() for word in _WORD_BREAK.split(heading) if word]
    named = [word for word in words if not (_NUMBERING.fullmatch(word) and word.isascii())]
    sides = [word for word in named if word in _ROLES]
    # In "machine translation", the other word decides.
    roles = {_ROLES[word] for word in sides if word != "translation" or len(sides) == 1}
    rest = [word for word in named if word not in _ROLES and not _FILLERS.fullmatch(word)]
    role, family = next(iter(roles), None), " ".join(named)
    if len(roles) > 1:
        return Column(name)
    if not rest:
        return Column(name, role or (ColumnRole.TEXT if named else None), None, family)
    if " ".join(rest) in _PAIR_HEADINGS:
        return Column(name, ColumnRole.LANGUAGE_PAIR)
    if rest[0] in ("lang", "language", "locale") and rest[1:] in ([], ["code"]):
        return Column(name, _LANGUAGE_OF.get(role or ColumnRole.METADATA, ColumnRole.METADATA))
    if _METADATA.fullmatch(rest[-1]) and rest not in (["id", "id"], ["no", "no"], ["nb", "no"]):
        # These two may yet be Indonesian and Norwegian, which only their cells can tell.
        return Column(
            name, ColumnRole.METADATA, rest[0] if rest in (["id"], ["no"]) else None, family
        )
    for spelling in (heading, "-".join(rest), " ".join(rest)):
        if (len(rest) == len(words) or spelling != heading) and languages.parse(spelling):
            return Column(name, role, spelling, family)
    return Column(name)


def could_be_heading(cell: str) -> bool:
    """A few words that don't end as a sentence does."""
    is_short = len(cell) <= _LONGEST_HEADING and len(cell.split()) <= 4
    return is_short and not ends_a_sentence(cell)


def ends_a_sentence(cell: str) -> bool:
    return _SENTENCE_END.search(cell.strip()) is not None


def is_number(cell: Any) -> bool:
    return _NUMBER.fullmatch(str(cell).strip()) is not None


def is_identifier(cell: Any) -> bool:
    """A number, an address, or a code such as doc3-17."""
    return is_number(cell) or _IDENTIFIER.fullmatch(str(cell).strip()) is not None


def kind_of_metadata(cells: Sequence[str]) -> str | None:
    """What a column holds, if that is not sentences."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    for kind, test in {"numbers": is_number, "ids or addresses": is_identifier}.items():
        if sum(map(test, filled)) > 0.8 * len(filled):
            return kind
    return None


def are_labels(cells: Sequence[str]) -> bool:
    """Whether a column repeats a few short values, as one of domains or language codes does."""
    values = set(cells)
    is_repetitive = len(cells) > 2 and len(values) <= max(1, len(cells) // 10)
    return is_repetitive and all(map(could_be_heading, values))
