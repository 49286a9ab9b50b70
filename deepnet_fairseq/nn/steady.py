"""The part of --steady that scales the learning rate in a deep stack's layers, for any optimiser.

The scales apply only while a step is taken. So schedulers and checkpoints see the optimiser's own
groups of parameters, and a run can be resumed with or without them.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from .roles import Role, weight_table
from .spec import StackSpec
from .stack import Stack

# The depth that the usual learning rates were chosen for.
_BASE_DEPTH = 6

# A tensor from end to end, as runs of elements: (length, the scale of their learning rate).
Runs = list[tuple[int, float]]


def apply_steady(optimizer: torch.optim.Optimizer, model: nn.Module) -> None:
    """Make `optimizer` slow the layers of each stack in `model` that has `steady=True`."""
    if not (scales := lr_scales(model)):
        raise ValueError("the model has no stack that was built with steady=True")
    if not any(tensor in scales for group in optimizer.param_groups for tensor in group["params"]):
        raise ValueError("the optimiser holds no weight of the model's layers")
    if hasattr(optimizer.step, "lr_scales"):
        raise ValueError("this optimiser's layers are slowed already")
    scale_steps(optimizer, scales)


def lr_scale(role: Role, spec: StackSpec) -> float:
    """For a weight in one of the stack's layers."""
    if role in (Role.QUERY, Role.KEY, Role.QK_NORM):
        # They don't scale the output, and learning where to attend is as hard at any depth.
        return 1.0
    if role in (Role.MIX, Role.NORM):
        # A mix and post-norm's LNs sit on the stream, where their changes add up with nothing to
        # damp them. Pre-norm's LNs don't, and get the same scale so that there is one rule.
        return 1 / spec.sublayer_count
    # Under Adam and DeepNorm an update's effect grows as sqrt(depth), which this undoes.
    return min(1.0, math.sqrt(_BASE_DEPTH / spec.depth))


def lr_scales(model: nn.Module) -> dict[Tensor, Runs]:
    """For the weights in layers. Embeddings, layer combinations and heads keep the full rate."""
    scales: dict[Tensor, Runs] = {}
    for stack in (m for m in model.modules() if isinstance(m, Stack) and m.spec.steady):
        for part in weight_table(stack):
            if part.layer is not None:
                # A weight that layers share comes up again, from its first row.
                earlier = scales[part.weight] if part.rows.start else []
                length = torch.atleast_1d(part.weight.data)[part.rows].numel()
                scales[part.weight] = merged([*earlier, (length, lr_scale(part.role, stack.spec))])
    return scales


def merged(runs: Iterable[tuple[int, float]]) -> Runs:
    groups = groupby(runs, key=lambda run: run[1])
    return [(sum(length for length, _ in group), scale) for scale, group in groups]


def split_by_runs(tensor: Tensor, runs: Runs) -> Iterator[tuple[Tensor, float]]:
    """Each run's flat view of `tensor`, with its scale."""
    lengths, scales = zip(*runs, strict=True)
    return zip(tensor.data.view(-1).split(lengths), scales, strict=True)


def scale_steps(optimizer: Any, scales: dict[Tensor, Runs]) -> None:
    """Make a torch `optimizer` move these tensors at their scales of its rate."""
    step = optimizer.step
    uniform = {tensor: runs[0][1] for tensor, runs in scales.items() if len(runs) == 1}
    mixed = {tensor: runs for tensor, runs in scales.items() if len(runs) > 1}

    @functools.wraps(step)
    def scaled_step(_: Any, *args: Any, **kwargs: Any) -> Any:
        # Groups can be added later, as when layers are unfrozen one by one.
        held = (tensor for group in optimizer.param_groups for tensor in group["params"])
        shortened = {tensor: mixed[tensor] for tensor in held if tensor in mixed}
        with _grouped_by_scale(optimizer, uniform), _shortening_steps(shortened):
            return step(*args, **kwargs)

    vars(scaled_step)["lr_scales"] = scales
    # torch's schedulers wrap `step` again, and need it to be a method.
    optimizer.step = MethodType(scaled_step, optimizer)


@contextmanager
def _grouped_by_scale(optimizer: Any, scales: dict[Tensor, float]) -> Iterator[None]:
    """Splits each group of parameters into one for each scale, which costs a step nothing."""
    groups, known, splits = optimizer.param_groups, len(optimizer.state), []
    for group in groups:
        members = defaultdict(list)
        for tensor in group["params"]:
            members[scales.get(tensor, 1.0)].append(tensor)
        splits.append([group | {"params": members[s], "lr": group["lr"] * s} for s in members])
    optimizer.param_groups = [part for parts in splits for part in parts]
    try:
        yield
    finally:
        optimizer.param_groups = groups
    for group, parts in zip(groups, splits, strict=True):
        # Some optimisers, such as apex's Adam, count their steps in the group.
        for part in parts[:1]:
            group.update(part, params=group["params"], lr=group["lr"])
        if len(optimizer.state) != known:
            # FSDP saves the moments by their position, so they must stand in the weights' order.
            for tensor in filter(optimizer.state.__contains__, group["params"]):
                optimizer.state[tensor] = optimizer.state.pop(tensor)


@contextmanager
def _shortening_steps(scales: dict[Tensor, Runs]) -> Iterator[None]:
    """Gives parts of one tensor their own rates by scaling the step, which is linear in it."""
    parts = (part for tensor, runs in scales.items() for part in split_by_runs(tensor, runs))
    if not (slowed := [(view, 1 - scale) for view, scale in parts if scale < 1]):
        yield
        return
    weights, undone = map(list, zip(*slowed, strict=True))
    before = torch._foreach_mul(weights, 1.0)
    yield
    torch._foreach_lerp_(weights, before, undone)
