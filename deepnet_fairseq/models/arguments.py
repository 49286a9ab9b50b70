"""`model.args`: every option of a run in one Namespace, as fairseq's `transformer` has them."""

from argparse import Namespace
from dataclasses import fields
from typing import Any

from fairseq.dataclass.configs import FairseqConfig
from fairseq.registry import REGISTRIES
from omegaconf import DictConfig, OmegaConf

from ..nn.schemes import SCHEMES
from .stacks import side_option, sides


def as_dict(options: Any) -> dict[str, Any]:
    """The values of a hydra config, a dataclass or a Namespace."""
    if isinstance(options, DictConfig):
        values: Any = OmegaConf.to_container(options, resolve=True, enum_to_str=True)
        return values
    return dict(vars(options))


def flat_arguments(cfg: Any) -> Namespace:
    """The model's options `cfg`, over those of the run whose config is its parent."""
    run: Any = cfg._get_root() if isinstance(cfg, DictConfig) else {}
    groups = [field.name for field in fields(FairseqConfig) if field.name != "model"]
    values: dict[str, Any] = {}
    # Decoding has options with the names of training's, so the earlier group wins.
    for group in reversed(groups):
        if group in run and isinstance(run[group], DictConfig | Namespace):
            values |= as_dict(run[group])
            if group in ("task", *REGISTRIES) and values.get("_name"):
                values[group] = values["_name"]
            values.pop("_name", None)
    values |= as_dict(cfg)
    values["arch"] = values.get("_name")
    for side in sides(cfg):
        for name in ("embed_dim", "ffn_embed_dim"):
            values[f"{side.value}_{name}"] = side_option(cfg, side, name)
        values[f"{side.value}_normalize_before"] = SCHEMES[cfg.residual_scheme].normalizes_first
        # fairseq has both args.encoder_layers and args.encoder.layers.
        prefix = f"{side.value}_"
        own = {k.removeprefix(prefix): v for k, v in values.items() if k.startswith(prefix)}
        values[side.value] = Namespace(**own)
    if width := values.get("decoder_embed_dim"):
        values.update(decoder_input_dim=width, decoder_output_dim=width)
    return Namespace(**values)
