"""What a search is asked for and gives back, whichever engine runs it."""

import copy
import logging
import math
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from fairseq.data import Dictionary
from fairseq.dataclass.configs import GenerationConfig

from ..errors import ConfigError
from ..models.config import flag

logger = logging.getLogger(__name__)

Languages = tuple[str | None, str | None]

PRECISIONS = ("float32", "bfloat16", "float16", "int8")
# The further options that are taken from fairseq-generate, with their types.
FAIRSEQ_OPTIONS: dict[str, type] = {
    name: kind
    for kind, names in {
        float: "unkpen temperature sampling_topp diverse_beam_strength diversity_rate",
        int: "min_len no_repeat_ngram_size sampling_topk diverse_beam_groups seed",
        bool: "unnormalized match_source_len sampling retain_dropout fp16",
        list: "retain_dropout_modules",
        dict: "model_overrides",
    }.items()
    for name in names.split()
}
# What one call can change, as the rest is settled when a model is opened.
_OWN_SEARCH = "beam lenpen batch_size max_tokens max_len_a max_len_b split_sentences"
_OF_THE_MODEL = """seed fp16 model_overrides retain_dropout retain_dropout_modules precision cpu
    already_tokenized source_lang target_lang user_dir"""
# Options that mean something only beside another. fairseq refuses the first two alone.
_NEEDS = {"sampling_topk": "sampling", "sampling_topp": "sampling"}
_IDLE_WITHOUT = {
    "diverse_beam_strength": "diverse_beam_groups",
    "retain_dropout_modules": "retain_dropout",
}


@dataclass(frozen=True)
class Decoding:
    """How to search, and in what batches."""

    beam: int = 5
    lenpen: float = 1.0
    batch_size: int = 64
    cpu: bool = False
    tokenized: bool = False
    split_sentences: bool = False
    max_tokens: int | None = None
    max_len_a: float | None = None
    max_len_b: int | None = None
    # The type of the layers' matrices, by its name in torch and CTranslate2.
    precision: str | None = None
    # Further options of fairseq-generate, by their names in its configuration.
    fairseq_options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._require_in_range()
        given = self.fairseq_options
        for name, needed in (_NEEDS | _IDLE_WITHOUT).items():
            # As in fairseq, -1 switches one off.
            if given.get(name, -1) != -1 and not given.get(needed):
                if name in _NEEDS:
                    raise ConfigError(f"{flag(name)} needs {flag(needed)}")
                logger.warning(f"{flag(name)} has no effect without {flag(needed)}")
        if not given.get("temperature", 1) > 0:
            raise ConfigError("--temperature must be above 0")
        if (groups := given.get("diverse_beam_groups", 0)) > 0 and self.beam % groups:
            raise ConfigError(f"--diverse-beam-groups {groups} does not divide --beam {self.beam}")

    def _require_in_range(self) -> None:
        """Values that come from Python have met no parser."""
        for name in ("beam", "batch_size", "max_tokens"):
            value = getattr(self, name)
            if not (value is None and name == "max_tokens" or type(value) is int and value > 0):
                raise ConfigError(f"{name} must be a whole number of at least 1, not {value!r}")
        if not _is_finite(self.lenpen):
            raise ConfigError(f"lenpen must be a finite number, not {self.lenpen!r}")
        for name in ("max_len_a", "max_len_b"):
            if (value := getattr(self, name)) is not None and not (
                _is_finite(value) and value >= 0
            ):
                raise ConfigError(f"{name} must be a number of at least 0, not {value!r}")
        if self.precision not in (None, *PRECISIONS):
            raise ConfigError(f"precision must be one of {', '.join(PRECISIONS)}")
        for name, value in self.fairseq_options.items():
            if name not in FAIRSEQ_OPTIONS:
                raise ConfigError(f"there is no option {name}")
            kind = FAIRSEQ_OPTIONS[name]
            if not isinstance(value, int | float if kind is float else kind):
                raise ConfigError(f"{name} must be of the type {kind.__name__}, unlike {value!r}")
            # An infinite penalty forbids <unk>.
            if kind is float and not _is_finite(value) and (name, value) != ("unkpen", math.inf):
                raise ConfigError(f"{name} must be a finite number, not {value!r}")

    def changed(self, options: dict[str, Any]) -> "Decoding":
        """With these options of the search, under a `Translator`'s names."""
        for name in sorted(options.keys() & _OF_THE_MODEL.split()):
            raise ConfigError(f"{name} can't change for one call; give it to the Translator")
        own = {name: value for name, value in options.items() if name in _OWN_SEARCH.split()}
        # What only made sense beside a replaced option goes with it.
        stale = {
            n for n, needed in (_NEEDS | _IDLE_WITHOUT).items() if options.get(needed) in (0, -1)
        }
        stale |= {"unnormalized"} if "lenpen" in options else set()
        others = {n: v for n, v in self.fairseq_options.items() if n not in stale}
        others |= {n: v for n, v in options.items() if n not in own}
        return replace(self, **own, fairseq_options=without_unset(others))

    @property
    def penalty(self) -> float:
        """A score is divided by its length to this power."""
        return 0.0 if self.fairseq_options.get("unnormalized") else self.lenpen

    def require_nbest(self, count: int) -> None:
        """Refuse a number of translations that this search can't give for each line."""
        if count < 1:
            raise ConfigError(f"--nbest must be at least 1, not {count}")
        if count > self.beam:
            raise ConfigError(f"--nbest {count} needs a --beam of at least that")

    def length_cap(self, source_length: int) -> int:
        """fairseq's cap of 200, which by default grows so that a very long line is not cut."""
        fixed = GenerationConfig.max_len_b if self.max_len_b is None else self.max_len_b
        if self.max_len_a is None and self.max_len_b is None:
            return max(fixed, 2 * source_length + 10)
        return max(1, int((self.max_len_a or 0) * source_length + fixed))


