"""A model of `transformers`, as the options and weights of one of ours."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.functional import pad

from ...checkpoints.flags import Options
from ...checkpoints.vetting import EMBEDDING, OUTPUT_BIAS, OUTPUT_LAYER
from ...errors import CheckpointError, DeepnetError
from ...export.huggingface.converting import ACTIVATIONS, STOCK_TYPES
from ...inference.huggingface.modeling_deepnet import DeepnetConfig, DeepnetForConditionalGeneration
from ...inference.huggingface.modeling_mended import MENDED, NOTICE
from ...models.architectures import METHODS
from ...models.config import DeepTransformerConfig
from ...models.stacks import SIDE_FIELDS, combination_name
from ...nn.spec import Side
from ..origins import FIRST_POSITION
from ..tensors import MARKER, Weights, listed

logger = logging.getLogger(__name__)

SOURCE_EMBEDDING = "encoder.embed_tokens.weight"

_CLASSES = MENDED | {
    "marian": transformers.MarianMTModel,
    DeepnetConfig.model_type: DeepnetForConditionalGeneration,
}
# As in STOCK_TYPES. Marian's sinusoids are not fairseq's, so they become a learned table.
_KINDS = {name: kind for kind, name in STOCK_TYPES.items()} | {"marian": (False, True, False)}
_ACTIVATIONS = {theirs: ours for ours, theirs in ACTIVATIONS.items()}
_ACTIVATIONS |= {"gelu_new": "gelu_accurate", "swish": "swish", "silu": "swish"}
_DROPOUTS = "dropout", "attention_dropout", "activation_dropout"
# FSMT folders that were converted from fairseq lack these.
_SINUSOIDS = {f"model.{side.value}.embed_positions.weight" for side in Side}
_FUSED = re.compile(r"(.+\.)(qkv|kv)_proj\.(\w+)")


@contextmanager
def reading(part: str) -> Iterator[None]:
    """`transformers` reports a missing or damaged file in many ways."""
    try:
        yield
    except DeepnetError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise CheckpointError(f"its {part} does not load: {cause}") from error


def load_model(folder: Path) -> Any:
    """In float32. No code from the folder runs."""
    if not (file := folder / "config.json").is_file():
        raise CheckpointError("it has no config.json; give a checkpoint, or a Hugging Face folder")
    with reading("config.json"):
        config = json.loads(file.read_bytes())
        if (name := config.get("model_type")) not in _CLASSES:
            raise CheckpointError(
                f"its model_type is {name}, and not Marian, M2M100, FSMT or that of our exports"
            )
    if config.get("quantization_config"):
        raise CheckpointError("it is quantised; import the model that it was made from")
    with reading("model"):
        model, loading = _CLASSES[name].from_pretrained(
            folder,
            local_files_only=True,
            attn_implementation="eager",
            dtype=torch.float32,
            output_loading_info=True,
        )
    # `transformers` would draw the former at random, and leave out the latter.
    constants = _SINUSOIDS if name == "fsmt" else set()
    if missing := sorted(set(loading["missing_keys"]) - constants):
        raise CheckpointError(f"its weights lack {listed(missing)}")
    if strays := sorted(key for key in loading["unexpected_keys"] if not MARKER.search(key)):
        raise CheckpointError(f"its config.json has no place for its {listed(strays)}")
    return model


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


def named_weights(model: Any, options: Options) -> Weights:
    """Under our keys. The tables' rows are still in the order of the folder's token ids."""
    weights: Weights = {}
    for key, tensor in model.state_dict().items():
        if fused := _FUSED.fullmatch(key):
            # Formats 2 and 3 of our own class.
            blocks = tensor.split(model.get_submodule(key.rpartition(".")[0]).widths)
            names = (f"{fused[1]}{role}_proj.{fused[3]}" for role in fused[2])
            weights |= dict(zip(names, blocks, strict=True))
        elif key not in (NOTICE, "model.shared.weight"):
            key = key.removeprefix("model.").replace("lm_head.", "decoder.output_projection.")
            weights[key] = tensor
    if (bias := weights.pop("final_logits_bias", None)) is not None and bias.any():
        weights[OUTPUT_BIAS] = bias.flatten()
    for side in (side.value for side in Side):
        key = f"{side}.embed_positions.weight"
        if not options[f"{side}_learned_pos"]:
            weights.pop(key, None)
        elif model.config.model_type == "marian":
            weights[key] = pad(weights[key], (0, 0, FIRST_POSITION, 0))
    return weights


def start_with_end_of_sentence(weights: Weights, start: int, eos: int, scale: float) -> None:
    """fairseq's decoder first reads </s>, and Marian's <pad>. The first position makes that up."""
    if (table := weights.get(key := "decoder.embed_positions.weight")) is not None:
        weights[key] = table = table.clone()
        table[FIRST_POSITION] += scale * (weights[EMBEDDING][start] - weights[EMBEDDING][eos])


def tying(weights: Weights, config: Any, has_one_dictionary: bool) -> Options:
    """By the tables themselves, as a configuration doesn't always say."""

    def is_tied(key: str) -> bool:
        return torch.equal(weights[key], weights[EMBEDDING])

    if config.tie_word_embeddings and not is_tied(OUTPUT_LAYER):
        logger.warning(
            "its config.json ties the output layer to the embeddings, but the two differ, and we "
            "keep both; if it translates badly, remove lm_head.weight from its weights"
        )
    if has_one_dictionary and is_tied(OUTPUT_LAYER) and is_tied(SOURCE_EMBEDDING):
        return {"share_all_embeddings": True}
    return {"share_decoder_input_output_embed": is_tied(OUTPUT_LAYER)}


def reordered(table: Tensor, rows: list[int | None], filling: float = 0.0) -> Tensor:
    """(their tokens, …) to (our tokens, …). A token that they lack has `filling`."""
    result = table[[row or 0 for row in rows]]
    result[torch.tensor([row is None for row in rows])] = filling
    return result
