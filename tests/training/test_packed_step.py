"""The packed step in this process, on a CPU's path and on a GPU's."""

import copy
import sys

import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from support.models import (
    DISTINCT_VARIANTS,
    MODERN_VARIANTS,
    PAD,
    SCHEMES,
    SMALL,
    batch,
    build,
    dictionary,
    from_config,
    padded,
    parse,
    perturbed,
    sentences,
)
from support.packed import attend_by_mask, trainer_for
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_map

from deepnet_fairseq.errors import ConfigError, MismatchError
from deepnet_fairseq.kernels import spans
from deepnet_fairseq.kernels.cpu import depth_attention
from deepnet_fairseq.kernels.cpu.attention import SentenceSpans
from deepnet_fairseq.kernels.logits import loss_and_gradient
from deepnet_fairseq.models import memory
from deepnet_fairseq.nn.backends import Padded
from deepnet_fairseq.nn.layer import Layer
from deepnet_fairseq.nn.projection import Projection
from deepnet_fairseq.training import loss as packed_loss
from deepnet_fairseq.training.packed.check import require_agreement
from deepnet_fairseq.training.packed.step import PackedStep

DROPOUT = "--dropout 0.2 --attention-dropout 0.2 --activation-dropout 0.2"
# Triton's interpreter takes its time over each head of each layer.
FEW_HEADS = "--encoder-attention-heads 1 --decoder-attention-heads 2 --encoder-layers 2"
STREAMS = "hyper", "mhc", "gated_residual"
LENGTHS = ((5, 2, 7), (4, 6, 1)), ((1,), (1,)), ((9, 9, 9, 30), (20, 3, 2, 11))


class Task:
    target_dictionary = dictionary()


CRITERION = LabelSmoothedCrossEntropyCriterion(Task(), False, 0.1)


@pytest.fixture
def uncompiled():
    with torch.compiler.set_stance("force_eager"):
        yield


@pytest.fixture(autouse=True)
def library_takes_bfloat16(monkeypatch):
    """As on most CPUs, whatever this one is."""
    monkeypatch.setattr(memory, "multiplies_pairs", lambda: False)


def sample(source_lengths, target_lengths):
    names = "src_tokens", "src_lengths", "prev_output_tokens"
    inputs = dict(zip(names, batch(source_lengths, target_lengths), strict=True))
    target = padded(sentences(target_lengths), "right")
    return {"net_input": inputs, "target": target, "ntokens": int(target.ne(PAD).sum())}


def packed_results(step, own, **options):
    step.weights.begin_update()
    loss = step(own, **options)[0]
    return loss.cpu(), torch.cat(
        [g.flatten() for g in step.weights.views(step.weights.gradient)]
    ).cpu()


def assert_like_plain(variant, flags, device="cpu"):
    """On batches other than the one that the step was prepared on, and later in the training."""
    plain = perturbed(build(variant, flags)).train()
    model = copy.deepcopy(plain).to(device)
    step = PackedStep(model, CRITERION, 60)
    step.prepare(sample((3, 3), (2, 5)))
    for update, lengths in enumerate(LENGTHS):
        for each in (plain, model):
            each.set_num_updates(2000 + 500 * update)
        own = sample(*lengths)
        plain.zero_grad()
        with torch.compiler.set_stance("force_eager"):
            (loss := CRITERION(plain, own)[0]).backward()
        gradient = torch.cat([p.grad.flatten() for p in plain.parameters()])
        found = packed_results(step, own)
        tolerance = 1e-4 if step.matrix_dtype == torch.float32 else 0.2
        assert found[0] == pytest.approx(loss.item(), rel=tolerance / 4)
        assert (found[1] - gradient).norm() < tolerance * gradient.norm()


@pytest.mark.parametrize("variant", [*DISTINCT_VARIANTS, *MODERN_VARIANTS])
def test_loss_and_gradients_are_the_plain_models(variant, uncompiled):
    assert_like_plain(variant, "--steady")


@pytest.mark.parametrize(
    "flags",
    [
        "--encoder-learned-pos --decoder-learned-pos --layernorm-embedding --no-scale-embedding",
        "--no-token-positional-embeddings --activation-fn gelu --decoder-embed-dim 32",
        "--share-all-embeddings --checkpoint-activations --kv-heads 2",
        "--share-all-embeddings --output-bias --activation-fn swish",
        "--bf16-autocast --layer-combination dlcl --residual-scheme subln",
        "--bf16-autocast --checkpoint-activations --norm-type rms --output-bias",
        # A ReLU's input within rounding of 0 would have a gradient on one path alone. With these
        # sizes none is nearer than 8e-6.
        "--encoder-layers 1 --encoder-ffn-embed-dim 4220 --decoder-ffn-embed-dim 24 "
        "--norm-type rms",
        "--checkpoint-activations --layer-combination transparent",
    ],
)
def test_the_models_other_options_give_the_plain_loss_and_gradients(flags, uncompiled):
    assert_like_plain("deepnorm", flags)


