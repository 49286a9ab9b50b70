"""--fastest-cpu-path: the flags that train soonest on this CPU, of those that this run allows."""

import logging
from typing import Any

import torch

from ...errors import ConfigError
from ...kernels.machine import has_bfloat16
from .support import require_support

logger = logging.getLogger(__name__)

_FLAG = "--fastest-cpu-path"
# Below this width, casting takes the time that bfloat16 saves in the products.
_NARROWEST_FOR_BFLOAT16 = 128


def choose_path(cfg: Any, task: Any, model: Any, criterion: Any, device: torch.device) -> None:
    """Switch them on in the model's own options, and log the choice."""
    if device.type != "cpu":
        raise ConfigError(f"{_FLAG} needs --cpu; on a GPU, give --packed or --bf16-autocast")
    own = model.cfg
    try:
        if not own.packed:
            _require_no_doubt(model)
        require_support(cfg, task, model, criterion, device)
    except ConfigError as error:
        logger.info(f"{_FLAG} takes the plain path, because {error}")
        return
    own.packed = True
    is_wide = min(stack.spec.width for stack in model.stacks) >= _NARROWEST_FOR_BFLOAT16
    own.bf16_autocast = own.bf16_autocast or (is_wide and has_bfloat16())
    way = "--packed --bf16-autocast" if own.bf16_autocast else "--packed, in float32"
    logger.info(f"{_FLAG} takes {way}")


def _require_no_doubt(model: Any) -> None:
    """What --packed accepts, but which could then stop a run that trains without it."""
    if model.cfg.compile_layers:
        raise ConfigError("--compile-layers is given")
    for module in model.modules():
        if not type(module).__module__.startswith(("deepnet_fairseq.", "torch.")):
            raise ConfigError(f"{type(module).__name__} is your own, and may not suit --packed")
