"""The three ways to weigh values: over padded sentences, over packed ones, and over a cache.

Each `attend` takes a query, (batch, length, width), and keys beside their values,
(batch, keys, 2 * key width), and returns (batch, length, width). With fewer heads of keys than of
queries, each serves a run of neighbouring ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ..kernels.spans import Spans
from .dropout import Dropout


def additive(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """A mask to add to the scores. True hides a key, and floats are additive already."""
    if mask.is_floating_point():
        return mask.to(dtype)
    return torch.zeros_like(mask, dtype=dtype).masked_fill_(mask, -torch.inf)


def padding_mask(is_padding: Tensor, dtype: torch.dtype) -> Tensor:
    """(batch, length) as an additive mask, (batch, 1, 1, length)."""
    return additive(is_padding, dtype)[:, None, None, :]


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    """torch can group queries itself, but under a mask a GPU then takes its slowest kernel."""
    group = query.size(1) // shared.size(1)
    return shared if group == 1 else shared.repeat_interleave(group, 1)


@dataclass
class Padded:
    """`mask` is additive, and broadcasts to (batch, heads, length, keys)."""

    mask: Tensor | None = None
    causal: bool = False
    # Given a list, `attend` appends its weights, (batch, heads, length, keys).
    alignments: list[Tensor] | None = None

    def attend(self, query: Tensor, key_value: Any, head_width: int, dropout: Dropout) -> Tensor:
        query = query.unflatten(2, (-1, head_width)).transpose(1, 2)
        key, value = self._keys_and_values(key_value, head_width)
        if self.alignments is not None:
            scores = (query * head_width**-0.5) @ _for_each_head(key, query).mT + self.mask
            self.alignments.append(scores.softmax(dim=-1, dtype=torch.float32))
        return self._mix(query, key, value, dropout.rate).transpose(1, 2).flatten(2)

    def _mix(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        key, value = _for_each_head(key, query), _for_each_head(value, query)
        return scaled_dot_product_attention(query, key, value, self.mask, dropout, self.causal)

    def _keys_and_values(self, key_value: Tensor, head_width: int) -> Sequence[Tensor]:
        """Each is (batch, heads, keys, head width)."""
        # Unbinding before the transpose lets the backward pass build its gradient in one copy.
        return [x.transpose(1, 2) for x in key_value.unflatten(2, (2, -1, head_width)).unbind(2)]


@dataclass(kw_only=True)
class Cached(Padded):
    """One decoding step: "batch" is the cache's groups, and "length" the rows of a group.

    `keys_and_values` are views of `rows`. Self-attention's rows are (groups * slots, 2 * key
    width), and a step writes `slots`. Cross-attention's are (groups, source, 2 * key width), and
    only the first step has any to write.
    """

    rows: Tensor
    keys_and_values: Sequence[Tensor]
    slots: Tensor | None = None

    def _keys_and_values(self, key_value: Tensor | None, head_width: int) -> Sequence[Tensor]:
        if key_value is not None:
            new = key_value.detach().to(self.rows.dtype)
            if self.slots is None:
                self.rows[: len(new), : new.size(1)] = new
            else:
                self.rows.index_copy_(0, self.slots, new.flatten(0, 1))
        return self.keys_and_values

    def _mix(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        """Heads that share a key go in as further rows, so that the cache is read only once."""
        mask: Any = self.mask
        if (group := query.size(1) // key.size(1)) == 1:
            return scaled_dot_product_attention(query, key, value, mask, dropout)
        rows = query.unflatten(1, (-1, group)).flatten(2, 3)
        mask = mask if mask.size(2) == 1 else mask.repeat(1, 1, group, 1)
        return scaled_dot_product_attention(rows, key, value, mask, dropout).reshape(query.shape)


@dataclass
class Packed:
    """Here "batch" is 1, and "length" is the rows in which all sentences lie end to end."""

    spans: Spans

    def attend(self, query: Tensor, key_value: Any, head_width: int, dropout: Dropout) -> Tensor:
        heads, group = query.size(2) // head_width, 2 * query.size(2) // key_value.size(2)
        if group > 1:
            # The kernels take a key for each query's head. Grouping is meant to save in decoding.
            each = key_value.unflatten(2, (-1, 1, head_width))
            key_value = each.expand(-1, -1, -1, group, -1).flatten(2)
        mixed = self.spans.attend(query.squeeze(0), key_value.squeeze(0), heads, dropout.noise)
        return mixed.unsqueeze(0)


Backend = Padded | Packed
# For self-attention, and for any cross-attention.
LayerBackends = tuple[Backend, Backend | None]
