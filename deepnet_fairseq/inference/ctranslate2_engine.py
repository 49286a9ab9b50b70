"""Searching with CTranslate2, on a folder from `deepnet export`."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch

from ..corpus.folder import DataFolder
from ..errors import CheckpointError, ConfigError
from ..models.config import flag
from .exported_model import CTRANSLATE2_PADDING, ExportEngine, import_ctranslate2, token_names
from .search import Decoding, Hypothesis, Languages, Sentence


class CTranslate2Engine(ExportEngine):
    def __init__(self, folder: DataFolder, asked: Languages, decoding: Decoding) -> None:
        ctranslate2 = import_ctranslate2()
        super().__init__(folder, asked, decoding)
        self._all_tags = {tag for tags in self.directions.values() for tag in chain(*tags)}
        self._sources = token_names(self.source_dictionary, CTRANSLATE2_PADDING)
        targets = self.target_dictionary
        self._targets = token_names(targets, CTRANSLATE2_PADDING)
        self._symbols = dict(zip(self._targets, targets.symbols, strict=True))
        self._set_search(decoding)
        ctranslate2.set_random_seed(decoding.fairseq_options.get("seed", 1) % 2**32)
        try:
            self._translator = ctranslate2.Translator(
                str(folder.path),
                device="cpu" if decoding.cpu else "auto",
                compute_type=decoding.precision or "default",
                intra_threads=torch.get_num_threads(),
            )
        except (RuntimeError, ValueError) as error:
            # Its parser names no file, and this one has no checksum, as users may edit it.
            culprit = folder.path / "config.json" if "json.exception" in str(error) else folder.path
            raise CheckpointError(f"cannot use {culprit}: {error}") from None

    def _set_search(self, decoding: Decoding) -> None:
        self.decoding, self.draws_by_batch = decoding, "sampling" in decoding.fairseq_options
        self._options = _ctranslate2_options(decoding, len(self.target_dictionary))

    def _source_tokens(self, sentences: list[Sentence]) -> list[list[str]]:
        return [self.tags[0] + [self._sources[i] for i in s.ids] for s in sentences]

    def _log_probabilities(
        self, sentences: list[Sentence], targets: list[list[int]]
    ) -> list[list[float]]:
        written = [self.tags[1] + [self._targets[i] for i in ids] for ids in targets]
        with _naming_cublas():
            results = self._translator.score_batch(
                self._source_tokens(sentences), written, max_input_length=0
            )
        return [result.log_probs for result in results]

    def _search(self, sentences: list[Sentence], cap: int) -> list[list[Hypothesis]]:
        with _naming_cublas():
            results = self._translator.translate_batch(
                self._source_tokens(sentences),
                [self.tags[1]] * len(sentences) if self.tags[1] else None,
                max_input_length=0,
                max_decoding_length=cap,
                return_scores=True,
                **self._options,
            )
        beams = (list(map(self._hypothesis, each.hypotheses, each.scores)) for each in results)
        # Samples from the one likeliest token are all alike, and CTranslate2 draws only one.
        is_greedy = self._options["num_hypotheses"] == 1
        return [beam * self.decoding.beam if is_greedy else beam for beam in beams]

    def _hypothesis(self, tokens: list[str], score: float) -> Hypothesis:
        pieces = " ".join(self._symbols.get(t, t) for t in tokens if t not in self._all_tags)
        return Hypothesis(pieces, score, len(tokens))


@contextmanager
def _naming_cublas() -> Iterator[None]:
    """CTranslate2 loads it only for the first batch, and of a CUDA that need not be torch's."""
    try:
        yield
    except RuntimeError as error:
        if not (missing := re.search(r"libcublas\.so\.(\d+)", str(error))):
            raise
        raise ConfigError(
            f"CTranslate2 needs {missing[0]} for the GPU; add --cpu, or install "
            f"nvidia-cublas-cu{missing[1]} and put its lib folder on LD_LIBRARY_PATH"
        ) from None


def _ctranslate2_options(decoding: Decoding, vocabulary_size: int) -> dict[str, Any]:
    """fairseq's options under CTranslate2's names. One that it lacks is refused."""
    given = dict(decoding.fairseq_options)
    given.pop("unnormalized", None)
    options = {
        "beam_size": decoding.beam,
        "num_hypotheses": decoding.beam,
        "length_penalty": decoding.penalty,
        "min_decoding_length": max(0, given.pop("min_len", 1)),
        "no_repeat_ngram_size": max(0, given.pop("no_repeat_ngram_size", 0)),
    }
    if given.get("unkpen") in (0, math.inf):
        options["disable_unk"] = given.pop("unkpen") > 0
    if given.pop("sampling", False):
        given.pop("seed", None)
        share, count = given.pop("sampling_topp", -1), given.pop("sampling_topk", -1)
        # CTranslate2 fails on a count above the number of tokens, which is no limit at all.
        is_limit = 0 < count < vocabulary_size
        options |= {
            # As in fairseq, the beam is then the number of samples.
            "beam_size": 1,
            "num_hypotheses": 1 if count == 1 else decoding.beam,
            "sampling_topk": count if is_limit else 0,
            "sampling_topp": share if 0 < share < 1 else 1,
            "sampling_temperature": given.pop("temperature", 1),
        }
    for name in given:
        limit = dict.fromkeys(("temperature", "seed"), ", except with --sampling")
        limit["unkpen"] = ", except as --unkpen inf"
        raise ConfigError(
            f"{flag(name)} is for checkpoints, and not for a CTranslate2 export"
            + limit.get(name, "")
        )
    return options
