"""From measurements to a verdict. docs/reference/diagnostics.md backs the thresholds."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Any

from .measures import ByStack

# Bits a token below the unigram level that count as having learned something.
MIN_LEARNED_BITS = 0.5
# Bits a token that wrong sources must add to the loss, for a model that reads its source.
MIN_SOURCE_GAIN = 0.1
# The cosine between different sentences' encodings above which the encoder has collapsed.
MAX_LIKENESS = 0.99
# Tokens are uniform if less than this share of the encoder's variance lies within sentences.
MIN_SPREAD = 0.02
# Gradients have vanished if `bottom_gradient` is below this share of the largest layer's norm.
MIN_GRADIENT_SHARE = 1e-3
_LEAST_UPDATES = 500


@dataclass(frozen=True)
class Verdict:
    """`state` is healthy, young or failed. `faults` has a sentence for each kind of failure."""

    state: str
    faults: dict[str, str] = field(default_factory=dict)


def mature_age(cfg: Any) -> int:
    """The update by which a run should have left the unigram level and be reading its source."""
    return max(_LEAST_UPDATES, (getattr(cfg.lr_scheduler, "warmup_updates", None) or 0) // 2)


def bottom_gradient(norms: list[float]) -> float:
    """The median gradient norm of the first quarter of the layers."""
    return statistics.median(norms[: math.ceil(len(norms) / 4)])


def top_gradient(gradients: ByStack) -> float:
    """The gradient norm of the last stack's last layer."""
    return list(gradients.values())[-1][-1]


def gradient_faults(gradients: ByStack) -> dict[str, str]:
    """A fault of vanishing gradients with its explanation, or nothing."""
    largest = max((norm for norms in gradients.values() for norm in norms), default=0)
    shares = {s: bottom_gradient(n) / largest for s, n in gradients.items() if largest > 0}
    weak = [
        f"{share:.1g} in the {side}" for side, share in shares.items() if share < MIN_GRADIENT_SHARE
    ]
    if not weak:
        return {}
    return {
        "vanishing gradients": "as a share of the largest layer's gradient, the lowest layers get "
        + " and ".join(weak)
    }


def judge(measured: dict[str, float], is_mature: bool, gradients: ByStack | None = None) -> Verdict:
    """The verdict on a model's `model_statistics`. `is_mature` says it reached `mature_age`."""
    if not all(map(math.isfinite, measured.values())):
        return Verdict("failed", {"non-finite output": "the model's loss is not a finite number"})
    # Gradients dip early in healthy runs too.
    vanished = gradient_faults(gradients or {}) if is_mature else {}
    if "nll" not in measured:
        return Verdict("failed" if vanished else "healthy", vanished)
    faults = {}
    learned = measured["unigram_nll"] - measured["nll"]
    if learned < MIN_LEARNED_BITS and is_mature:
        faults["stalled at the unigram level"] = (
            f"the loss is {measured['nll']:.2f} bits a token, and token frequencies alone give "
            f"{measured['unigram_nll']:.2f}"
        )
    ignores_source = measured.get("source_gain", math.inf) < MIN_SOURCE_GAIN
    # A healthy model can be fluent before it reads its source, so only age decides.
    if ignores_source and is_mature:
        gain, likeness = max(0, measured["source_gain"]), measured["encoder_likeness"]
        faults["collapsed encoder" if likeness > MAX_LIKENESS else "source ignored"] = (
            f"the wrong sources cost only {gain:.3f} bits a token, and the "
            f"encoder's outputs for different sentences have a cosine of {likeness:.3f}"
        )
    is_uniform = measured.get("encoder_spread", 1) < MIN_SPREAD
    if is_uniform and is_mature and not ignores_source:
        faults["uniform tokens"] = (
            "the encoder gives all tokens of a sentence nearly one vector, so no word can be "
            f"picked out; they differ by {measured['encoder_spread']:.1e} of its variance"
        )
    if faults or vanished:
        return Verdict("failed", faults | vanished)
    return Verdict(
        "young" if ignores_source or is_uniform or learned < MIN_LEARNED_BITS else "healthy"
    )


def safer_flags(scheme: str, is_steady: bool, combination: str) -> str:
    """Those that turn a model with this method into plain DeepNorm with --steady."""
    flags = [] if scheme == "deepnorm" else ["--residual-scheme deepnorm"]
    flags += [] if combination == "none" else ["--layer-combination none"]
    return " ".join(flags + ([] if is_steady else ["--steady"]))


def remedy(scheme: str, is_steady: bool, combination: str = "none") -> str:
    """What to do about any fault of a model with this method."""
    if flags := safer_flags(scheme, is_steady, combination):
        return f"start again with {flags}"
    return "check the data, then lower --lr or lengthen the warm-up"
