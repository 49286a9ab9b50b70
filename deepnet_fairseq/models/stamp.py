"""The record, kept among a stack's weights, of the function that they were trained in.

DeepNorm and post-norm have the same keys and shapes, and so do models that differ in heads or
activation. Without the stamp, one's weights would load into the other and only translate worse.
fairseq's own `transformer` has no stamp, so one is worked out from what its checkpoint holds.
"""

import json
import re
from argparse import Namespace
from dataclasses import fields
from typing import Any

import torch
from fairseq.models import ARCH_MODEL_NAME_REGISTRY
from torch import Tensor

from ..errors import CheckpointError
from ..nn.combinations import COMBINATIONS
from ..nn.schemes import LATER_SCHEMES, SCHEMES
from ..nn.spec import OWN_OPTIONS, Block, Side, are_built_in
from .config import DeepTransformerConfig, flag
from .stacks import combination_name, scheme_of, side_option

# One digit, so that stamps of different formats still average.
FORMAT_VERSION = 3
# fairseq's EMA leaves alone the keys that contain "version".
STAMP_KEY = "version_stamp"

Stamp = dict[str, Any]
Stamps = dict[Side, Stamp]

MODEL_OPTIONS = (
    "activation_fn",
    "no_scale_embedding",
    "no_token_positional_embeddings",
    "layernorm_embedding",
)
SIDE_OPTIONS = ("layers", "embed_dim", "ffn_embed_dim", "attention_heads", "learned_pos")

# The options that formats 1 and 2 lack, and that another project may mean something else by.
LATER_OPTIONS = {name: usual for name, usual in vars(Block()).items() if name not in MODEL_OPTIONS}
LATER_OPTIONS["output_bias"] = False
# Set for LATER_SCHEMES, to tell them from a user's older scheme with the same name and keys.
_BUILT_IN = "built_in"
# fairseq 0.12.2 keeps untrained copies of the encoder's weights for its inference fast path.
_FAST_PATH_COPY = re.compile(r"layers\.\d+\.(in_proj|out_proj|fc1|fc2|norm1|norm2)_(weight|bias)")
_UNSUPPORTED_OPTIONS = (
    "adaptive_softmax_cutoff",
    "cross_self_attention",
    "no_cross_attention",
    "no_decoder_final_norm",
)


def describe(cfg: Any, side: Side) -> Stamp:
    """The stamp of the stack that these options build."""
    scheme = scheme_of(cfg, side)
    is_later = SCHEMES[cfg.residual_scheme] is LATER_SCHEMES.get(cfg.residual_scheme)
    added = scheme.spec.block.modern_parts()
    if side is Side.DECODER and getattr(cfg, "output_bias", False):
        added["output_bias"] = True
    # Under any --arch, a user's method may read any of them.
    has_own_code = not are_built_in(type(scheme), COMBINATIONS[combination_name(cfg, side)])
    added |= {flag(n): v for n, v in scheme.spec.options.items() if has_own_code or hasattr(cfg, n)}
    return {
        # Without those it is as earlier releases wrote it, so that they average with it.
        "format": FORMAT_VERSION if added else 2,
        "residual_scheme": cfg.residual_scheme,
        "layer_combination": combination_name(cfg, side),
        **{name: getattr(cfg, name) for name in MODEL_OPTIONS},
        **{f"{side.value}_{name}": side_option(cfg, side, name) for name in SIDE_OPTIONS},
        "alpha": round(scheme.alpha, 6),
        **added,
    } | ({_BUILT_IN: True} if is_later else {})


def encode(stamp: Stamp) -> Tensor:
    """JSON, one byte in each int64, which survives half precision and any averaging script."""
    return torch.tensor(list(json.dumps(stamp, separators=(",", ":")).encode()))


def decode(tensor: Tensor) -> Stamp:
    """Undo `encode`. A damaged stamp, or one from a later release, is refused."""
    try:
        stamp = json.loads(bytes(tensor.tolist()))
        version = int(stamp["format"])
    except (ValueError, TypeError, KeyError) as error:
        raise CheckpointError(
            f"its {STAMP_KEY} is damaged, as by averaging different models"
        ) from error
    if version > FORMAT_VERSION:
        raise CheckpointError(
            f"it has format {version}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade deepnet-fairseq"
        )
    return stamp


def saved_in(weights: dict[str, Tensor]) -> Stamps:
    """The stamp of each stack. There are none in a model that is not ours."""
    keys = {side: f"{side.value}.{STAMP_KEY}" for side in Side}
    return {side: decode(weights[key]) for side, key in keys.items() if key in weights}


def differences(one: Stamp, other: Stamp, one_place: str, other_place: str) -> str:
    """The entries that both stamps know and that differ, in words. Empty if there are none."""
    # An option that a stamp is too old for has its default.
    usual = LATER_OPTIONS | {flag(name): default for name, default in OWN_OPTIONS.items()}
    one, other = usual | one, usual | other
    name = one["residual_scheme"]
    if name == other["residual_scheme"] and one.get(_BUILT_IN) != other.get(_BUILT_IN):
        ours, theirs = (one_place, other_place) if _BUILT_IN in one else (other_place, one_place)
        return (
            f"two schemes are named {name}, the built-in one {ours} and your own {theirs} "
            "(yours runs with its --user-dir, and ours without that)"
        )
    one, other = ({n: "unset" if v is None else v for n, v in s.items()} for s in (one, other))
    return "; ".join(
        f"{name if name.startswith(('alpha', '--')) else flag(name)} is {one[name]} {one_place} "
        f"and {other[name]} {other_place}"
        for name in other
        if name != "format" and name in one and one[name] != other[name]
    )


def require_same(found: Stamp, wanted: Stamp) -> None:
    """Refuse weights stamped `found` for a stack stamped `wanted`."""
    if changed := differences(found, wanted, "in the weights", "in the model"):
        raise CheckpointError(f"the weights would compute another function: {changed}")


def drop_fast_path_copies(weights: dict[str, Tensor], prefix: str) -> None:
    """Delete, from the stack under `prefix`, the copies that only fairseq's fast path reads."""
    for key in [key for key in weights if _FAST_PATH_COPY.fullmatch(key.removeprefix(prefix))]:
        del weights[key]


def from_stock_keys(weights: dict[str, Tensor], prefix: str) -> Stamp:
    """As much as a stock stack's weights tell without their configuration."""
    scheme = "prenorm" if f"{prefix}layer_norm.weight" in weights else "postnorm"
    return {"residual_scheme": scheme, "layer_combination": "none"}


def from_stock_checkpoint(state: dict[str, Any], side: Side) -> Stamp:
    """The stamp that a stock checkpoint would have, from the configuration saved in it."""
    saved = (state.get("cfg") or {}).get("model") or state.get("args") or {}
    options = vars(saved) if isinstance(saved, Namespace) else dict(saved)
    arch = options.get("_name") or options.get("arch")
    if ARCH_MODEL_NAME_REGISTRY.get(arch) != "transformer":
        raise CheckpointError(f"it holds a {arch} model, which is neither ours nor `transformer`")
    for name in _UNSUPPORTED_OPTIONS:
        if options.get(name):
            raise CheckpointError(f"it was trained with {flag(name)}, which is not implemented")
    names = [
        option.name for option in fields(DeepTransformerConfig) if option.name not in LATER_OPTIONS
    ]
    cfg = DeepTransformerConfig(**{n: options[n] for n in names if options.get(n) is not None})
    return describe(cfg, side) | from_stock_keys(state["model"], f"{side.value}.")
