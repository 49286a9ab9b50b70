"""One of our models as fairseq's stock `transformer`."""

from argparse import Namespace
from typing import Any

from fairseq.models.transformer import DEFAULT_MIN_PARAMS_TO_WRAP, base_architecture
from omegaconf import DictConfig, OmegaConf
from torch import Tensor

from ..checkpoints.fingerprint import Fingerprint
from ..models import stamp
from ..models.config import flag
from ..models.resizing import scale_branches
from ..models.stacks import side_option
from ..nn.joins import ScaledNormJoin

_SAME_OPTIONS = (
    *stamp.MODEL_OPTIONS,
    "dropout",
    "attention_dropout",
    "activation_dropout",
    "share_decoder_input_output_embed",
    "share_all_embeddings",
    "max_source_positions",
    "max_target_positions",
)
_STOCK_NAMES = {
    "deepnet_adam": "adam",
    "deepnet_muon": "adam",
    "deepnet_cross_entropy": "label_smoothed_cross_entropy",
}
# Options of those three, which the stock ones would refuse.
_OWN_OPTIONS = ("muon_momentum", "muon_weight_decay", "rdrop_alpha")


def blocker(model: Any, also_known: type | None = None) -> str | None:
    """Why a stock Transformer cannot compute this encoder-decoder's function, if it cannot.

    `also_known` is a further scheme that the format in question has.
    """
    for stack in model.stacks:
        if (combination := stack.stamp["layer_combination"]) != "none":
            return (
                f"its {stack.side.value} mixes the outputs of several layers ({combination}), "
                "and a stock Transformer passes on only the last"
            )
        if type(stack.scheme) is also_known:
            continue
        if lacking := stack.scheme.stock_lacks:
            return f"a stock Transformer lacks {lacking}"
        if stack.widen is not None:
            return "a stock Transformer has only one stream"
        if not stack.scheme.keeps_layer_norms:
            return "a stock Transformer lacks layers without LNs of their own"
        for _, _, join in (part for layer in stack.layers for part in layer.sublayers()):
            if list(join.parameters()):
                return f"a stock Transformer lacks the weights of {type(join).__name__}"
    return None


def modern_flags(model: Any) -> str:
    """The model's flags that fairseq's and Hugging Face's stock Transformers lack."""
    parts = model.encoder.spec.block.modern_parts() | model.decoder.spec.block.modern_parts()
    parts |= {"output_bias": True} if model.decoder.output_projection.bias is not None else {}
    return ", ".join(flag(name) + ("" if v is True else f" {v}") for name, v in parts.items())


def folded_weights(model: Any) -> dict[str, Tensor]:
    """The state dict without stamps, with fixed factors such as alpha folded into the weights."""
    weights = model.state_dict()
    for stack in model.stacks:
        side = stack.side.value
        del weights[f"{side}.{stamp.STAMP_KEY}"]
        ramp = float(weights.pop(f"{side}.branch_ramp.scale", 1))
        scale_branches(weights, stack.spec, ramp / stack.scheme.alpha)
    names = {module: name for name, module in model.named_modules()}
    for _, norm, join in (p for s in model.stacks for layer in s.layers for p in layer.sublayers()):
        if isinstance(join, ScaledNormJoin):
            factor = weights.pop(f"{names[join]}.factor")
            weights |= {key: w.detach() * factor for key, w in norm.named_parameters(names[norm])}
    return weights


def _stock_options(model: Any) -> Namespace:
    """The options with which fairseq builds the `transformer` that takes `folded_weights`."""
    options = {name: getattr(model.cfg, name) for name in _SAME_OPTIONS}
    for stack in model.stacks:
        side = stack.side
        options |= {
            f"{side.value}_{n}": side_option(model.cfg, side, n) for n in stamp.SIDE_OPTIONS
        }
        options[f"{side.value}_normalize_before"] = stack.scheme.normalizes_first
    args = Namespace(_name="transformer", arch="transformer", **options)
    base_architecture(args)
    args.min_params_to_wrap = DEFAULT_MIN_PARAMS_TO_WRAP
    return args


def stock_checkpoint(state: dict[str, Any], model: Any) -> dict[str, Any]:
    """A stock checkpoint of tensors and plain values, which loads without the plugin."""
    cfg = {name: _plain(state["cfg"][name]) for name in state["cfg"]}
    # Only checkpoint_activations keeps fairseq 0.12.2 off its post-norm fast path, which crashes
    # on padded batches with torch 2. It changes no result.
    avoids_fast_path = not model.encoder.scheme.normalizes_first
    cfg["model"] = vars(_stock_options(model)) | {"checkpoint_activations": avoids_fast_path}
    cfg["common"]["user_dir"] = None
    for name in ("optimizer", "criterion"):
        if stock_name := _STOCK_NAMES.get(cfg[name]["_name"]):
            kept = {option: v for option, v in cfg[name].items() if option not in _OWN_OPTIONS}
            cfg[name] = kept | {"_name": stock_name}
    stock = {
        "args": None,
        "cfg": cfg,
        "model": folded_weights(model),
        "optimizer_history": state["optimizer_history"][-1:],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }
    if fingerprint := Fingerprint.saved_in(state):
        fingerprint.save_in(stock)
    return stock


def _plain(section: Any) -> Any:
    if isinstance(section, Namespace):
        section = OmegaConf.create(vars(section))
    if isinstance(section, DictConfig):
        return OmegaConf.to_container(section, resolve=True, enum_to_str=True)
    return section
