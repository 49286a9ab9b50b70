"""The raw text of an adopted folder's validation and test sets: the user's, or restored."""

import html
import logging
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from ..errors import DataError
from .binarize import piece_ids
from .datasets import LOST, BinarizedSet
from .fitting import SAMPLE_SENTENCES, compare, looks_tokenized
from .folder import DataFolder
from .lines import Row, align, read_lines

logger = logging.getLogger(__name__)

# Tokenisers differ in rare cases, even two of the same rules.
_TOLERANCE = 0.05


def restore(binarized: BinarizedSet, folder: DataFolder) -> list[Row]:
    columns = []
    for language, text in binarized.sides.items():
        decode = folder.segmenter(language).decode
        columns.append([decode(text.pieces(index)) for index in range(len(text))])
    return list(zip(*columns, strict=True))


def files_in(folder: Path, binarized: BinarizedSet) -> list[Path]:
    """The set's source and references that are under raw/ already, if it has all its sides."""
    source = folder / "raw" / f"{binarized.stem}.src"
    files = [source, *sorted(source.parent.glob(f"{binarized.stem}.ref*"))]
    return files if source.is_file() and len(files) >= len(binarized.sides) else []


def read_files(files: Sequence[Path]) -> list[Row]:
    return list(align([read_lines(file) for file in files], list(map(str, files))))


def checked(rows: list[Row], binarized: BinarizedSet, folder: DataFolder, force: bool) -> list[Row]:
    """Refuses other text than the set's. Returns the rows with the set's blank last ones."""
    texts = binarized.sides.values()
    missing = range(len(rows), len(binarized))
    if not rows or len(rows) > len(binarized) or any(t.pieces(i) for i in missing for t in texts):
        raise DataError(
            f"{binarized.stem} has {len(binarized):,} sentences, and its raw text {len(rows):,}; "
            "give the text that was binarised"
        )
    rows = rows + [("",) * len(rows[0])] * len(missing)
    for side, (language, text) in enumerate(binarized.sides.items()):
        segmenter, known = folder.segmenter(language), text.dictionary
        indices = text.sample(SAMPLE_SENTENCES)
        raw, stored = [rows[i][side] for i in indices], [text.pieces(i) for i in indices]
        name = f"the raw {language} text of {binarized.stem}"
        if 2 * sum("@@ " in text or text.startswith("\u2581") for text in raw) > len(raw):
            raise DataError(f"{name} is in subword pieces; give it from before tokenisation")
        alike = [
            _letters(sentence) == _letters(segmenter.decode(pieces))
            for sentence, pieces in zip(raw, stored, strict=True)
            if LOST not in pieces
        ]
        if 2 * sum(alike) < len(alike) and not force:
            raise DataError(
                f"{name} is not what was binarised: {alike.count(False):,} of {len(alike):,} "
                "sampled lines have other words; give that text in its order and with the source "
                "first, or --force"
            )
        ids = (piece_ids(known, segmenter.encode(sentence)) for sentence in raw)
        ours = [" ".join(LOST if i == known.unk() else known[i] for i in row) for row in ids]
        if looks_tokenized(raw):
            logger.warning(f"{name} seems tokenised, and scores need text that is not")
        elif (found := compare(stored, ours)).share > _TOLERANCE:
            logger.warning(
                f"{name} had another tokeniser, casing or subword model than ours, so its "
                f"translations may be worse than fairseq-generate's: {found.text}"
            )
    return rows


def _letters(sentence: str) -> str:
    """What no tokeniser, escaping or casing changes."""
    plain = unicodedata.normalize("NFKC", html.unescape(sentence)).casefold()
    return "".join(filter(str.isalnum, plain))
