"""What the shared tests of all methods leave open about streams, attnres, ode and KEEL."""

from types import SimpleNamespace

import pytest
import torch
from support.models import PAD, batch, build, build_single, perturbed
from support.naive import NaiveTransformer
from torch.testing import assert_close

from deepnet_fairseq.errors import CheckpointError, ConfigError
from deepnet_fairseq.models import memory
from deepnet_fairseq.models.resizing import resize
from deepnet_fairseq.nn import DeepDecoder, DeepEncoder
from deepnet_fairseq.nn.spec import Side
from deepnet_fairseq.nn.steady import lr_scales
from deepnet_fairseq.nn.streams import ConstrainedJoin, ConstrainedRead, GatedJoin


class Branch:
    norm = torch.sin

    def __call__(self, x):
        return x.square()


@pytest.mark.parametrize(
    ("variant", "flags", "blocks"),
    [
        ("attnres", "--attnres-full", None),
        ("attnres", "--attnres-blocks 2", 2),
        ("attnres", "--attnres-blocks 1", 1),
        *((name, "--residual-streams 3", 0) for name in ("hyper", "mhc", "gated_residual")),
    ],
)
def test_a_methods_options_follow_its_equations(variant, flags, blocks):
    model = perturbed(build(variant, f"{flags} --encoder-layers 5 --decoder-layers 3"))
    scheme, combination = ("prenorm", variant) if variant == "attnres" else (variant, "none")
    naive = NaiveTransformer(
        model.state_dict(), scheme, [combination] * 2, (5, 3), (2, 4), False, blocks
    )
    source, lengths, target = batch((6,), (4,))
    expected = naive.logits(source[0], target[0])
    assert_close(model(source, lengths, target)[0][0].double(), expected, rtol=0, atol=5e-5)
    with pytest.raises(CheckpointError, match=f"{flags.split()[0]} is"):
        build(variant, "--encoder-layers 5 --decoder-layers 3").load_state_dict(model.state_dict())


@pytest.mark.parametrize(
    ("variant", "flags"), [("hyper", ""), ("attnres", ""), ("attnres", "--attnres-full")]
)
def test_it_starts_as_pre_norm_up_to_the_norms_epsilon(variant, flags):
    model, plain, inputs = build(variant, flags), build("prenorm"), batch()
    weights = model.state_dict()
    plain.load_state_dict(
        {k: v if "stamp" in k else weights[k] for k, v in plain.state_dict().items()}
    )
    is_real = inputs[2].ne(PAD)
    assert_close(model(*inputs)[0][is_real], plain(*inputs)[0][is_real], rtol=0, atol=2e-3)


def test_mhc_equals_deepseek_v4_in_transformers():
    from transformers.models.deepseek_v4 import modeling_deepseek_v4 as deepseek

    sizes = {"hc_mult": 4, "hidden_size": 8, "hc_sinkhorn_iters": 20}
    config, stream = (
        SimpleNamespace(**sizes, hc_eps=1e-6, rms_norm_eps=1e-6),
        torch.randn(2, 3, 4, 8),
    )
    join, read = perturbed(ConstrainedJoin(4, 8)), perturbed(ConstrainedRead(4, 8))
    join.scale.data += 1

    def by_kind(rows):
        return torch.cat([rows[:, 0], rows[:, 1], rows[:, 2:].flatten(0, 1)])

    theirs, head = deepseek.DeepseekV4HyperConnection(config), deepseek.DeepseekV4HyperHead(config)
    matrix = by_kind(join.projection.view(4, 6, -1))
    theirs.load_state_dict({"fn": matrix, "base": by_kind(join.static), "scale": join.scale})
    head.load_state_dict({"hc_fn": read.projection, "hc_base": read.static, "hc_scale": read.scale})
    write, mix, x = theirs(stream)
    expected = mix.mT @ stream + write[..., None] * x.sin().square()[..., None, :]
    assert_close([join.run(stream, Branch()), read(stream)], [expected, head(stream)])


def test_gated_streams_equal_qwens_in_transformers():
    from transformers.models.qwen4_exp.modeling_qwen4_exp import Qwen4ExpTextGatedResidual

    config = SimpleNamespace(hc_count=4, hidden_size=16, hc_lowrank=2, rms_norm_eps=1e-6)
    join, theirs = perturbed(GatedJoin(4, 16)), Qwen4ExpTextGatedResidual(config)
    ours = join.read.norm.weight.flatten(), join.read.down[:2], join.read.up, join.read.down[2:]
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours, strict=True)))
    x, _, write = theirs((stream := torch.randn(2, 3, 4, 16)).flatten(2))
    assert_close(
        join.run(stream, Branch()), stream + write[..., None] * x.sin().square()[..., None, :]
    )


