"""Lets a run resume in another precision, as when it moves between a CPU and a GPU.

fairseq names an optimiser after its wrapper for the precision, and refuses a state of another
name. The states differ only in that --fp16 lays all weights end to end.
"""

from typing import Any

import torch
from fairseq.optim import OPTIMIZER_REGISTRY
from torch import Tensor

from ..errors import CheckpointError
from .adam import ADAMS, MUON


def plain_name(cfg: Any) -> str:
    """What fairseq calls the optimiser in a checkpoint that was trained in float32."""
    return OPTIMIZER_REGISTRY[cfg.optimizer._name].__name__


def adapt(state: dict[str, Any], cfg: Any, parameters: list[Tensor], own_name: str) -> None:
    """Rewrite the checkpoint `state` for a trainer with the options `cfg`, if it has its algorithm.

    `own_name` is the class of that trainer's optimiser in float32.
    """
    saved, saved_cfg = state.get("last_optimizer_state"), state["cfg"]
    algorithms = {former := getattr(saved_cfg.optimizer, "_name", None), cfg.optimizer._name}
    is_alike = len(algorithms) == 1 or algorithms <= set(ADAMS)
    # Under --amp fairseq would notice nothing, as it names only the wrapper.
    if saved is not None and not is_alike and MUON in algorithms:
        raise CheckpointError(
            f"its optimiser's state is not that of --optimizer {cfg.optimizer._name}; resume with "
            f"--optimizer {former}, or give --reset-optimizer"
        )
    if saved is None or cfg.optimization.use_bmuf or not is_alike:
        return
    was_flat, is_flat = _is_flat(saved_cfg), _is_flat(cfg)
    if was_flat != is_flat:
        if _is_fsdp(saved_cfg) or _is_fsdp(cfg):
            return
        (group,) = saved["param_groups"]
        states = [saved["state"].get(index, {}) for index in group["params"]]
        states = _split(states[0], parameters) if was_flat else [_joined(states, parameters)]
        saved["state"], group["params"] = dict(enumerate(states)), list(range(len(states)))
    state["optimizer_history"][-1]["optimizer_name"] = _wrapper(cfg) or own_name


def _is_fsdp(cfg: Any) -> bool:
    return str(cfg.distributed_training.ddp_backend) == "fully_sharded"


def _wrapper(cfg: Any) -> str | None:
    """As `Trainer._build_optimizer` chooses it. It can't be asked before the weights are loaded."""
    common = cfg.common
    is_lean = common.memory_efficient_fp16 or common.memory_efficient_bf16 or _is_fsdp(cfg)
    if common.fp16 or common.bf16:
        return "MemoryEfficientFP16Optimizer" if is_lean else "FP16Optimizer"
    return "AMPOptimizer" if common.amp else None


def _is_flat(cfg: Any) -> bool:
    is_left_apart = cfg.common.fp16_no_flatten_grads or cfg.common.bf16
    return _wrapper(cfg) == "FP16Optimizer" and not is_left_apart


def _is_for_each_weight(value: Any) -> bool:
    return torch.is_tensor(value) and value.dim() > 0


def _split(flat: dict[str, Any], parameters: list[Tensor]) -> list[dict[str, Any]]:
    states = [dict(flat) for _ in parameters]
    for name, value in flat.items():
        if _is_for_each_weight(value):
            parts = value.split([p.numel() for p in parameters])
            for own, part, parameter in zip(states, parts, parameters, strict=True):
                own[name] = part.view(parameter.shape)
    return states


def _joined(states: list[dict[str, Any]], parameters: list[Tensor]) -> dict[str, Any]:
    flat = max(states, key=len).copy()
    for name, value in flat.items():
        if _is_for_each_weight(value):
            pairs = zip(states, parameters, strict=True)
            parts = (own.get(name, value.new_zeros(p.shape)).flatten() for own, p in pairs)
            flat[name] = torch.cat(list(parts))
    return flat
