"""One of our models as a stock class of `transformers` that we mend, or else as our own."""

from dataclasses import asdict
from typing import Any

import transformers
from torch import Tensor
from torch.nn.functional import pad

from ...checkpoints.vetting import OUTPUT_LAYER
from ...errors import CheckpointError
from ...inference.huggingface.modeling_deepnet import DeepnetConfig, DeepnetForConditionalGeneration
from ...inference.huggingface.modeling_mended import MENDED
from ...nn.spec import are_built_in
from .. import folding

# By whether the model is pre-norm, learns its positions, and normalises its embeddings.
STOCK_TYPES = {
    (False, False, False): "fsmt",
    (True, False, False): "m2m_100",
    (False, True, True): "bart",
    (True, True, True): "mbart",
}
ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_accurate": "gelu_pytorch_tanh"}
_TRAINING_ONLY = ("side", "checkpoint_activations", "compile_backend", "steady", "uniform_init")
_BOOKKEEPING = ("version", "version_stamp", "_float_tensor")


def convert(model: Any) -> Any:
    """A `transformers` model with the same function."""
    folds = folding.blocker(model) is None
    if not folds:
        _require_built_in(model)
    weights = folding.folded_weights(model) if folds else model.state_dict()
    weights = {k: v for k, v in weights.items() if k.rpartition(".")[2] not in _BOOKKEEPING}
    if folds and (model_type := _stock_type(model)):
        return _stock(model, model_type, weights)
    return _own(model, folds, weights)


def _require_built_in(model: Any) -> None:
    """A user's code imports the plugin and fairseq, so it could not run where an export does."""
    for stack in model.stacks:
        for part in (stack.scheme, stack.history):
            if not are_built_in(type(part)):
                raise CheckpointError(
                    f"it cannot be exported: {type(part).__name__} is your own code, which "
                    f"needs the plugin, and {folding.blocker(model)}"
                )


def _stock_type(model: Any) -> str | None:
    encoder, decoder = model.stacks
    if encoder.spec.width != decoder.spec.width or encoder.embed_positions is None:
        return None
    if encoder.learned_positions != decoder.learned_positions:
        return None
    if folding.modern_flags(model):
        return None
    kind = encoder.scheme.normalizes_first, encoder.learned_positions
    found = STOCK_TYPES.get((*kind, encoder.layernorm_embedding is not None))
    # The others have one size of vocabulary, and further output rows would change the softmax.
    return found if found == "fsmt" or len(encoder.dictionary) <= len(decoder.dictionary) else None


def _token_ids(model: Any) -> dict[str, Any]:
    symbols = model.decoder.dictionary
    ids = {f"{name}_token_id": getattr(symbols, name)() for name in ("bos", "pad", "eos")}
    return ids | {"decoder_start_token_id": symbols.eos()}


def _stock(model: Any, model_type: str, weights: dict[str, Tensor]) -> Any:
    encoder, decoder = model.stacks
    spec, positions = decoder.spec, max(model.max_positions())
    kind = MENDED[model_type]
    options = _token_ids(model) | {
        "auto_map": {"AutoModelForSeq2SeqLM": f"modeling_mended.{kind.__name__}"},
        "d_model": spec.width,
        "activation_function": ACTIVATIONS[spec.activation],
        "scale_embedding": encoder.embed_scale != 1,
        "max_position_embeddings": positions,
        # These classes tie all three tables or none.
        "tie_word_embeddings": encoder.embed_tokens.weight is decoder.output_projection.weight,
        **{n: getattr(spec, n) for n in ("dropout", "attention_dropout", "activation_dropout")},
    }
    for stack in model.stacks:
        sizes = {"layers": "depth", "ffn_dim": "ffn_width", "attention_heads": "heads"}
        options |= {f"{stack.side.value}_{k}": getattr(stack.spec, v) for k, v in sizes.items()}
        options[f"{stack.side.value}_layerdrop"] = 0.0
        if stack.learned_positions:
            key = f"{stack.side.value}.embed_positions.weight"
            weights[key] = pad(weights[key], (0, 0, 0, positions - stack.max_positions()))
    sources, targets = len(encoder.dictionary), len(decoder.dictionary)
    weights = {f"model.{key}": weight for key, weight in weights.items()}
    if model_type == "fsmt":
        # With a cache, stock FSMT's forward pass is not causal. `generate` still uses one.
        options |= {"src_vocab_size": sources, "tgt_vocab_size": targets, "use_cache": False}
    else:
        options["vocab_size"] = targets
        key = "model.encoder.embed_tokens.weight"
        weights[key] = pad(weights[key], (0, 0, 0, targets - sources))
        weights["model.shared.weight"] = weights[key]
        weights["lm_head.weight"] = weights.pop(f"model.{OUTPUT_LAYER}")
    return _filled(kind(transformers.AutoConfig.for_model(model_type, **options)), weights)


def _own(model: Any, folds: bool, weights: dict[str, Tensor]) -> Any:
    stacks = {}
    for stack in model.stacks:
        folded = "prenorm" if stack.scheme.normalizes_first else "postnorm"
        stacks[stack.side.value] = {
            "scheme": folded if folds else stack.stamp["residual_scheme"],
            "combination": stack.stamp["layer_combination"],
            "spec": {k: v for k, v in asdict(stack.spec).items() if k not in _TRAINING_ONLY},
            "vocab_size": len(stack.dictionary),
            "embed_scale": stack.embed_scale,
            "position_rows": stack.position_rows,
            "learned_positions": stack.learned_positions,
            "layernorm_embedding": stack.layernorm_embedding is not None,
        }
    weights = {k.replace("decoder.output_projection.", "lm_head."): w for k, w in weights.items()}
    tables = {"encoder.embed_tokens": model.encoder.embed_tokens}
    tables["lm_head"] = model.decoder.output_projection
    tied = {
        f"{name}.weight": "decoder.embed_tokens.weight"
        for name, table in tables.items()
        if table.weight is model.decoder.embed_tokens.weight
    }
    options: dict[str, Any] = _token_ids(model) | {
        "stacks": stacks,
        "split_projections": True,
        "tied": tied,
        "output_bias": "lm_head.bias" in weights,
        "vocab_size": len(model.decoder.dictionary),
        "auto_map": {
            "AutoConfig": "modeling_deepnet.DeepnetConfig",
            "AutoModelForSeq2SeqLM": "modeling_deepnet.DeepnetForConditionalGeneration",
        },
    }
    return _filled(DeepnetForConditionalGeneration(DeepnetConfig(**options)), weights)


def _filled(converted: Any, weights: dict[str, Tensor]) -> Any:
    """What `weights` lack is constant, such as sinusoids. The check of the logits covers that."""
    if left_over := converted.load_state_dict(weights, strict=False).unexpected_keys:
        raise CheckpointError(
            f"it cannot be exported: {type(converted).__name__} has no place for {left_over[0]}"
        )
    return converted.eval()
