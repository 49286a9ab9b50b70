import re

import pytest
from support.models import build

from deepnet_fairseq.diagnostics.risk import reading

pytestmark = pytest.mark.quick


def probed(ratios, likenesses):
    """A probe whose decoder's gradient ratio and encoder likeness go from one value to another."""
    steps = [
        {
            "update": update,
            "model_update": 1.0,
            "ln_inputs": {"encoder": [[1, 2]]},
            "gradients": {"encoder": [1e-3] * 4, "decoder": [ratio, 1, 1, 1]},
        }
        for update, ratio in zip((0, 1, 30), (1, *ratios), strict=True)
    ]
    start, end = ({"encoder_likeness": value} for value in likenesses)
    measured = {"steps": steps, "start_vitals": start, "vitals": end}
    return {"diverged": False, "scheme": "postnorm", **measured}


# The first four are close to DeepNorm, harsh DeepNorm, post-norm and pre-norm at 18-18 on Multi30k.
@pytest.mark.parametrize(
    ("ratios", "likenesses", "risk", "remedy"),
    [
        ((0.98, 0.96), (0.17, 0.30), "low", None),
        ((0.98, 0.19), (0.17, 0.983), "high", "--warmup-updates"),
        ((0.003, 0.003), (0.98, 0.969), "high", "--residual-scheme"),
        ((1.5, 1.2), (0.8, 0.85), "moderate", "--residual-scheme"),
        ((1, 0.2), (0.2, 0.2), "moderate", "--warmup-updates"),
    ],
)
def test_the_risk_and_the_remedy_follow_the_cause(ratios, likenesses, risk, remedy):
    found = reading(probed(ratios, likenesses))
    assert found["risk"] == risk
    assert remedy in found["advice"][0] if remedy else not found["advice"]
    assert ("--steady" in "".join(found["advice"])) == bool(remedy)


@pytest.mark.parametrize("variant", ["postnorm", "deepnorm", "dlcl", "attnres", "ode", "hyper"])
def test_the_advised_flags_build_another_model(variant):
    cfg = build(variant).cfg
    method = {"scheme": cfg.residual_scheme, "combination": cfg.layer_combination, "steady": True}
    (advice,) = reading(probed((0.003, 0.003), (0.98, 0.98)) | method)["advice"]
    for flags in re.search(r"Try (.*)\.", advice)[1].split(", or "):
        new = build(variant, flags).cfg
        assert (new.residual_scheme, new.layer_combination, True) != tuple(method.values())


def test_branches_that_start_at_zero_are_not_blamed_for_a_later_fault():
    found = reading(probed((0, 0.2), (0.2, 0.2)) | {"branches_start_at_zero": True})
    assert found["advice"][0].startswith("The updates brought it about")


def test_under_steady_the_decoders_top_layer_is_not_compared():
    result = probed((0.2, 0.2), (0.2, 0.2))
    result["steps"][-1]["gradients"]["decoder"] = [0.2, 0.2, 1]
    assert [reading(result | {"steady": on})["risk"] for on in (False, True)] == ["moderate", "low"]


def test_steady_is_not_advised_to_a_run_that_has_it():
    (advice,) = reading(probed((1, 0.2), (0.2, 0.2)) | {"steady": True})["advice"]
    assert "--steady" not in advice and "--warmup-updates" in advice
