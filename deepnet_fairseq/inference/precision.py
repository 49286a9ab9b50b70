"""The matrices of a checkpoint that an engine has opened, in the precision that was asked for."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..errors import ConfigError
from ..kernels import products
from ..kernels.cpu import library
from ..kernels.cpu.int8 import Int8Linear
from ..kernels.cpu.panels import PanelLinear
from ..models import DeepModel
from ..models.decoder import Decoder
from ..nn.attention import Attention
from ..nn.layer import Layer
from ..nn.projection import Linear, Projection


def require_precision(precision: str | None, on_gpu: bool) -> None:
    """Before any checkpoint is read."""
    if on_gpu and precision == "bfloat16" and not torch.cuda.is_bf16_supported(False):
        raise ConfigError("this GPU has no bfloat16; use --precision float16")
    if on_gpu and precision == "int8":
        raise ConfigError("a checkpoint runs in int8 only on a CPU; add --cpu, or use float16")
    if precision == "int8":
        library.require("--precision int8", "int8")


def set_precision(model: DeepModel, precision: str | None, on_gpu: bool) -> None:
    """On a CPU, the model can then no longer be moved or saved."""
    if precision == "int8":
        _replace_linear_maps(model, Int8Linear)
    elif precision not in (None, "float32"):
        model.lower_matrices(getattr(torch, str(precision)))
    elif not on_gpu and products.are_panels_fastest() and library.can_build():
        _replace_linear_maps(model, PanelLinear)


def _replace_linear_maps(model: DeepModel, kind: Callable[[Any], nn.Module]) -> None:
    """Each is freed as it is replaced. A method's own modules may read their weights, and stay."""
    for owner in [m for m in model.modules() if isinstance(m, Layer | Attention | Decoder)]:
        for name, child in list(owner.named_children()):
            if type(child) in (Linear, Projection):
                setattr(owner, name, kind(child))
