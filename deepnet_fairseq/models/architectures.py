"""Every --arch name, as a table of defaults."""

from dataclasses import field, make_dataclass
from typing import Any

from fairseq.models import register_model

from .config import DeepTransformerConfig
from .translation import DeepTransformerModel

Defaults = dict[str, Any]


def _width(model: int, ffn: int, heads: int) -> Defaults:
    return {
        "encoder_embed_dim": model,
        "encoder_ffn_embed_dim": ffn,
        "encoder_attention_heads": heads,
        "decoder_attention_heads": heads,
    }


def _depth(encoder: int, decoder: int) -> Defaults:
    return {"encoder_layers": encoder, "decoder_layers": decoder}


_POSTNORM = {"residual_scheme": "postnorm"}
_PRENORM = {"residual_scheme": "prenorm"}
_DEEPNORM = {"residual_scheme": "deepnorm"}
_DLCL = {"layer_combination": "dlcl"}
_BIG = _width(1024, 4096, 16) | {"dropout": 0.3}
# The DLCL paper adds these to its pre-norm models.
_INNER_DROPOUT = {"attention_dropout": 0.1, "activation_dropout": 0.1}

_BASE: dict[str, Defaults] = {
    "transformer_postnorm": _POSTNORM,
    "transformer_prenorm": _PRENORM,
    "transformer_deepnorm": _DEEPNORM,
    "transformer_dlcl": _PRENORM | _DLCL,
    "transformer_dlcl_prenorm": _PRENORM | _DLCL,
    "transformer_dlcl_postnorm": _POSTNORM | _DLCL,
}

ARCHITECTURES: dict[str, Defaults] = {
    **_BASE,
    **{f"{name}_tiny": defaults | _width(64, 128, 2) for name, defaults in _BASE.items()},
    "transformer_postnorm_big": _POSTNORM | _BIG,
    "transformer_prenorm_big": _PRENORM | _BIG | _INNER_DROPOUT,
    "transformer_prenorm_20_6": _PRENORM | _depth(20, 6) | _INNER_DROPOUT,
    "transformer_dlcl_postnorm_25_6": _POSTNORM | _DLCL | _depth(25, 6),
    "transformer_dlcl_prenorm_30_6": _PRENORM | _DLCL | _depth(30, 6) | _INNER_DROPOUT,
    "transformer_deepnorm_18_18": _DEEPNORM | _depth(18, 18),
    "transformer_deepnorm_100_100": _DEEPNORM | _depth(100, 100),
    "transformer_deepnorm_500_500": _DEEPNORM | _depth(500, 500),
}


def register(name: str, defaults: Defaults) -> None:
    """Each name is a model of its own, as hydra ignores `register_model_architecture`."""
    base = DeepTransformerConfig.__dataclass_fields__
    fields = [
        (option, base[option].type, field(default=value, metadata=base[option].metadata))
        for option, value in defaults.items()
    ]
    class_name = name.title().replace("_", "")
    config = make_dataclass(f"{class_name}Config", fields, bases=(DeepTransformerConfig,))
    model = type(f"{class_name}Model", (DeepTransformerModel,), {})
    for made in (config, model):
        # pickle looks a class up by its module and name.
        made.__module__ = __name__
        globals()[made.__name__] = made
    register_model(name, dataclass=config)(model)


for _name, _defaults in ARCHITECTURES.items():
    register(_name, _defaults)
