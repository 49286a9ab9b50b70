from argparse import Namespace
from functools import partial

import pytest
import torch
from support.models import VARIANTS, batch, build, build_single, perturbed

from deepnet_fairseq.errors import CheckpointError
from deepnet_fairseq.models.preserving import deepen
from deepnet_fairseq.nn.combinations import DLCL, Combination
from deepnet_fairseq.nn.joins import PreNormJoin

DEEPER = "--encoder-layers 7 --decoder-layers 3"
POST = "--residual-scheme postnorm"
REFUSED = [
    ("mhc", "", "mhc: every sub-layer mixes"),
    ("average", "", "prenorm with average: every layer has a fixed share"),
    ("dense", POST, "postnorm with dense: every layer has a fixed share"),
    ("transparent", "", "postnorm with transparent: its softmax"),
    ("attnres", "", "attnres: they would add sources"),
    ("attnres", "--attnres-full", "attnres: they would add sources"),
    ("ode", POST, "postnorm with ode: they would change its output by"),
]
EXACT = [(name, "") for name in VARIANTS if name not in {row[0] for row in REFUSED if not row[1]}]
EXACT += [(f"{name}+modern", "") for name in ("deepnorm", "prenorm", "periln", "dlcl_postnorm")]
EXACT += [("attnres", "--attnres-blocks 2"), ("transparent", "--residual-scheme prenorm")]
EXACT += [("fusion", POST), ("deepnorm", "--encoder-learned-pos --layernorm-embedding")]


def grown(make, deeper=DEEPER, flags=""):
    shallow, deep = perturbed(make(flags)), make(f"{flags} {deeper}")
    weights = shallow.state_dict()
    change = deepen(weights, *(Namespace(**vars(model.cfg)) for model in (shallow, deep)))
    deep.load_state_dict(weights)
    assert change < 1e-4
    return shallow, deep


def assert_same_logits(shallow, deep, inputs):
    torch.testing.assert_close(deep(*inputs)[0], shallow(*inputs)[0], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("variant", "flags"), EXACT)
def test_the_logits_stay_and_every_new_matrix_learns(variant, flags):
    shallow, deep = grown(partial(build, variant), flags=flags)
    assert_same_logits(shallow, deep, inputs := batch())
    matrices = [w for stack in deep.stacks for w in stack.layers.parameters() if w.dim() == 2]
    optimizer, labels = torch.optim.Adam(deep.parameters(), 1e-3), inputs[2].roll(1, 1)
    for _ in range(3):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(deep(*inputs)[0].mT, labels).backward()
        optimizer.step()
    assert all(weight.grad.any() for weight in matrices)


@pytest.mark.parametrize(("variant", "flags", "reason"), REFUSED)
def test_the_other_methods_are_refused_by_name(variant, flags, reason):
    with pytest.raises(CheckpointError, match=f"can't add layers to .*{reason}"):
        grown(partial(build, variant), flags=flags)


@pytest.mark.parametrize("variant", ["postnorm", "dsinit", "dlcl_postnorm"])
@pytest.mark.parametrize("depths", ["", "--encoder-layers 50 --decoder-layers 50"])
def test_post_norm_becomes_deepnorm(variant, depths):
    shallow, deep = grown(partial(build, variant), f"--residual-scheme deepnorm {depths}")
    assert deep.decoder.scheme.alpha > 1.5
    assert_same_logits(shallow, deep, batch())


@pytest.mark.parametrize("variant", ["deepnorm", "transparent"])
def test_one_stack_grows_alone(variant):
    assert_same_logits(*grown(partial(build, variant), "--decoder-layers 5"), batch())


@pytest.mark.parametrize("side", ["encoder", "decoder"])
def test_a_single_stack_grows(side):
    assert_same_logits(*grown(partial(build_single, side), f"--{side}-layers 8"), batch()[2:])


def test_new_layers_follow_each_trained_one_and_differ_from_each_other():
    shallow, deep = (model.encoder.layers for model in grown(partial(build, "postnorm")))
    for old, first, last in zip(shallow, (0, 3, 5), (2, 4, 6), strict=True):
        assert torch.equal(deep[first].fc1.weight, old.fc1.weight)
        assert torch.equal(deep[last].final_layer_norm.bias, old.final_layer_norm.bias)
        assert not deep[last].fc2.weight.any()
    assert len({layer.fc1.weight.sum().item() for layer in deep}) == 7


def test_a_norm_after_a_new_branch_starts_with_no_gain():
    layer = grown(partial(build, "periln"))[1].encoder.layers[1]
    assert not layer.ffn_join.output_norm.weight.any()
    assert layer.fc2.weight.all()


def test_attnres_keeps_each_layer_in_its_block_or_names_a_depth_that_does():
    make, flags = partial(build, "attnres"), "--attnres-blocks 8 --encoder-layers 10"
    with pytest.raises(CheckpointError, match="choose a depth of 18 or more"):
        grown(make, "--encoder-layers 11", flags)
    for depth in (18, 19, 21):
        assert_same_logits(*grown(make, f"--encoder-layers {depth}", flags), batch())


def test_a_users_method_is_refused_if_it_would_change_the_model(monkeypatch):
    monkeypatch.setattr(DLCL, "take_over", Combination.take_over)
    with pytest.raises(CheckpointError, match="dlcl: the combination's weights depend"):
        grown(partial(build, "dlcl"))
    monkeypatch.setattr(PreNormJoin, "forward", lambda _, x, branch, *__: 0.9 * x + branch)
    with pytest.raises(CheckpointError, match="prenorm: they would change its output"):
        grown(partial(build, "prenorm"))
