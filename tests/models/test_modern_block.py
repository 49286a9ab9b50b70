"""RMSNorm, rotary positions, SwiGLU, QK-norm and grouped queries.

The tests of equations, decoding, packing and resizing take this block among their variants too.
"""

import pytest
import torch
from fairseq.models import MODEL_DATACLASS_REGISTRY
from support.models import MODERN, PAD, batch, build, build_single, padded, perturbed, sentences

from deepnet_fairseq.errors import CheckpointError
from deepnet_fairseq.models import stamp
from deepnet_fairseq.nn.steady import lr_scales

PARTS = [
    "--norm-type rms",
    "--position-type rotary",
    "--activation-fn swiglu",
    "--qk-norm",
    "--kv-heads 1",
]


@pytest.mark.parametrize("kv_heads", [4, 2, 1])
def test_a_pre_norm_decoder_is_qwen3_with_the_same_weights(kv_heads):
    from transformers import Qwen3Config, Qwen3Model

    flags = f"{MODERN} --residual-scheme prenorm --decoder-attention-heads 4 --kv-heads {kv_heads}"
    ours = perturbed(build_single("decoder", f"{flags} --no-scale-embedding")).decoder
    sizes = {"vocab_size": 24, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 4, "num_key_value_heads": kv_heads, "head_dim": 4}
    theirs = Qwen3Model(Qwen3Config(**sizes, **heads, attention_bias=True)).eval()
    saved = ours.state_dict()
    weights = {
        "embed_tokens.weight": ours.embed_tokens.weight,
        "norm.weight": ours.layer_norm.weight,
    }
    for index, layer in enumerate(ours.layers):
        # Qwen's feed-forward block has no biases.
        layer.fc1.bias.data.zero_(), layer.fc2.bias.data.zero_()
        own = dict(zip(("mlp.up_proj", "mlp.gate_proj"), layer.fc1.weight.chunk(2), strict=True))
        own["mlp.down_proj"] = layer.fc2.weight
        own["input_layernorm"] = layer.self_attn_layer_norm.weight
        own["post_attention_layernorm"] = layer.final_layer_norm.weight
        weights |= {f"layers.{index}.{name}.weight": weight for name, weight in own.items()}
    weights |= {k.replace("out_proj", "o_proj"): v for k, v in saved.items() if ".self_attn." in k}
    theirs.load_state_dict(weights)
    tokens = padded(sentences([30, 30]), "right")
    expected = theirs(tokens).last_hidden_state
    torch.testing.assert_close(ours.extract_features(tokens)[0], expected, rtol=0, atol=1e-5)


@pytest.mark.quick
def test_cross_attention_is_not_rotated_so_the_memorys_order_does_not_matter():
    model, (source, _, target) = perturbed(build("deepnorm", MODERN)), batch((6, 6), (4, 5))
    encoded = model.encoder(source)
    turned = encoded | {"encoder_out": [encoded["encoder_out"][0].flip(0)]}
    torch.testing.assert_close(model.decoder(target, turned)[0], model.decoder(target, encoded)[0])
    # Self-attention does tell the order, with no position embeddings.
    assert model.encoder.embed_positions is None
    backwards = model.encoder(source.flip(1))["encoder_out"][0]
    assert (backwards - turned["encoder_out"][0]).abs().max() > 0.01


@pytest.mark.quick
@pytest.mark.parametrize("part", PARTS)
def test_a_checkpoint_of_one_block_is_never_loaded_as_another(part):
    classic, changed, named = build("deepnorm"), build("deepnorm", part), part.split()[0]
    for saved, loading in ((classic, changed), (changed, classic)):
        with pytest.raises(CheckpointError, match=named):
            loading.load_state_dict(saved.state_dict(), strict=False)
    # Stock weights alone don't tell their activation, but a gate changes their shapes.
    with pytest.raises((CheckpointError, RuntimeError), match=f"{named}|size mismatch for .*fc1"):
        build("postnorm", part).load_state_dict(build("stock").state_dict(), strict=False)
    # Earlier releases refuse the one, and still read the other.
    formats = [
        stamp.saved_in(model.state_dict()).popitem()[1]["format"] for model in (changed, classic)
    ]
    assert formats == [3, 2]


@pytest.mark.quick
def test_as_many_key_heads_as_heads_is_the_classic_block():
    heads = "--decoder-attention-heads 2"
    assert (
        build("deepnorm", f"{heads} --kv-heads 2").decoder.stamp
        == build("deepnorm", heads).decoder.stamp
    )


@pytest.mark.quick
def test_the_presets_have_the_first_four():
    for arch in ("transformer_dlcl", "transformer_lm_deepnorm", "roberta_deepnorm"):
        cfg = MODEL_DATACLASS_REGISTRY[f"{arch}_modern"]()
        found = cfg.norm_type, cfg.position_type, cfg.activation_fn, cfg.qk_norm, cfg.kv_heads
        assert found == ("rms", "rotary", "swiglu", True, None)


@pytest.mark.quick
def test_rotary_positions_replace_those_that_robertas_presets_learn():
    model, tokens = perturbed(build_single("encoder", MODERN)), padded(sentences([5, 3]), "left")
    assert not any("embed_positions" in key for key in model.state_dict())
    alone = model(tokens[1:, 2:])[0][0]
    torch.testing.assert_close(model(tokens)[0][1][tokens[1].ne(PAD)], alone)


@pytest.mark.quick
def test_beta_scales_the_values_and_leaves_the_gate_alone():
    sizes = (
        "--encoder-embed-dim 128 --encoder-ffn-embed-dim 128 --encoder-layers 6 --decoder-layers 6"
    )
    layer = build("deepnorm", f"{MODERN} {sizes}").decoder.layers[0]
    gains = [
        128**0.5 * matrix.std().item() for matrix in (*layer.fc1.weight.chunk(2), layer.fc2.weight)
    ]
    assert gains == pytest.approx([0.3433, 1, 0.3433], rel=0.03)


@pytest.mark.quick
def test_steady_knows_each_new_weight():
    model = build("deepnorm", f"{MODERN} --kv-heads 1 --encoder-layers 24 --steady")
    layer, scales = model.encoder.layers[5], lr_scales(model)
    assert scales[layer.self_attn.qkv_proj.weight] == [((16 + 8) * 16, 1), (8 * 16, 0.5)]
    assert scales[layer.self_attn.qkv_proj.bias] == [(16 + 8, 1), (8, 0.5)]
    assert scales[layer.self_attn.k_norm.weight] == [(8, 1)]
    assert scales[layer.fc1.weight] == [(2 * 24 * 16, 0.5)]
    assert scales[layer.final_layer_norm.weight] == [(16, 1 / 48)]


@pytest.mark.quick
@torch.no_grad()
def test_grouped_queries_shrink_the_cache():
    sizes = []
    for flags in ("", "--kv-heads 1"):
        model, (source, _, target), state = build("deepnorm", flags), batch(), {}
        model.decoder(target[:, :1], model.encoder(source), state)
        (cache,) = state.values()
        sizes.append(sum(map(len, cache.workspace._buffers.values())))
    assert sizes[0] == 4 * sizes[1]
