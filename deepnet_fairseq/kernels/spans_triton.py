"""The Triton kernels behind `RowSpans.attend`, as the operator `torch.ops.deepnet.attend`.

PyTorch's variable-length and flex attention have no dropout, which DLCL's recipes need. These
follow FlashAttention: a program owns one head of a tile of rows, and walks over the other side's
rows that its spans touch. Nothing is added atomically, so results repeat exactly.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import noise as plain_noise
from . import spans

_LEVELS = tl.constexpr(plain_noise.LEVELS)
_FIRST_FACTOR = tl.constexpr(plain_noise.FIRST_FACTOR)
_SECOND_FACTOR = tl.constexpr(plain_noise.SECOND_FACTOR)
_DRAWS_A_QUERY = tl.constexpr(spans.DRAWS_A_QUERY)


@triton.jit
def _read(matrix, stride, rows, count, HEAD: tl.constexpr, PADDED: tl.constexpr):
    """This program's head of some rows, (rows, PADDED), with 0 outside the matrix."""
    columns = tl.arange(0, PADDED)[None, :]
    is_inside = (rows[:, None] < count) & (columns < HEAD)
    return tl.load(
        matrix + rows[:, None] * stride + tl.program_id(1) * HEAD + columns, is_inside, 0.0
    )


@triton.jit
def _write(matrix, stride, rows, count, tile, HEAD: tl.constexpr, PADDED: tl.constexpr):
    columns = tl.arange(0, PADDED)[None, :]
    is_inside = (rows[:, None] < count) & (columns < HEAD)
    places = matrix + rows[:, None] * stride + tl.program_id(1) * HEAD + columns
    tl.store(places, tile.to(matrix.dtype.element_ty), is_inside)


@triton.jit
def _spans_of(table, rows, count):
    """Rows past the end get an empty span that widens no tile's reach."""
    is_inside = rows < count
    return tl.load(table + rows, is_inside, 2**30), tl.load(table + count + rows, is_inside, 0)


@triton.jit
def _product(left, right):
    return tl.dot(left.to(right.dtype), right, input_precision="ieee")


@triton.jit
def _scores(query, key, key_rows, first, last, HEAD: tl.constexpr):
    is_seen = (first[:, None] <= key_rows[None, :]) & (key_rows[None, :] < last[:, None])
    return tl.where(is_seen, _product(query, tl.trans(key)) * HEAD**-0.5, float("-inf"))


@triton.jit
def _after_dropout(tile, noise, query_rows, key_rows, first):
    """As `noise.dropout_factors`, on the indices that `GridSpans` uses."""
    if noise is not None:
        readers = query_rows * tl.num_programs(1) + tl.program_id(1)
        index = (readers * _DRAWS_A_QUERY - first)[:, None] + key_rows[None, :]
        mixed = (index ^ tl.load(noise)) * _FIRST_FACTOR
        mixed = (mixed ^ ((mixed >> 15) & 0x1FFFF) ^ tl.load(noise + 1)) * _SECOND_FACTOR
        threshold = tl.load(noise + 2)
        scale = 1 / (1 - threshold.to(tl.float32) / _LEVELS)
        tile = tl.where(((mixed >> 16) & 0xFFFF) >= threshold, tile * scale, 0.0)
    return tile