@pytest.mark.parametrize("variant", [*DISTINCT_VARIANTS, *MODERN_VARIANTS])
def test_kernels_that_round_to_bfloat16_pass_the_check_and_keep_float32(variant, monkeypatch):
    own = sample(*LENGTHS[2])
    monkeypatch.setattr(memory, "multiplies_pairs", lambda: True)
    model = perturbed(build(variant, "--bf16-autocast --checkpoint-activations"))
    if variant == "periln":
        # Some CPUs' rounding switches two of this decoder's ReLUs, which fails so small a batch.
        # So half are held on and half off. The other variants cover ReLUs that follow the token.
        for layer in model.decoder.layers:
            layer.fc1.weight.data /= 4
            layer.fc1.bias.data[::2], layer.fc1.bias.data[1::2] = 1, -1
    require_agreement(step := PackedStep(model, CRITERION, 60), model, CRITERION, own)
    assert step.weights.low is None
    projections = [m for m in step._model.modules() if isinstance(m, Projection)]
    assert projections and all(projection.rounds for projection in projections)


@pytest.mark.parametrize("variant", [*DISTINCT_VARIANTS, "deepnorm+modern"])
def test_a_replayed_graph_gives_the_plain_loss_and_gradients(variant, gpu, uncompiled, monkeypatch):
    if gpu == "cpu" and variant not in ("deepnorm+modern", "transparent"):
        # The interpreter is slow, and the kernel is the same for every method.
        monkeypatch.setattr(spans.RowSpans, "attend", attend_by_mask)
    assert_like_plain(variant, f"--steady --decoder-layers 1 {FEW_HEADS}", gpu)


@pytest.mark.parametrize(
    "variant",
    ["deepnorm", "dlcl_prenorm", "normformer+modern", "transparent", *STREAMS, "attnres", "ode"],
)
def test_a_graph_with_bfloat16_matrices_passes_the_check(variant, gpu, uncompiled, monkeypatch):
    def in_float32(own, query, pairs, *rest):
        assert query.dtype == pairs.dtype == torch.bfloat16
        return attend_by_mask(own, query.float(), pairs.float(), *rest).bfloat16()

    if gpu == "cpu":
        # Triton's interpreter has no bfloat16.
        monkeypatch.setattr(spans.RowSpans, "attend", in_float32)
    model = perturbed(build(variant, "--bf16-autocast --steady")).to(gpu)
    require_agreement(PackedStep(model, CRITERION, 60), model, CRITERION, sample(*LENGTHS[0]))


@pytest.mark.parametrize(
    "variant",
    [
        "deepnorm",
        "prenorm+modern",
        "prenorm",
        "dlcl_prenorm",
        "subln+modern",
        "periln",
        "hyper",
        "attnres",
    ],
)
def test_kernels_and_traced_twins_drop_the_same_and_recompute_the_same(variant, uncompiled):
    own, results = sample(*LENGTHS[2]), []
    for flags in ("", "--checkpoint-activations", "--compile-layers eager"):
        torch.manual_seed(0)
        step = PackedStep(perturbed(build(variant, f"{DROPOUT} {flags}")), CRITERION, 60)
        results.append(packed_results(step, own))
    torch.testing.assert_close(results[1], results[0], rtol=0, atol=1e-6)
    torch.testing.assert_close(results[2], results[0], rtol=1e-3, atol=1e-3)


