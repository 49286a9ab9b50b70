"""Forward hooks, which a kernel or a graph in place of a module's call would skip."""

from torch import nn


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)
