"""Each C++ kernel against its twin in PyTorch, at sizes that do and don't fill its vectors."""

import copy
from functools import partial

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.models import build
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close

from deepnet_fairseq.kernels import adam, logits, muon
from deepnet_fairseq.kernels.cpu import adam as cpu_adam
from deepnet_fairseq.kernels.cpu import logits as cpu_logits
from deepnet_fairseq.kernels.cpu import muon as cpu_muon
from deepnet_fairseq.kernels.cpu.attention import SentenceSpans, attend_masked
from deepnet_fairseq.kernels.cpu.dropout import drop
from deepnet_fairseq.kernels.cpu.int8 import Int8Linear, plain_linear, rounded_weights
from deepnet_fairseq.kernels.cpu.linear import Skip, linear
from deepnet_fairseq.kernels.cpu.norms import normalize
from deepnet_fairseq.kernels.cpu.panels import PanelLinear
from deepnet_fairseq.kernels.cpu.swiglu import swiglu
from deepnet_fairseq.kernels.noise import apply_dropout, draw_noise, threshold
from deepnet_fairseq.kernels.spans import GridSpans, Layout
from deepnet_fairseq.nn.depth_attention import DepthAttention
from deepnet_fairseq.nn.norms import RMSNorm
from deepnet_fairseq.nn.positions import Rotation
from deepnet_fairseq.nn.streams import ConstrainedJoin, GatedJoin, HyperJoin
from deepnet_fairseq.training.packed.cpu_modules import use_cpu_kernels

pytestmark = pytest.mark.usefixtures("lanes")

SIZES, SWITCH = st.integers(1, 70), st.booleans()
LENGTHS = st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=3)
DTYPES = st.sampled_from([torch.float32, torch.bfloat16])
FEW = settings(max_examples=15)


def assert_near(found, expected, dtype=torch.float32):
    tolerance = 1e-4 if dtype == torch.float32 else 3e-2
    assert_close(found, expected, rtol=tolerance, atol=tolerance, check_dtype=False)


def noise_if(wanted):
    return draw_noise(torch.tensor([threshold(0.3)]))[0] if wanted else None


def with_random_gradients(module):
    """The module and a twin. The kernels add to `grad`, so that doesn't start at 0."""
    for parameter in module.parameters():
        parameter.data, parameter.grad = (torch.randn_like(parameter) / 4 for _ in "vg")
    twin = copy.deepcopy(module)
    for own, parameter in zip(twin.parameters(), module.parameters(), strict=True):
        own.grad = parameter.grad.clone()
    return module, twin


def gradients(module):
    return [parameter.grad for parameter in module.parameters()]


@pytest.fixture(params=[1, 3])
def threads(request):
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(1)


@FEW
@given(LENGTHS, st.integers(0, 3), st.integers(1, 3), SIZES, SWITCH, SWITCH, DTYPES)
@example([(70, 70), (1, 1)], 0, 2, 64, True, True, torch.float32)
def test_attention_over_spans(lengths, spare, heads, head_width, causal, drops, dtype):
    own, other = torch.tensor(lengths).T
    queries, keys = (Layout(n, int(n.sum()) + spare) for n in (own, own if causal else other))
    width, noise = heads * head_width, noise_if(drops)
    wider = (torch.randn(side.rows, 3 * width).to(dtype) for side in (queries, keys))
    inputs = next(wider)[:, :width], next(wider)[:, width:]
    grad, results = torch.randn(queries.rows, width).to(dtype), []
    for kind, own_type in ((SentenceSpans, dtype), (GridSpans, torch.float32)):
        leaves = [x.to(own_type).detach().requires_grad_() for x in inputs]
        output = kind.between(queries, keys, causal).attend(*leaves, heads, noise)
        results.append([output, *torch.autograd.grad(output, leaves, grad.to(own_type))])
    assert_near(*results, dtype)


