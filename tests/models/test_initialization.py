import pytest
import torch
from support.models import METHODS, VARIANTS, build, build_single, configure, from_config

pytestmark = pytest.mark.quick

WIDE = "--encoder-embed-dim 128 --encoder-ffn-embed-dim 256 --encoder-layers 6 --decoder-layers 6"
# At 6-6, from the papers' formulas.
VALUE_GAINS = {
    "deepnorm": {"encoder": 0.4970, "decoder": 0.3433},
    "subln": {"encoder": 1.5473, "decoder": 1.7001},
    "branchnorm": {"encoder": 0.4970, "decoder": 0.3433},
    "tfixup": {"encoder": 0.4281, "decoder": 0.3689},
}


def expected_draw(variant, side, layer, sublayer, name):
    """The gain, and whether the draw is uniform. Layers count from 1."""
    scheme, *combinations = METHODS[variant]
    if scheme == "rfixup":
        # 30 branches.
        return {"out_proj": 0, "fc1": 0.1826, "fc2": 0}.get(name, 0.4011), True
    if scheme == "tfixup" and name in ("q_proj", "k_proj"):
        return 0.7071, True
    gain = {"dsinit": layer**-0.5, "b2t": 6**-0.5}.get(scheme, 1.0)
    if name not in ("q_proj", "k_proj") and (scheme, sublayer) != ("subln", "encoder_attn"):
        gain *= VALUE_GAINS.get(scheme, {}).get(side, 1.0)
        gain /= 6 - layer + 1 if scheme == "postnorm_init" else 1
    gain /= 2 if scheme == "hyper" and name in ("out_proj", "fc2") else 1
    like_dlcl = combinations[side == "decoder"] not in ("none", "transparent", "attnres", "ode")
    if like_dlcl and name in ("q_proj", "k_proj", "v_proj"):
        gain *= 0.5**0.5
    return gain, like_dlcl or scheme in ("dsinit", "tfixup")


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_matrix_starts_with_its_own_spread(variant):
    matrices = 0
    for key, value in build(variant, WIDE).state_dict().items():
        is_streams = "_join." in key and variant in ("hyper", "mhc", "gated_residual")
        if ".layers." not in key or is_streams:
            continue
        parts = key.split(".")
        side, layer, sublayer, name, kind = parts[0], int(parts[2]) + 1, parts[3], *parts[-2:]
        if kind in ("bias", "shift", "gate"):
            assert not value.any(), key
        elif kind == "omega":
            omega = {"encoder": 2.0170, "decoder": 2.3351}[side]
            assert value.tolist() == pytest.approx([omega] * 128, abs=1e-4)
        elif kind == "factor":
            assert value.item() == pytest.approx(layer**-0.5)
        elif value.dim() == 1:
            assert value.eq(1).all(), key
        else:
            gain, is_uniform = expected_draw(variant, side, layer, sublayer, name)
            std = gain * (2 / sum(value.shape)) ** 0.5
            assert value.std().item() == pytest.approx(std, rel=0.03), key
            assert (value.abs().max() <= 1.001 * 3**0.5 * std) == is_uniform, key
            matrices += 1
    assert matrices == 6 * 6 + 6 * 10


@pytest.mark.parametrize("variant", ["postnorm", "deepnorm", "dlcl_prenorm"])
def test_uniform_init_halves_the_variance_of_query_key_and_value_once(variant):
    weights = build(variant, f"{WIDE} --uniform-init").state_dict()
    beta = VALUE_GAINS.get(variant, {}).get("decoder", 1)
    gains = {"q_proj": 0.7071, "v_proj": 0.7071 * beta, "out_proj": beta}
    for name, gain in gains.items():
        matrix = weights[f"decoder.layers.3.encoder_attn.{name}.weight"]
        assert matrix.abs().max().item() == pytest.approx(gain * (6 / 256) ** 0.5, rel=0.01)


