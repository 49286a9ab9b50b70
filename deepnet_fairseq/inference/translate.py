"""Raw text to raw text, through an engine."""

import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from ..corpus.binarize import piece_ids
from ..corpus.folder import DataFolder
from ..corpus.workers import progress
from ..errors import DeepnetError, is_out_of_memory
from .engines import Decoding, Engine

logger = logging.getLogger(__name__)

# Room for the end-of-sentence token and a language tag.
_RESERVED_POSITIONS = 2


class Translator:
    """The one way from a model to text, for `deepnet translate`, recipes and comparisons."""

    def __init__(self, engine: Engine, data: DataFolder, decoding: Decoding) -> None:
        self._engine, self._decoding = engine, decoding
        self._source, self._target = (
            data.segmenter(language, decoding.tokenized) for language in engine.languages
        )
        self._batch_size = decoding.batch_size
        self._longest = max(1, engine.max_source_positions - _RESERVED_POSITIONS)

    def translate(self, lines: Iterable[str], window: int) -> Iterator[str]:
        """One translation for each line, in order. Each `window` of lines is sorted by length."""
        numbered = enumerate(lines, 1)
        with progress("translating") as bar:
            bar.disable = window == 1
            while block := list(islice(numbered, window)):
                parts_of_lines = [self._parts(line, number) for number, line in block]
                parts = [part for parts in parts_of_lines for part in parts]
                translated = [""] * len(parts)
                for index, text in self._generate(parts):
                    translated[index] = text
                    bar.update()
                results = iter(translated)
                for parts in parts_of_lines:
                    yield " ".join(filter(None, islice(results, len(parts))))

    def _parts(self, line: str, number: int) -> list[list[int]]:
        """The line's ids, in as many parts as the model's length limit needs: none if empty."""
        ids = piece_ids(self._engine.source_dictionary, self._source.encode(line))
        parts = [ids[start : start + self._longest] for start in range(0, len(ids), self._longest)]
        if len(parts) > 1:
            logger.warning(
                f"line {number} has {len(ids)} tokens, over the model's limit of "
                f"{self._longest}, so it is translated in {len(parts)} parts"
            )
        return parts

    def _generate(self, parts: list[list[int]]) -> Iterator[tuple[int, str]]:
        lengths = [len(part) + 1 for part in parts]
        waiting = deque(sorted(range(len(parts)), key=lengths.__getitem__))
        while waiting:
            batch = self._next_batch(waiting, lengths)
            translations = self._attempt([parts[index] for index in batch])
            if translations is None:
                self._engine.free_memory()
                waiting.extendleft(reversed(batch))
            else:
                yield from zip(batch, map(self._target.decode, translations), strict=True)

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

    def _attempt(self, batch: list[list[int]]) -> list[str] | None:
        """None if memory ran out, which halves this batch and all later ones."""
        try:
            return self._engine.translate(batch)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        length = len(batch[-1]) + 1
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