@FEW
@given(st.integers(1, 20), SIZES, SIZES, st.integers(1, 2), SWITCH)
def test_attention_under_a_mask(queries, keys, width, group, is_shared):
    query = torch.randn(3, queries, 2 * group, width).transpose(1, 2)
    key, value = torch.randn(3, keys + 2, 2, 2, width)[:, :keys].permute(2, 0, 3, 1, 4)
    mask = torch.randn(3, 1, 1 if is_shared else queries, keys)
    mask[mask < 0], mask[0] = -torch.inf, -torch.inf
    expected = scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)
    assert_near(attend_masked(query, key, value, mask), expected)


@pytest.mark.usefixtures("threads")
def test_a_narrow_linear_map():
    @FEW
    @given(SIZES, SIZES, SIZES, SWITCH, SWITCH, SWITCH)
    @example(301, 64, 150, True, True, False)
    @example(2, 3, 9000, True, False, True)
    def check(rows, width, outputs, has_bias, drops, has_relu):
        module, twin = with_random_gradients(nn.Linear(width, outputs, has_bias))
        module.rounds = False
        (x, skipped), (grad, skip) = torch.randn(2, rows, width), torch.randn(2, rows, outputs)
        noise, skip = noise_if(drops), Skip() if has_relu else Skip(skip, 1.5)
        y, backward = linear(module, x, has_relu, noise, 2, skip)
        x_grad = backward(grad, Skip(skipped, 0.5))
        expected = twin(x.requires_grad_()).relu() if has_relu else twin(x.requires_grad_())
        expected = apply_dropout(expected, noise, 2) if drops else expected
        expected.backward(grad)
        assert_near(y, expected if has_relu else expected + 1.5 * skip.x)
        assert_near([x_grad, *gradients(module)], [x.grad + skipped / 2, *gradients(twin)])

    check()


@pytest.mark.usefixtures("threads")
def test_a_linear_map_that_rounds_its_factors_and_nothing_else():
    @FEW
    @given(SIZES, SIZES, SIZES)
    @example(301, 64, 176)
    @example(1, 1, 1)
    def check(rows, width, outputs):
        module, twin = with_random_gradients(nn.Linear(width, outputs))
        module.rounds, x, grad = True, torch.randn(rows, width), torch.randn(rows, outputs)
        y, backward = linear(module, x)
        x_grad = backward(grad)
        low_x, low_weight, low_grad = (t.bfloat16().float() for t in (x, twin.weight, grad))
        assert_near([y, x_grad], [low_x @ low_weight.T + twin.bias, low_grad @ low_weight])
        added = low_grad.T @ low_x, grad.sum(0)
        assert_near(gradients(module), [a + b for a, b in zip(gradients(twin), added, strict=True)])

    check()


@FEW
@given(st.integers(1, 400), SIZES, SWITCH)
def test_swiglu(rows, width, drops):
    x, grad, noise = 4 * torch.randn(rows, 2 * width), torch.randn(rows, width), noise_if(drops)
    y, backward = swiglu(noise, x)
    values, gates = x.requires_grad_().chunk(2, 1)
    expected = values * nn.functional.silu(gates)
    (expected := apply_dropout(expected, noise, 0) if drops else expected).backward(grad)
    assert_near([y, backward(grad)], [expected, x.grad])


@FEW
@given(st.integers(1, 200), st.integers(3, 70), st.sampled_from([nn.LayerNorm, RMSNorm]))
def test_the_norms(rows, width, kind):
    module, twin = with_random_gradients(kind(width))
    x, grad, skipped = torch.randn(3, 1, rows, width) + 1
    y, backward = normalize(module, x)
    x_grad = backward(grad, skipped)
    (expected := twin(x.requires_grad_())).backward(grad)
    assert_near([y, x_grad, *gradients(module)], [expected, x.grad + skipped, *gradients(twin)])


