"""Warnings about a corpus: text that segmenting damages, and swapped or empty sides."""

import logging
import os
import re
from collections.abc import Sequence
from itertools import islice

from .folder import DataFolder
from .languages import script_of_language, script_of_text
from .splits import Split
from .text import normalize

logger = logging.getLogger(__name__)

_SAMPLE_ROWS = 1000
_EXAMPLE_CHARACTERS = 60


def vet_splits(splits: Sequence[Split], folder: DataFolder) -> None:
    """Each language's round trip is tried once, on its largest set."""
    tried = set()
    for split in sorted(splits, key=lambda split: -split.size):
        if split.name != "train" and not split.only_source:
            _warn_of_empty_sides(split)
        rows = list(islice(split.rows(), 0, None, -(-split.size // _SAMPLE_ROWS)))
        sides = [[normalize(row[side]) for row in rows] for side in range(len(split.languages))]
        _warn_of_swap(split, sides)
        for language, sentences in zip(split.languages, sides, strict=True):
            if language not in tried:
                tried.add(language)
                _warn_of_damage(split, language, sentences, folder)


def _warn_of_empty_sides(split: Split) -> None:
    """Only training data is cleaned, so a table's title or an untranslated row is still there."""
    rows = enumerate(split.rows(), 1)
    if lopsided := [(n, row) for n, row in rows if bool(row[0].strip()) != bool(row[1].strip())]:
        number, row = lopsided[0]
        logger.warning(
            f"{split.stem} has {len(lopsided):,} pair(s) with one side empty, which count in its "
            f"scores; the first is pair {number}, {(row[0].strip() or row[1])[:70]!r}"
        )


def _warn_of_swap(split: Split, sides: list[list[str]]) -> None:
    expected = [script_of_language(language) for language in split.languages]
    if len(set(expected) - {None}) == 2 and list(map(script_of_text, sides)) == expected[::-1]:
        logger.warning(
            f"{split.stem} seems to have its sides swapped: the {split.pair[0]} text is such as "
            f"{sides[0][0][:70]!r}; give the files, or --columns, in the other order"
        )


def _warn_of_damage(split: Split, language: str, sentences: list[str], folder: DataFolder) -> None:
    segmenter = folder.segmenter(language, split.tokenized)
    originals = [text.lower() for text in sentences] if folder.manifest.lowercase else sentences
    returned = (normalize(segmenter.decode(segmenter.encode(text))) for text in sentences)
    changed = [(old, new) for old, new in zip(originals, returned, strict=True) if old != new]
    if not changed:
        return
    old, new = _excerpts(*max(changed, key=lambda pair: _severity(*pair)))
    remedy = "; --subword sentencepiece keeps text as it is" * folder.model_type.needs_words
    logger.warning(
        f"segmenting changes {len(changed):,} of {len(sentences):,} sampled {language} sentences, "
        f"and a model will write them changed: {old!r} comes back as {new!r}{remedy}"
    )


def _severity(old: str, new: str) -> tuple[bool, int]:
    """Lost characters are worse than any number of spaces."""
    return old.replace(" ", "") != new.replace(" ", ""), abs(len(new) - len(old))


def _excerpts(old: str, new: str) -> tuple[str, str]:
    """From just before the first difference, and through the same characters of each."""
    same = len(os.path.commonprefix([old, new]))
    start = max(0, same - _EXAMPLE_CHARACTERS // 3)
    shown = old[start : start + _EXAMPLE_CHARACTERS]
    through = re.match(rf"(\s*\S){{0,{len(shown.replace(' ', ''))}}}", new[start:])
    before, after = "…" * bool(start), "…" * (start + len(shown) < len(old))
    changed = through[0] if through and after else new[start:]
    return f"{before}{shown}{after}", f"{before}{changed}{after}"
