"""Whether a packed training can fit in memory, told before its model is built."""

import copy
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from omegaconf import DictConfig
from torch import nn

from ..errors import ConfigError
from ..nn.spec import Side, StackSpec
from .stacks import sides, stack_spec

logger = logging.getLogger(__name__)


def packed_dtype(cfg: Any, device: torch.device) -> torch.dtype:
    """Of the matrices under --packed, for a model with the options `cfg`."""
    return torch.bfloat16 if device.type == "cuda" or cfg.bf16_autocast else torch.float32


def forget_packing(state: Any) -> None:
    """A model that is built from a checkpoint's options is not about to be trained."""
    with suppress(LookupError, TypeError):
        if state["cfg"]["model"]["packed"]:
            state["cfg"]["model"]["packed"] = False


def require_room(cfg: Any, build: Callable[[Any], nn.Module]) -> None:
    """For a model that `build` makes from the options `cfg`, whose parent is the trainer's.

    The weights' and the optimiser's bytes are certain, so too many stop the run. The activations'
    are an estimate, and only warn.
    """
    root: Any = cfg._get_root() if isinstance(cfg, DictConfig) else cfg
    if not cfg.packed or root is cfg:
        return
    device = torch.device("cuda" if torch.cuda.is_available() and not root.common.cpu else "cpu")
    distributed, item = root.distributed_training, packed_dtype(cfg, device).itemsize
    shards = distributed.distributed_world_size if distributed.zero_sharding == "os" else 1
    parameters = count_parameters(cfg, build)
    # Weights and gradients, any 16-bit copy, and Adam's two moments.
    state = parameters * (8 + 2 * (item == 2) + 8 / shards)
    each_row = sum(_bytes_a_row(stack_spec(cfg, side), item) for side in sides(cfg))
    activations, available = each_row * (root.dataset.max_tokens or 0), memory_of(device)
    summary = (
        f"--packed needs {state / 1e9:.3g} GB for {parameters / 1e6:,.1f}M parameters and about "
        f"{activations / 1e9:.3g} GB for activations, and this "
        f"{'GPU' if device.type == 'cuda' else 'machine'} has {available / 1e9:.3g} GB"
    )
    sharding = "more GPUs" if shards > 1 else "--zero-sharding os on several GPUs"
    if state > available:
        can_shard = device.type == "cuda" and state - parameters * 8 / shards < available
        other = sharding if can_shard else "--ddp-backend fully_sharded on GPUs, without --packed"
        raise ConfigError(f"{summary}; use a smaller model, or {other}")
    if state + activations > available:
        logger.warning(f"{summary}; {remedy(cfg)}")
    else:
        logger.info(summary)


def remedy(cfg: Any) -> str:
    """For activations that don't fit beside a model with the options `cfg`."""
    first = "" if cfg.checkpoint_activations else "add --checkpoint-activations, or "
    return f"{first}lower --max-tokens and raise --update-freq"


def memory_of(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def count_parameters(cfg: Any, build: Callable[[Any], nn.Module]) -> int:
    """From a model of two layers a stack. That leaves out DLCL's mixing weights, which are few."""
    shallow = copy.deepcopy(cfg)
    for side in sides(cfg):
        setattr(shallow, f"{side.value}_layers", min(2, stack_spec(cfg, side).depth))
    # The real model must get the weights that it would have got without this one.
    with torch.random.fork_rng(devices=[]):
        model: Any = build(shallow)
    further = ((stack_spec(cfg, s.side).depth - s.spec.depth, s.layers[-1]) for s in model.stacks)
    return _count(model) + sum(count * _count(layer) for count, layer in further)


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _bytes_a_row(spec: StackSpec, item: int) -> int:
    """What the classic block keeps for its backward pass, with matrices of `item` bytes."""
    sublayers = 3 if spec.side is Side.DECODER else 2
    # A sub-layer's stream and input, an attention's three inputs and output, and the hidden layer.
    products = (5 * sublayers - 4) * spec.width + spec.ffn_width * (1 + 2 * spec.block.is_gated)
    layer = 4 * sublayers * spec.width + item * products
    return (
        layer + 4 * spec.width * spec.depth if spec.checkpoint_activations else layer * spec.depth
    )
