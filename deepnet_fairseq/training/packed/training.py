"""The packed step and its optimiser, in the terms of fairseq's trainer."""

import logging
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...errors import ConfigError, is_out_of_memory
from .adam import PackedAdam
from .check import require_agreement
from .step import PackedStep
from .support import require_support

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _OnHost:
    """fairseq moves a sample's tensors to the GPU, but doesn't look for them in here."""

    sample: dict[str, Any]


class PackedTraining:
    """`process_group` is None for a single process."""

    def __init__(
        self,
        cfg: Any,
        task: Any,
        model: Any,
        criterion: Any,
        device: torch.device,
        process_group: Any,
    ) -> None:
        require_support(cfg, task, model, criterion, device)
        self._cfg, self._model, self._criterion, self._group = cfg, model, criterion, process_group
        self.step = PackedStep(model.to(device), criterion, cfg.dataset.max_tokens)
        self._is_checked = False
        if process_group is not None:
            first = torch.distributed.get_global_rank(process_group, 0)
            torch.distributed.broadcast(self.step.weights.values, first, process_group)

    def optimizer(self) -> PackedAdam:
        return PackedAdam(self._cfg.optimizer, self.step.weights, self.step.compile, self._group)

    def start(self, sample: dict[str, Any], update: int) -> None:
        """Before a run's first update, compile the step and check it on `sample`."""
        if self._is_checked:
            return
        step, began = self.step, time.monotonic()
        logger.info(
            f"--packed is compiling, which can take minutes: {step.matrix_dtype} matrices, "
            + (f"{step.rows} rows" if step.rows else "a row for each token")
        )
        self._model.set_num_updates(update)
        try:
            require_agreement(step, self._model, self._criterion, sample)
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = str(error).strip().partition("\n")[0]
            if "InvalidCxxCompiler" in cause:
                raise ConfigError(
                    "--packed needs a C++ compiler; install g++, or name one in CXX"
                ) from error
            raise ConfigError(
                f"--packed cannot compile this model; train without it. torch says: {cause}"
            ) from error
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise ConfigError(
                "--packed ran out of memory; add --checkpoint-activations, or lower --max-tokens "
                "and raise --update-freq"
            ) from error
        logger.info(f"--packed is ready after {time.monotonic() - began:.0f} s")
        self._is_checked = True

    @staticmethod
    def kept_on_host(samples: list[Any]) -> list[Any]:
        """Packing them there needs no value from the GPU. An empty one stays, to mean a dummy."""
        return [sample and {"packed": _OnHost(sample)} for sample in samples]

    def train_step(
        self,
        sample: dict[str, Any],
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> tuple[Tensor, int, dict[str, Any]]:
        """As `FairseqTask.train_step`. A process that has no batch of its own takes no pass."""
        model.set_num_updates(update_num)
        if "packed" in sample:
            own = sample["packed"].sample
            (loss, nll), tokens, sentences = self.step(own), own["ntokens"], len(own["target"])
        else:
            (loss, nll), tokens, sentences = torch.zeros(2, device=self.step.device), 0, 0
        size = sentences if criterion.sentence_avg else tokens
        counts = {"ntokens": tokens, "nsentences": sentences, "sample_size": size}
        return loss, size, {"loss": loss, "nll_loss": nll, **counts}
