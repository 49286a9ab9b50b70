"""Moving another project's tensors into our model, with each one accounted for."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..checkpoints.vetting import (
    EMBEDDING,
    OUTPUT_LAYER,
    require_tied,
    require_vocabularies,
    tied_keys,
)
from ..errors import CheckpointError
from ..models import stamp
from ..nn.spec import Side

Weights = dict[str, Tensor]

# What holds nothing learned. Our model makes its own.
MARKER = re.compile(
    rf"(en|de)coder\.(version|{stamp.STAMP_KEY}|embed_positions\.(_float_tensor|weights))"
)
# No two projects use one name for different things, so one table serves them all.
_RENAMES = {
    # Older fairseq, and so the fork.
    r"(layers\.\d+)\.layer_norms\.0\.": r"\1.self_attn_layer_norm.",
    r"(decoder\.layers\.\d+)\.layer_norms\.1\.": r"\1.encoder_attn_layer_norm.",
    r"(layers\.\d+)\.layer_norms\.[12]\.": r"\1.final_layer_norm.",
    r"decoder\.embed_out$": "decoder.output_projection.weight",
    r"_attn\.([qkv]_proj)_weight$": r"_attn.\1.weight",
    # torchscale.
    r"\.ffn\.(fc[12])\.": r".\1.",
    r"\.ffn\.ffn_layernorm\.": ".ffn_inner_norm.",
    r"\.inner_attn_ln\.": ".inner_norm.",
}
_JOINED = re.compile(r"(.+_attn)\.in_proj_(weight|bias)")
_HISTORY_NORM = re.compile(r"(\w+\.history)\.layer_norms\.(\d+)\.(\w+)")


@dataclass(frozen=True)
class Account:
    """Of the file's tensors, `mapped` gave the values of `filled` tensors of ours."""

    mapped: int
    filled: int
    # For each reason, the number of tensors left out.
    dropped: dict[str, int]


def fill(model: Any, saved: Weights) -> Account:
    """Load `saved` into `model`. A tensor on either side that has no counterpart is refused."""
    used = dict(saved)
    stamp.drop_fast_path_copies(used, f"{Side.ENCODER.value}.")
    dropped = Counter({"untrained copies for fairseq's fast path": len(saved) - len(used)})
    for key in list(filter(MARKER.fullmatch, used)):
        del used[key]
        dropped["markers of versions and sinusoidal positions"] += 1

    own = model.state_dict()
    wanted = {key: tensor for key, tensor in own.items() if not MARKER.fullmatch(key)}
    found: Weights = {}
    strays = []
    for key in used:
        parts = _converted(key, used)
        if not parts.keys() <= wanted.keys() or any(name in found for name in parts):
            strays.append(key)
        found |= parts
    if strays:
        raise CheckpointError(f"our model has no place for its {listed(strays)}")
    if tied_keys(model.cfg) and EMBEDDING in found:
        # Older fairseq saved no output layer if it was tied.
        found.setdefault(OUTPUT_LAYER, found[EMBEDDING])
    if missing := [key for key in wanted if key not in found]:
        raise CheckpointError(f"it has nothing for our {listed(missing)}")
    require_vocabularies(found, model)
    for key, tensor in found.items():
        if tensor.shape != wanted[key].shape:
            raise CheckpointError(
                f"its {key} is {tuple(tensor.shape)}, and its options make that "
                f"{tuple(wanted[key].shape)}"
            )
    require_tied(found, model.cfg)
    model.load_state_dict(own | found)
    return Account(len(used), len(found), +dropped)


def _converted(key: str, saved: Weights) -> Weights:
    """Our tensors that `saved[key]` holds."""
    tensor = saved[key]
    if not torch.is_tensor(tensor):
        raise CheckpointError(f"its {key} is not a tensor")
    if match := _JOINED.fullmatch(key):
        names = [f"{match[1]}.{role}_proj.{match[2]}" for role in "qkv"]
        return dict(zip(names, tensor.tensor_split(3), strict=True))
    if key.endswith(".history.weight"):
        # The fork never reads above the diagonal, where --init-value one leaves ones.
        return {key: tensor.squeeze(-1).tril()}
    # Unlike `simple_dlcl_*`, `dlcl_*` gives W a third axis and counts its LNs from 1.
    match = _HISTORY_NORM.fullmatch(key)
    if match and saved.get(f"{match[1]}.weight", tensor).dim() == 3:
        return {f"{match[1]}.layer_norms.{int(match[2]) - 1}.{match[3]}": tensor}
    for pattern, replacement in _RENAMES.items():
        key = re.sub(pattern, replacement, key)
    return {key: tensor}


def listed(keys: list[str]) -> str:
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more tensors" if len(keys) > 3 else "")
