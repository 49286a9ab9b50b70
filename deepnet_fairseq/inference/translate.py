"""Raw text to raw text, through an engine."""

import logging
import math
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from ..corpus.binarize import piece_ids
from ..corpus.folder import DataFolder
from ..errors import DeepnetError, is_out_of_memory
from .search import Engine, Hypothesis, Sentence

logger = logging.getLogger(__name__)

# Room for the end-of-sentence token and a language tag.
_RESERVED_POSITIONS = 2


class Translation(NamedTuple):
    """Detokenised text, with its hypothesis's score."""

    text: str
    score: float


class Translator:
    """The one way from a model to text, for `deepnet translate`, recipes and comparisons."""

    def __init__(self, engine: Engine, data: DataFolder, nbest: int = 1) -> None:
        self._engine, self._decoding, self._nbest = engine, engine.decoding, nbest
        self._source, self._target = (
            data.segmenter(language, self._decoding.tokenized) for language in engine.languages
        )
        self._batch_size = self._decoding.batch_size
        self._longest = max(1, engine.max_source_positions - _RESERVED_POSITIONS)
        # The lines whose best translation reached the length cap.
        self.capped: list[int] = []

    def translate(
        self, lines: Iterable[tuple[int, str]], on_progress: Callable[[], object] = lambda: None
    ) -> Iterator[list[Translation]]:
        """The best translations of each numbered line, in order. All are batched by length."""
        parts_of_lines = [self._parts(line, number) for number, line in lines]
        parts = [part for parts in parts_of_lines for part in parts]
        found: list[list[Hypothesis]] = [[] for _ in parts]
        for index, hypotheses in self._generate(parts):
            found[index] = hypotheses[: self._nbest]
            on_progress()
        results = iter(found)
        for parts in parts_of_lines:
            beams = list(islice(results, len(parts)))
            caps = map(self._engine.length_cap, parts)
            if any(beam[0].length >= cap for beam, cap in zip(beams, caps, strict=True)):
                self.capped.append(parts[0].place[0])
            ranks = [self._joined(rank) for rank in zip(*beams, strict=False)]
            yield ranks or [Translation("", 0.0)] * self._nbest

    def _joined(self, parts: tuple[Hypothesis, ...]) -> Translation:
        texts = (self._target.decode(part.pieces) for part in parts)
        return Translation(" ".join(filter(None, texts)), statistics.fmean(p.score for p in parts))

    def _parts(self, line: str, number: int) -> list[Sentence]:
        """The line's ids, in as many parts as the model's length limit needs: none if empty."""
        ids = piece_ids(self._engine.source_dictionary, self._source.encode(line))
        parts = [ids[start : start + self._longest] for start in range(0, len(ids), self._longest)]
        if len(parts) > 1:
            logger.warning(
                f"line {number} has {len(ids)} tokens, over the model's limit of "
                f"{self._longest}, so it is translated in {len(parts)} parts"
            )
        return [Sentence(part, (number, index)) for index, part in enumerate(parts)]

    def _generate(self, parts: list[Sentence]) -> Iterator[tuple[int, list[Hypothesis]]]:
        lengths = [len(part.ids) + 1 for part in parts]
        waiting = deque(sorted(range(len(parts)), key=lengths.__getitem__))
        while waiting:
            batch = self._next_batch(waiting, lengths)
            translations = self._attempt([parts[index] for index in batch])
            if translations is None:
                self._engine.free_memory()
                waiting.extendleft(reversed(batch))
            else:
                yield from zip(batch, translations, strict=True)

    def _next_batch(self, waiting: deque[int], lengths: list[int]) -> list[int]:
        """Takes at least one of the indices, which are in order of rising length."""
        batch = [waiting.popleft()]
        while waiting:
            rows, length = len(batch) + 1, lengths[waiting[0]]
            is_full = _load(rows, length) > self._batch_size
            if is_full or rows * length > (self._decoding.max_tokens or math.inf):
                break
            batch.append(waiting.popleft())
        return batch

    def _attempt(self, batch: list[Sentence]) -> list[list[Hypothesis]] | None:
        """None if memory ran out, which halves this batch and all later ones."""
        try:
            return self._engine.translate(batch)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        length = len(batch[-1].ids) + 1
        if len(batch) == 1:
            raise DeepnetError(
                f"one sentence of {length} tokens doesn't fit in memory; lower --beam or the "
                "length cap, or use --precision bfloat16"
            )
        self._batch_size = max(1, int(_load(len(batch), length) / 2))
        logger.warning(
            f"{len(batch)} sentences of up to {length} tokens ran out of memory; going on with "
            f"batches of half that size, as under --batch-size {self._batch_size}"
        )
        return None


def _load(rows: int, length: int) -> float:
    """Past 64 tokens, sentences count as several, to bound memory."""
    return rows * max(1, length / 64)
