"""What LayerDrop asks of a trainer in several processes."""

import logging
from typing import Any

from ..errors import ConfigError

logger = logging.getLogger(__name__)


def layerdrop_flags(model: Any) -> list[str]:
    return [f"--{stack.side.value}-layerdrop" for stack in model.stacks if stack.spec.layerdrop]


def allow_dropped_layers(cfg: Any, model: Any) -> None:
    """For the trainer with the options `cfg`, before it wraps the model."""
    if not (flags := layerdrop_flags(model)):
        return
    distributed = cfg.distributed_training
    backend = str(distributed.ddp_backend)
    if backend == "fully_sharded":
        raise ConfigError(
            f"{flags[0]} cannot go with --ddp-backend fully_sharded, whose processes must all run "
            "the same layers; use --ddp-backend legacy_ddp, with --zero-sharding os to save memory"
        )
    if backend in ("c10d", "pytorch_ddp") and distributed.distributed_world_size > 1:
        logger.info(f"{flags[0]} implies --find-unused-parameters")
        distributed.find_unused_parameters = True
