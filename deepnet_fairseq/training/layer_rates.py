"""The part of --steady that gives a stack's layers a share of the schedule's learning rate.

The shares apply only while a step is taken. So schedulers and checkpoints see fairseq's one group
of parameters, and a run can be resumed with or without the flag.
"""

import functools
import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import torch
from fairseq.optim import FP16Optimizer
from torch import Tensor, nn

from ..errors import ConfigError
from ..nn.attention import CrossAttention, SelfAttention
from ..nn.spec import StackSpec

logger = logging.getLogger(__name__)

# The depth that the usual learning rates were chosen for.
_BASE_DEPTH = 6

# A tensor from end to end, as runs of elements with one share: (length, share).
Spans = list[tuple[int, float]]
# For each module, the shares of the equal blocks of rows that its tensors are made of.
Shares = dict[nn.Module, tuple[float, ...]]


def weight_share(spec: StackSpec) -> float:
    """Under Adam and DeepNorm an update's effect grows as sqrt(depth), which this factor undoes.

    Queries and keys keep the full rate: they don't scale the output, and learning where to attend
    takes as large a change at any depth.
    """
    return min(1.0, math.sqrt(_BASE_DEPTH / spec.depth))


def norm_share(spec: StackSpec) -> float:
    """Post-norm's LNs sit on the stream, where their changes add up with nothing to damp them.

    Pre-norm's don't, and get the same share so that the flag has one rule.
    """
    return 1 / spec.sublayer_count


def at_layer_rates(optimizer: Any, trainer: Any, model: Any) -> Any:
    """The `step` of the trainer's innermost `optimizer`, moving each weight at its share."""
    _announce(trainer.cfg, model)
    spans = _optimized_spans(trainer, _module_shares(model))
    step = optimizer.step
    shares = {tensor: runs[0][1] if len(runs) == 1 else 1.0 for tensor, runs in spans.items()}
    mixed = {tensor: runs for tensor, runs in spans.items() if len(runs) > 1}

    @functools.wraps(step)
    def slowed_step(*args: Any, **kwargs: Any) -> Any:
        with _grouped_by_share(optimizer, shares), _scaling_steps(mixed):
            return step(*args, **kwargs)

    return slowed_step


def fill_shares(cfg: Any, model: Any, places: dict[Tensor, Tensor]) -> None:
    """Write each weight's share into `places`, which has a tensor shaped like each parameter."""
    _announce(cfg, model)
    for module, blocks in _module_shares(model).items():
        for weight in module.parameters(recurse=False):
            for part, share in zip(places[weight].view(len(blocks), -1), blocks, strict=True):
                part.fill_(share)


def _announce(cfg: Any, model: Any) -> None:
    _require_support(cfg)
    if (size := cfg.dataset.batch_size) in (1, 2):
        logger.warning(
            f"--steady takes a mean over the tokens of each pass, and with --batch-size {size} "
            "that removes much of what a sentence teaches; to save memory, prefer "
            "--checkpoint-activations and a larger batch"
        )
    for stack in model.stacks:
        logger.info(
            f"--steady multiplies the rate in the {stack.side.value}'s layers: queries and keys "
            f"by 1, any LNs by {norm_share(stack.spec):.3g}, "
            f"and the rest by {weight_share(stack.spec):.3g}"
        )


def _require_support(cfg: Any) -> None:
    if (name := cfg.optimizer._name) not in ("adam", "deepnet_adam"):
        raise ConfigError(
            f"--steady sets the size of Adam's steps, so it cannot go with --optimizer {name}; "
            "use adam or deepnet_adam"
        )
    for half in ("fp16", "bf16"):
        if cfg.common[f"memory_efficient_{half}"]:
            raise ConfigError(
                f"--steady cannot go with --memory-efficient-{half}, whose 16-bit weights would "
                f"round its small steps away; use --{half}"
            )
    if cfg.optimization.use_bmuf:
        raise ConfigError("--steady is not implemented for --use-bmuf")
    distributed = cfg.distributed_training
    if distributed.ddp_backend == "fully_sharded" and distributed.not_fsdp_flatten_parameters:
        raise ConfigError("--steady is not implemented for --not-fsdp-flatten-parameters")


