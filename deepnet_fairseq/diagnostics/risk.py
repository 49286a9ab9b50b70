"""A plain reading of a probe. docs/reference/diagnostics.md backs the thresholds."""

from typing import Any

from .findings import bottom_gradient, safer_flags
from .probe import Result

_LEVELS = ("low", "moderate", "high")
# The limits for moderate and high risk. The ratio is of the gradients of one stack's lowest and
# highest quarters: across two stacks, it would fall harmlessly with depth under DeepNorm.
_GRADIENT_RATIOS = (0.35, 0.05)
_LIKENESSES = (0.75, 0.975)
_DLCL = "--residual-scheme prenorm --layer-combination dlcl"


def largest_ln_input(step: Result) -> float:
    """The largest norm of any LN's input at one step, over the square root of the width."""
    return max(max(layer) for layers in step["ln_inputs"].values() for layer in layers)


def _gradient_ratio(result: Result, index: int) -> tuple[float, str]:
    """The worst stack's ratio at one step, and its name."""
    gradients = dict(result["steps"][index]["gradients"])
    if result.get("steady") and len(gradients.get("decoder", ())) > 1:
        # --steady leaves only the top layer's gradient uncentred, so it can't be compared.
        gradients["decoder"] = gradients["decoder"][:-1]
    return min(
        (bottom_gradient(norms) / top if (top := bottom_gradient(norms[::-1])) else 0, side)
        for side, norms in gradients.items()
    )


def reading(result: Result) -> dict[str, Any]:
    """The "risk", with sentences of "reasons" and of "advice"."""
    last = result["steps"][-1]
    if result["diverged"]:
        why = f"The gradients of update {last['update'] + 1} were not finite."
        return {"risk": "high", "reasons": [why], "advice": [_schedule_advice(result)]}
    ratio, side = _gradient_ratio(result, -1)
    likeness = result["vitals"].get("encoder_likeness", 0)
    gradient_level = sum(ratio < limit for limit in _GRADIENT_RATIOS)
    likeness_level = sum(likeness > limit for limit in _LIKENESSES)
    reasons = [
        f"In {last['update']} updates the output moved by {last['model_update']:.2g} of its size, "
        f"and the largest LN input went from {largest_ln_input(result['steps'][0]):.1f} to "
        f"{largest_ln_input(last):.1f} times the square root of the width."
    ]
    if gradient_level:
        reasons.append(f"The {side}'s lowest layers get {ratio:.2g} of its highest ones' gradient.")
    if likeness_level:
        reasons.append(f"The encoder gives all sentences alike outputs (cosine {likeness:.3f}).")
    level = max(gradient_level, likeness_level)
    return {"risk": _LEVELS[level], "reasons": reasons, "advice": _advice(result) if level else []}


def _advice(result: Result) -> list[str]:
    """A fault that is there before any update belongs to the model, and a later one to the rate."""
    from_the_start = _gradient_ratio(result, 1)[0] < _GRADIENT_RATIOS[0]
    from_the_start &= not result.get("branches_start_at_zero")
    if from_the_start or result["start_vitals"].get("encoder_likeness", 0) > _LIKENESSES[0]:
        scheme, combination = result["scheme"], result.get("combination", "none")
        deepnorm = safer_flags(scheme, result.get("steady", False), combination)
        dlcl = "" if (scheme, combination) == ("prenorm", "dlcl") else _DLCL
        ways = ", or ".join(filter(None, [deepnorm, dlcl]))
        return [f"It is so from the start, and a gentler schedule is unlikely to help. Try {ways}."]
    return [f"The updates brought it about. {_schedule_advice(result)}"]


def _schedule_advice(result: Result) -> str:
    first = "Lengthen" if result.get("steady") else "Add --steady. Or lengthen"
    return f"{first} --warmup-updates or lower --lr, and set --clip-norm 1."
