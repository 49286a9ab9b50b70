"""BLEU, chrF, chrF++ and TER, through sacreBLEU."""

import json
import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..corpus import languages
from ..corpus.locations import STANDARD_INPUT
from ..corpus.reading.reader import read_parallel
from ..corpus.reading.records import ColumnRole, Request, StandIn
from ..corpus.words import Moses, Splitting
from ..errors import ConfigError, DataError
from .measuring import Corpus, measure, p_values

logger = logging.getLogger(__name__)

_HYPHEN = re.compile(r"(\S)-(\S)")
_LABELS = {
    "tokenized": "tokenised BLEU",
    "compound-split": "compound-split tokenised BLEU",
}
PAPER_STYLES = tuple(_LABELS)
METRICS = {"bleu": "BLEU", "chrf": "chrF", "chrf++": "chrF++", "ter": "TER"}
# The scripts without spaces between words. sacreBLEU's own tokeniser for Japanese needs MeCab.
_TOKENIZERS = {"Hani": "zh"} | dict.fromkeys(
    ("Jpan", "Thai", "Laoo", "Khmr", "Mymr", "Tibt", "Yiii", "Java", "Bali", "Lana", "Talu"), "char"
)


@dataclass(frozen=True)
class Scoring:
    """How to score. Without `tokenize`, the language or the references' script chooses."""

    language: str | None = None
    tokenize: str | None = None
    lowercase: bool = False
    # One of PAPER_STYLES, to add the BLEU that the papers report.
    paper_style: str | None = None
    encoding: str | None = None
    metrics: Sequence[str] = ("bleu", "chrf")
    # The user's choice of columns in the references' tables, and in the systems'.
    columns: tuple[str | int, ...] = ()
    system_columns: tuple[str | int, ...] = ()

    def __post_init__(self) -> None:
        if self.paper_style and not self.language:
            raise ConfigError("--paper-bleu needs --target-lang, for the Moses tokeniser")
        if self.tokenize and "bleu" not in self.metrics:
            raise ConfigError("--tokenize is for BLEU, which --metrics leaves out")


def score(
    systems: Sequence[Path], references: Sequence[Path], how: Scoring
) -> list[dict[str, Any]]:
    """Each system's scores. After the first system, each has a p-value against that one."""
    names, outputs, refs = _read(systems, references, how)
    script = _script(how, refs[0])
    columns = {
        label: _measure(metric, script, how, outputs, refs)
        for metric, label in METRICS.items()
        if metric in how.metrics
    }
    if how.paper_style:
        columns[_LABELS[how.paper_style]] = _paper_bleu(how, outputs, refs)
    return [
        {"system": system, "scores": {name: column[index] for name, column in columns.items()}}
        for index, system in enumerate(names)
    ]


def paired_test(
    systems: Sequence[Sequence[Path]], references: Sequence[Path], how: Scoring
) -> list[dict[str, float]]:
    """By metric, each later system's p-value against the first. Each has a file for each seed."""
    _, outputs, refs = _read(list(chain(*systems)), references, how)
    remaining, script = iter(outputs), _script(how, refs[0])
    groups = [list(islice(remaining, len(files))) for files in systems]
    columns = [p_values(_ngram_metric(name, script, how), groups, refs) for name in how.metrics]
    return [dict(zip(how.metrics, row, strict=True)) for row in zip(*columns, strict=True)]


def _script(how: Scoring, reference: Corpus) -> str:
    """That of the language if it is one that we know, and otherwise that of the text."""
    named, found = languages.script_of_language(how.language), languages.script_of_text(reference)
    if named and named not in _TOKENIZERS and found in _TOKENIZERS and not how.tokenize:
        logger.warning(
            f"the references are in a script without spaces, unlike --target-lang {how.language}; "
            "their BLEU will be too low unless you leave that flag out"
        )
    return named or found or ""


def _ngram_metric(name: str, script: str, how: Scoring) -> Any:
    from sacrebleu.metrics import BLEU, CHRF

    if name == "bleu":
        # `force` turns off a check for tokenised text that would see one chunk at a time.
        return BLEU(
            how.lowercase, force=True, tokenize=how.tokenize or _TOKENIZERS.get(script, "13a")
        )
    return CHRF(word_order=2 if name == "chrf++" else 0, lowercase=how.lowercase)


