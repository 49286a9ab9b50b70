"""--steady in fairseq's trainer, whose optimiser may step the weights laid end to end."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from fairseq.optim import FP16Optimizer
from torch import Tensor

from ..errors import ConfigError
from ..nn.roles import Role, weight_table
from ..nn.steady import Runs, lr_scale, lr_scales, merged, scale_steps
from .adam import require_known_optimizer
from .packed.adam import PackedAdam

logger = logging.getLogger(__name__)


def apply_lr_scales(trainer: Any, model: Any) -> None:
    """Make the trainer's optimiser move each weight of `model` at its scale of the rate."""
    _require_support(trainer.cfg)
    with _unsharded(trainer.get_model()) as units:
        _announce(trainer.cfg, model)
        scales = lr_scales(model)
    for shard, weights in units.items():
        scales[shard] = _shard(_joined(weights, scales), shard.numel(), trainer.data_parallel_rank)
    optimizer = trainer.optimizer
    if isinstance(optimizer, PackedAdam):
        optimizer.scale_steps(scales)
        return
    if isinstance(optimizer, FP16Optimizer):
        halves, masters = optimizer.fp16_params, optimizer.fp32_params
        if optimizer.has_flat_params:
            scales = dict.fromkeys(masters.values(), _joined(halves, scales))
        else:
            scales = {m: _joined([half], scales) for m, half in zip(masters, halves, strict=True)}
    is_sharded = trainer.cfg.distributed_training.zero_sharding == "os"
    scale_steps(optimizer.optimizer.optim if is_sharded else optimizer.optimizer, scales)


def _announce(cfg: Any, model: Any) -> None:
    if (size := cfg.dataset.batch_size) in (1, 2):
        logger.warning(
            f"--steady takes a mean over the tokens of each pass, and with --batch-size {size} "
            "that removes much of what a sentence teaches; to save memory, prefer "
            "--checkpoint-activations and a larger batch"
        )
    for stack in model.stacks:
        parts = (
            part
            for part in weight_table(stack.layers[-1])
            if not hasattr(part.weight, "_param_infos")
        )
        unknown = ", ".join(part.name for part in parts if part.role is Role.UNDECLARED)
        logger.info(
            f"--steady multiplies the rate in the {stack.side.value}'s layers: queries and keys "
            f"by 1, any LNs and unbounded mixes by {lr_scale(Role.NORM, stack.spec):.3g}, "
            f"and the rest by {lr_scale(Role.VALUE, stack.spec):.3g}"
            + (f", including {unknown}, for which no `weight_roles` say more" if unknown else "")
        )


def _require_support(cfg: Any) -> None:
    require_known_optimizer(cfg, "--steady")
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


@contextmanager
def _unsharded(model: Any) -> Iterator[dict[Tensor, list[Tensor]]]:
    """FSDP takes the weights from their modules. This lends those empty ones of the same shapes.

    Yields, for each of FSDP's shards, the weights that its unit lays end to end.
    """
    units: dict[Any, list[Any]] = {p: [] for p in model.parameters() if hasattr(p, "_param_infos")}
    for shard, weights in units.items():
        for (_, module, name), shape in zip(shard._param_infos, shard._param_shapes, strict=True):
            weights.append(module._parameters.setdefault(name, torch.empty(shape, device="meta")))
    yield units
    for _, module, name in (info for shard in units for info in shard._param_infos):
        del module._parameters[name]


def _joined(weights: list[Tensor], scales: dict[Tensor, Runs]) -> Runs:
    return merged(run for weight in weights for run in scales.get(weight, [(weight.numel(), 1.0)]))


def _shard(unit: Runs, size: int, rank: int) -> Runs:
    """FSDP pads a unit, and gives each rank `size` elements of it."""
    runs, start = [], -rank * size
    for length, scale in [*unit, ((rank + 1) * size, 1.0)]:
        if (overlap := min(start + length, size) - max(start, 0)) > 0:
            runs.append((overlap, scale))
        start += length
    return merged(runs)
