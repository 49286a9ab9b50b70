import pytest

from deepnet_fairseq.diagnostics.findings import judge, remedy

pytestmark = pytest.mark.quick


def test_a_fluent_model_that_ignores_its_source_fails_only_once_mature():
    # The quick start passes through such a state, and goes on to translate well.
    measured = {"nll": 3.0, "unigram_nll": 5.4, "source_gain": 0.001, "encoder_likeness": 0.997}
    assert judge(measured, is_mature=False).state == "young"
    assert list(judge(measured, is_mature=True).faults) == ["collapsed encoder"]


@pytest.mark.parametrize(
    ("spread", "lowest_gradient", "faults"),
    [
        # Close to post-norm 6-6, transparent attention at 18-18 and pre-norm 30-6 on Multi30k.
        (4e-4, 0.1, ["uniform tokens"]),
        (0.5, 6e-9, ["vanishing gradients"]),
        (0.59, 0.1, []),
    ],
)
def test_reading_some_of_the_source_is_not_enough(spread, lowest_gradient, faults):
    measured = {"nll": 6.4, "unigram_nll": 8.6, "source_gain": 0.6, "encoder_likeness": 0.9}
    measured["encoder_spread"] = spread
    gradients = {"encoder": [0.1] * 4, "decoder": [lowest_gradient, 1, 1, 1]}
    assert list(judge(measured, True, gradients).faults) == faults
    assert not judge(measured, False, gradients).faults


def test_a_classifier_has_no_vitals_and_still_fails_on_its_gradients():
    assert judge({}, True, {"encoder": [1e-9, 1, 1, 1]}).state == "failed"
    assert judge({}, True, {"encoder": [1, 1, 1, 1]}).state == "healthy"


def test_the_remedy_names_only_what_the_run_lacks():
    assert remedy("postnorm", False).endswith("with --residual-scheme deepnorm --steady")
    assert remedy("deepnorm", False).endswith("with --steady")
    assert remedy("prenorm", True, "attnres").endswith("deepnorm --layer-combination none")
    assert remedy("deepnorm", True, "ode").endswith("with --layer-combination none")
    assert "--steady" not in remedy("deepnorm", True)