@pytest.mark.parametrize("side", ["encoder", "decoder"])
@pytest.mark.parametrize(("scheme", "gain"), [("deepnorm", 0.3799), ("subln", 1.5764)])
def test_a_single_stack_has_its_own_gain(side, scheme, gain):
    flags = f"--residual-scheme {scheme} --{side}-layers 6 --{side}-embed-dim 128"
    weights = build_single(side, flags).state_dict()
    for name, expected in (("v_proj", gain), ("out_proj", gain), ("q_proj", 1)):
        std = weights[f"{side}.layers.3.self_attn.{name}.weight"].std().item()
        assert std == pytest.approx(expected * 128**-0.5, rel=0.03)


def test_embeddings_start_as_fairseqs_whatever_beta_is():
    cfg = configure("transformer_deepnorm_tiny", "--decoder-learned-pos").model
    weights = from_config(cfg, target_size=500).state_dict()
    for name in ("embed_tokens", "embed_positions", "output_projection"):
        assert weights[f"decoder.{name}.weight"].std().item() == pytest.approx(64**-0.5, rel=0.02)
    assert not weights["decoder.embed_tokens.weight"][1].any()
    assert weights["encoder.embed_positions._float_tensor"].item() == 0


@pytest.mark.parametrize(
    ("arch", "flags", "gains"),
    [
        ("tfixup", "", (1 / 3, 0.5774, 1)),
        ("tfixup", "--share-decoder-input-output-embed", (1 / 3, 0.5774, 0.5774)),
        ("tfixup", "--share-all-embeddings", (1 / 3, 1 / 3, 1 / 3)),
        ("rfixup", "", (1, 1, 0)),
        ("rfixup", "--share-all-embeddings", (1, 1, 1)),
    ],
)
def test_the_fixups_scale_each_table_once(arch, flags, gains):
    sizes = "--encoder-embed-dim 256 --encoder-layers 9 --decoder-layers 1"
    weights = build(arch, f"{sizes} {flags}").state_dict()
    names = ("encoder.embed_tokens", "decoder.embed_tokens", "decoder.output_projection")
    spreads = [16 * weights[f"{name}.weight"][2:].std().item() for name in names]
    assert spreads == pytest.approx(gains, rel=0.03)


def test_the_schemes_without_lns_save_only_what_they_use():
    for arch in ("rezero", "rfixup", "tfixup"):
        keys = [key for key in build(arch).state_dict() if ".layers." in key]
        assert not any("layer_norm" in key for key in keys)
        assert any(key.endswith(".bias") for key in keys) == (arch != "rfixup")
        assert sum(key.endswith(".gate") for key in keys) == (3 + 2 if arch == "rezero" else 0)


def test_the_streams_start_as_in_the_public_code():
    hyper, mhc, gated = (build(name, WIDE).decoder for name in ("hyper", "mhc", "gated_residual"))
    joins = [join for layer in hyper.layers for _, _, join in layer.sublayers()]
    assert [join.static[:, 0].argmax().item() for join in joins[:6]] == [0, 1, 2, 3, 0, 1]
    assert joins[0].scale.tolist() == pytest.approx([0.01] * 2) and not joins[0].projection.any()
    constrained, read = mhc.layers[0].ffn_join, gated.layers[0].ffn_join.read
    assert constrained.scale.tolist() == pytest.approx([0.01] * 3)
    assert not constrained.static.any() and not read.norm.weight.any()
    spreads = [matrix.std().item() for matrix in (constrained.projection, read.down, read.up)]
    assert spreads == pytest.approx([0.02] * 3, rel=0.03)


def test_dlcl_rows_start_as_averages():
    expected = torch.tensor([[1, 0, 0], [1 / 2, 1 / 2, 0], [1 / 3, 1 / 3, 1 / 3]])
    torch.testing.assert_close(build("dlcl").state_dict()["decoder.history.weight"], expected)
    torch.testing.assert_close(build("fusion").decoder.history.weight.data, expected[2])
    assert build("transparent").encoder.history.weight.tolist() == [[0] * 4] * 2