def saved_bytes(variant, flags, depth):
    model, sizes = build(variant, f"{flags} --encoder-layers {depth}").train(), {}

    def note(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        kept = model.encoder(*batch((30,) * 4, (1,) * 4)[:2])
    assert kept["encoder_out"][0].requires_grad
    return sum(sizes.values())


@pytest.mark.parametrize(
    ("variant", "flags"),
    [
        *((name, "") for name in ("attnres", "ode", "hyper", "mhc", "gated_residual")),
        ("attnres", "--attnres-full"),
        ("attnres", "--attnres-full --checkpoint-activations"),
    ],
)
def test_memory_is_linear_in_the_depth(variant, flags):
    small, middle, large = (saved_bytes(variant, flags, depth) for depth in (16, 32, 48))
    assert large - middle == pytest.approx(middle - small, rel=0.01)


def test_the_estimate_of_activations_follows_odes_second_pass():
    names = "ode", "prenorm"
    saved = [saved_bytes(name, "", 16) for name in names]
    cfgs = (build(name, "--encoder-layers 16").cfg for name in names)
    estimated = [memory._bytes_a_row(cfg, Side.ENCODER, 4) for cfg in cfgs]
    assert estimated[0] / estimated[1] == pytest.approx(saved[0] / saved[1], rel=0.2)


@pytest.mark.parametrize("variant", ["ode", "attnres", "mhc"])
def test_there_is_one_hidden_state_of_the_models_width_for_each_layer(variant):
    states = build(variant).encoder(batch()[0], return_all_hiddens=True)["encoder_states"]
    assert [state.shape for state in states] == [(7, 3, 16)] * 4


@pytest.mark.parametrize(
    ("variant", "flags", "cause"),
    [
        ("deepnorm", "--residual-streams 2", "is only for hyper, mhc, gated_residual"),
        ("hyper", "--attnres-full", "--attnres-full is only for attnres"),
        ("hyper", "--residual-streams 0", "--residual-streams must be at least 1"),
        ("attnres", "--attnres-blocks 0", "--attnres-blocks must be at least 1"),
        ("attnres", "--attnres-blocks 2 --attnres-full", "drop --attnres-blocks"),
        ("attnres", "--residual-scheme deepnorm", "would replace those of DeepNorm"),
        ("ode", "--decoder-layer-combination ode", "defined only for an encoder"),
    ],
)
def test_options_that_would_be_ignored_are_refused(variant, flags, cause):
    with pytest.raises(ConfigError, match=cause):
        build(variant, flags)


@pytest.mark.parametrize(("variant", "rate"), [("hyper", 1 / 48), ("mhc", 0.5)])
def test_steady_slows_an_unbounded_mix_by_the_number_of_sublayers(variant, rate):
    model = build(variant, "--steady --encoder-layers 24")
    scales, weights = lr_scales(model), [*model.encoder.layers[3].ffn_join.parameters()]
    assert [scales[weight] for weight in weights] == [[(w.numel(), rate)] for w in weights]
    assert len(weights) == 3


def test_a_language_model_is_refused_ode():
    with pytest.raises(ConfigError, match="defined only for an encoder"):
        build_single("decoder", "--layer-combination ode")


def test_the_library_takes_a_methods_options():
    stack = DeepEncoder(8, 2, 2, scheme="hyper", options={"residual_streams": 2})
    assert stack.layers[0].ffn_join.streams == 2 and stack(torch.randn(3, 8)).shape == (3, 8)
    with pytest.raises(ValueError, match="'attnres_full' is no option of this method"):
        DeepDecoder(8, 2, 2, scheme="hyper", options={"attnres_full": True})


@pytest.mark.parametrize(
    ("origins", "advice"), [([1, 2], "keep layer 0$"), ([0, 1, 2, 0, 1, 2], "twice the depth")]
)
def test_keels_first_layer_stays_the_first(origins, advice):
    weights, wanted = build("keel").state_dict(), build("keel", f"--encoder-layers {len(origins)}")
    with pytest.raises(CheckpointError, match=advice):
        resize(weights, wanted.cfg, {Side.ENCODER: origins})