@FEW
@given(st.integers(1, 3000), st.integers(0, 3), DTYPES)
def test_dropout(size, use, dtype):
    x, noise = torch.randn(size).to(dtype), noise_if(True)
    y, backward = drop(noise, use, x)
    assert_close([y, backward(x)], [apply_dropout(x, noise, use)] * 2)


@FEW
@given(st.integers(1, 9), st.integers(3, 300), st.integers(0, 7), DTYPES, st.sampled_from([0, 3.0]))
def test_the_loss(tokens, size, spare, dtype, rdrop_alpha):
    target = torch.randint(3, (tokens,)).repeat_interleave(2 if rdrop_alpha else 1)
    problem = (4 * torch.randn(len(target), size + spare)).to(dtype), target, size, 0.1, 1
    expected = logits.loss_and_gradient(*problem, rdrop_alpha)
    assert_near(cpu_logits.loss_and_gradient(*problem, rdrop_alpha), expected, dtype)


class Squaring:
    """A branch."""

    norm = torch.sin

    def __call__(self, x):
        return x.square()


def results_and_gradients(module, run, *inputs):
    """Of the module as it is, and with its C++ kernels."""
    fast, both = copy.deepcopy(module), []
    use_cpu_kernels(fast, rounds=False)
    for parameter in fast.parameters():
        parameter.grad = torch.zeros_like(parameter)
    assert type(fast) is not type(module)
    for each in (fast, module):
        leaves = [x.clone().requires_grad_() for x in inputs]
        results = run(each, *leaves)
        sum(result.cos().sum() for result in results).backward()
        both.append(
            [*results, *(x.grad / (1 + x.grad.abs().max()) for x in (*leaves, *each.parameters()))]
        )
    return both


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize(("norm", "turns"), [("--qk-norm", True), ("--qk-norm", False), ("", True)])
def test_qk_norm_and_the_rotation(norm, turns):
    @settings(max_examples=5)
    @given(st.integers(1, 9), st.integers(1, 2), st.integers(1, 40))
    @example(200, 1, 16)
    def check(rows, key_heads, half):
        sizes = f"--encoder-embed-dim {4 * half} --encoder-attention-heads 2 --kv-heads {key_heads}"
        model = build("prenorm", f"{sizes} {norm}")
        module = with_random_gradients(model.encoder.layers[0].self_attn)[0]
        module.out_proj = nn.Identity()
        module.zero_grad()
        rotation = Rotation.at(torch.randint(1, 99, (1, rows)), 2 * half) if turns else None
        x = torch.randn(1, rows, 4 * half)
        assert_near(*results_and_gradients(module, lambda m, x: m.project(x, rotation), x))

    check()


def test_a_hook_on_a_qk_norm_still_runs():
    module, calls = build("prenorm", "--qk-norm").encoder.layers[0].self_attn, []
    module.k_norm.register_forward_hook(lambda *_: calls.append(1))
    use_cpu_kernels(module, rounds=False)
    module.project(torch.randn(1, 3, module.qkv_proj.in_features), None)
    assert calls == [1]


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("kind", [partial(HyperJoin, first=1), ConstrainedJoin, GatedJoin])
def test_the_joins_of_four_streams(kind):
    @settings(max_examples=5)
    @given(SIZES, st.integers(2, 70))
    @example(300, 64)
    def check(tokens, width):
        join = kind(4, width)
        for parameter in join.parameters():
            parameter.data = torch.randn_like(parameter) / parameter.size(-1) ** 0.5
        stream = torch.randn(1, tokens, 4, width)
        assert_near(*results_and_gradients(join, lambda own, x: [own.run(x, Squaring())], stream))

    check()


