"""Checking the model's options against the trainer's."""

from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from ..errors import ConfigError
from .config import flag

# fairseq accepts these for any model, and leaves it to the model to honour them.
_NOT_IMPLEMENTED = (
    "distributed_training.pipeline_model_parallel",
    "common.quantization_config_path",
)
_OTHER_PRECISIONS = ("common.fp16", "common.amp", "common.bf16")


def validate_run(cfg: Any) -> None:
    """`cfg` is the model's config, which under fairseq's commands is a part of the whole."""
    if cfg.compile_layers and cfg.compile_layers not in torch.compiler.list_backends(()):
        raise ConfigError(f"--compile-layers: torch.compile has no backend {cfg.compile_layers}")
    if cfg.monitor_health not in (None, "warn", "stop"):
        raise ConfigError(f"--monitor-health takes warn or stop, not {cfg.monitor_health}")
    if cfg.monitor_every is not None and (not cfg.monitor_health or cfg.monitor_every < 1):
        raise ConfigError("--monitor-every needs --monitor-health, and must be at least 1")
    if not isinstance(cfg, DictConfig):
        return
    root = cfg._get_root()

    def given(keys: tuple[str, ...]) -> list[str]:
        return [flag(key.partition(".")[2]) for key in keys if OmegaConf.select(root, key)]

    for name in given(_NOT_IMPLEMENTED):
        raise ConfigError(f"{name} is not implemented for this model")
    if cfg.bf16_autocast and (others := given(_OTHER_PRECISIONS)):
        raise ConfigError(f"--bf16-autocast contradicts {others[0]}")
    backend = OmegaConf.select(root, "distributed_training.ddp_backend")
    if cfg.min_params_to_wrap and str(backend) != "fully_sharded":
        raise ConfigError("--min-params-to-wrap needs --ddp-backend fully_sharded")
