"""Moving between two values of alpha: LN(a x + f) = LN(b x + f b / a), up to LN's epsilon."""

import re

from torch import Tensor

_LAST_PROJECTION = re.compile(r"layers\.\d+\.(\w+_attn\.out_proj|fc2)\.(weight|bias)")


def scale_branches(weights: dict[str, Tensor], stack: str, factor: float) -> None:
    """Multiply the output of each sub-layer of `stack` by `factor`. No tensor is changed."""
    for key, weight in weights.items():
        if key.startswith(f"{stack}.") and _LAST_PROJECTION.fullmatch(key[len(stack) + 1 :]):
            weights[key] = weight.float() * factor
