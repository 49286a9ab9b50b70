"""One of our models, folded, in CTranslate2's own description of a Transformer."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ctranslate2 import specs
from ctranslate2.specs.attention_spec import MultiHeadAttentionSpec
from ctranslate2.specs.model_spec import index_spec
from torch import Tensor

from ..inference.exported_model import CTRANSLATE2_PADDING, token_names
from ..nn.positions import ROTARY_BASE
from ..nn.schemes import PeriLN
from ..nn.spec import Side, StackSpec
from .folding import folded_weights

Weights = dict[str, Tensor]

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_accurate": "GELUTanh"}
_ACTIVATIONS |= {"swish": "SWISH", "swiglu": "SWISH"}
# Where CTranslate2 keeps each of a layer's norms.
_NORMS = {
    "self_attn_layer_norm": "self_attention/layer_norm",
    "encoder_attn_layer_norm": "attention/layer_norm",
    "final_layer_norm": "ffn/layer_norm",
}
_SANDWICH_NORMS = {
    "self_attn_layer_norm": "input_layer_norm",
    "self_attn_join.output_norm": "post_attention_layer_norm",
    "encoder_attn_layer_norm": "external_pre_encoder_attention_layer_norm",
    "encoder_attn_join.output_norm": "external_post_encoder_attention_layer_norm",
    "final_layer_norm": "pre_feedforward_layer_norm",
    "ffn_join.output_norm": "post_feedforward_layer_norm",
}


class _TransformerSpec(specs.TransformerSpec):
    def _alias_variables(self) -> None:
        """Store equal weights once. CTranslate2 would compare each of them with every other."""
        first: dict[Any, str] = {}
        for name, value in self.variables(ordered=True):
            content = value.dtype, tuple(value.shape), hashlib.sha256(value.to_bytes()).digest()
            if not value.is_scalar() and first.setdefault(content, name) != name:
                scope, _, attribute = name.rpartition("/")
                setattr(index_spec(self, scope), attribute, first[content])


def write(model: Any, folder: Path, quantization: str | None) -> None:
    """Save the model's weights, vocabularies and configuration in `folder`."""
    # Copies, as CTranslate2 quantises in place.
    weights = {key: weight.clone() for key, weight in folded_weights(model).items()}
    whole = _TransformerSpec(*(_stack(stack, weights) for stack in model.stacks))
    _set_linear(whole.decoder.projection, weights, "decoder.output_projection")
    source, target = (token_names(s.dictionary, CTRANSLATE2_PADDING) for s in model.stacks)
    whole.register_source_vocabulary(source)
    whole.register_target_vocabulary(target)
    whole.config.decoder_start_token, whole.config.add_source_eos = whole.config.eos_token, True
    whole.validate()
    whole.optimize(quantization=quantization)
    folder.mkdir(exist_ok=True)
    whole.save(str(folder))


def _stack(stack: Any, weights: Weights) -> Any:
    spec, block, side = stack.spec, stack.spec.block, stack.side.value
    is_encoder, is_sandwich = stack.side is Side.ENCODER, isinstance(stack.scheme, PeriLN)
    # 0 heads align by the mean over all heads, as in fairseq.
    decoders = {"alignment_heads": 0, "external_pre_post_encoder_layers": is_sandwich}
    theirs = (specs.TransformerEncoderSpec if is_encoder else specs.TransformerDecoderSpec)(
        spec.depth,
        spec.heads,
        pre_norm=stack.scheme.normalizes_first,
        activation=specs.Activation[_ACTIVATIONS[block.activation_fn]],
        layernorm_embedding=stack.layernorm_embedding is not None,
        rms_norm=block.norm_type == "rms",
        ffn_glu=block.is_gated,
        qk_norm=block.qk_norm,
        num_heads_kv=block.kv_heads,
        rotary_dim=spec.head_width if block.is_rotary else None,
        rotary_interleave=False,
        rotary_base=ROTARY_BASE,
        pre_post_layer_norm=is_sandwich,
        **({} if is_encoder else decoders),
    )
    table = theirs.embeddings[0] if is_encoder else theirs.embeddings
    table.weight = weights[f"{side}.embed_tokens.weight"].numpy()
    theirs.scale_embeddings = stack.embed_scale
    if not block.is_rotary:
        theirs.position_encodings.encodings = _positions(stack).numpy()
    for name in ("layer_norm", "layernorm_embedding"):
        if hasattr(theirs, name):
            _set_norm(getattr(theirs, name), weights, f"{side}.{name}")
    for index, layer in enumerate(theirs.layer):
        _set_layer(layer, spec, weights, f"{side}.layers.{index}", is_sandwich)
    return theirs


@torch.no_grad()
def _positions(stack: Any) -> Tensor:
    """(most positions, width). Without a table, CTranslate2 would add sinusoids of its own."""
    rows = torch.arange(stack.max_positions()) + stack.padding_idx + 1
    if stack.embed_positions is None:
        return torch.zeros(len(rows), stack.spec.width)
    return stack.embed_positions(rows)


def _set_layer(layer: Any, spec: StackSpec, weights: Weights, name: str, is_sandwich: bool) -> None:
    _set_attention(layer.self_attention, weights, f"{name}.self_attn", "q k v", "out")
    for norm in ("q_norm", "k_norm") if spec.block.qk_norm else ():
        _set_norm(getattr(layer.self_attention, norm), weights, f"{name}.self_attn.{norm}")
    if spec.memory_width is not None:
        # Anew, as CTranslate2 would give cross-attention a QK-norm too.
        is_shared = spec.block.kv_heads == 1
        layer.attention = MultiHeadAttentionSpec(
            rms_norm=spec.block.norm_type == "rms",
            num_heads_kv=None if is_shared else spec.block.kv_heads,
            has_norm=not is_sandwich,
        )
        # Release 4.6.3 fails on one shared head here, so each of the query's gets a copy.
        copies = spec.heads if is_shared else 1
        pair = " ".join("k" * copies + "v" * copies)
        _set_attention(layer.attention, weights, f"{name}.encoder_attn", "q", pair, "out")
    for ours, theirs in (_SANDWICH_NORMS if is_sandwich else _NORMS).items():
        if f"{name}.{ours}.weight" in weights:
            _set_norm(index_spec(layer, theirs), weights, f"{name}.{ours}")
    _set_linear(layer.ffn.linear_0, weights, f"{name}.fc1")
    if spec.block.is_gated:
        gate, values = layer.ffn.linear_0, layer.ffn.linear_0_noact
        values.weight, gate.weight = np.split(gate.weight, 2)
        values.bias, gate.bias = np.split(gate.bias, 2)
    _set_linear(layer.ffn.linear_1, weights, f"{name}.fc2")


def _set_attention(attention: Any, weights: Weights, name: str, *products: str) -> None:
    """Each of `products` lists the projections that one of their matrices stacks."""
    for linear, parts in zip(attention.linear, products, strict=True):
        _set_linear(linear, weights, *(f"{name}.{part}_proj" for part in parts.split()))


def _set_norm(norm: Any, weights: Weights, name: str) -> None:
    norm.gamma = weights[f"{name}.weight"].numpy()
    if hasattr(norm, "beta"):
        norm.beta = weights[f"{name}.bias"].numpy()


def _set_linear(linear: Any, weights: Weights, *names: str) -> None:
    for kind in ("weight", "bias"):
        if f"{names[0]}.{kind}" in weights:
            setattr(linear, kind, torch.cat([weights[f"{n}.{kind}"] for n in names]).numpy())
