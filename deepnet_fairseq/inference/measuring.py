"""sacreBLEU's scores and paired bootstrap, to the last digit, in little memory.

Its own entry points hold the n-grams of every reference, and all resamples, at once.
"""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..corpus.workers import progress
from ..errors import ConfigError

_CHUNK_LINES = 100
_RESAMPLES = 1000


def measure(
    metric: Any, outputs: Sequence[Sequence[str]], refs: Sequence[Sequence[str]]
) -> list[dict[str, Any]]:
    """Each output's score and signature. Several also get intervals and p-values."""
    from sacrebleu.significance import _compute_p_value, estimate_ci

    if len(outputs) == 1:
        score = _score(metric, _counts(metric, outputs[0], refs))
        return [{"score": score, "signature": str(metric.get_signature())}]
    seed = _seed()
    # Even without a seed, a paired test must draw the same lines for every system.
    draws = np.random.SeedSequence(seed)
    metric.n_bootstrap, metric.seed = _RESAMPLES, str(seed).lower()
    results: list[dict[str, Any]] = []
    for output in outputs:
        counts = _counts(metric, output, refs)
        score, resampled = _score(metric, counts), _resampled_scores(metric, counts, draws)
        if not results:
            baseline, p_value = resampled, None
        elif output == outputs[0]:
            # sacreBLEU's test counts only larger differences, so it finds a copy significant.
            p_value = 1.0
        else:
            gaps = abs(resampled - baseline)
            p_value = _compute_p_value(gaps - gaps.mean(), abs(score - results[0]["score"]))
        signature, ci95 = str(metric.get_signature()), float(estimate_ci(resampled)[1])
        results.append({"score": score, "signature": signature, "ci95": ci95, "p_value": p_value})
    return results


def _seed() -> int | None:
    text = os.environ.get("SACREBLEU_SEED", "12345").strip()
    if text.lower() == "none":
        return None
    if not text.isdecimal():
        raise ConfigError(f"SACREBLEU_SEED must be a whole number or none, not {text!r}")
    return int(text)


def _counts(metric: Any, output: Sequence[str], refs: Sequence[Sequence[str]]) -> np.ndarray:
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
