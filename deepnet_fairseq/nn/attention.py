"""Multi-head attention: project, normalise, rotate, and hand the heads to a back end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from .backends import Backend
from .dropout import Dropout
from .norms import RMSNorm
from .positions import Rotation
from .projection import InitByRole, Projection, split_in_state_dict
from .roles import Role
from .spec import StackSpec


@dataclass
class Context:
    """How one layer attends to its `own` stack's tokens, and `across` to a `memory`.

    `memory` is (batch, source, memory width). It is None once a cache holds its projection.
    `extras` come from the stack's combination, for the layer's joins. Those with several axes are
    (batch, length, …).
    """

    own: Backend
    across: Any = None
    memory: Tensor | None = None
    rotation: Rotation | None = None
    extras: Sequence[Tensor] = ()

    @property
    def inputs(self) -> tuple[Tensor | None, ...]:
        """The tensors that can need a gradient."""
        return self.memory, *self.extras

    def with_inputs(self, *inputs: Any) -> "Context":
        return replace(self, memory=inputs[0], extras=inputs[1:])


class Attention(nn.Module):
    """The part that self- and cross-attention share: from the projections to the output."""

    def __init__(self, spec: StackSpec, init: InitByRole, inner_norm: nn.Module) -> None:
        super().__init__()
        self.head_width = spec.head_width
        self.dropout_module = Dropout(spec.attention_dropout, "MultiheadAttention")
        self.inner_norm = inner_norm
        self.out_proj = Projection(spec.width, {Role.OUTPUT: spec.width}, init)

    def attend(self, backend: Backend, query: Tensor, key_value: Tensor | None) -> Tensor:
        """(batch, length, width) and (batch, keys, 2 * key width) to (batch, length, width)."""
        mixed = backend.attend(query, key_value, self.head_width, self.dropout_module)
        return self.out_proj(self.inner_norm(mixed))


class SelfAttention(Attention):
    """(batch, length, width) to the same shape, with query, key and value from one product."""

    def __init__(self, spec: StackSpec, init: InitByRole, inner_norm: nn.Module) -> None:
        super().__init__(spec, init, inner_norm)
        rows = {Role.QUERY: spec.width, Role.KEY: spec.key_width, Role.VALUE: spec.key_width}
        self.qkv_proj = Projection(spec.width, rows, init)
        self.widths = [spec.width, 2 * spec.key_width]
        split_in_state_dict(self, "qkv_proj", ("q_proj", "k_proj", "v_proj"))
        self.q_norm, self.k_norm = (
            RMSNorm(spec.head_width, Role.QK_NORM) if spec.block.qk_norm else None for _ in "qk"
        )

    def forward(self, x: Tensor, context: Context) -> Tensor:
        return self.attend(context.own, *self.project(x, context.rotation))

    def project(self, x: Tensor, rotation: Rotation | None) -> Sequence[Tensor]:
        """The query, and the key beside the value, as `attend` takes them."""
        query, key_value = self.qkv_proj(x).split_with_sizes(self.widths, 2)
        if self.q_norm is not None or rotation is not None:
            key, value = key_value.chunk(2, 2)
            query = self._for_scoring(query, self.q_norm, rotation)
            key_value = torch.cat([self._for_scoring(key, self.k_norm, rotation), value], 2)
        return query, key_value

    def _for_scoring(self, x: Tensor, norm: nn.Module | None, rotation: Rotation | None) -> Tensor:
        heads = x.unflatten(2, (-1, self.head_width))
        heads = heads if norm is None else norm(heads)
        return (heads if rotation is None else rotation.turn(heads)).flatten(2)


class CrossAttention(Attention):
    """(batch, length, width) to the same shape, over the context's memory.

    It is not rotated, as a source's positions say nothing of a target's. Nor has it a QK-norm,
    which CTranslate2 would take over all of a query's heads together.
    """

    def __init__(self, spec: StackSpec, init: InitByRole, inner_norm: nn.Module) -> None:
        super().__init__(spec, init, inner_norm)
        assert spec.memory_width is not None
        self.q_proj = Projection(spec.width, {Role.QUERY: spec.width}, init)
        rows = {Role.KEY: spec.key_width, Role.VALUE: spec.key_width}
        self.kv_proj = Projection(spec.memory_width, rows, init)
        split_in_state_dict(self, "kv_proj", ("k_proj", "v_proj"))

    def forward(self, x: Tensor, context: Context) -> Tensor:
        key_value = None if context.memory is None else self.kv_proj(context.memory)
        return self.attend(context.across, self.q_proj(x), key_value)