def test_packed_attnres_copies_no_source_for_a_later_layer(monkeypatch):
    """Its kernel would keep each copy, which makes memory quadratic in the depth."""
    seen, require_rows = [], depth_attention.require_rows
    monkeypatch.setattr(
        depth_attention, "require_rows", lambda x, n: seen.append(x) or require_rows(x, n)
    )
    for depth in (4, 8):
        flags = f"--attnres-full --encoder-layers {depth} --decoder-layers 1"
        packed_results(PackedStep(build("attnres", flags), CRITERION, 60), sample(*LENGTHS[0]))
        # The only ones are the two open sources of the decoder's feed-forward block.
        assert sum(not x.is_contiguous() for x in seen) == 2
        seen.clear()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("variant", "flags", "chains"),
    [
        ("deepnorm", "", 5),
        ("dlcl_prenorm", "--norm-type rms", 5),
        ("deepnorm", "--decoder-ffn-embed-dim 4200", 3),
        ("deepnorm", "--bf16-autocast", 0),
        ("deepnorm", "--activation-fn gelu", 0),
        ("subln", "", 0),
        ("rfixup", "", 0),
        ("hyper", "", 5),
        ("prenorm", "--position-type rotary --activation-fn swiglu --qk-norm", 5),
        ("deepnorm", "--activation-fn swish", 0),
    ],
)
def test_narrow_layers_are_chains_of_kernels(variant, flags, chains):
    computes = PackedStep(build(variant, flags), CRITERION, 60).way._computes.values()
    assert sum(compute is not Layer.compute for compute in computes) == chains


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_schemes_layers_trace_whole_and_as_one_graph(scheme):
    torch.compiler.reset()
    counters.clear()
    # A decoder's layer has every kind of sub-layer.
    decoder, x = build(scheme).decoder, torch.randn(2, 3, 16)
    contexts = decoder.contexts(torch.ones(2, 3), [(Padded(causal=True), Padded())], [x + 1])
    x = x if decoder.widen is None else decoder.widen(x)
    compute = torch.compile(Layer.compute, backend="eager", fullgraph=True)
    for layer, context in zip(decoder.layers, contexts, strict=True):
        torch.testing.assert_close(compute(layer, x, context), layer.compute(x, context))
    assert counters["stats"]["unique_graphs"] == 1 + decoder.scheme.has_special_first_layer


def test_the_step_traces_once_for_any_batch():
    torch.compiler.reset()
    counters.clear()
    assert_like_plain("normformer+modern", "--compile-layers eager")
    # The encoder's layer, the decoder's and the loss.
    assert counters["stats"]["unique_graphs"] == 3


def test_triton_path_compiles_once(gpu, monkeypatch):
    if gpu == "cpu":
        monkeypatch.setenv("DEEPNET_NO_GRAPHS", "1")
    torch.compiler.reset()
    counters.clear()
    backend = "aot_eager" if gpu == "cpu" else "inductor"
    assert_like_plain(
        "dlcl_prenorm+modern",
        f"--checkpoint-activations --compile-layers {backend} {FEW_HEADS}",
        gpu,
    )
    assert counters["stats"]["unique_graphs"] == 3


def test_a_seed_gives_one_dropout_with_or_without_graphs_and_recomputing(
    gpu, uncompiled, monkeypatch
):
    own, results = sample(*LENGTHS[0]), []
    sizes = f"{FEW_HEADS} --encoder-layers 1 --decoder-layers 1 --decoder-attention-heads 1"
    for flags, no_graphs in (("", "0"), ("--checkpoint-activations", "0"), ("", "1")):
        monkeypatch.setenv("DEEPNET_NO_GRAPHS", no_graphs)
        torch.manual_seed(0)
        step = PackedStep(build("transparent", f"{DROPOUT} {flags} {sizes}").to(gpu), CRITERION, 60)
        step.prepare(own)
        # As fairseq does before each update.
        torch.manual_seed(1)
        results.append([packed_results(step, own) for _ in range(2)])
        results[-1].append(packed_results(step, own, with_dropout=False))
    assert len({float(loss) for loss, _ in results[0]}) == 3
    torch.testing.assert_close(results[1:], [results[0]] * 2, rtol=1e-2, atol=1e-2)


@pytest.mark.quick
def test_the_loss_holds_at_most_a_quarter_of_the_logits_in_whole_multiples_of_8():
    sizes = []

    def part(logits, target, size):
        sizes.append(tuple(logits.shape))
        return loss_and_gradient(logits, target, size, 0.1, PAD)

    for rows in (64, 8192):
        inputs = torch.randn(rows, 4), torch.randn(9, 4), torch.randint(9, (rows,))
        packed_loss.loss_in_parts(part, *inputs, torch.float32, 1024)
    assert sizes == [(16, 16)] * 4 + [(1024, 16)] * 8


