"""Normalising a sentence, and counting its words in any script."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ufeff]")
_LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
KANA = "\u3040-\u30ff"
# Thai, Lao, Tibetan, Burmese and Khmer.
_UNSPACED_ALPHABETS = "\u0e00-\u109f\u1780-\u17ff"
_IDEOGRAPHS = re.compile(f"[{HAN}{KANA}]")
_KANA = re.compile(f"[{KANA}]")
_UNSPACED_LETTERS = re.compile(f"[{_UNSPACED_ALPHABETS}]")
_UNSPACED = re.compile(f"[{HAN}{KANA}{_UNSPACED_ALPHABETS}]+\\W?")


def normalize(sentence: str) -> str:
    """NFC, with every run of spaces and control characters as one space."""
    return " ".join(_CONTROL.sub(" ", unicodedata.normalize("NFC", sentence)).split())


def on_one_line(sentence: str) -> str:
    """The sentence unchanged, except for what some other program would take for a line's end."""
    return _LINE_BREAK.sub(" ", sentence).strip()


def starts_unspaced(text: str) -> bool:
    """Whether it begins in a script that has no spaces between words."""
    return bool(_UNSPACED.match(text))


def word_count(sentence: str) -> float:
    """Words between spaces. Without spaces, 1.5 ideographs or 5 letters count as a word."""
    if sentence.isascii() or not _UNSPACED.search(sentence):
        return len(sentence.split())
    spaced = len(_UNSPACED.sub(" ", sentence).split())
    ideographs = len(_IDEOGRAPHS.findall(sentence))
    return max(1.0, spaced + ideographs / 1.5 + len(_UNSPACED_LETTERS.findall(sentence)) / 5)


def fewest_words(sentence: str) -> float:
    """As `word_count`, for Japanese at its wordiest. One word may be ten kana, or a single one."""
    if sentence.isascii() or not (kana := len(_KANA.findall(sentence))):
        return word_count(sentence)
    ideographs = len(_IDEOGRAPHS.findall(sentence)) - kana
    return max(1.0, len(_UNSPACED.sub(" ", sentence).split()) + ideographs / 2 + kana / 5)


def base_language(code: str) -> str:
    """The code without its region, and with "zh" for "cmn", "zho" and "yue".

    It chooses the tokeniser of existing data folders, so it must never learn further spellings.
    """
    base = re.split("[-_]", code.lower())[0]
    return "zh" if base in ("cmn", "zho", "yue") else base


def own_lines(*paths: Path) -> Iterator[str]:
    """With their endings, from scratch files of ours, which are UTF-8 and need no checks."""
    for path in paths:
        with path.open(encoding="utf-8", newline="\n") as file:
            yield from file
