"""How binarised text was segmented, and whether we would segment it in the same way.

Another subword model or tokeniser raises no error later on. It only translates worse.
"""

import logging
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fairseq.data import Dictionary

from ..errors import DataError
from .datasets import LOST, BinarizedText
from .folder import DataFolder
from .subwords import SubwordModel, WholeWords
from .words import Splitting

logger = logging.getLogger(__name__)

SAMPLE_SENTENCES = 1000
# Detokenising loses a little, so even the right tokeniser changes some sentences.
_TOKENIZER_TOLERANCE = 0.1
# Shares of a dictionary that the subword model can't make. The right one lacks only odd symbols.
_SUSPECT, _UNUSABLE = 0.01, 0.1
# fairseq's filler, and symbols such as <mask>, <0x0A>, __de__ and [de_DE].
_NO_TEXT = re.compile(r"madeupword\d+|<.+>|__.+__|\[.+\]")
_SENTENCE_END = re.compile(r"[^.?!。？！][.?!。？！]$")


class Difference(NamedTuple):
    """The share of a sample whose pieces we don't reproduce, and a description of it."""

    share: float
    text: str


def compare(stored: Sequence[str], ours: Sequence[str]) -> Difference:
    """Both hold sentences as pieces between spaces."""
    differing = [(a.split(), b.split()) for a, b in zip(stored, ours, strict=True) if a != b]
    if not differing:
        return Difference(0, "")
    old, new = differing[0]
    same = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(old))
    was, becomes = (" ".join(pieces[max(0, same - 2) :][:7]) for pieces in (old, new))
    return Difference(
        len(differing) / len(stored),
        f"{len(differing):,} of {len(stored):,} sampled sentences differ, such as {was!r}, which "
        f"becomes {becomes!r}",
    )


def sample_pieces(texts: Sequence[BinarizedText]) -> list[str]:
    """Of one language. A sentence with <unk> can't be segmented again, so it is left out."""
    each = -(-SAMPLE_SENTENCES // len(texts))
    found = (text.pieces(index) for text in texts for index in text.sample(each))
    return [pieces for pieces in found if pieces and LOST not in pieces]


def looks_tokenized(sentences: Sequence[str]) -> bool | None:
    """Whether final punctuation stands apart. None if no sentence has any."""
    ends = [end[0][0] == " " for text in sentences if (end := _SENTENCE_END.search(text))]
    return 2 * sum(ends) > len(ends) if ends else None


def infer_splitting(sentences: Sequence[str], model: SubwordModel) -> Splitting:
    """From sentences as the subword model saw them."""
    tokenized = looks_tokenized(sentences)
    if not (model.needs_words if tokenized is None else tokenized):
        return Splitting(splits_words=False)
    return Splitting.of_words(" ".join(sentences).split())


def ordinary_pieces(dictionary: Dictionary) -> list[str]:
    """In its order, which is that of falling frequency."""
    return [piece for piece in dictionary.symbols if not _NO_TEXT.fullmatch(piece)]


def splitting_of_pieces(pieces: list[str], model: SubwordModel) -> Splitting:
    """From a dictionary. Under SentencePiece, tokenised text shows in which period is commoner."""
    period = next((piece for piece in pieces if piece in (".", "\u2581.")), ".")
    if not model.needs_words and period == ".":
        return Splitting(splits_words=False)
    return Splitting.of_words([piece.lstrip("\u2581") for piece in pieces])


def check_dictionary(pieces: list[str], model: SubwordModel, language: str, force: bool) -> None:
    foreign = [piece for piece in pieces if not model.can_make(piece)]
    if (share := len(foreign) / max(1, len(pieces))) > _SUSPECT:
        what = "whole words" if isinstance(model, WholeWords) else "pieces of the subword model"
        problem = f"{share:.0%} of the {language} dictionary are not {what}, such as {foreign[0]!r}"
        if share > _UNUSABLE and not force:
            raise DataError(
                f"{problem}; give the --subword-model that the text was segmented with, or --force"
            )
        logger.warning(f"{problem}, so translations may be worse")


def check_language(folder: DataFolder, language: str, sample: list[str], force: bool) -> None:
    """First the subword model alone, and then the whole way from raw text."""
    if not sample:
        logger.warning(f"the subword model is unchecked for {language}: all its text has <unk>")
        return
    model, segmenter = folder.model(language), folder.segmenter(language)

    def again(decode: Callable[[str], str], encode: Callable[[str], str]) -> Difference:
        return compare(sample, [encode(decode(pieces)) for pieces in sample])

    if (found := again(model.decode, model.encode)).share:
        problem = f"the subword model does not give the {language} text's pieces: {found.text}"
        if found.share > 0.5 and not force:
            raise DataError(
                f"{problem}; give the model that the text was segmented with, or --force if that "
                "was done with dropout or a vocabulary threshold"
            )
        logger.warning(
            f"{problem}. Unless the text was segmented with dropout, translations will be worse: "
            "it had another model, or a vocabulary threshold"
        )
    elif (found := again(segmenter.decode, segmenter.encode)).share > _TOKENIZER_TOLERANCE:
        logger.warning(
            f"the {language} text had another tokeniser or casing than ours: {found.text}. For "
            "the best translations, treat their input as that text was treated"
        )
    elif not folder.manifest.lowercase:
        initials = [model.decode(pieces)[:1] for pieces in sample]
        if sum(map(str.islower, initials)) > len(initials) / 2:
            logger.warning(
                f"most {language} sentences begin in lower case; if the text was truecased or "
                "lower-cased, do the same to what you translate"
            )
