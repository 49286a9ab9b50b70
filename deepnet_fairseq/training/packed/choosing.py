"""--fastest-cpu-path: the flags that train soonest on this CPU, of those that this run allows."""

import logging
from typing import Any

import torch

from ...errors import ConfigError
from ...kernels.machine import has_bfloat16, multiplies_pairs
from ...models.memory import is_narrow
from .support import require_support

logger = logging.getLogger(__name__)

_FLAG = "--fastest-cpu-path"
# Products are less of a narrower model's time, and our deepest runs are known only in float32.
_NARROWEST_ROUNDED = 128
_KNOWN_PACKAGES = ("deepnet_fairseq.", "fairseq.", "torch.")


def choose_path(cfg: Any, task: Any, model: Any, criterion: Any, device: torch.device) -> None:
    """Switch them on in the model's own options, and log the choice."""
    if device.type != "cpu":
        raise ConfigError(f"{_FLAG} needs --cpu; on a GPU, give --packed or --bf16-autocast")
    own = model.cfg
    if not own.packed:
        try:
            _require_no_doubt(task, model)
            require_support(cfg, task, model, criterion, device)
        except ConfigError as error:
            logger.info(f"{_FLAG} takes the plain path, because {error}")
            return
    own.packed, own.bf16_autocast = True, own.bf16_autocast or _bfloat16_pays(model)
    way = "--packed --bf16-autocast" if own.bf16_autocast else "--packed, in float32"
    logger.info(f"{_FLAG} takes {way}")


def _bfloat16_pays(model: Any) -> bool:
    if not is_narrow(model):
        return has_bfloat16()
    # A library's casts would eat up the gain, so it takes our own kernels.
    return multiplies_pairs() and all(s.spec.width >= _NARROWEST_ROUNDED for s in model.stacks)


def _require_no_doubt(task: Any, model: Any) -> None:
    """What --packed accepts, but could stop or change. Its step works on a copy of the modules."""
    if model.cfg.compile_layers:
        raise ConfigError("--compile-layers is given")
    for part in (task, *(stack.scheme for stack in model.stacks), *model.modules()):
        if not type(part).__module__.startswith(_KNOWN_PACKAGES):
            raise ConfigError(f"{type(part).__name__} is your own, and may not suit --packed")
