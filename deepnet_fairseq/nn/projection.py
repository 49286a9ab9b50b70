"""Linear maps that hold several of fairseq's matrices, and save them under fairseq's keys."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..kernels.products import linear
from .roles import Role
from .spec import Init

InitByRole = Callable[[Role], Init]


class Linear(nn.Linear):
    """Takes its products through the library that is fastest on this machine."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Projection(Linear):
    """A matrix for each role in `rows`, with that many rows, stacked. Biases start at 0."""

    def __init__(self, in_width: int, rows: dict[Role, int], init: InitByRole) -> None:
        self.inits, self.widths = [init(role) for role in rows], list(rows.values())
        self.weight_roles = {"weight": rows, "bias": rows}
        super().__init__(in_width, sum(self.widths), bias=self.inits[0].has_bias)

    def reset_parameters(self) -> None:
        for matrix, init in zip(self.weight.data.split(self.widths), self.inits, strict=True):
            init.fill(matrix)
        if self.bias is not None:
            nn.init.zeros_(self.bias)


def split_in_state_dict(owner: nn.Module, fused: str, parts: Sequence[str]) -> None:
    """Make the projection `owner.<fused>` appear in state dicts as the modules `parts`."""
    widths = dict(zip(parts, getattr(owner, fused).widths, strict=True))
    # A partial, unlike a closure, survives pickling the model.
    owner._register_state_dict_hook(partial(_split, fused, widths))
    owner._register_load_state_dict_pre_hook(partial(_fuse, fused, parts))


def _split(
    fused: str, widths: dict[str, int], _: nn.Module, state: dict[str, Tensor], prefix: str, __: Any
) -> None:
    for kind in ("weight", "bias"):
        if (whole := state.pop(f"{prefix}{fused}.{kind}", None)) is None:
            continue
        # Views, so that fairseq's EMA, which updates a state dict in place, reaches the weights.
        for part, block in zip(widths, whole.split(list(widths.values())), strict=True):
            state[f"{prefix}{part}.{kind}"] = block


def _fuse(fused: str, parts: Sequence[str], state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for kind in ("weight", "bias"):
        keys = [f"{prefix}{part}.{kind}" for part in parts]
        if all(key in state for key in keys):
            state[f"{prefix}{fused}.{kind}"] = torch.cat([state.pop(key) for key in keys])