# fmt: off
@triton.jit
def forward_kernel(
    queries, pairs, table, noise, outputs, log_sums,
    query_count, key_count, query_stride, pair_stride,
    WIDTH: tl.constexpr, HEAD: tl.constexpr, PADDED: tl.constexpr,
    OWNED: tl.constexpr, WALKED: tl.constexpr,
):
    rows = tl.program_id(0) * OWNED + tl.arange(0, OWNED)
    first, last = _spans_of(table, rows, query_count)
    query = _read(queries, query_stride, rows, query_count, HEAD, PADDED)
    # The softmax is taken in parts: `total` and `output` are relative to the `peak` so far.
    peak = tl.full((OWNED,), -1e30, tl.float32)
    total = tl.zeros((OWNED,), tl.float32)
    output = tl.zeros((OWNED, PADDED), tl.float32)
    for start in range(tl.min(first), tl.max(last), WALKED):
        key_rows = start + tl.arange(0, WALKED)
        key = _read(pairs, pair_stride, key_rows, key_count, HEAD, PADDED)
        value = _read(pairs + WIDTH, pair_stride, key_rows, key_count, HEAD, PADDED)
        scores = _scores(query, key, key_rows, first, last, HEAD)
        higher = tl.maximum(peak, tl.max(scores, 1))
        fading = tl.exp(peak - higher)
        weights = tl.exp(scores - higher[:, None])
        total = total * fading + tl.sum(weights, 1)
        weights = _after_dropout(weights, noise, rows, key_rows, first)
        output = output * fading[:, None] + _product(weights, value)
        peak = higher
    # Only an empty span sums to less than 1.
    total = tl.maximum(total, 1.0)
    _write(outputs, WIDTH, rows, query_count, output / total[:, None], HEAD, PADDED)
    own = tl.program_id(1) * query_count + rows
    tl.store(log_sums + own, peak + tl.log(total), rows < query_count)


@triton.jit
def query_grad_kernel(
    queries, pairs, table, noise, outputs, log_sums, output_grads, mean_grads, query_grads,
    query_count, key_count, query_stride, pair_stride,
    WIDTH: tl.constexpr, HEAD: tl.constexpr, PADDED: tl.constexpr,
    OWNED: tl.constexpr, WALKED: tl.constexpr,
):
    """Also leaves in `mean_grads` the weighted mean of each query's weights' gradients."""
    rows = tl.program_id(0) * OWNED + tl.arange(0, OWNED)
    own = tl.program_id(1) * query_count + rows
    first, last = _spans_of(table, rows, query_count)
    query = _read(queries, query_stride, rows, query_count, HEAD, PADDED)
    output = _read(outputs, WIDTH, rows, query_count, HEAD, PADDED)
    output_grad = _read(output_grads, WIDTH, rows, query_count, HEAD, PADDED)
    log_sum = tl.load(log_sums + own, rows < query_count, 0.0)
    mean_grad = tl.sum(output.to(tl.float32) * output_grad.to(tl.float32), 1)
    tl.store(mean_grads + own, mean_grad, rows < query_count)
    grad = tl.zeros((OWNED, PADDED), tl.float32)
    for start in range(tl.min(first), tl.max(last), WALKED):
        key_rows = start + tl.arange(0, WALKED)
        key = _read(pairs, pair_stride, key_rows, key_count, HEAD, PADDED)
        value = _read(pairs + WIDTH, pair_stride, key_rows, key_count, HEAD, PADDED)
        weights = tl.exp(_scores(query, key, key_rows, first, last, HEAD) - log_sum[:, None])
        weight_grads = _product(output_grad, tl.trans(value))
        weight_grads = _after_dropout(weight_grads, noise, rows, key_rows, first)
        grad += _product(weights * (weight_grads - mean_grad[:, None]), key)
    _write(query_grads, WIDTH, rows, query_count, grad * HEAD**-0.5, HEAD, PADDED)


