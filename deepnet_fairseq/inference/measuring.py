"""sacreBLEU's scores and paired bootstrap, to the last digit, in little memory.

Its own entry points hold the n-grams of every reference, and all resamples, at once.
"""

import math
import os
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ..corpus.workers import progress
from ..errors import ConfigError

_CHUNK_LINES = 100
_RESAMPLES = 1000


Corpus = Sequence[str]


class _Resampled(NamedTuple):
    """A system's score, and its score on each resample of the lines."""

    score: float
    samples: np.ndarray


def measure(metric: Any, outputs: Sequence[Corpus], refs: Sequence[Corpus]) -> list[dict[str, Any]]:
    """Each output's score and signature. Several also get intervals and p-values."""
    from sacrebleu.significance import estimate_ci

    if len(outputs) == 1:
        score = _score(metric, _counts(metric, outputs[0], refs))
        return [{"score": score, "signature": str(metric.get_signature())}]
    systems = _bootstrap(metric, [[output] for output in outputs], refs)
    return [
        {
            "score": system.score,
            "signature": str(metric.get_signature()),
            "ci95": float(estimate_ci(system.samples)[1]),
            "p_value": _p_value(system, systems[0]) if index else None,
        }
        for index, system in enumerate(systems)
    ]


def p_values(
    metric: Any, systems: Sequence[Sequence[Corpus]], refs: Sequence[Corpus]
) -> list[float]:
    """Of each later system against the first. A system's score is the mean over its outputs."""
    baseline, *others = _bootstrap(metric, systems, refs)
    return [_p_value(system, baseline) for system in others]


def _bootstrap(
    metric: Any, systems: Sequence[Sequence[Corpus]], refs: Sequence[Corpus]
) -> list[_Resampled]:
    seed = _seed()
    # Even without a seed, a paired test must draw the same lines for every output.
    draws = np.random.SeedSequence(seed)
    metric.n_bootstrap, metric.seed = _RESAMPLES, str(seed).lower()
    results = []
    for outputs in systems:
        counts = [_counts(metric, output, refs) for output in outputs]
        samples = np.mean([_resampled_scores(metric, each, draws) for each in counts], axis=0)
        results.append(_Resampled(fmean(_score(metric, each) for each in counts), samples))
    return results


def _p_value(system: _Resampled, baseline: _Resampled) -> float:
    from sacrebleu.significance import _compute_p_value

    # sacreBLEU's test counts only larger differences, so it finds equal scores significant.
    if math.isclose(system.score, baseline.score):
        return 1.0
    gaps = abs(system.samples - baseline.samples)
    return _compute_p_value(gaps - gaps.mean(), abs(system.score - baseline.score))


def _seed() -> int | None:
    text = os.environ.get("SACREBLEU_SEED", "12345").strip()
    if text.lower() == "none":
        return None
    if not text.isdecimal():
        raise ConfigError(f"SACREBLEU_SEED must be a whole number or none, not {text!r}")
    return int(text)


def _counts(metric: Any, output: Corpus, refs: Sequence[Corpus]) -> np.ndarray:
    """A row of lengths and n-gram matches for each line."""
    chunks, numbers_of_refs = [], set()
    with progress(type(metric).__name__, len(output), delay=5) as bar:
        for start in range(0, len(output), _CHUNK_LINES):
            lines = slice(start, start + _CHUNK_LINES)
            rows = metric._extract_corpus_statistics(output[lines], [ref[lines] for ref in refs])
            # TER has the mean length of the references, which needn't be whole.
            chunks.append(np.array(rows, float if isinstance(rows[0][-1], float) else np.int32))
            numbers_of_refs.add(metric.num_refs)
            bar.update(len(rows))
    # The signature would describe only the last chunk. It prints -1 as "var".
    if len(numbers_of_refs) > 1:
        metric.num_refs = -1
    return np.concatenate(chunks)


def _score(metric: Any, counts: np.ndarray) -> float:
    return metric._compute_score_from_stats(counts.sum(0).tolist()).score


def _resampled_scores(metric: Any, counts: np.ndarray, draws: np.random.SeedSequence) -> np.ndarray:
    # sacreBLEU sums its resamples in float32, which shows in the last digits.
    rows, rng = counts.astype(np.float32), np.random.default_rng(draws)
    totals = (rows.take(rng.choice(len(rows), len(rows)), 0).sum(0) for _ in range(_RESAMPLES))
    return np.array([metric._compute_score_from_stats(total).score for total in totals])
