"""The start-up check: one batch through both the packed step and the plain model."""

import logging
import re
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from fairseq import utils
from torch import Tensor

from ...errors import MismatchError
from ...nn.dropout import Dropout
from .step import PackedStep

logger = logging.getLogger(__name__)

_LOSS, _WHOLE = "the loss", "the whole gradient"
# What may differ, as a share of a quantity's size. Rounding alone can switch a ReLU, which moves
# a gradient far more than it moves the loss.
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE = 1e-3, 2e-2
# So may this share of the whole gradient, as some parts of it are 0 but for rounding.
_NEGLIGIBLE = 1e-7
# --steady cancels the gradient of a layer's last bias, and leaves the rounding of a sum over all
# tokens. A bias with less than this share of the whole gradient may differ by as much.
_CANCELLED = 5e-6
# In bfloat16, the packed step may also be this many times as far off as the plain model is.
_ROUNDING_MARGIN = 4
# The rounding of fewer numbers varies too much for that rule, so they count only in the whole.
_FEWEST_NUMBERS = 256
_FEWEST_SENTENCES = 4


def require_agreement(step: PackedStep, model: Any, criterion: Any, sample: dict[str, Any]) -> None:
    """Prepares `step`, and stops unless it agrees with the plain model in float32.

    Dropout is off, but the kernels and the graph are the ones that will train.
    """
    weights, sample = step.weights, _part_of(sample, criterion.padding_idx)

    def distances(loss: float, gradient: Tensor) -> dict[str, float]:
        """From the exact results, with all layers' tensors of one name taken together."""
        squares: dict[str, float] = defaultdict(float)
        counts: dict[str, int] = defaultdict(int)
        parts = weights.views(gradient), weights.views(exact_gradient)
        for (name, _), own, exact in zip(model.named_parameters(), *parts, strict=True):
            square = float((own - exact.to(own.device)).double().square().sum())
            for kind in (_WHOLE, "the gradient of " + re.sub(r"\.\d+\.", ".*.", name)):
                squares[kind] += square
                counts[kind] += own.numel()
        kinds = (kind for kind in squares if kind == _WHOLE or counts[kind] >= _FEWEST_NUMBERS)
        return {_LOSS: abs(loss - exact_loss)} | {kind: squares[kind] ** 0.5 for kind in kinds}

    exact_loss = _plain_pass(step, model, criterion, sample, torch.float32)
    exact_gradient = weights.gradient.to("cpu", copy=True)
    sizes = distances(0.0, weights.gradient.zero_())
    if not sizes[_LOSS] + sizes[_WHOLE] < float("inf"):
        raise MismatchError(
            "--packed cannot be checked: the plain model's loss or gradient is not finite"
        )
    rounding, tolerance = dict.fromkeys(sizes, 0.0), _GRADIENT_TOLERANCE
    if step.matrix_dtype != torch.float32:
        loss = _plain_pass(step, model, criterion, sample, step.matrix_dtype)
        rounding = distances(loss, weights.gradient)
        # In a small batch, one pass may switch a ReLU where the other switches none.
        tolerance += 0.5 / sample["ntokens"] ** 0.5
    step.prepare(sample)
    weights.begin_update()
    errors = distances(float(step(sample, with_dropout=False)[0]), weights.gradient)
    for kind, error in errors.items():
        allowed = sizes[kind] * (_LOSS_TOLERANCE if kind == _LOSS else tolerance)
        allowed += _ROUNDING_MARGIN * rounding[kind]
        if kind != _LOSS:
            is_cancelled = kind.endswith("bias") and sizes[kind] < _CANCELLED * sizes[_WHOLE]
            allowed += (_CANCELLED if is_cancelled else _NEGLIGIBLE) * sizes[_WHOLE]
        if not error <= allowed:
            raise MismatchError(
                f"--packed and the plain model disagree on {kind}: it has size {sizes[kind]:.4g} "
                f"and is off by {error:.3g}, where rounding explains {allowed:.3g}. Train without "
                "--packed. A method of your own that draws random numbers or mixes a batch's "
                "rows causes this; with one of ours it is a bug"
            )
    loss, gradient = (errors[kind] / max(sizes[kind], 1e-30) for kind in (_LOSS, _WHOLE))
    logger.info(
        f"--packed agrees with the plain model: the loss to {loss:.1e} of its size, "
        f"and the gradient to {gradient:.1e}"
    )


def _part_of(sample: dict[str, Any], pad: int) -> dict[str, Any]:
    """A quarter of its sentences, so that the plain model needs no more memory than the step."""
    count = max(_FEWEST_SENTENCES, len(sample["target"]) // 4)
    part = utils.apply_to_sample(
        lambda x: x[:count], {n: sample[n] for n in ("net_input", "target")}
    )
    return part | {"ntokens": int(part["target"].ne(pad).sum())}


def _plain_pass(
    step: PackedStep, model: Any, criterion: Any, sample: dict[str, Any], dtype: torch.dtype
) -> float:
    """Returns the loss, and leaves the gradient in the step's weights."""
    step.weights.begin_update()
    step.weights.show_gradients()
    # Its cache would hold a 16-bit copy of every matrix.
    autocast = torch.autocast(
        step.device.type, torch.bfloat16, dtype != torch.float32, cache_enabled=False
    )
    with ExitStack() as changes:
        changes.enter_context(mock.patch.object(model, "precision", lambda _: autocast))
        for stack in model.stacks:
            spec = replace(stack.spec, compile_backend=None)
            changes.enter_context(mock.patch.object(stack, "spec", spec))
        for module in model.train().modules():
            if isinstance(module, Dropout):
                changes.enter_context(mock.patch.object(module, "p", 0.0))
        loss = criterion(model, utils.apply_to_sample(lambda x: x.to(step.device), sample))[0]
        loss.backward()
    return loss.item()
