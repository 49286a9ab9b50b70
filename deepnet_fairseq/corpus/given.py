"""A user's own subword models and dictionaries, as a data folder stores them."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq.data import Dictionary

from ..errors import ConfigError, DataError
from .codes import read_codes
from .subwords import WHOLE_WORDS, SentencePiece

# A file for each language, or one for all under None.
Files = dict[str | None, Path]

_ENTRY = re.compile(r"(.*) -?\d+( #fairseq:overwrite)?")


@dataclass(frozen=True)
class GivenModels:
    """Subword models of one kind, with their contents by language as in `Files`."""

    subword: str
    contents: dict[str | None, bytes]

    @classmethod
    def read(cls, files: Files, languages: Sequence[str]) -> "GivenModels":
        if not files:
            return cls(WHOLE_WORDS, {None: b""})
        require_languages(files, languages, "--subword-model")
        models = {language: read_model(path) for language, path in files.items()}
        if len(kinds := {kind for kind, _ in models.values()}) > 1:
            raise ConfigError("--subword-model takes SentencePiece models or BPE codes, not both")
        return cls(kinds.pop(), {language: content for language, (_, content) in models.items()})

    @property
    def joint(self) -> bool:
        return None in self.contents


def require_languages(files: Files, languages: Sequence[str], flag: str) -> None:
    if set(files) not in ({None}, set(languages)):
        wanted = " ".join(f"{language}=FILE" for language in languages)
        raise ConfigError(f"{flag} takes one FILE for all languages, or else {wanted}")


def read_model(path: Path) -> tuple[str, bytes]:
    """Its kind and its content. Codes come in subword-nmt's form, whatever wrote them."""
    content = path.read_bytes()
    # A SentencePiece model is a protocol buffer whose first field has the tag 10.
    if content.startswith(b"\n") and b"\0" in content:
        SentencePiece(path)
        return "sentencepiece", content
    return "subword-nmt", "".join(f"{line}\n" for line in read_codes(path)).encode()


def read_dictionary(path: Path) -> str:
    """Every entry in its place, without what an editor may have added around them."""
    try:
        lines = [line.rstrip() for line in path.read_text("utf-8-sig").rstrip().split("\n")]
    except UnicodeDecodeError:
        raise DataError(f"{path} is not a fairseq dictionary in UTF-8") from None
    known = set(Dictionary().symbols)
    for number, line in enumerate(lines, 1):
        if not (entry := _ENTRY.fullmatch(line)):
            raise DataError(
                f"{path}, line {number}: {line[:40]!r} is not a piece, a space and a count; give "
                "a fairseq dictionary, such as dict.en.txt"
            )
        if entry[1] in known and not entry[2]:
            raise DataError(
                f"{path}, line {number}: {entry[1]!r} has an id already, so fairseq refuses the "
                "file; remove the line, or end it with #fairseq:overwrite"
            )
        known.add(entry[1])
    return "".join(f"{line}\n" for line in lines)


def load_dictionary(path: Path) -> Dictionary:
    """Refuses a file that fairseq couldn't load, or would load with a mark in its first piece."""
    text = read_dictionary(path)
    saved = path.read_text("utf-8")
    if saved.startswith("\ufeff") or saved.count("\n") > text.count("\n"):
        raise DataError(f"{path} has a byte-order mark or blank lines; remove them for fairseq")
    return Dictionary.load(io.StringIO(text))
