"""The options of our model that computes what one of `transformers` does."""

from dataclasses import replace
from typing import Any

from ...checkpoints.flags import Options
from ...export.huggingface.converting import ACTIVATIONS, STOCK_TYPES
from ...inference.huggingface.modeling_deepnet import DeepnetForConditionalGeneration
from ...models.architectures import METHODS
from ...models.config import DeepTransformerConfig
from ...models.stacks import SIDE_FIELDS, combination_name
from ...nn.spec import Side
from ..origins import FIRST_POSITION

# As in STOCK_TYPES. Marian's sinusoids are not fairseq's, so they become a learned table.
_KINDS = {name: kind for kind, name in STOCK_TYPES.items()} | {"marian": (False, True, False)}
_ACTIVATIONS = {theirs: ours for ours, theirs in ACTIVATIONS.items()}
_ACTIVATIONS |= {"gelu_new": "gelu_accurate", "swish": "swish", "silu": "swish"}
_DROPOUTS = "dropout", "attention_dropout", "activation_dropout"


def architecture(model: Any) -> tuple[str, Options]:
    """The --arch and the options of our model, but for those of its tables of tokens."""
    is_ours = isinstance(model, DeepnetForConditionalGeneration)
    options = _own_options(model) if is_ours else _stock_options(model.config)
    for name in ("embed_dim", "ffn_embed_dim"):
        if options[f"decoder_{name}"] == options[f"encoder_{name}"]:
            del options[f"decoder_{name}"]
    rows = (name for name, row in METHODS.items() if row.items() <= options.items())
    return f"transformer_{next(rows, options['residual_scheme'])}", options


def _stock_options(config: Any) -> Options:
    normalizes_first, learned_positions, layernorm_embedding = _KINDS[config.model_type]
    options = {
        "residual_scheme": "prenorm" if normalizes_first else "postnorm",
        "layer_combination": "none",
        "activation_fn": _ACTIVATIONS.get(config.activation_function, config.activation_function),
        "no_scale_embedding": not config.scale_embedding,
        "layernorm_embedding": layernorm_embedding,
        "max_source_positions": config.max_position_embeddings,
        "max_target_positions": config.max_position_embeddings,
        **{name: getattr(config, name) for name in _DROPOUTS},
    }
    for side in (side.value for side in Side):
        options |= {
            f"{side}_layers": getattr(config, f"{side}_layers"),
            f"{side}_embed_dim": config.d_model,
            f"{side}_ffn_embed_dim": getattr(config, f"{side}_ffn_dim"),
            f"{side}_attention_heads": getattr(config, f"{side}_attention_heads"),
            f"{side}_learned_pos": learned_positions,
        }
    return options


def _own_options(model: Any) -> Options:
    saved, encoder = model.config.stacks, model.encoder
    options = {
        "residual_scheme": saved["encoder"]["scheme"],
        "layer_combination": saved["encoder"]["combination"],
        **vars(encoder.spec.block),
        "no_scale_embedding": encoder.embed_scale == 1,
        "no_token_positional_embeddings": not (
            encoder.position_rows or encoder.spec.block.is_rotary
        ),
        "layernorm_embedding": encoder.layernorm_embedding is not None,
        **{name: getattr(encoder.spec, name) for name in _DROPOUTS},
    }
    inherited = combination_name(DeepTransformerConfig(**options), Side.DECODER)
    if (own := saved["decoder"]["combination"]) != inherited:
        options["decoder_layer_combination"] = own
    for stack, text in ((encoder, "source"), (model.decoder, "target")):
        spec, side = replace(stack.spec, layerdrop=0.0), stack.spec.side.value
        options |= {f"{side}_{name}": getattr(spec, field) for field, name in SIDE_FIELDS.items()}
        options[f"{side}_learned_pos"] = stack.learned_positions
        # A stack has no number here if each of its queries' heads has its own.
        options["kv_heads"] = options["kv_heads"] or spec.block.kv_heads
        if stack.position_rows:
            options[f"max_{text}_positions"] = stack.position_rows - FIRST_POSITION
        known = stack.scheme.option_defaults | stack.history.option_defaults
        options |= {n: v for n, v in spec.options.items() if n in known and v != known[n]}
    return options
