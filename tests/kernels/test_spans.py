import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.commands import ROOT, run_fresh

from deepnet_fairseq.kernels.noise import draw_noise, threshold
from deepnet_fairseq.kernels.spans import GridSpans, Layout, RowSpans

LENGTHS = st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=4)
KINDS = pytest.mark.parametrize("kind", ["encoder", "decoder", "cross"])


def problem(kind, lengths, spare, width):
    """Two layouts, and a query, keys beside values and an output's gradient to fit them."""
    own, other = torch.tensor(lengths).T
    queries, keys = (
        Layout(n, int(n.sum()) + spare) for n in (own, other if kind == "cross" else own)
    )
    # As in a layer, these are columns of wider matrices.
    query, pairs = torch.randn(queries.rows, 3 * width), torch.randn(keys.rows, 3 * width)
    return queries, keys, query[:, :width], pairs[:, width:], torch.randn(queries.rows, width)


def with_gradients(attend, query, pairs, output_grad):
    inputs = query.detach().requires_grad_(), pairs.detach().requires_grad_()
    output = attend(*inputs)
    return [x.cpu().float() for x in (output, *torch.autograd.grad(output, inputs, output_grad))]


@pytest.mark.quick
@KINDS
@given(LENGTHS, st.integers(0, 5))
def test_the_twin_attends_to_each_sentence_alone(kind, lengths, spare):
    queries, keys, *tensors = problem(kind, lengths, spare, 8)

    def one_by_one(query, pairs):
        outputs = []
        for own, other in zip(
            query.split([*queries.lengths, spare]), pairs.split([*keys.lengths, spare]), strict=True
        ):
            heads = (x.unflatten(1, (2, 4)).transpose(0, 1) for x in (own, *other.chunk(2, 1)))
            mixed = torch.nn.functional.scaled_dot_product_attention(
                *heads, is_causal=kind == "decoder"
            )
            outputs.append(mixed.transpose(0, 1).flatten(1))
        return torch.cat([*outputs[:-1], torch.zeros(spare, 8)])

    spans = GridSpans.between(queries, keys, kind == "decoder")
    found = with_gradients(lambda *inputs: spans.attend(*inputs, 2, None), *tensors)
    torch.testing.assert_close(found, with_gradients(one_by_one, *tensors))


@pytest.mark.parametrize(
    ("kind", "width", "heads", "rate", "dtype"),
    [
        ("encoder", 16, 2, 0, torch.float32),
        ("decoder", 72, 3, 0.3, torch.float32),
        ("cross", 72, 3, 0.3, torch.float32),
        ("decoder", 128, 1, 0.1, torch.float16),
    ],
)
def test_the_kernels_compute_what_the_twin_does(kind, width, heads, rate, dtype, device):
    import deepnet_fairseq.kernels.spans_triton  # noqa: F401

    if device == "cuda" and dtype == torch.float16:
        # The interpreter has no bfloat16.
        dtype = torch.bfloat16

    @settings(max_examples=3)
    @given(LENGTHS, st.integers(0, 70))
    @example([(1, 90), (70, 1), (33, 32)], 70)
    def check(lengths, spare):
        queries, keys, *tensors = problem(kind, lengths, spare, width)
        noise = draw_noise(torch.tensor([threshold(rate)]))[0] if rate else None
        twin = GridSpans.between(queries, keys, kind == "decoder")
        expected = with_gradients(lambda *x: twin.attend(*x, heads, noise), *tensors)
        spans = RowSpans(
            *(x.to(device) for x in RowSpans.between(queries, keys, kind == "decoder"))
        )
        noise = noise if noise is None else noise.to(device)
        # Moving alone would make the columns contiguous.
        moved = (
            torch.empty_strided(x.shape, x.stride(), dtype=dtype, device=device).copy_(x)
            for x in tensors
        )
        found = with_gradients(lambda *x: spans.attend(*x, heads, noise), *moved)
        tolerance = {torch.float32: 1e-4, torch.float16: 2e-2, torch.bfloat16: 0.15}[dtype]
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)

    check()


@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_build_ahead_of_time(capability, tmp_path):
    script, cache = ROOT / "tests/support/build_kernels.py", str(tmp_path)
    variables = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": cache}
    result = run_fresh("python", script, str(capability), cwd=tmp_path, env=variables)
    builds = [line.split() for line in result.stdout.splitlines()]
    # Attention's kernels use the tensor cores, and Sinkhorn's have no product.
    assert [uses_tensor_cores for *_, uses_tensor_cores in builds] == ["True"] * 9 + ["False"] * 2
    for _, size, shared_memory, _ in builds:
        # The smallest cards with bfloat16 give a block 99 KB.
        assert int(size) > 0 and int(shared_memory) < 99_000
