"""Which project wrote a checkpoint, and the options of our model that computes its function."""

import logging
from argparse import Namespace
from dataclasses import dataclass, fields

from fairseq.models import ARCH_CONFIG_REGISTRY, ARCH_MODEL_NAME_REGISTRY

from ..checkpoints.flags import Options
from ..errors import CheckpointError
from ..models import stamp
from ..models.config import DeepTransformerConfig, flag
from ..nn.spec import Side
from .reading import Foreign

logger = logging.getLogger(__name__)

# In the next three tables, each option has the only value that we can represent.
_FAIRSEQ_FIXED = dict.fromkeys(
    [
        *("adaptive_softmax_cutoff", "merge_src_tgt_embed"),
        *("cross_self_attention", "no_cross_attention"),
        *("quant_noise_pq", "quant_noise_scalar"),
        *("scale_attn", "scale_fc", "scale_heads", "scale_resids"),
        *("base_layers", "moe_freq", "encoder_moe_freq", "decoder_moe_freq"),
        *("encoder_xformers_att_config", "decoder_xformers_att_config"),
    ]
)
_TORCHSCALE_FIXED = {"layernorm_eps": 1e-5, "normalize_output": True} | dict.fromkeys(
    ["moe_freq", "rel_pos_buckets", "xpos_rel_pos", "multiway", "quant_noise_scalar"]
)
_FORK_FIXED = {"weight_type": "scalar", "normalize_learned_weight": None, "normalize_embed": None}
# These act only in training, so other values are let through with a warning.
_TRAINING_ONLY = {
    "history_dropout": None,
    "encoder_learnable": True,
    "decoder_learnable": True,
    "drop_path_rate": None,
}
# The architecture implies the norm order, and the rest tell how a run was made or are only ours.
_NOT_CARRIED = (
    "_name",
    "normalize_before",
    "layers_to_keep",
    "checkpoint_activations",
    "min_params_to_wrap",
    *stamp.LATER_OPTIONS,
)
# Learned positions follow the rows of <s> and <pad>.
FIRST_POSITION = 2


@dataclass(frozen=True)
class Origin:
    """A project's name, and the --arch and options of ours that match its model."""

    project: str
    arch: str
    options: Options


def identify(foreign: Foreign) -> Origin:
    """Refuses a model whose function none of ours computes."""
    if stamp.saved_in(foreign.weights):
        raise CheckpointError("it is one of ours already, and every command takes it as it is")
    saved = dict(foreign.model)
    if not (arch := saved.get("_name") or saved.get("arch")):
        raise CheckpointError("it holds no options that name its architecture")
    if arch in ("mt", "mt_base"):
        project, method = "torchscale", _torchscale_method(saved, foreign)
    # Each of the fork's Transformers has this option, which tells its plain ones from fairseq's.
    elif "inspect_grad" in saved:
        project, method = "the DLCL fork", _fork_method(saved, arch)
    elif ARCH_MODEL_NAME_REGISTRY.get(arch) == "transformer":
        project, method = "fairseq", _fairseq_method(saved, arch)
    else:
        raise CheckpointError(
            f"its architecture {arch} is not fairseq's `transformer`, torchscale's `mt_base` or a "
            "Transformer of the DLCL fork; a preset of your own needs your --user-dir"
        )
    for setting in _departures(saved, _TRAINING_ONLY):
        logger.warning(f"{setting} acts only in training, and further training goes without it")
    return Origin(project, f"transformer_{method}", _carried(saved, foreign))


def _fairseq_method(saved: Options, arch: str) -> str:
    # As on loading in fairseq, the preset gives the options that are newer than the file.
    filled = Namespace(**saved)
    ARCH_CONFIG_REGISTRY[arch](filled)
    saved.update(vars(filled))
    method = _norm_order(*(saved[f"{side.value}_normalize_before"] for side in Side))
    fixed = _FAIRSEQ_FIXED | {
        f"decoder_{end}_dim": saved["decoder_embed_dim"] for end in ("input", "output")
    }
    _require(saved, fixed | ({"no_decoder_final_norm": None} if method == "prenorm" else {}))
    return method


def _torchscale_method(saved: Options, foreign: Foreign) -> str:
    _require(saved, _TORCHSCALE_FIXED)
    for side in Side:
        # torchscale accepts this flag and ignores it.
        saved.pop(f"{side.value}_layerdrop", None)
    # Its releases differ in what --deepnorm and --subln imply, but the weights show the outcome.
    order = _norm_order(*(f"{side.value}.layer_norm.weight" in foreign.weights for side in Side))
    has_inner_norms = any(".ffn_layernorm." in key for key in foreign.weights)
    if saved.get("deepnorm"):
        if order == "prenorm" or has_inner_norms:
            raise CheckpointError("it mixes --deepnorm with pre-norm or --subln, as we cannot")
        return "deepnorm"
    if has_inner_norms and order == "postnorm":
        raise CheckpointError("it has --subln without --decoder-normalize-before, as we cannot")
    return "subln" if has_inner_norms else order


def _fork_method(saved: Options, arch: str) -> str:
    _require(saved, _FORK_FIXED)
    order = _norm_order(*(saved[f"{side.value}_normalize_before"] for side in Side))
    return f"dlcl_{order}" if arch.startswith(("dlcl_", "simple_dlcl_")) else order


def _norm_order(encoder_first: bool, decoder_first: bool) -> str:
    if encoder_first != decoder_first:
        pre, post = ("encoder", "decoder") if encoder_first else ("decoder", "encoder")
        raise CheckpointError(
            f"its {pre} is pre-norm and its {post} is not (--{pre}-normalize-before without "
            f"--{post}-normalize-before), and our two stacks have one norm order"
        )
    return "prenorm" if encoder_first else "postnorm"


def _departures(saved: Options, expected: Options) -> list[str]:
    """The settings that differ from `expected`, in which None stands for 0 and False too."""
    return [
        flag(name) if value is True else f"{flag(name)} {value}"
        for name, wanted in expected.items()
        if (value := saved.get(name)) is not None and (value or None) != wanted
    ]


def _require(saved: Options, fixed: Options) -> None:
    if found := _departures(saved, fixed):
        raise CheckpointError(
            f"it was trained with {', '.join(found)}, which our models cannot represent"
        )


def _carried(saved: Options, foreign: Foreign) -> Options:
    """The saved options that our model has too."""
    saved["activation_dropout"] = saved.get("activation_dropout") or saved.get("relu_dropout")
    if saved.get("activation_fn") == "gelu_fast":
        saved["activation_fn"] = "gelu_accurate"
    for side, text in zip(Side, ("source", "target"), strict=True):
        limit = f"max_{text}_positions"
        saved[limit] = saved.get(limit) or foreign.task.get(limit)
        # The table decides, as fairseq 0.5 made 1,024 rows whatever the limit.
        if (table := foreign.weights.get(f"{side.value}.embed_positions.weight")) is not None:
            saved[limit] = len(table) - FIRST_POSITION
        # The other projects ignore this contradiction, and we refuse it.
        if saved.get("no_token_positional_embeddings"):
            saved[f"{side.value}_learned_pos"] = False
    names = [option.name for option in fields(DeepTransformerConfig)]
    return {n: saved[n] for n in names if saved.get(n) is not None and not n.endswith(_NOT_CARRIED)}
