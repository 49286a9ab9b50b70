"""fairseq's Adam on flat weights, as one compiled kernel. It saves and loads fairseq's state."""

from collections.abc import Callable
from typing import Any

import torch
from fairseq.optim import FairseqOptimizer
from fairseq.optim.adam import Adam
from torch import Tensor

from ...nn.steady import Runs, split_by_runs
from ..adam import DeepnetAdam
from .weights import FlatWeights

_MOMENTS = ("exp_avg", "exp_avg_sq")


def _update(
    weights: Tensor,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    lr_scales: Tensor | None,
    gradient_factor: Tensor,
    settings: Tensor,
) -> None:
    """The first five are flat. The settings are a tensor, so that a change compiles nothing."""
    mean_rate, square_rate, eps, step_size, decay = settings.unbind()
    gradient = gradient * gradient_factor
    mean += mean_rate * (gradient - mean)
    square += square_rate * (gradient.square() - square)
    change = decay * weights + step_size * mean / (square.sqrt() + eps)
    weights -= change if lr_scales is None else lr_scales * change


class PackedAdam(FairseqOptimizer):
    """Scaling and clipping only note a factor, which the step applies to the gradient."""

    optimizer_config = DeepnetAdam.optimizer_config

    def __init__(
        self, cfg: Any, weights: FlatWeights, compile: Callable[[Any], Any], process_group: Any
    ) -> None:
        super().__init__(cfg)
        # This one never steps. Schedulers write its settings, and it formats the saved state.
        self._optimizer = Adam(weights.parameters, **self.optimizer_config)
        self._weights, self._group = weights, process_group
        self._lr_scales: Tensor | None = None
        self._moments = [torch.zeros_like(weights.values) for _ in _MOMENTS]
        self._factor = weights.values.new_ones(())
        self._steps = 0
        self._update = compile(_update)

    def scale_steps(self, scales: dict[Tensor, Runs]) -> None:
        """As `nn.steady.scale_steps`, with a scale for each element that the one kernel reads."""
        self._lr_scales = torch.ones_like(self._weights.values)
        places = self._weights.views(self._lr_scales, list(scales))
        for place, runs in zip(places, scales.values(), strict=True):
            for view, scale in split_by_runs(place, runs):
                view.fill_(scale)

    def zero_grad(self) -> None:
        self._weights.begin_update()
        self._factor.fill_(1)

    def all_reduce_grads(self, module: Any) -> None:
        if self._group is not None:
            torch.distributed.all_reduce(self._weights.gradient, group=self._group)
            self._factor /= torch.distributed.get_world_size(self._group)

    def multiply_grads(self, c: float | Tensor) -> None:
        self._factor *= c

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: None = None) -> Tensor:
        norm = self._weights.gradient_norm() * self._factor
        if max_norm > 0:
            self._factor *= (max_norm / (norm + 1e-6)).clamp_(max=1)
        return norm

    def step(self) -> None:
        (group,), weights = self.param_groups, self._weights
        beta1, beta2 = group["betas"]
        self._steps += 1
        step_size = group["lr"] * (1 - beta2**self._steps) ** 0.5 / (1 - beta1**self._steps)
        decay = group["lr"] * group["weight_decay"]
        settings = weights.values.new_tensor([1 - beta1, 1 - beta2, group["eps"], step_size, decay])
        flats = weights.values, weights.gradient, *self._moments, self._lr_scales
        self._update(*flats, self._factor, settings)

    def state_dict(self) -> dict[str, Any]:
        each = zip(*map(self._weights.views, self._moments), strict=True)
        state = [{"step": self._steps, **dict(zip(_MOMENTS, own, strict=True))} for own in each]
        return super().state_dict() | {"state": dict(enumerate(state))}

    def load_state_dict(self, state_dict: dict[str, Any], optimizer_overrides: Any = None) -> None:
        super().load_state_dict(state_dict | {"state": {}}, optimizer_overrides)
        (group,), saved = state_dict["param_groups"], state_dict["state"]
        for name, moment in zip(_MOMENTS, self._moments, strict=True):
            for index, view in zip(group["params"], self._weights.views(moment), strict=True):
                # A weight that never had a gradient has no state.
                if index in saved:
                    view.copy_(saved[index][name])
        # With apex installed, fairseq's `adam` counts its steps in the group.
        self._steps = max(int(own.get("step", 0)) for own in (group, *saved.values()))
