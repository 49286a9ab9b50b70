import pytest
import torch
from support.models import VARIANTS, build, configure, from_config

WIDE = "--encoder-embed-dim 128 --encoder-ffn-embed-dim 256 --encoder-layers 6 --decoder-layers 6"
BETA = {"encoder": 0.4970, "decoder": 0.3433}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_matrix_starts_with_its_own_spread(variant):
    matrices = 0
    for key, value in build(variant, WIDE).state_dict().items():
        if ".layers." not in key:
            continue
        side, *_, name, kind = key.split(".")
        if kind == "bias":
            assert not value.any(), key
        elif value.dim() == 1:
            assert value.eq(1).all(), key
        else:
            gain = 1.0
            if variant == "deepnorm" and name not in ("q_proj", "k_proj"):
                gain = BETA[side]
            if "dlcl" in variant and name in ("q_proj", "k_proj", "v_proj"):
                gain = 0.5**0.5
            std = gain * (2 / sum(value.shape)) ** 0.5
            assert value.std().item() == pytest.approx(std, rel=0.03), key
            is_uniform = value.abs().max() <= 1.001 * 3**0.5 * std
            assert is_uniform == ("dlcl" in variant), key
            matrices += 1
    assert matrices == 6 * 6 + 6 * 10


def test_embeddings_start_as_fairseqs_whatever_beta_is():
    cfg = configure("transformer_deepnorm_tiny", "--decoder-learned-pos").model
    weights = from_config(cfg, target_size=500).state_dict()
    for name in ("embed_tokens", "embed_positions", "output_projection"):
        assert weights[f"decoder.{name}.weight"].std().item() == pytest.approx(64**-0.5, rel=0.02)
    assert not weights["decoder.embed_tokens.weight"][1].any()
    assert weights["encoder.embed_positions._float_tensor"].item() == 0


def test_dlcl_rows_start_as_averages():
    expected = torch.tensor([[1, 0, 0], [1 / 2, 1 / 2, 0], [1 / 3, 1 / 3, 1 / 3]])
    torch.testing.assert_close(build("dlcl").state_dict()["decoder.history.weight"], expected)
