"""Whether a packed training can fit in memory, told before its model is built."""

import logging
import os
from contextlib import suppress
from typing import Any

import torch
from omegaconf import DictConfig
from torch import nn

from ..errors import ConfigError
from ..kernels.cpu.linear import MOST_WEIGHTS
from ..kernels.machine import multiplies_pairs
from ..nn.combinations import COMBINATIONS
from ..nn.layer import Layer
from ..nn.projection import Projection
from ..nn.spec import Side
from .stacks import combination_name, scheme_of, sides, stack_spec

logger = logging.getLogger(__name__)

_FLAGS = ("packed", "fastest_cpu_path")


def packed_dtype(cfg: Any, device: torch.device) -> torch.dtype:
    """Of the matrices under --packed, for a model with the options `cfg`."""
    return torch.bfloat16 if device.type == "cuda" or cfg.bf16_autocast else torch.float32


def is_narrow(model: nn.Module) -> bool:
    """Whether each of its layers' matrices has a kernel on a CPU."""
    projections = (module for module in model.modules() if isinstance(module, Projection))
    return all(module.weight.numel() <= MOST_WEIGHTS for module in projections)


def kernels_round(cfg: Any, model: nn.Module) -> bool:
    """Whether a CPU's kernels multiply in bfloat16 themselves, so that nothing is kept in it."""
    return cfg.bf16_autocast and not cfg.compile_layers and multiplies_pairs() and is_narrow(model)


def forget_packing(state: Any) -> None:
    """A model that is built from a checkpoint's options is not about to be trained."""
    for name in _FLAGS:
        with suppress(LookupError, TypeError):
            if state["cfg"]["model"][name]:
                state["cfg"]["model"][name] = False


def require_room(cfg: Any, task: Any) -> None:
    """For a model with the options `cfg`, whose parent is the trainer's.

    The weights' and the optimiser's bytes are certain, so too many stop the run. The activations'
    are an estimate, and only warn.
    """
    root: Any = cfg._get_root() if isinstance(cfg, DictConfig) else cfg
    if root is cfg or len(sides(cfg)) < 2 or not any(getattr(cfg, name) for name in _FLAGS):
        return
    device = torch.device("cuda" if torch.cuda.is_available() and not root.common.cpu else "cpu")
    distributed, item = root.distributed_training, packed_dtype(cfg, device).itemsize
    is_lowered_on_cpu = device.type == "cpu" and cfg.bf16_autocast
    if is_lowered_on_cpu and all(kernels_round(cfg, _first_layer(cfg, s)[1]) for s in Side):
        item = 4
    shards = distributed.distributed_world_size if distributed.zero_sharding == "os" else 1
    parameters = count_parameters(cfg, task)
    # Weights and gradients, any 16-bit copy, and Adam's two moments.
    state = parameters * (8 + 2 * (item == 2) + 8 / shards)
    each_row = sum(_bytes_a_row(cfg, side, item) for side in Side)
    passes = 2 if getattr(root.criterion, "rdrop_alpha", 0) else 1
    activations, available = each_row * passes * (root.dataset.max_tokens or 0), memory_of(device)
    summary = (
        f"a process needs {_size(state)} for {parameters:,} parameters and about "
        f"{_size(activations)} for activations, and has {_size(available)}"
    )
    if state > available:
        can_shard = device.type == "cuda" and state - parameters * 8 / shards < available
        sharding = "more GPUs" if shards > 1 else "--zero-sharding os on several GPUs"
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
    """A GPU's, or this process's share of the machine's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // processes


def count_parameters(cfg: Any, task: Any) -> int:
    """From each stack's first layer, and without any learned positions or a stack's last norm."""
    source, target = len(task.source_dictionary), len(task.target_dictionary)
    target_tables = 0 if cfg.share_all_embeddings else 2 - cfg.share_decoder_input_output_embed
    count = 0
    for side, rows in ((Side.ENCODER, source), (Side.DECODER, target * target_tables)):
        spec, (combination, layer) = stack_spec(cfg, side), _first_layer(cfg, side)
        count += rows * spec.width + _count(combination) + spec.depth * _count(layer)
    return count


def _first_layer(cfg: Any, side: Side) -> tuple[nn.Module, Layer]:
    """A stack's combination, and its first layer."""
    # The model must get the weights that it would have got without these.
    with torch.random.fork_rng(devices=[]):
        scheme = scheme_of(cfg, side)
        combination = COMBINATIONS[combination_name(cfg, side)](scheme)
        return combination, Layer(0, scheme, combination)


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def _bytes_a_row(cfg: Any, side: Side, item: int) -> int:
    """What the classic block keeps for its backward pass, with matrices of `item` bytes."""
    spec = (scheme := scheme_of(cfg, side)).spec
    depth = spec.depth * COMBINATIONS[combination_name(cfg, side)].evaluations
    sublayers, stream = len(spec.sublayers), 4 * spec.width * (scheme.streams or 1)
    # A sub-layer's input, an attention's three inputs and its output, and the hidden layer.
    products = (5 * sublayers - 4) * spec.width + spec.ffn_width * (1 + 2 * spec.block.is_gated)
    layer = sublayers * stream + item * products
    if spec.checkpoint_activations:
        return layer + stream * depth
    return layer * depth
