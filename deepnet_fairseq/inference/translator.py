"""The public way to translate from Python. `deepnet translate` and `distill` open models by it."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..errors import ConfigError, DataError
from ..models.user_code import load_user_dir
from .locating import locate
from .pipeline import Pipeline, Translation
from .search import Decoding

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
            # An engine takes a switch's presence for its being on.
            fairseq_options={
                n: value for n, value in fairseq_options.items() if value is not False
            },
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

    def translate(self, sentences: Iterable[str]) -> list[str]:
        """One translation for each sentence, in order. An empty sentence gives an empty one."""
        return [best.text for (best,) in self.nbest(sentences, 1)]

    def nbest(self, sentences: Iterable[str], n: int) -> list[list[Translation]]:
        """Each sentence's `n` best translations, best first, as pairs of `text` and `score`."""
        if isinstance(sentences, str):
            raise TypeError("give a list of sentences, as in translate([sentence])")
        lines = list(enumerate(sentences, 1))
        for number, line in lines:
            if not isinstance(line, str):
                raise TypeError(f"sentence {number} is a {type(line).__name__}, and not a str")
            if found := _SURROGATE.search(line):
                raise DataError(f"sentence {number} has {found[0]!a}, which is half of a character")
        results = list(self._pipeline.translate(lines, n))
        self._pipeline.end_input()
        return results
