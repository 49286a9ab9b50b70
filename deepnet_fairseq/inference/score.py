"""BLEU and chrF, through sacreBLEU."""

import json
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from ..corpus.sources import read_parallel
from ..corpus.text import HAN, KANA, base_language
from ..corpus.words import Moses
from ..errors import ConfigError, DataError
from .measuring import measure

logger = logging.getLogger(__name__)

_HYPHEN = re.compile(r"(\S)-(\S)")
_LABELS = {
    "tokenized": "tokenised BLEU",
    "compound-split": "compound-split tokenised BLEU",
}
PAPER_STYLES = tuple(_LABELS)

Corpus = Sequence[str]


@dataclass(frozen=True)
class Scoring:
    """How to score. Without `tokenize`, the language or the references' script chooses."""

    language: str | None = None
    tokenize: str | None = None
    lowercase: bool = False
    # One of PAPER_STYLES, to add the BLEU that the papers report.
    paper_style: str | None = None
    encoding: str | None = None


def score(
    systems: Sequence[Path], references: Sequence[Path], how: Scoring
) -> list[dict[str, Any]]:
    """Each system's scores. After the first system, each has a p-value against that one."""
    from sacrebleu.metrics import BLEU, CHRF

    if how.paper_style and not how.language:
        raise ConfigError("--paper-bleu needs --target-lang, for the Moses tokeniser")
    outputs, refs = _read(systems, references, how.encoding)
    tokenize = how.tokenize or _tokenizer(how.language, refs[0])
    metrics = {
        # `force` turns off a check for tokenised text that would see one chunk at a time.
        "BLEU": BLEU(how.lowercase, force=True, tokenize=tokenize),
        "chrF": CHRF(lowercase=how.lowercase),
    }
    columns = {name: measure(metric, outputs, refs) for name, metric in metrics.items()}
    if how.paper_style and how.language:
        split = how.paper_style == "compound-split"
        multi_bleu = BLEU(how.lowercase, force=True, tokenize="none", smooth_method="none")
        outputs, refs = (
            [paper_tokens(corpus, how.language, split) for corpus in corpora]
            for corpora in (outputs, refs)
        )
        note = {"note": "not comparable with sacreBLEU"}
        columns[_LABELS[how.paper_style]] = [r | note for r in measure(multi_bleu, outputs, refs)]
    return [
        {"system": str(path), "scores": {name: column[index] for name, column in columns.items()}}
        for index, path in enumerate(systems)
    ]


def describe(systems: list[dict[str, Any]], as_json: bool) -> str:
    """What `score` returned, as `deepnet score` prints it."""
    if as_json:
        return json.dumps({"systems": systems}, indent=2, ensure_ascii=False)
    lines = []
    for system in systems:
        lines.append(system["system"])
        for name, result in system["scores"].items():
            line = f"  {name} = {result['score']:.2f}"
            if "ci95" in result:
                test = "baseline" if result["p_value"] is None else f"p = {result['p_value']:.3f}"
                line += f" +/- {result['ci95']:.2f} ({test})"
            if "note" in result:
                line += f" ({result['note']})"
            lines.append(f"{line}  {result['signature']}")
    return "\n".join(lines)


def _read(
    systems: Sequence[Path], references: Sequence[Path], encoding: str | None
) -> tuple[list[Corpus], list[Corpus]]:
    columns: list[Corpus] = list(
        zip(*read_parallel([*systems, *references], encoding), strict=True)
    )
    if not columns or not any(line.strip() for ref in columns[len(systems) :] for line in ref):
        raise DataError(f"there is no text in {references[0]}")
    outputs, refs = columns[: len(systems)], columns[len(systems) :]
    if len(set(map(_is_decomposed, columns))) > 1:
        logger.warning(
            "some of these files have decomposed accents (NFD) and some don't; "
            "sacreBLEU counts the two spellings as different words"
        )
    for path, output in zip(systems, outputs, strict=True):
        # The threshold is sacreBLEU's.
        if (count := sum(line.endswith(" .") for line in output)) >= 100:
            logger.warning(
                f"{count} lines of {path} end in a tokenised period; "
                "detokenise the text, or its BLEU may be too low"
            )
    return outputs, refs


def _is_decomposed(corpus: Corpus) -> bool:
    return sum(not unicodedata.is_normalized("NFC", line) for line in corpus) > len(corpus) / 20


def _tokenizer(language: str | None, reference: Corpus) -> str:
    """sacreBLEU's own Japanese tokeniser needs MeCab, so that language is scored by character."""
    if language is None:
        characters = Counter(chain.from_iterable(reference))
        letters = {letter: count for letter, count in characters.items() if letter.isalpha()}
        kana, han = (
            sum(count for letter, count in letters.items() if re.match(f"[{script}]", letter))
            for script in (KANA, HAN)
        )
        if kana > sum(letters.values()) / 5:
            language = "ja"
        elif han > sum(letters.values()) / 3:
            language = "zh"
    return {"zh": "zh", "ja": "char"}.get(base_language(language or ""), "13a")


def paper_tokens(corpus: Corpus, language: str, split_compounds: bool) -> Corpus:
    """Moses tokens. The DLCL authors also replace Unicode punctuation and split at hyphens."""
    from sacremoses import MosesPunctNormalizer

    moses, punctuation = Moses(base_language(language)), MosesPunctNormalizer()
    plain = map(moses.join, corpus)
    if not split_compounds:
        return [moses.split(line) for line in plain]
    tokenized = (moses.split(punctuation.replace_unicode_punct(line)) for line in plain)
    return [_HYPHEN.sub(r"\1 ##AT##-##AT## \2", line) for line in tokenized]