def without_unset(options: dict[str, Any]) -> dict[str, Any]:
    """An engine takes a switch's presence for its being on."""
    return {name: value for name, value in options.items() if value is not False}


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


class Sentence(NamedTuple):
    """A source's ids, without the end of sentence."""

    ids: list[int]
    # Its line in the input and its part of that line, which seed its samples.
    place: tuple[int, int] = (0, 0)
    # The target's ids of each phrase that its translation must have.
    constraints: tuple[list[int], ...] = ()


class Hypothesis(NamedTuple):
    """A translation, as pieces between spaces."""

    pieces: str
    # The natural logarithm of its probability, divided by the length penalty.
    score: float
    # The tokens that count towards the length cap.
    length: int


class Engine:
    """A model with a search, for one direction."""

    decoding: Decoding
    languages: tuple[str, str]
    source_dictionary: Dictionary
    target_dictionary: Dictionary
    max_source_positions: int
    max_target_positions: int
    # Whether its random draws depend on which sentences share a batch.
    draws_by_batch = False
    takes_constraints = False

    def with_search(self, decoding: Decoding) -> "Engine":
        """Another engine on the same model."""
        other = copy.copy(self)
        other._set_search(decoding)
        return other

    def _set_search(self, decoding: Decoding) -> None:
        raise NotImplementedError

    def score(self, sentences: list[Sentence], targets: list[list[int]]) -> list[float]:
        """What a `Hypothesis` of each sentence would score, if it had these ids."""
        found = self._log_probabilities(sentences, targets)
        return [sum(tokens) / len(tokens) ** self.decoding.penalty for tokens in found]

    def _log_probabilities(
        self, sentences: list[Sentence], targets: list[list[int]]
    ) -> list[list[float]]:
        """Of each target's language tag if it has one, its tokens and its end."""
        raise NotImplementedError

    def length_cap(self, sentence: Sentence) -> int:
        """The most tokens that this sentence's translation may have."""
        return min(self.decoding.length_cap(len(sentence.ids) + 1), self.max_target_positions - 1)

    def translate(self, sentences: list[Sentence]) -> list[list[Hypothesis]]:
        """Each sentence's hypotheses, best first, as if it had been searched alone.

        A search has one cap for its batch. A sentence that reaches its own lower one is done again.
        """
        caps = [self.length_cap(sentence) for sentence in sentences]
        if self.decoding.fairseq_options.get("min_len", 1) > min(caps):
            raise ConfigError("--min-len is above the length cap; raise --max-len-b")
        highest = max(caps)
        results = self._search(sentences, highest)
        for cap in sorted(set(caps) - {highest}):
            rows = [
                row
                for row, hypotheses in enumerate(results)
                if caps[row] == cap and any(h.length >= cap for h in hypotheses)
            ]
            redone = self._search([sentences[row] for row in rows], cap) if rows else []
            for row, hypotheses in zip(rows, redone, strict=True):
                results[row] = hypotheses
        return results

    def _search(self, sentences: list[Sentence], cap: int) -> list[list[Hypothesis]]:
        """The whole beam of each sentence, best first."""
        raise NotImplementedError

    def free_memory(self) -> None:
        """Drop what was kept from earlier batches."""


def direction(model: Path, trained: list[str], asked: Languages) -> tuple[str, str]:
    """The one direction of the model that fits the languages asked for."""
    pairs = [(source, target) for source, target in (name.split("-") for name in trained)]
    source, target = asked
    sources, targets = zip(*pairs, strict=True)
    if source and target and source in sources and target in targets:
        return source, target  # A multilingual model may be asked for an unseen pair.
    fitting = [pair for pair in pairs if source in (None, pair[0]) and target in (None, pair[1])]
    if source and target and not fitting:
        raise ConfigError(f"{model} translates {', '.join(trained)}, and not {source}-{target}")
    if len(fitting) != 1:
        raise ConfigError(
            f"{model} translates {', '.join(trained)}; "
            "choose one direction with --source-lang and --target-lang"
        )
    return fitting[0]
