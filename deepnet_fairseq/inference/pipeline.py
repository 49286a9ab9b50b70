"""Raw text to raw text, through an engine."""

import logging
import math
import statistics
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from ..corpus.binarize import piece_ids
from ..corpus.workers import batched
from ..errors import ConfigError, DataError, DeepnetError, is_out_of_memory
from .locating import StoredModel
from .paragraphs import Paragraphs
from .search import Decoding, Hypothesis, Languages, Sentence

logger = logging.getLogger(__name__)

# Room for the end-of-sentence token and a language tag.
_RESERVED_POSITIONS = 2
# What can go wrong with a line, in the words of the warning that counts such lines.
_CAPPED = (
    "reached the length cap, first line {}; if they are cut and not merely repeating, raise "
    "--max-len-b"
)
_CUT_SHORT = (
    "are far too short for their lines of several sentences, first line {}; add --split-sentences, "
    "or split_sentences=True in Python"
)
_UNSCORED = "or their sources are over the model's length limit and score nan, first line {}"


Progress = Callable[[], object]
Result = TypeVar("Result")
# By a line's number, the `phrase_ids` that its translation must have.
Constraints = Mapping[int, tuple[list[int], ...]]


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
        self.model, self.engine = model, model.engine(asked, decoding)
        self._source, self._target = (
            model.data.segmenter(language, decoding.tokenized) for language in self.engine.languages
        )
        self._batch_size = decoding.batch_size
        self._longest = max(1, self.engine.max_source_positions - _RESERVED_POSITIONS)
        self._paragraphs = Paragraphs(
            self.engine.languages, model.data.manifest, decoding.tokenized
        )
        # The lines of this input, and of those before it.
        self._translated = self._earlier = 0
        self._faults: Counter[str] = Counter()
        self._first_lines: dict[str, int] = {}

    @contextmanager
    def searching(self, options: dict[str, Any]) -> Iterator[None]:
        """With these options of the search, until the block ends."""
        if not options:
            yield
            return
        usual = self.engine, self._batch_size
        self.engine = self.engine.with_search(self.engine.decoding.changed(options))
        self._batch_size = options.get("batch_size", self._batch_size)
        try:
            yield
        finally:
            self.engine, self._batch_size = usual

    def score(
        self, pairs: Sequence[tuple[int, str, str]], on_progress: Progress = lambda: None
    ) -> list[float]:
        """Of each numbered source's given translation, as a `Translation` of it would have."""
        engine, sources, targets, lengths = self.engine, [], [], {}
        room = engine.max_target_positions - _RESERVED_POSITIONS
        for row, (number, source, target) in enumerate(pairs):
            sources.append(Sentence(ids := self._source_ids(source)))
            targets.append(piece_ids(engine.target_dictionary, self._target.encode(target)))
            if len(ids) > self._longest or len(targets[row]) > room:
                self._note(_UNSCORED, number)
            else:
                lengths[row] = max(len(ids), len(targets[row])) + 1
        self._translated += len(pairs)

        def score(rows: list[int]) -> list[float]:
            return engine.score([sources[row] for row in rows], [targets[row] for row in rows])

        scores = [math.nan] * len(pairs)
        for row, found in self._in_batches(score, lengths):
            scores[row] = found / math.log(2)
            on_progress()
        return scores

    def translate(
        self,
        lines: Sequence[tuple[int, str]],
        nbest: int,
        on_progress: Progress = lambda: None,
        constraints: Constraints | None = None,
    ) -> Iterator[list[Translation]]:
        """The `nbest` translations of each numbered line, in order."""
        self.engine.decoding.require_nbest(nbest)
        ids = [(number, self._sentences(line)) for number, line in lines]
        results = zip(lines, ids, self.search(ids, nbest, on_progress, constraints), strict=True)
        for (number, line), (_, sentences), found in results:
            self._translated += 1
            lengths = sum(map(len, sentences)), sum(beam[0].length for beam in found.beams)
            if found.is_capped:
                self._note(_CAPPED, number)
            elif len(sentences) == 1 and self._paragraphs.has_lost_sentences(line, *lengths):
                self._note(_CUT_SHORT, number)
            ranks = [self._joined(rank) for rank in zip(*found.beams, strict=False)]
            yield ranks or [Translation("", 0.0)] * nbest

    def search(
        self,
        lines: Iterable[tuple[int, list[list[int]]]],
        nbest: int,
        on_progress: Progress,
        constraints: Constraints | None = None,
    ) -> Iterator[Found]:
        """As `translate`, from each sentence's ids to pieces. All are batched by length."""
        parts_of_lines = [
            self._constrained(self._parts(sentences, number), number, constraints or {})
            for number, sentences in lines
        ]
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

    def end_input(self) -> None:
        """Warn once for all its lines. The next input draws samples as if it followed this one."""
        for fault, count in self._faults.items():
            share = f"{count:,} of {self._translated:,} translations"
            logger.warning(f"{share} {fault.format(self._first_lines[fault])}")
        self._earlier, self._translated = self._earlier + self._translated, 0
        self._faults, self._first_lines = Counter(), {}

    def _note(self, fault: str, number: int) -> None:
        self._faults[fault] += 1
        self._first_lines.setdefault(fault, number)

    def _sentences(self, line: str) -> list[list[int]]:
        texts = self._paragraphs.split(line) if self.engine.decoding.split_sentences else [line]
        return list(map(self._source_ids, texts))

    def _source_ids(self, text: str) -> list[int]:
        return piece_ids(self.engine.source_dictionary, self._source.encode(text))

    def phrase_ids(self, texts: Sequence[str], number: int) -> tuple[list[int], ...]:
        """Of the constraints of the line `number`, without blank ones."""
        symbols, encode = self.engine.target_dictionary, self._target.encode_phrase
        phrases = {text: ids for text in texts if (ids := piece_ids(symbols, encode(text)))}
        if phrases and not self.engine.takes_constraints:
            raise ConfigError("--constraints is for checkpoints, and not for an export")
        for text, ids in phrases.items():
            if symbols.unk() in ids:
                raise DataError(f"line {number}: the model's vocabulary can't spell {text!r}")
        return tuple(phrases.values())

    def _constrained(
        self, parts: list[Sentence], number: int, given: Constraints
    ) -> list[Sentence]:
        if not (phrases := given.get(number)):
            return parts
        if len(parts) != 1:
            state = f"is translated in {len(parts)} parts" if parts else "is empty"
            raise DataError(f"line {number} {state}, so it can't have constraints")
        return [parts[0]._replace(constraints=phrases)]

    def _joined(self, parts: tuple[Hypothesis, ...]) -> Translation:
        texts = [self._target.decode(part.pieces) for part in parts]
        score = statistics.fmean(part.score for part in parts) / math.log(2)
        return Translation(self._paragraphs.join(texts), score)

    def _parts(self, sentences: list[list[int]], number: int) -> list[Sentence]:
        """As many as the model's length limit needs."""
        parts = [part for ids in sentences for part in batched(ids, self._longest)]
        if (longest := max(map(len, sentences), default=0)) > self._longest:
            logger.warning(
                f"line {number} has {longest} tokens, over the model's limit of "
                f"{self._longest}, so it is translated in {len(parts)} parts"
            )
        return [Sentence(part, (self._earlier + number, i)) for i, part in enumerate(parts)]

    def _generate(self, parts: list[Sentence]) -> Iterator[tuple[int, list[Hypothesis]]]:
        def translate(rows: list[int]) -> list[list[Hypothesis]]:
            return self.engine.translate([parts[row] for row in rows])

        # Constraints take another search, which other lines must not share.
        for wanted in (False, True):
            own = (
                (row, part) for row, part in enumerate(parts) if bool(part.constraints) == wanted
            )
            yield from self._in_batches(translate, {row: len(part.ids) + 1 for row, part in own})

    def _in_batches(
        self, compute: Callable[[list[int]], list[Result]], lengths: dict[int, int]
    ) -> Iterator[tuple[int, Result]]:
        """Each of the rows in `lengths`, with its result. Rows of like lengths go together."""
        waiting = deque(sorted(lengths, key=lengths.__getitem__))
        while waiting:
            batch = self._next_batch(waiting, lengths)
            try:
                results = compute(batch)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                results = None
            # Only outside the handler are the failed attempt's tensors released.
            if results is None:
                self._halve_batches(len(batch), lengths[batch[-1]])
                self.engine.free_memory()
                waiting.extendleft(reversed(batch))
            else:
                yield from zip(batch, results, strict=True)

    def _next_batch(self, waiting: deque[int], lengths: dict[int, int]) -> list[int]:
        """Takes at least one of the indices, which are in order of rising length."""
        batch = [waiting.popleft()]
        while waiting:
            rows, length = len(batch) + 1, lengths[waiting[0]]
            is_full = _load(rows, length) > self._batch_size
            if is_full or rows * length > (self.engine.decoding.max_tokens or math.inf):
                break
            batch.append(waiting.popleft())
        return batch

    def _halve_batches(self, rows: int, length: int) -> None:
        """After a batch of this size has run out of memory."""
        if rows == 1:
            raise DeepnetError(
                f"one sentence of {length} tokens doesn't fit in memory; lower --beam or the "
                "length cap, or use --precision bfloat16"
            )
        self._batch_size = max(1, int(_load(rows, length) / 2))
        logger.warning(
            f"{rows} sentences of up to {length} tokens ran out of memory; going on with "
            f"batches of half that size, as under --batch-size {self._batch_size}"
        )


def _load(rows: int, length: int) -> float:
    """Past 64 tokens, sentences count as several, to bound memory."""
    return rows * max(1, length / 64)
