"""Attention over short sentences, for which PyTorch's kernels spend most time on setting up."""

from functools import partial
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import pad

from ..spans import Layout
from .autograd import Result, differentiable
from .library import call, is_bfloat16


class SentenceSpans(NamedTuple):
    """As `spans.GridSpans`. Sentence s has the rows from starts[s] up to starts[s + 1]."""

    query_starts: Tensor
    key_starts: Tensor
    causal: bool

    @classmethod
    def between(cls, queries: Layout, keys: Layout, causal: bool = False) -> "SentenceSpans":
        own, other = (pad(side.lengths.cumsum(0), (1, 0)) for side in (queries, keys))
        return cls(own, other, causal)

    def attend(self, query: Tensor, key_value: Tensor, heads: int, noise: Tensor | None) -> Tensor:
        return differentiable(partial(self.kernel, heads, noise), query, key_value.to(query.dtype))

    def kernel(self, heads: int, noise: Tensor | None, query: Tensor, pairs: Tensor) -> Result:
        """The backward pass finds the weights again, and can be given the tensors to write."""
        query, pairs = _with_whole_rows(query), _with_whole_rows(pairs)
        sizes = self.query_starts.numel() - 1, heads, query.size(-1) // heads
        problem = is_bfloat16(query), *_rows(query), *_rows(pairs), *self, *sizes, noise
        output = query.new_empty(query.shape)
        call("attention", "attend_spans", *problem, None, *_rows(output), None, 0, 0)

        def backward(grad: Tensor, grads: Any = None) -> tuple[Tensor, Tensor]:
            first, second = grads or (query.new_empty(query.shape), pairs.new_empty(pairs.shape))
            call("attention", "attend_spans", *problem, grad, *_rows(first), *_rows(second))
            return first, second

        return output, backward


def _rows(x: Tensor) -> tuple[Tensor, int, int]:
    return x, x.stride(-2), x.size(-2)


def _with_whole_rows(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else x.contiguous()


def attend_masked(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """As `scaled_dot_product_attention` with `enable_gqa`, in float32 and without a gradient.

    The first three are (batch, heads, rows, head width), and `mask` is additive.
    """
    batch, heads, queries, width = query.shape
    inputs: list[Any] = []
    for x in (query, key, value, mask.expand(batch, heads, queries, key.size(2))):
        inputs += (x := _with_whole_rows(x)), *x.stride()[:3]
    output = query.new_empty(batch, queries, heads, width)
    call("attention", "attend_masked", *inputs, *query.shape, *key.shape[1:3], output)
    return output.transpose(1, 2)