@pytest.mark.usefixtures("threads")
def test_attention_over_depth():
    @FEW
    @given(SIZES, st.integers(2, 70), st.integers(1, 20), st.integers(0, 4))
    @example(300, 64, 3, 2)
    def check(tokens, width, sources, queries):
        """Without a number of `queries`, there is one, which has an earlier result."""
        earlier = [] if queries else [torch.randn(1, tokens, width), torch.randn(1, tokens)]
        inputs = torch.randn(queries or 1, width) / 3, *torch.randn(sources, 1, tokens, width)

        def run(module, own, *rest):
            return module(own, rest[:sources], rest[sources:])

        assert_near(*results_and_gradients(DepthAttention(), run, *inputs, *earlier))

    check()


@FEW
@given(st.integers(13, 700), st.integers(1, 9))
def test_the_shortlist(size, count):
    scores = 5 * torch.randn(3, size)
    assert_near(cpu_logits.shortlist(scores, 4, count), logits.shortlist(scores, 4, count))


@pytest.mark.parametrize("bits", [0x7FC00000, 0x7FFFFFFF, -1])
def test_a_nan_is_never_lost(bits):
    x = torch.randn(2, 40)
    x.view(torch.int32)[1, 17] = bits
    module, rounding = nn.Linear(40, 40), nn.Linear(40, 40)
    module.rounds, rounding.rounds = False, True
    for result in (
        cpu_logits.shortlist(x, 4, 2)[0],
        cpu_logits.loss_and_gradient(x.clone(), torch.tensor([3, 3]), 40, 0.1, 1)[1],
        Int8Linear(module)(x),
        linear(module, x, has_relu=True)[0],
        linear(rounding, x)[0],
        attend_masked(*[x.view(2, 1, 1, 40)] * 3, torch.zeros(1)).flatten(1),
    ):
        assert result[0].isfinite().all() and result[1].isnan().all()


@pytest.mark.usefixtures("threads")
def test_muons_iteration():
    @FEW
    @given(st.integers(1, 3), SIZES, SIZES)
    def check(count, rows, columns):
        x = torch.randn(count, rows, columns)
        x /= x.norm(dim=(1, 2), keepdim=True)
        assert_near(cpu_muon.iterated(x.clone()), muon.iterated(x))

    check()


@FEW
@given(st.sampled_from([1, 8, 64]), SWITCH, SWITCH)
def test_adam(block, has_low, has_scales):
    flats = [*torch.randn(3, 5, block), torch.rand(5, block)]
    low, scales = torch.zeros(5, block).bfloat16(), torch.rand(5, 1)
    own = [*flats, low if has_low else None, scales if has_scales else None]
    own += [torch.tensor(0.5), torch.tensor([0.1, 0.02, 1e-3, 0.3, 0.01])]
    twin = [x if x is None else x.clone() for x in own]
    cpu_adam.adam_step(*own)
    adam.adam_step(*twin)
    assert_close(own, twin)
    assert not own[1].any()


@pytest.mark.usefixtures("threads")
def test_the_linear_maps_for_decoding():
    @FEW
    @given(SIZES, SIZES, st.integers(1, 150), SWITCH)
    @example(70, 4100, 67, True)
    @torch.no_grad()
    def check(rows, width, outputs, has_bias):
        module = nn.Linear(width, outputs, has_bias)
        # On the levels, so that no input is at the border between two.
        x = torch.randint(256, (rows, 1, width)) / 64 - 1
        x[:, :, 0], x[:, :, -1] = -1, 255 / 64 - 1
        assert_near(PanelLinear(module)(x), module(x))
        assert_near(Int8Linear(module)(x), plain_linear(x, module.weight, module.bias))

    check()


@torch.no_grad()
def test_int8_is_near_float32_and_overflows_nowhere():
    module, x = nn.Linear(512, 64), torch.randn(9, 512)
    assert (Int8Linear(module)(x) - module(x)).norm() < 0.015 * module(x).norm()
    module.weight.fill_(1)
    x = torch.ones(1, 512).index_fill_(1, torch.tensor(0), 0)
    assert rounded_weights(module.weight)[0].eq(64).all()
    assert_close(Int8Linear(module)(x), module(x), rtol=0.01, atol=0)