@triton.jit
def pair_grad_kernel(
    queries, pairs, table, noise, readers, log_sums, output_grads, mean_grads, pair_grads,
    query_count, key_count, query_stride, pair_stride,
    WIDTH: tl.constexpr, HEAD: tl.constexpr, PADDED: tl.constexpr,
    OWNED: tl.constexpr, WALKED: tl.constexpr,
):
    key_rows = tl.program_id(0) * OWNED + tl.arange(0, OWNED)
    first_reader, last_reader = _spans_of(readers, key_rows, key_count)
    key = _read(pairs, pair_stride, key_rows, key_count, HEAD, PADDED)
    value = _read(pairs + WIDTH, pair_stride, key_rows, key_count, HEAD, PADDED)
    key_grad = tl.zeros((OWNED, PADDED), tl.float32)
    value_grad = tl.zeros((OWNED, PADDED), tl.float32)
    for start in range(tl.min(first_reader), tl.max(last_reader), WALKED):
        rows = start + tl.arange(0, WALKED)
        own = tl.program_id(1) * query_count + rows
        first, last = _spans_of(table, rows, query_count)
        query = _read(queries, query_stride, rows, query_count, HEAD, PADDED)
        output_grad = _read(output_grads, WIDTH, rows, query_count, HEAD, PADDED)
        log_sum = tl.load(log_sums + own, rows < query_count, 0.0)
        mean_grad = tl.load(mean_grads + own, rows < query_count, 0.0)
        weights = tl.exp(_scores(query, key, key_rows, first, last, HEAD) - log_sum[:, None])
        used = _after_dropout(weights, noise, rows, key_rows, first)
        value_grad += _product(tl.trans(used), output_grad)
        score_grads = used * _product(output_grad, tl.trans(value)) - weights * mean_grad[:, None]
        key_grad += _product(tl.trans(score_grads), query)
    _write(pair_grads, 2 * WIDTH, key_rows, key_count, key_grad * HEAD**-0.5, HEAD, PADDED)
    _write(pair_grads + WIDTH, 2 * WIDTH, key_rows, key_count, value_grad, HEAD, PADDED)
# fmt: on


def tiling(width: int, heads: int) -> dict[str, int]:
    """The kernels' compile-time sizes. Triton's products need powers of two from 16 up."""
    head = width // heads
    padded = max(16, triton.next_power_of_2(head))
    owned = 64 if padded <= 64 else 32
    return {"WIDTH": width, "HEAD": head, "PADDED": padded, "OWNED": owned, "WALKED": 32}


def _launch(kernel: Any, rows: int, heads: int, query: Tensor, pairs: Tensor, *rest: Any) -> None:
    """`query` and `pairs` may be columns of a wider matrix."""
    assert query.stride(1) == pairs.stride(1) == 1
    sizes = tiling(query.size(1), heads)
    counts = len(query), len(pairs), query.stride(0), pairs.stride(0)
    kernel[triton.cdiv(rows, sizes["OWNED"]), heads](query, pairs, *rest, *counts, **sizes)


def _new_outputs(query: Tensor, heads: int) -> tuple[Tensor, Tensor]:
    return query.new_empty(query.shape), query.new_empty(heads, len(query), dtype=torch.float32)


def _new_grads(query: Tensor, pairs: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return query.new_empty(query.shape), pairs.new_empty(pairs.shape)


@torch.library.custom_op("deepnet::attend", mutates_args=())
def _attend(
    query: Tensor, pairs: Tensor, keys: Tensor, readers: Tensor, noise: Tensor | None, heads: int
) -> tuple[Tensor, Tensor]:
    """The output, and the log of each softmax's denominator, (heads, query rows)."""
    outputs = _new_outputs(query, heads)
    _launch(forward_kernel, len(query), heads, query, pairs, keys, noise, *outputs)
    return outputs


@torch.library.custom_op("deepnet::attend_backward", mutates_args=())
def _attend_backward(
    query: Tensor,
    pairs: Tensor,
    keys: Tensor,
    readers: Tensor,
    noise: Tensor | None,
    output: Tensor,
    log_sums: Tensor,
    output_grad: Tensor,
) -> tuple[Tensor, Tensor]:
    query_grad, pair_grads = _new_grads(query, pairs)
    inputs = len(log_sums), query, pairs, keys, noise
    shared = log_sums, output_grad.contiguous(), torch.empty_like(log_sums)
    _launch(query_grad_kernel, len(query), *inputs, output, *shared, query_grad)
    _launch(pair_grad_kernel, len(pairs), *inputs, readers, *shared, pair_grads)
    return query_grad, pair_grads


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:-1], *output)


def _backward(ctx: Any, output_grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_attend_backward(*ctx.saved_tensors, output_grad), None, None, None, None


_attend.register_fake(lambda query, pairs, keys, readers, noise, heads: _new_outputs(query, heads))
_attend_backward.register_fake(_new_grads)
_attend.register_autograd(_backward, setup_context=_save)
