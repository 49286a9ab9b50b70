"""Multi-head attention."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..kernels.spans import Spans
from .cache import LayerCache
from .dropout import Dropout
from .projection import Projection, split_in_state_dict
from .spec import Draw, Role, StackSpec

DrawByRole = Callable[[Role], Draw]


@dataclass(frozen=True)
class Context:
    """What one layer attends to. Masks are additive, and broadcast to (batch, heads, query, key).

    With a cache, "batch" is the groups and "length" the rows of a group, all at one position.
    Only the first step then has a `memory`, whose projection the cache keeps.
    With spans, "batch" is 1 and "length" is the rows in which all sentences lie end to end.
    """

    self_mask: Tensor | None = None
    causal: bool = False
    memory: Tensor | None = None
    memory_mask: Tensor | None = None
    cache: LayerCache | None = None
    self_spans: Spans | None = None
    memory_spans: Spans | None = None
    # Given a list, cross-attention appends its weights, (batch, heads, length, source).
    alignments: list[Tensor] | None = None


def padding_mask(is_padding: Tensor, dtype: torch.dtype) -> Tensor:
    """(batch, length) booleans as an additive mask, (batch, 1, 1, length)."""
    mask = torch.zeros_like(is_padding, dtype=dtype).masked_fill_(is_padding, -torch.inf)
    return mask[:, None, None, :]


class Attention(nn.Module):
    """The part that self- and cross-attention share: from projected heads to the output."""

    def __init__(self, spec: StackSpec, draw: DrawByRole, inner_norm: nn.Module) -> None:
        super().__init__()
        self.heads = spec.heads
        self.head_width = spec.width // spec.heads
        self.dropout_module = Dropout(spec.attention_dropout, "MultiheadAttention")
        self.inner_norm = inner_norm
        self.out_proj = Projection(spec.width, spec.width, draw(Role.OUTPUT))

    def split_heads(self, packed: Tensor) -> list[Tensor]:
        """(batch, length, n * width) as n views of (batch, heads, length, head width)."""
        parts = packed.unflatten(2, (-1, self.heads, self.head_width))
        # Unbinding before the transpose lets the backward pass build its gradient in one copy.
        views = parts.unbind(2) if parts.size(2) > 1 else [parts.squeeze(2)]
        return [view.transpose(1, 2) for view in views]

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False
    ) -> Tensor:
        """From (batch, heads, length, head width) inputs to (batch, length, width)."""
        mixed = functional.scaled_dot_product_attention(
            query, key, value, mask, self.dropout_module.rate, is_causal=causal
        )
        return self.out_proj(self.inner_norm(mixed.transpose(1, 2).flatten(2)))

    def attend_within(self, spans: Spans, query: Tensor, key_value: Tensor) -> Tensor:
        """From (1, rows, width) and (1, key rows, 2 * width) to (1, rows, width)."""
        noise = self.dropout_module.noise
        mixed = spans.attend(query.squeeze(0), key_value.squeeze(0), self.heads, noise)
        return self.out_proj(self.inner_norm(mixed.unsqueeze(0)))

    def extra_repr(self) -> str:
        return f"heads={self.heads}"


class SelfAttention(Attention):
    """(batch, length, width) to the same shape, with query, key and value from one product."""

    def __init__(self, spec: StackSpec, draw: DrawByRole, inner_norm: nn.Module) -> None:
        super().__init__(spec, draw, inner_norm)
        draws = map(draw, (Role.QUERY, Role.KEY, Role.VALUE))
        self.qkv_proj = Projection(spec.width, spec.width, *draws)
        split_in_state_dict(self, "qkv_proj", ("q_proj", "k_proj", "v_proj"))

    def forward(self, x: Tensor, context: Context) -> Tensor:
        packed = self.qkv_proj(x)
        if context.self_spans is not None:
            width = x.size(2)
            return self.attend_within(context.self_spans, *packed.split([width, 2 * width], 2))
        query, key, value = self.split_heads(packed)
        if context.cache is not None:
            context.cache.store(packed[..., x.size(2) :])
            key, value = context.cache.own
        return self.attend(query, key, value, context.self_mask, context.causal)


class CrossAttention(Attention):
    """(batch, length, width) to the same shape, over a (batch, source, memory width) memory."""

    def __init__(self, spec: StackSpec, draw: DrawByRole, inner_norm: nn.Module) -> None:
        super().__init__(spec, draw, inner_norm)
        assert spec.memory_width is not None
        self.q_proj = Projection(spec.width, spec.width, draw(Role.QUERY))
        self.kv_proj = Projection(spec.memory_width, spec.width, draw(Role.KEY), draw(Role.VALUE))
        split_in_state_dict(self, "kv_proj", ("k_proj", "v_proj"))

    def forward(self, x: Tensor, context: Context) -> Tensor:
        if context.memory_spans is not None:
            key_value = self.kv_proj(context.memory)
            return self.attend_within(context.memory_spans, self.q_proj(x), key_value)
        (query,) = self.split_heads(self.q_proj(x))
        key, value = self._project_memory(context)
        if context.alignments is not None:
            scores = (query * self.head_width**-0.5) @ key.transpose(2, 3) + context.memory_mask
            context.alignments.append(scores.softmax(dim=-1, dtype=torch.float32))
        return self.attend(query, key, value, context.memory_mask)

    def _project_memory(self, context: Context) -> Sequence[Tensor]:
        if context.cache is None:
            return self.split_heads(self.kv_proj(context.memory))
        if context.memory is not None:
            context.cache.store_memory(self.kv_proj(context.memory))
        return context.cache.memory