def _module_shares(model: Any) -> Shares:
    """For the modules in layers. Embeddings, layer combinations and heads keep the full rate."""
    shares: Shares = {}
    for stack in model.stacks:
        values, norms = weight_share(stack.spec), norm_share(stack.spec)
        # Parents come first, so `setdefault` keeps the shares that attention gave its projections.
        for module in stack.layers.modules():
            shares.setdefault(module, (norms if isinstance(module, nn.LayerNorm) else values,))
            if isinstance(module, SelfAttention):
                shares[module.qkv_proj] = (1.0, 1.0, values)
            elif isinstance(module, CrossAttention):
                shares |= {module.q_proj: (1.0,), module.kv_proj: (1.0, values)}
    return shares


def _spans(size: int, module: nn.Module, shares: Shares) -> Spans:
    blocks = shares.get(module, (1.0,))
    return _merged([(size // len(blocks), share) for share in blocks])


def _optimized_spans(trainer: Any, shares: Shares) -> dict[Tensor, Spans]:
    """For the tensors that the optimiser steps. FSDP and --fp16 each lay weights end to end."""
    spans: dict[Tensor, Spans] = {}
    for module in (*trainer.get_model().modules(), *trainer.get_criterion().modules()):
        for weight in module.parameters(recurse=False):
            if hasattr(weight, "_param_infos"):
                spans[weight] = _shard_spans(weight, shares, trainer.data_parallel_rank)
            else:
                spans[weight] = _spans(weight.numel(), module, shares)
    optimizer = trainer.optimizer
    if not isinstance(optimizer, FP16Optimizer):
        return spans
    halves = [spans[weight] for weight in optimizer.fp16_params]
    if not optimizer.has_flat_params:
        return dict(zip(optimizer.fp32_params, halves, strict=True))
    (flat,) = optimizer.fp32_params.values()
    return {flat: _merged([run for runs in halves for run in runs])}


def _shard_spans(shard: Any, shares: Shares, rank: int) -> Spans:
    """FSDP pads a unit's weights, and gives each rank an equal part."""
    size, spans = shard.numel(), []
    start = -rank * size
    for (_, module, _), count in zip(shard._param_infos, shard._param_numels, strict=True):
        for length, share in _spans(count, module, shares):
            if (overlap := min(start + length, size) - max(start, 0)) > 0:
                spans.append((overlap, share))
            start += length
    if start < size:
        spans.append((size - max(start, 0), 1.0))
    return _merged(spans)


def _merged(spans: Spans) -> Spans:
    groups = groupby(spans, key=lambda span: span[1])
    return [(sum(length for length, _ in runs), share) for share, runs in groups]


@contextmanager
def _grouped_by_share(optimizer: Any, shares: dict[Tensor, float]) -> Iterator[None]:
    """Splits the one group of parameters into one for each share, which costs a step nothing."""
    (whole,) = optimizer.param_groups
    members = defaultdict(list)
    for tensor in whole["params"]:
        members[shares[tensor]].append(tensor)
    parts = [whole | {"params": members[share], "lr": whole["lr"] * share} for share in members]
    optimizer.param_groups, known = parts, len(optimizer.state)
    try:
        yield
    finally:
        optimizer.param_groups = [whole]
    if len(optimizer.state) != known:
        # FSDP saves the moments by their position, so they must stand in the weights' order.
        for tensor in filter(optimizer.state.__contains__, whole["params"]):
            optimizer.state[tensor] = optimizer.state.pop(tensor)
    # With apex installed, fairseq's `adam` counts its steps in the group.
    if parts and "step" in parts[0]:
        whole["step"] = parts[0]["step"]


@contextmanager
def _scaling_steps(spans: dict[Tensor, Spans]) -> Iterator[None]:
    """Gives parts of one tensor their own rates by scaling the step, which is linear in it."""
    slowed = [
        (part, share)
        for tensor, runs in spans.items()
        for part, (_, share) in zip(_split(tensor, runs), runs, strict=True)
        if share < 1
    ]
    if not slowed:
        yield
        return
    weights = [part for part, _ in slowed]
    before = torch._foreach_mul(weights, 1.0)
    yield
    torch._foreach_lerp_(weights, before, [1 - share for _, share in slowed])


def _split(tensor: Tensor, spans: Spans) -> tuple[Tensor, ...]:
    return tensor.data.view(-1).split([length for length, _ in spans])
