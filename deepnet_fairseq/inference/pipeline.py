"""Raw text to raw text, through an engine."""

import logging
import math
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ..corpus.binarize import piece_ids
from ..corpus.workers import batched
from ..errors import DeepnetError, is_out_of_memory
from .locating import StoredModel
from .search import Decoding, Hypothesis, Languages, Sentence

logger = logging.getLogger(__name__)

# Room for the end-of-sentence token and a language tag.
_RESERVED_POSITIONS = 2


Progress = Callable[[], object]


class Translation(NamedTuple):
    """Detokenised text, with log2 of its probability over the length penalty, as in fairseq."""

    text: str
    score: float


class Found(NamedTuple):
    """A line's hypotheses, best first, for each of its parts. An empty line has no part."""

    beams: list[list[Hypothesis]]
    # Whether the best of any part reached the length cap.
    is_capped: bool

    @property
    def best_pieces(self) -> str:
        return " ".join(beam[0].pieces for beam in self.beams)


class Pipeline:
    """The one way from a model to text. It segments, splits, batches, searches and joins."""

    def __init__(self, model: StoredModel, asked: Languages, decoding: Decoding) -> None:
        self.model, self.engine, self._decoding = model, model.engine(asked, decoding), decoding
        self._source, self._target = (
            model.data.segmenter(language, decoding.tokenized) for language in self.engine.languages
        )
        self._batch_size = decoding.batch_size
        self._longest = max(1, self.engine.max_source_positions - _RESERVED_POSITIONS)
        self._translated = self._capped = self._first_capped = 0

    def translate(
        self, lines: Sequence[tuple[int, str]], nbest: int, on_progress: Progress = lambda: None
    ) -> Iterator[list[Translation]]:
        """The `nbest` translations of each numbered line, in order."""
        self._decoding.require_nbest(nbest)
        words = self.engine.source_dictionary
        ids = ((number, piece_ids(words, self._source.encode(line))) for number, line in lines)
        for (number, _), found in zip(lines, self.search(ids, nbest, on_progress), strict=True):
            self._translated += 1
            if found.is_capped:
                self._capped, self._first_capped = self._capped + 1, self._first_capped or number
            ranks = [self._joined(rank) for rank in zip(*found.beams, strict=False)]
            yield ranks or [Translation("", 0.0)] * nbest

    def search(
        self, lines: Iterable[tuple[int, list[int]]], nbest: int, on_progress: Progress
    ) -> Iterator[Found]:
        """As `translate`, from ids to pieces. All lines are batched together, by length."""
        parts_of_lines = [self._parts(ids, number) for number, ids in lines]
        parts = [part for parts in parts_of_lines for part in parts]
        found: list[list[Hypothesis]] = [[] for _ in parts]
        for index, hypotheses in self._generate(parts):
            found[index] = hypotheses[:nbest]
            on_progress()
        results = iter(found)
        for parts in parts_of_lines:
            beams = list(islice(results, len(parts)))
            caps = zip(beams, map(self.engine.length_cap, parts), strict=True)
            yield Found(beams, any(beam[0].length >= cap for beam, cap in caps))

    def warn_of_capped(self) -> None:
        """Once for all lines that were translated since the last call."""
        if self._capped:
            logger.warning(
                f"{self._capped:,} of {self._translated:,} translations reached the length cap, "
                f"first line {self._first_capped}; if they are cut and not merely repeating, raise "
                "--max-len-b"
            )
        self._translated = self._capped = self._first_capped = 0

    def _joined(self, parts: tuple[Hypothesis, ...]) -> Translation:
        texts = (self._target.decode(part.pieces) for part in parts)
        score = statistics.fmean(part.score for part in parts) / math.log(2)
        return Translation(" ".join(filter(None, texts)), score)

    def _parts(self, ids: list[int], number: int) -> list[Sentence]:
        """As many as the model's length limit needs."""
        parts = list(batched(ids, self._longest))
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
                self.engine.free_memory()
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
            return self.engine.translate(batch)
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
