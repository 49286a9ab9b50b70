import pickle

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.models import (
    METHODS,
    MODERN_VARIANTS,
    PAD,
    VARIANTS,
    batch,
    build,
    padded,
    perturbed,
    sentences,
    through_a_file,
)
from support.naive import NaiveTransformer

QUICK = pytest.mark.quick
DROPOUT = "--dropout 0.2 --attention-dropout 0.2 --activation-dropout 0.2"
lengths = st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=4)
sides = st.sampled_from(["left", "right"])


MIXED = [
    (
        scheme,
        f"--layer-combination {name}",
        (scheme, name, "none" if name == "transparent" else name),
    )
    for scheme in ("deepnorm", "admin", "b2t", "subln")
    for name in ("dlcl", "dlcl_no_norm", "average", "dense", "fusion", "transparent")
]
MIXED += [
    (scheme, "--layer-combination dlcl", (scheme, "dlcl", "dlcl"))
    for scheme in ("normformer", "branchnorm", "rezero", "rfixup", "tfixup")
]
CASES = [
    *(
        (name, "", method, depths)
        for name, method in METHODS.items()
        for depths in [(10, 3), (2, 9)]
    ),
    *(pytest.param(name, "", method, (1, 1), marks=QUICK) for name, method in METHODS.items()),
    *((*case, (3, 2)) for case in MIXED),
    ("deepnorm", "--kv-heads 2", METHODS["deepnorm"], (3, 2)),
    *(
        pytest.param(f"{name}+modern", "", method, (3, 2), marks=QUICK)
        for name, method in METHODS.items()
    ),
    ("dlcl", "--decoder-embed-dim 8", METHODS["dlcl_prenorm"], (10, 3)),
    (
        "transparent",
        "--decoder-layer-combination dlcl",
        ("postnorm", "transparent", "dlcl"),
        (3, 2),
    ),
]


@pytest.mark.parametrize(("variant", "flags", "method", "depths"), CASES)
def test_reloaded_model_follows_its_equations_on_any_padding(variant, flags, method, depths):
    flags += f" --encoder-layers {depths[0]} --decoder-layers {depths[1]}"
    weights = through_a_file(perturbed(build(variant, flags)).state_dict())
    naive = NaiveTransformer(weights, method[0], method[1:], depths, (2, 4), "+" in variant)
    model = build(variant, flags)
    model.load_state_dict(weights)
    model.make_generation_fast_()

    @settings(max_examples=2)
    @given(lengths, sides, sides)
    @example([(9, 2), (1, 7), (4, 1)], "left", "left")
    def check(sizes, source_side, target_side):
        sources, targets = (sentences(side) for side in zip(*sizes, strict=True))
        source, target = padded(sources, source_side), padded(targets, target_side)
        with torch.no_grad():
            logits, _ = model(source, source.ne(PAD).sum(1), target)
        expected = torch.cat(list(map(naive.logits, sources, targets)))
        torch.testing.assert_close(logits[target.ne(PAD)].double(), expected, rtol=0, atol=5e-5)

    check()


def gradients(model, inputs):
    torch.manual_seed(1)
    model.train()(*inputs)[0].square().sum().backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.parametrize("variant", VARIANTS)
def test_checkpointing_recomputes_layers_and_keeps_gradients_with_dropout_on(variant):
    plain = perturbed(build(variant, DROPOUT))
    checkpointed = build(variant, f"{DROPOUT} --checkpoint-activations")
    checkpointed.load_state_dict(plain.state_dict())
    calls = []
    checkpointed.decoder.layers[0].fc1.register_forward_hook(lambda *_: calls.append(1))
    inputs = batch()
    torch.testing.assert_close(gradients(checkpointed, inputs), gradients(plain, inputs))
    assert len(calls) == 2


@pytest.mark.parametrize("variant", [*VARIANTS, *MODERN_VARIANTS])
def test_no_parameter_is_dead(variant):
    for name, grad in gradients(perturbed(build(variant)), batch()).items():
        assert grad is not None and grad.abs().max() > 1e-3, name
        if name.endswith("history.weight") and "dlcl" in variant:
            assert not grad.triu(1).any()