@pytest.mark.parametrize("flags", ["", "--compile-layers eager"])
def test_a_vocabulary_that_is_padded_for_its_products_gives_the_plain_loss(flags, uncompiled):
    plain = perturbed(from_config(parse("transformer_deepnorm", f"{SMALL} {flags}"), 27)).train()
    own = sample(*LENGTHS[0])
    (loss := CRITERION(plain, own)[0]).backward()
    gradient = torch.cat([p.grad.flatten() for p in plain.parameters()])
    found = packed_results(PackedStep(copy.deepcopy(plain), CRITERION, 60), own)
    torch.testing.assert_close(found, (loss.detach(), gradient), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("precision", ["", "--bf16-autocast"])
@pytest.mark.parametrize("fault", [None, "mask", "gradient"])
def test_the_start_up_check_tells_rounding_from_a_fault(fault, precision, uncompiled, monkeypatch):
    model = perturbed(build("deepnorm", f"{DROPOUT} {precision}"))
    between, attend = SentenceSpans.between, SentenceSpans.kernel
    if fault == "mask":
        monkeypatch.setattr(SentenceSpans, "between", lambda q, k, causal=False: between(q, k))
    elif fault == "gradient":
        # The loss is still right.
        def halving(*inputs):
            output, backward = attend(*inputs)
            return output, lambda grad, *rest: backward(grad / 2, *rest)

        monkeypatch.setattr(SentenceSpans, "kernel", halving)
    arguments = PackedStep(model, CRITERION, 60), model, CRITERION, sample(*LENGTHS[2])
    if fault is None:
        require_agreement(*arguments)
        assert model.encoder.dropout_module.p == 0.2
    else:
        with pytest.raises(MismatchError, match="--packed and the plain model disagree on the"):
            require_agreement(*arguments)


@pytest.mark.parametrize(
    ("name", "share", "passes"),
    [
        ("encoder.layers.0.final_layer_norm.bias", 1e-6, True),
        ("encoder.layers.0.final_layer_norm.bias", 2e-5, False),
        ("decoder.layers.0.encoder_attn.q_proj.weight", 1e-6, False),
        ("decoder.layers.0.encoder_attn.q_proj.weight", 2e-8, True),
    ],
)
def test_only_a_cancelled_bias_may_be_far_off(name, share, passes):
    """Both gradients are tiny: --steady cancels the first, and small keys shrink the second."""
    model = perturbed(build("deepnorm", "--steady --encoder-layers 32"))
    for layer in model.decoder.layers:
        layer.encoder_attn.kv_proj.weight.data *= 1e-3

    class Faulty(PackedStep):
        def __call__(self, *inputs, **options):
            results, whole = super().__call__(*inputs, **options), self.weights.gradient
            parts = zip(model.named_parameters(), self.weights.views(whole), strict=True)
            wrong = next(part for (own, _), part in parts if own == name)
            wrong.view(-1)[0] += share * whole.norm()
            return results

    arguments = Faulty(model, CRITERION, 60), model, CRITERION, sample(*LENGTHS[2])
    if passes:
        require_agreement(*arguments)
    else:
        with pytest.raises(MismatchError, match=name.rpartition(".0.")[2]):
            require_agreement(*arguments)


def test_the_host_does_the_same_work_for_an_update_at_any_depth(data, gpu, uncompiled, monkeypatch):
    if gpu == "cpu":
        monkeypatch.setattr(spans.RowSpans, "attend", attend_by_mask)
    counts = []
    for depth in (1, 4):
        sizes = f"--encoder-layers {depth} --decoder-layers {depth} --max-tokens 60"
        trainer = trainer_for(
            data, f"--packed {sizes} {DROPOUT} --steady --clip-norm 1 --arch transformer_dlcl", gpu
        )
        own = sample(*LENGTHS[0])
        for _ in range(2):
            trainer.train_step([own])
        # A replay is one launch, whatever it holds.
        trainer._step._graph._graph = type("Graph", (), {"replay": lambda _: None})()
        calls = []
        sys.setprofile(lambda _, event, __, calls=calls: calls.append(event))
        try:
            trainer.train_step([tree_map(copy.copy, own)])
        finally:
            sys.setprofile(None)
        counts.append(calls.count("call") + calls.count("c_call"))
    assert counts[0] > 100 and counts[1] == pytest.approx(counts[0], abs=10)


@pytest.mark.parametrize(
    "flags",
    [
        "--fp16",
        "--memory-efficient-fp16",
        "--amp",
        "--store-ema",
        "--use-bmuf",
        "--ddp-backend slowmo",
        "--ddp-comm-hook fp16",
        "--optimizer sgd",
        "--report-accuracy",
        "--criterion label_smoothed_cross_entropy_with_alignment",
    ],
)
def test_what_it_lacks_is_refused_by_name(flags, data):
    with pytest.raises(ConfigError, match=f"--packed cannot go with {flags.split()[0]}"):
        trainer_for(data, f"--packed {flags}")
