"""Attention within sentences that lie end to end in the rows of one buffer.

`RowSpans` suits the Triton kernel, and has one shape for any batch. `GridSpans` is the plain twin
of that kernel and of the CPU's, and lays the sentences side by side again for two batched products.
All take a query, (query rows, width), and keys beside values, (key rows, 2 * width), and return
(query rows, width). Rows after the last sentence attend to nothing, and give 0.
"""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from .noise import dropout_factors

# The dropout of a query's weights is drawn from this many indices, one for each of its keys.
DRAWS_A_QUERY = 4096


class Layout(NamedTuple):
    """Sentences of `lengths`, (sentences,), in a buffer of `rows` rows."""

    lengths: Tensor
    rows: int

    @property
    def starts(self) -> Tensor:
        return self.lengths.cumsum(0) - self.lengths

    def for_each_row(self, values: Tensor) -> Tensor:
        """(sentences,) to (tokens,)."""
        return values.repeat_interleave(self.lengths)


class Spans(Protocol):
    def attend(
        self, query: Tensor, key_value: Tensor, heads: int, noise: Tensor | None
    ) -> Tensor: ...


class RowSpans(NamedTuple):
    """Query i reads keys[0, i] <= j < keys[1, i]. `readers` tells the same from the keys' side."""

    keys: Tensor
    readers: Tensor

    @classmethod
    def between(cls, queries: Layout, keys: Layout, causal: bool = False) -> "RowSpans":
        def table(own: Layout, other: Layout) -> Tensor:
            spans = torch.full((2, own.rows), int(other.lengths.sum()), dtype=torch.int32)
            first = own.for_each_row(other.starts)
            spans[0, : len(first)] = first
            spans[1, : len(first)] = first + own.for_each_row(other.lengths)
            return spans

        spans = cls(table(queries, keys), table(keys, queries))
        if causal:
            rows = torch.arange(int(queries.lengths.sum()))
            spans.keys[1, : len(rows)], spans.readers[0, : len(rows)] = rows + 1, rows
        return spans

    def attend(self, query: Tensor, key_value: Tensor, heads: int, noise: Tensor | None) -> Tensor:
        # The step has imported spans_triton, which defines this operator.
        return torch.ops.deepnet.attend(query, key_value, self.keys, self.readers, noise, heads)[0]


class Grid(NamedTuple):
    """`rows` is (sentences, longest): each cell's row. `cells` is (rows,): each row's cell.

    The two masks are false where a cell or a row holds no token.
    """

    rows: Tensor
    is_filled: Tensor
    cells: Tensor
    is_real: Tensor

    @classmethod
    def of(cls, layout: Layout) -> "Grid":
        # torch.compile would compile anew for a size of 1.
        lengths = torch.nn.functional.pad(layout.lengths, (0, int(len(layout.lengths) == 1)))
        is_filled = torch.arange(max(2, int(lengths.max()))) < lengths[:, None]
        rows = is_filled.flatten().cumsum(0).view(is_filled.shape) - 1
        cells = is_filled.flatten().nonzero()[:, 0]
        is_real = torch.arange(layout.rows) < len(cells)
        return cls(
            rows, is_filled, torch.nn.functional.pad(cells, (0, layout.rows - len(cells))), is_real
        )


class _Moved(torch.autograd.Function):
    """Moves rows one to one, so the gradient is a gather too, where autograd's would scatter."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, origins: Tensor, has_origin: Tensor, places: Tensor, has_place: Tensor
    ) -> Tensor:
        ctx.save_for_backward(places, has_place)
        return x[origins] * has_origin[:, None]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        places, has_place = ctx.saved_tensors
        return grad[places] * has_place[:, None], None, None, None, None


class GridSpans(NamedTuple):
    """`mask` is additive, (sentences, longest query, longest key)."""

    queries: Grid
    keys: Grid
    mask: Tensor

    @classmethod
    def between(cls, queries: Layout, keys: Layout, causal: bool = False) -> "GridSpans":
        across, down = Grid.of(keys), Grid.of(queries)
        is_seen = across.is_filled[:, None].expand(-1, down.rows.size(1), -1)
        # A finite mask, so that an empty sentence's weights are no NaN.
        return cls(down, across, torch.where(is_seen.tril() if causal else is_seen, 0.0, -1e30))

    def attend(self, query: Tensor, key_value: Tensor, heads: int, noise: Tensor | None) -> Tensor:
        def side_by_side(x: Tensor, grid: Grid, parts: int) -> Tensor:
            """To (parts, sentences, heads, longest, head width)."""
            x = _Moved.apply(x, grid.rows.flatten(), grid.is_filled.flatten(), *grid[2:])
            return x.view(*grid.rows.shape, parts, heads, -1).permute(2, 0, 3, 1, 4)

        grid = self.queries
        query = side_by_side(query, grid, 1).squeeze(0)
        key, value = side_by_side(key_value, self.keys, 2).unbind()
        scores = (query @ key.mT).float() * query.size(3) ** -0.5 + self.mask[:, None]
        weights = scores.softmax(3)
        if noise is not None:
            readers = grid.rows[:, None, :, None] * heads + torch.arange(heads)[:, None, None]
            index = readers * DRAWS_A_QUERY + torch.arange(key.size(2))
            weights = weights * dropout_factors(index.int(), noise)
        mixed = (weights.to(value.dtype) @ value).transpose(1, 2).flatten(2).flatten(0, 1)
        return _Moved.apply(mixed, *grid[2:], grid.rows.flatten(), grid.is_filled.flatten())
