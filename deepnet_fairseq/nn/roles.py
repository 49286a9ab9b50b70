"""What each weight does. A module declares that, so that no other code has to guess it."""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from torch import Tensor, nn

from ..errors import ConfigError


class Role(Enum):
    """A bias has the role of its matrix."""

    QUERY = "query"
    KEY = "key"
    VALUE = "value"
    OUTPUT = "output"
    FFN_IN = "fc1"
    FFN_OUT = "fc2"
    # It only weighs the values of FFN_IN, as a query and a key do those of VALUE.
    GATE = "gate"
    NORM = "norm"
    QK_NORM = "qk_norm"
    # A scheme's own gains and shifts.
    SCALE = "scale"
    # It multiplies the residual stream itself, with nothing to bound it.
    MIX = "mix"
    UNDECLARED = "undeclared"

    @property
    def carries_values(self) -> bool:
        """Whether a sub-layer's output is proportional to this matrix."""
        return self in (Role.VALUE, Role.OUTPUT, Role.FFN_IN, Role.FFN_OUT)


class Part(NamedTuple):
    """The `rows` of the parameter `weight`, which `module` owns. `layer` is None outside layers."""

    name: str
    module: nn.Module
    weight: Tensor
    rows: slice
    role: Role
    layer: int | None


def require_known_weights(root: nn.Module) -> None:
    """A misspelt name would leave its weight without a role."""
    for module in root.modules():
        for name in getattr(module, "weight_roles", ()):
            if name not in module._parameters:
                raise ConfigError(f"{type(module).__name__} has no parameter {name} to give a role")


def weight_table(module: nn.Module, prefix: str = "", layer: int | None = None) -> Iterator[Part]:
    """Every part of every parameter under `module`, in order.

    A module's `weight_roles` gives each of its own parameters' names a role, or a dict with the
    number of rows of each role. PyTorch's norms can't declare theirs, so they are known here.
    """
    layer, declared = getattr(module, "layer_index", layer), getattr(module, "weight_roles", {})
    default = Role.NORM if isinstance(module, nn.LayerNorm | nn.RMSNorm) else Role.UNDECLARED
    for name, weight in module.named_parameters(recurse=False):
        roles, start = declared.get(name, default), 0
        for role, count in roles.items() if isinstance(roles, dict) else [(roles, None)]:
            rows = slice(start, count and start + count)
            yield Part(prefix + name, module, weight, rows, role, layer)
            start = rows.stop
    for name, child in module.named_children():
        yield from weight_table(child, f"{prefix}{name}.", layer)
