"""What `patches` mixes into fairseq's trainer when the model is one of ours."""

import functools
from typing import Any
from unittest import mock

from fairseq import checkpoint_utils
from fairseq.optim import AMPOptimizer
from fairseq.trainer import Trainer

from ..checkpoints import fingerprint, matching
from ..checkpoints.storage import naming_failures
from ..checkpoints.vetting import prune_for_training, vet_for_training
from ..diagnostics.measures import ByStack, gradient_shares
from ..diagnostics.monitor import Monitor
from ..errors import ConfigError
from ..kernels import products
from ..models import DeepModel, pruning
from ..models.stacks import validate_precision
from ..nn.spec import Side
from ..training import optimizer_state, validation_bleu
from ..training.criterion import require_suited
from ..training.layerdrop import allow_dropped_layers
from ..training.muon import muon_matrices
from ..training.steady import apply_lr_scales
from ..training.text_noise import TextNoise
from ..training.validation import require_usable_validation
from . import patience
from .batching import Batching


class DeepTrainer(Trainer):
    """What our models add to a trainer.

    A task, criterion or optimiser of our own could carry some of it, but would shut out the user's
    and could not be added to a resumed run.
    """

    def set_up(self, model: DeepModel) -> None:
        validate_precision(self.cfg, model.cfg)
        require_usable_validation(self.cfg, self.task, model)
        allow_dropped_layers(self.cfg, model)
        self._muon_matrices = muon_matrices(self.cfg, model)
        require_suited(self.get_criterion(), model)
        products.limit_caches()
        self._deep_model = model
        # The trainer prunes in the model's place, as it knows whether the run resumes.
        self._layers_to_keep, model.layers_to_keep = model.layers_to_keep, {}
        pruning.describe_pruned(self.cfg.model, self._layers_to_keep)
        embedded = ["source" if stack.side is Side.ENCODER else "target" for stack in model.stacks]
        self._fingerprint = fingerprint.Fingerprint.of_task(self.task, embedded)
        # Under `measures_gradients`, an update leaves each layer's norm in `layer_gradients`.
        self.measures_gradients = False
        self.layer_gradients: ByStack = {}
        self._batching = Batching(self.cfg, model.cfg.count_padding)
        self._text_noise = TextNoise(self.cfg, model)
        self._monitor = Monitor(self) if model.cfg.monitor_health else None
        if self._monitor is not None:
            self.task.post_validate = functools.partial(
                self._post_validate, self._monitor, getattr(self.task, "post_validate", None)
            )

    @staticmethod
    def _post_validate(monitor: Monitor, tasks_own: Any, model: Any, stats: Any, agg: Any) -> None:
        if tasks_own is not None:
            tasks_own(model, stats, agg)
        monitor.after_validation(stats)

    def get_train_iterator(self, *args: Any, **kwargs: Any) -> Any:
        """This loads the dataset and makes its batches, with no hook between the two."""
        iterator_of = self.task.get_batch_iterator

        def get_batch_iterator(dataset: Any, **options: Any) -> Any:
            own = self._text_noise.of_epoch(dataset, options["epoch"], self.get_num_updates())
            self._batching.apply_to(own)
            if own is not dataset:
                # The task would keep each copy, and later go on from an earlier epoch's number.
                options["disable_iterator_cache"] = True
                self.task.dataset_to_epoch_iter.pop(dataset, None)
            return iterator_of(dataset=own, **options)

        with mock.patch.object(self.task, "get_batch_iterator", get_batch_iterator):
            return super().get_train_iterator(*args, **kwargs)

    def train_step(self, *args: Any, **kwargs: Any) -> Any:
        self._text_noise.before_update(self.get_num_updates())
        if self._monitor is None:
            return super().train_step(*args, **kwargs)
        self._monitor.before_update()
        try:
            output = super().train_step(*args, **kwargs)
        except FloatingPointError:
            self._monitor.after_divergence()
            raise
        if output is not None:
            self._monitor.after_update(output)
        return output

    def clip_grad_norm(self, limit: float) -> Any:
        if not self.measures_gradients:
            return super().clip_grad_norm(limit)
        shares, total = gradient_shares(self), super().clip_grad_norm(limit)
        self.layer_gradients = {side: (part * total).tolist() for side, part in shares.items()}
        return total

    def _build_optimizer(self) -> None:
        self._new_optimizer()
        if self._deep_model.cfg.steady:
            apply_lr_scales(self, self._deep_model)

    def _new_optimizer(self) -> None:
        super()._build_optimizer()
        if self._muon_matrices:
            self._optimizer.optimizer.matrices = self._muon_matrices
        if isinstance(self._optimizer, AMPOptimizer):
            self._optimizer.step = functools.partial(_amp_step, self._optimizer)

    def _optimizer_name(self) -> str:
        return optimizer_state.plain_name(self.cfg)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        self._fingerprint.save_in(state)
        self._batching.save_in(state["extra_state"])
        self._text_noise.save_in(state["extra_state"])
        patience.save_in(state["extra_state"])
        return state

    def load_checkpoint(
        self, filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any
    ) -> Any:
        """fairseq shows a model only the weights, and hides the cause of any error in them."""
        read, kept = checkpoint_utils.load_checkpoint_to_cpu, self._layers_to_keep
        if kept and self.cfg.distributed_training.use_sharded_state:
            raise ConfigError(f"{pruning.as_flags(kept)} cannot go with --use-sharded-state")

        def read_and_vet(path: str, **options: Any) -> dict[str, Any]:
            with naming_failures(path):
                state = read(path, **options)
                if kept:
                    prune_for_training(state, self._deep_model, kept, not reset_optimizer)
                vet_for_training(state, self._deep_model, self.cfg, not reset_optimizer)
                resumes = not (reset_optimizer or self.cfg.checkpoint.reset_dataloader)
                matching.require_for_training(state, self._fingerprint, path, resumes)
                if not reset_optimizer:
                    parts = *self._deep_model.parameters(), *self.get_criterion().parameters()
                    trained = [parameter for parameter in parts if parameter.requires_grad]
                    optimizer_state.adapt(state, self.cfg, trained, self._optimizer_name())
            if self.cfg.ema.store_ema:
                # fairseq means to start a missing EMA from the weights, but deletes them first.
                state["extra_state"].setdefault("ema", state["model"])
            # The extra state is what reaches the other ranks.
            state["extra_state"]["by_pieces"] = validation_bleu.chose_best_by_pieces(state["cfg"])
            return state

        with mock.patch.object(checkpoint_utils, "load_checkpoint_to_cpu", read_and_vet):
            extra = super().load_checkpoint(filename, reset_optimizer, *args, **kwargs)
        if kept and extra is None:
            raise ConfigError(
                f"{pruning.as_flags(kept)} chooses among a checkpoint's layers, and there is no "
                f"{filename}; give --finetune-from-model, or the depth in place of this flag"
            )
        saving = self.cfg.checkpoint
        if extra and not (saving.reset_dataloader or filename == saving.finetune_from_model):
            self._batching.resume(extra, filename)
            self._text_noise.resume(extra)
        by_pieces = extra is not None and extra.pop("by_pieces", False)
        keeps_best = not (reset_optimizer or kwargs.get("reset_meters"))
        if extra is not None and keeps_best and not by_pieces and self.cfg.checkpoint.patience > 0:
            patience.resume(extra)
        validation_bleu.score_words(self.cfg, self.task, by_pieces and keeps_best)
        return extra


def _amp_step(amp: AMPOptimizer) -> None:
    """fairseq unscales one optimiser and steps its wrapper, so torch unscales a second time.

    As the loss scale grows, Adam's epsilon then outweighs the gradients, and learning fades.
    """
    amp.scaler.step(amp.optimizer)
    amp.scaler.update()