def test_branchnorm_ends_as_plain_post_norm():
    model, plain, inputs = perturbed(build("branchnorm")), build("postnorm"), batch()
    weights = model.state_dict()
    plain.load_state_dict(
        {k: v if "stamp" in k else weights[k] for k, v in plain.state_dict().items()}
    )
    for updates, is_done in ((3000, False), (3999, True), (9000, True)):
        model.set_num_updates(updates)
        assert torch.equal(model(*inputs)[0], plain(*inputs)[0]) == is_done


@pytest.mark.parametrize("flag", ["--dropout", "--attention-dropout", "--activation-dropout"])
def test_each_dropout_acts_in_training_only(flag):
    model, inputs = build("deepnorm", f"{flag} 0.3"), batch()
    assert torch.equal(model(*inputs)[0], model(*inputs)[0])
    model.train()
    assert not torch.equal(model(*inputs)[0], model(*inputs)[0])


@pytest.mark.parametrize("variant", [*VARIANTS, "deepnorm+modern", "dlcl_prenorm+modern"])
def test_half_precision_and_autocast_stay_close(variant):
    model, inputs = perturbed(build(variant)), batch()
    exact = model(*inputs)[0]
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model(*inputs)[0]
    mixed.sum().backward()
    torch.testing.assert_close(mixed.float(), exact, rtol=0, atol=0.2)
    torch.testing.assert_close(model.half()(*inputs)[0].float(), exact, rtol=0, atol=0.03)


def test_bf16_autocast_covers_training_only():
    model, inputs = build("dlcl", "--bf16-autocast"), batch()
    assert model(*inputs)[0].dtype == torch.float32
    logits, extra = model.train()(*inputs, return_all_hiddens=True)
    assert logits.dtype == torch.bfloat16
    assert {state.dtype for state in extra["inner_states"]} == {torch.float32}


def test_compiling_makes_one_graph_for_each_stack_and_keeps_gradients():
    deep = "--encoder-layers 12 --decoder-layers 12"
    plain = perturbed(build("deepnorm", deep))
    fast = build("deepnorm", f"{deep} --compile-layers aot_eager --checkpoint-activations")
    fast.load_state_dict(plain.state_dict())
    graphs = torch._dynamo.utils.counters["stats"]
    before = graphs["unique_graphs"]
    for inputs in (batch(), batch((9, 3, 4, 4, 6), (11, 2, 2, 5, 3))):
        found, expected = gradients(fast, inputs), gradients(plain, inputs)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert graphs["unique_graphs"] - before == 2


@pytest.mark.parametrize("variant", ["deepnorm", "dlcl+modern", "transparent", "branchnorm"])
@pytest.mark.parametrize("steady", ["", "--steady"])
def test_a_training_pass_never_reads_a_value_on_the_host(variant, steady):
    # Tensors on the meta device have no values, so any such read raises.
    model = build(variant, f"{DROPOUT} {steady}").to("meta").train()
    model.set_num_updates(3)
    logits, _ = model(*(tensor.to("meta") for tensor in batch()))
    logits.sum().backward()
    assert logits.shape == (3, 6, 24)


def test_hidden_states_and_features_are_laid_out_as_in_fairseq():
    model, inputs = build("deepnorm"), batch()
    features, extra = model.extract_features(*inputs, return_all_hiddens=True)
    assert torch.equal(model.output_layer(features), model(*inputs)[0])
    assert len(extra["inner_states"]) == 3
    assert torch.equal(extra["inner_states"][-1], features.transpose(0, 1))
    encoded = model.encoder(inputs[0], return_all_hiddens=True)
    assert [state.shape for state in encoded["encoder_states"]] == [(7, 3, 16)] * 4


def test_a_pickled_model_still_saves_fairseqs_keys():
    model = build("dlcl")
    torch.testing.assert_close(pickle.loads(pickle.dumps(model)).state_dict(), model.state_dict())
