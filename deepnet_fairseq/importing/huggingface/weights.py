"""The weights of a model of `transformers`, under our keys and in the order of our tokens."""

import logging
import re
from typing import Any

import torch
from fairseq.data import Dictionary
from torch import Tensor
from torch.nn.functional import pad

from ...checkpoints.flags import Options
from ...checkpoints.vetting import EMBEDDING, OUTPUT_BIAS, OUTPUT_LAYER
from ...inference.huggingface.modeling_mended import NOTICE
from ...nn.spec import Side
from ..origins import FIRST_POSITION
from ..tensors import Weights

logger = logging.getLogger(__name__)

SOURCE_EMBEDDING = "encoder.embed_tokens.weight"

_FUSED = re.compile(r"(.+\.)(qkv|kv)_proj\.(\w+)")
# The logit of a token that fairseq needs and the model lacks, such as <s> under Marian. No search
# takes it, and label smoothing, which gives every token a share, still has a modest loss.
_NEVER = -50.0

# For each token of one of our dictionaries, its id in the folder if it has one.
Rows = list[int | None]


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


def renumber(weights: Weights, rows: list[Rows], config: Any, options: Options) -> None:
    """Put the tables of tokens into the order of fairseq's dictionaries."""
    source, target = rows
    if (eos := target[Dictionary().eos()]) is not None:
        scale = 1 if options["no_scale_embedding"] else weights[EMBEDDING].size(1) ** 0.5
        _start_with_end_of_sentence(weights, config.decoder_start_token_id, eos, scale)
    if None in target or OUTPUT_BIAS in weights:
        zeros = weights[OUTPUT_LAYER].new_zeros(len(weights[OUTPUT_LAYER]))
        weights[OUTPUT_BIAS] = _reordered(weights.get(OUTPUT_BIAS, zeros), target, _NEVER)
    for key, own in ((SOURCE_EMBEDDING, source), (EMBEDDING, target), (OUTPUT_LAYER, target)):
        weights[key] = _reordered(weights[key], own)


def _start_with_end_of_sentence(weights: Weights, start: int, eos: int, scale: float) -> None:
    """fairseq's decoder first reads </s>, and Marian's <pad>. The first position makes that up."""
    if (table := weights.get(key := "decoder.embed_positions.weight")) is not None:
        weights[key] = table = table.clone()
        table[FIRST_POSITION] += scale * (weights[EMBEDDING][start] - weights[EMBEDDING][eos])


def _reordered(table: Tensor, rows: Rows, filling: float = 0.0) -> Tensor:
    """(their tokens, …) to (our tokens, …). A token that they lack has `filling`."""
    result = table[[row or 0 for row in rows]]
    result[torch.tensor([row is None for row in rows])] = filling
    return result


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
