"""What the three shapes of model share."""

import logging
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import torch
from fairseq.models import BaseFairseqModel
from torch import Tensor

from ..errors import ConfigError
from ..nn.dropout import Dropout
from ..nn.projection import Projection
from . import pruning
from .arguments import flat_arguments
from .decoder import Decoder
from .memory import require_room
from .stacks import sides, validate, validate_run
from .token_stack import TokenStack

logger = logging.getLogger(__name__)


class DeepModel(BaseFairseqModel):
    """The base of our models, which checks their options and lists their `stacks`."""

    cfg: Any
    # What the next weights to be loaded are pruned to.
    layers_to_keep: pruning.Kept = {}

    @classmethod
    def add_args(cls, parser: Any) -> None:
        super().add_args(parser)
        # If a boolean defaults to True, fairseq makes its flag set False. Ours always set True.
        for action in parser._group_actions:
            if action.const is False:
                action.const = True

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "DeepModel":
        kept = pruning.layers_to_keep(cfg)
        pruning.describe_pruned(cfg, kept)
        validate(cfg)
        validate_run(cfg)
        require_room(cfg, task)
        model = cls(cfg, task)
        model.layers_to_keep = kept
        for stack in model.stacks:
            ramp = stack.branch_ramp
            logger.info(
                f"{stack.side.value}: {stack.spec.depth} layers, {cfg.residual_scheme}, "
                f"layer combination {stack.stamp['layer_combination']}, "
                f"alpha={stack.scheme.alpha:.4f}, beta={stack.scheme.beta:.4f}"
                + (f", branches at full weight from update {ramp.updates}" if ramp else "")
            )
        return model

    @property
    def stacks(self) -> list[TokenStack]:
        return [getattr(self, side.value) for side in sides(self.cfg)]

    @cached_property
    def args(self) -> Namespace:
        """For code that was written for fairseq's own models. Changing it changes nothing."""
        return flat_arguments(self.cfg)

    def load_state_dict(
        self, state_dict: Any, strict: bool = True, model_cfg: Any = None, args: Any = None
    ) -> Any:
        """Prunes in place of fairseq, which knows neither alpha nor the layer combinations."""
        if kept := self.layers_to_keep:
            state_dict = dict(state_dict)
            pruning.prune(state_dict, self.cfg, kept)
            self.layers_to_keep = {}
            for options in (model_cfg, args):
                if options is not None:
                    pruning.describe_pruned(options, kept)
        return super().load_state_dict(state_dict, strict, model_cfg, args)

    def precision(self, tokens: Tensor) -> AbstractContextManager[Any]:
        mixed = self.training and self.cfg.bf16_autocast
        return torch.autocast(tokens.device.type, torch.bfloat16) if mixed else nullcontext()

    def lower_matrices(self, dtype: torch.dtype) -> None:
        """For inference, hold the layers' projections in `dtype`. The stream keeps its own type."""
        for stack in self.stacks:
            stack.matrix_dtype = dtype
            for module in stack.layers.modules():
                if isinstance(module, Projection):
                    module.to(dtype)
            if isinstance(stack, Decoder):
                # Its graphs have the old weights' addresses built in.
                stack.release_workspaces()

    def set_num_updates(self, num_updates: int) -> None:
        """Called before each update. fairseq's version is slow, as it visits every submodule."""
        for stack in self.stacks:
            if stack.branch_ramp is not None:
                stack.branch_ramp.advance(num_updates + 1)

    def make_generation_fast_(self, **options: Any) -> None:
        retained = options.get("retain_dropout_modules")
        if options.get("retain_dropout"):
            dropouts = [module for module in self.modules() if isinstance(module, Dropout)]
            owners = {dropout.owner for dropout in dropouts}
            if unknown := set(retained or ()) - owners:
                raise ConfigError(
                    f"--retain-dropout-modules has no {', '.join(sorted(unknown))}; "
                    f"choose from {', '.join(sorted(owners))}"
                )
            for dropout in dropouts:
                dropout.apply_during_inference = retained is None or dropout.owner in retained
        super().make_generation_fast_(**options)