def _measure(
    metric: str, script: str, how: Scoring, outputs: list[Corpus], refs: list[Corpus]
) -> list[dict[str, Any]]:
    from sacrebleu.metrics import TER

    if metric != "ter":
        return measure(_ngram_metric(metric, script, how), outputs, refs)
    is_asian = script in ("Hani", "Jpan")
    ter = TER(normalized=is_asian, asian_support=is_asian)
    # TER's own tokeniser would take each Thai sentence for one word.
    is_spelled = script in _TOKENIZERS and not is_asian
    spell: Any = " ".join if is_spelled else str
    # A repeated reference would count twice in the mean of their lengths.
    real: list[Any] = [[None if isinstance(t, StandIn) else spell(t) for t in ref] for ref in refs]
    results = measure(ter, [list(map(spell, output)) for output in outputs], real)
    return [result | {"note": "on characters"} if is_spelled else result for result in results]


def _paper_bleu(how: Scoring, outputs: list[Corpus], refs: list[Corpus]) -> list[dict[str, Any]]:
    from sacrebleu.metrics import BLEU

    language, split = str(how.language), how.paper_style == "compound-split"
    multi_bleu = BLEU(how.lowercase, force=True, tokenize="none", smooth_method="none")
    outputs, refs = (
        [paper_tokens(corpus, language, split) for corpus in corpora] for corpora in (outputs, refs)
    )
    note = {"note": "not comparable with sacreBLEU"}
    return [result | note for result in measure(multi_bleu, outputs, refs)]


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
    systems: Sequence[Path], references: Sequence[Path], how: Scoring
) -> tuple[list[str], list[Corpus], list[Corpus]]:
    """The systems' names, their outputs and the references. A file can hold several."""
    if [*systems, *references].count(STANDARD_INPUT) > 1:
        raise ConfigError("only one of the files can be -, for standard input")
    of_references = Request(
        (ColumnRole.REFERENCE,), None, how.language, how.columns, encoding=how.encoding
    )
    of_systems = replace(
        of_references,
        roles=(ColumnRole.HYPOTHESIS,),
        columns=how.system_columns,
        flag="--hyp-columns",
    )
    own = {path.resolve() for path in references}
    by_file, rows = read_parallel(
        [(path, replace(of_systems, holds_references=path.resolve() in own)) for path in systems]
        + [(path, of_references) for path in references]
    )
    names = list(chain(*by_file[: len(systems)]))
    columns: list[Corpus] = list(zip(*rows, strict=True))
    outputs, refs = columns[: len(names)], columns[len(names) :]
    if not any(line.strip() for ref in refs for line in ref):
        raise DataError(f"there is no text in {references[0]}")
    if len(set(map(_is_decomposed, columns))) > 1:
        logger.warning(
            "some of these files have decomposed accents (NFD) and some don't; "
            "sacreBLEU counts the two spellings as different words"
        )
    for name, output in zip(names, outputs, strict=True):
        # The threshold is sacreBLEU's.
        if how.tokenize != "none" and (count := sum(line.endswith(" .") for line in output)) >= 100:
            logger.warning(
                f"{count} lines of {name} end in a tokenised period; "
                "detokenise the text, or its BLEU may be too low"
            )
    return names, outputs, refs


def _is_decomposed(corpus: Corpus) -> bool:
    return sum(not unicodedata.is_normalized("NFC", line) for line in corpus) > len(corpus) / 20


def paper_tokens(corpus: Corpus, language: str, split_compounds: bool) -> Corpus:
    """Moses tokens. The DLCL authors also replace Unicode punctuation and split at hyphens."""
    from sacremoses import MosesPunctNormalizer

    known = languages.identify(language)
    moses = Moses(str(known.language) if known else language, Splitting())
    punctuation = MosesPunctNormalizer()
    plain = map(moses.join, corpus)
    if not split_compounds:
        return [moses.split(line) for line in plain]
    tokenized = (moses.split(punctuation.replace_unicode_punct(line)) for line in plain)
    return [_HYPHEN.sub(r"\1 ##AT##-##AT## \2", line) for line in tokenized]
