"""The public way to translate from Python. `deepnet translate` and `distill` open models by it."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from ..errors import ConfigError, DataError
from ..models.user_code import load_user_dir
from .locating import locate
from .pipeline import Pipeline, Translation
from .search import Decoding, without_unset

_FLAT_CONSTRAINTS = "give a list of constraints for each sentence, as in [[word, word], [word]]"
# Text that was decoded with errors="surrogateescape" has these, and no tokeniser takes them.
_SURROGATE = re.compile("[\ud800-\udfff]")

AnyPath = str | os.PathLike[str]


class Translator:
    """Raw text in, detokenised text out.

    `path` is a checkpoint, a list of them for an ensemble, a run's folder or an export. `data` is
    the folder that a checkpoint was trained on, which an export and a recipe's run have with them.
    The other arguments are the flags of `deepnet translate`, with underscores. A mistake raises a
    ValueError that names the cause.
    """

    def __init__(
        self,
        path: AnyPath | Sequence[AnyPath],
        data: AnyPath | None = None,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        beam: int = Decoding.beam,
        lenpen: float = Decoding.lenpen,
        batch_size: int = Decoding.batch_size,
        max_tokens: int | None = None,
        max_len_a: float | None = None,
        max_len_b: int | None = None,
        precision: str | None = None,
        cpu: bool = False,
        already_tokenized: bool = False,
        split_sentences: bool = False,
        user_dir: AnyPath | None = None,
        **fairseq_options: Any,
    ) -> None:
        decoding = Decoding(
            beam=beam,
            lenpen=lenpen,
            batch_size=batch_size,
            cpu=cpu,
            tokenized=already_tokenized,
            split_sentences=split_sentences,
            max_tokens=max_tokens,
            max_len_a=max_len_a,
            max_len_b=max_len_b,
            precision=precision,
            fairseq_options=without_unset(fairseq_options),
        )
        if user_dir is not None:
            load_user_dir(Path(user_dir))
        paths = [path] if isinstance(path, str | os.PathLike) else path
        model = locate([Path(each) for each in paths], None if data is None else Path(data))
        if already_tokenized and not model.data.tokenizes:
            raise ConfigError(
                "--already-tokenized goes with subword-nmt; SentencePiece takes raw text"
            )
        self._pipeline = Pipeline(model, (source_lang, target_lang), decoding)

    @property
    def languages(self) -> tuple[str, str]:
        """The source's and the target's."""
        return self._pipeline.engine.languages

    def translate(
        self,
        sentences: Iterable[str],
        *,
        constraints: Iterable[Iterable[str]] | None = None,
        **search: Any,
    ) -> list[str]:
        """One translation for each sentence, in order. An empty sentence gives an empty one.

        `constraints` has, for each sentence, the words or phrases that its translation must have.
        The other arguments, such as `beam`, replace the constructor's for this call.
        """
        return [
            best.text for (best,) in self.nbest(sentences, 1, constraints=constraints, **search)
        ]

    def nbest(
        self,
        sentences: Iterable[str],
        n: int,
        *,
        constraints: Iterable[Iterable[str]] | None = None,
        **search: Any,
    ) -> list[list[Translation]]:
        """Each sentence's `n` best translations, best first, as pairs of `text` and `score`."""
        lines, phrases = list(enumerate(_texts(sentences, "sentence"), 1)), {}
        if constraints is not None:
            given = [_texts(own, "constraint", _FLAT_CONSTRAINTS) for own in constraints]
            _require_one_each(len(lines), len(given), "lists of constraints")
            phrases = {n: self._pipeline.phrase_ids(own, n) for n, own in enumerate(given, 1)}
        with self._pipeline.searching(search):
            results = list(self._pipeline.translate(lines, n, constraints=phrases))
        self._pipeline.end_input()
        return results

    def score(
        self, sentences: Iterable[str], translations: Iterable[str], *, lenpen: float | None = None
    ) -> list[float]:
        """The score of each sentence's given translation, as a plain search would give it.

        With `lenpen=0` that is log2 of its probability. A pair over the length limit has NaN.
        """
        sources, targets = _texts(sentences, "sentence"), _texts(translations, "translation")
        _require_one_each(len(sources), len(targets), "translations")
        options = {} if lenpen is None else {"lenpen": lenpen}
        with self._pipeline.searching(options):
            scores = self._pipeline.score(list(zip(count(1), sources, targets)))
        self._pipeline.end_input()
        return scores


def _texts(given: Iterable[str], kind: str, advice: str = "") -> list[str]:
    if given is None or isinstance(given, str):
        raise TypeError(advice or f"give a list of {kind}s, as in [{kind}]")
    texts = list(given)
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise TypeError(f"{kind} {number} is a {type(text).__name__}, and not a str")
        if found := _SURROGATE.search(text):
            raise DataError(f"{kind} {number} has {found[0]!a}, which is half of a character")
    return texts


def _require_one_each(sentences: int, given: int, kind: str) -> None:
    if sentences != given:
        raise DataError(f"there are {sentences} sentences, and {given} {kind}")
