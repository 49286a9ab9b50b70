"""What `patches` mixes into fairseq's trainer under --packed."""

import logging
import time
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.optim.lr_scheduler import build_lr_scheduler
from torch import Tensor

from ..errors import ConfigError, is_out_of_memory
from ..models import DeepModel
from ..models.memory import remedy
from ..training import optimizer_state
from ..training.packed.adam import PackedAdam
from ..training.packed.check import require_agreement
from ..training.packed.muon import PackedMuon
from ..training.packed.step import PackedStep
from ..training.packed.support import require_support
from .trainer import DeepTrainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _OnHost:
    """fairseq moves a sample's tensors to the GPU, but doesn't look for them in here."""

    sample: dict[str, Any]


class PackedTrainer(DeepTrainer):
    """Swaps the pass and the optimiser, and keeps the rest of fairseq's update."""

    # The optimiser sums the gradients across processes.
    use_distributed_wrapper = False

    def set_up(self, model: DeepModel) -> None:
        super().set_up(model)
        criterion, max_tokens = self.get_criterion(), self.cfg.dataset.max_tokens
        require_support(self.cfg, self.task, model, criterion, self.device)
        self._step = PackedStep(model.to(self.device), criterion, max_tokens, self._muon_matrices)
        self._is_checked = False
        self._batching.fills_rows = self._step.rows is not None and not model.cfg.count_padding
        self._group = (
            self.data_parallel_process_group if self.data_parallel_world_size > 1 else None
        )
        if self._group is not None:
            first = torch.distributed.get_global_rank(self._group, 0)
            torch.distributed.broadcast(self._step.weights.values, first, self._group)
        self.task.train_step = self._pass
        # fairseq calls this at every update, and it would visit every module.
        switch = model.train
        model.train = lambda mode=True: model if model.training == mode else switch(mode)

    def train_step(self, samples: list[Any], *args: Any, **kwargs: Any) -> Any:
        # Another shard of the data may need other rows.
        if self._step.rows and (rows := self._batching.rows) and rows != self._step.rows:
            self._step.resize(rows)
            self._is_checked = False
        if not self._is_checked:
            # Out here, since fairseq would skip a batch that runs out of memory, and so every one.
            self._compile_and_check(samples[0] or self._dummy_batch)
        # Packing on the host needs no value from the GPU. An empty sample stays, to mean a dummy.
        on_host = [sample and {"packed": _OnHost(sample)} for sample in samples]
        return super().train_step(on_host, *args, **kwargs)

    def begin_epoch(self, epoch: int) -> None:
        # Here and in the next two, other code may change the weights or their gradients.
        self._step.weights.is_ready = False
        super().begin_epoch(epoch)

    def begin_valid_epoch(self, epoch: int) -> None:
        self._step.weights.is_ready = False
        super().begin_valid_epoch(epoch)

    def load_checkpoint(self, *args: Any, **kwargs: Any) -> Any:
        self._step.weights.is_ready = False
        return super().load_checkpoint(*args, **kwargs)

    def clip_grad_norm(self, limit: float) -> Any:
        if self.measures_gradients:
            self._step.weights.show_gradients()
        return super().clip_grad_norm(limit)

    def _new_optimizer(self) -> None:
        step = self._step
        is_sharded = self.cfg.distributed_training.zero_sharding == "os"
        parts = self.cfg.optimizer, step.weights, step.way.adam_step, self._group, is_sharded
        if self._muon_matrices:
            self._optimizer: PackedAdam = PackedMuon(self._muon_matrices, step.way.iterated, *parts)
        else:
            self._optimizer = PackedAdam(*parts)
        self._lr_scheduler = build_lr_scheduler(self.cfg.lr_scheduler, self._optimizer)
        self._lr_scheduler.step_update(0)

    def consolidate_optimizer(self) -> None:
        super().consolidate_optimizer()
        if not self.cfg.checkpoint.no_save_optimizer_state:
            self.optimizer.consolidate_state_dict()

    def _optimizer_name(self) -> str:
        return (PackedMuon if self._muon_matrices else PackedAdam).__name__

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        state["optimizer_history"][-1]["optimizer_name"] = optimizer_state.plain_name(self.cfg)
        return state

    def _compile_and_check(self, sample: dict[str, Any]) -> None:
        step, began = self._step, time.monotonic()
        logger.info(
            f"--packed uses {step.way.name}; {step.matrix_dtype} matrices; "
            + ("{} and {} rows".format(*step.rows) if step.rows else "a row for each token")
        )
        self._deep_model.set_num_updates(self.get_num_updates())
        try:
            require_agreement(step, self._deep_model, self.get_criterion(), sample)
        except RuntimeError as error:
            if is_out_of_memory(error):
                advice = remedy(self._deep_model.cfg)
                raise ConfigError(f"--packed ran out of memory; {advice}") from error
            if not isinstance(error, torch._dynamo.exc.TorchDynamoException):
                raise
            cause = str(error).strip().partition("\n")[0]
            raise ConfigError(
                f"--packed cannot compile this model; train without it. torch says: {cause}"
            ) from error
        logger.info(f"--packed is ready after {time.monotonic() - began:.0f} s")
        self._is_checked = True

    def _pass(
        self,
        sample: dict[str, Any],
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        **_: Any,
    ) -> tuple[Tensor, int, dict[str, Any]]:
        """As `FairseqTask.train_step`. A process that has no batch of its own takes no pass."""
        model.set_num_updates(update_num)
        if "packed" in sample:
            own = sample["packed"].sample
            (loss, nll), tokens, sentences = self._step(own), own["ntokens"], len(own["target"])
        else:
            (loss, nll), tokens, sentences = torch.zeros(2, device=self.device), 0, 0
        size = sentences if criterion.sentence_avg else tokens
        counts = {"ntokens": tokens, "nsentences": sentences, "sample_size": size}
        return loss, size, {"loss": loss, "nll_loss": nll, **counts}
