"""Every change that the plugin makes to other libraries, each for lack of an extension point."""

import functools
import os
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from fairseq import checkpoint_utils, models, utils
from fairseq.distributed import FullyShardedDataParallel
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.optim import AMPOptimizer
from fairseq.optim.lr_scheduler import build_lr_scheduler
from fairseq.tasks import FairseqTask, LegacyFairseqTask
from fairseq.trainer import Trainer

from . import mistakes
from .checkpoints import fingerprint, matching
from .checkpoints.storage import copy_checkpoint, load_checked, naming_failures
from .checkpoints.vetting import vet_for_training
from .diagnostics.measures import ByStack, gradient_shares
from .diagnostics.monitor import Monitor
from .models import DeepModel
from .models.architectures import give_way
from .models.stacks import validate_precision
from .nn.spec import Side
from .training import optimizer_state, validation_bleu
from .training.layer_rates import at_layer_rates
from .training.packed.adam import PackedAdam
from .training.packed.training import PackedTraining
from .training.validation import require_usable_validation


def apply() -> None:
    """Called once, when both fairseq and the plugin have been imported."""
    _let_users_take_names()
    # NumPy 2 dropped this. fairseq needs it for --sample-break-mode eos and --num-batch-buckets.
    vars(np).setdefault("compat", SimpleNamespace(long=int))
    distributed_utils._broadcast_object_slow = _broadcast_object
    # cuDNN's attention is compiled anew for each shape, and fairseq's batches come in many.
    torch.backends.cuda.enable_cudnn_sdp(False)
    checkpoint_utils.torch = _CheckingTorch()
    checkpoint_utils.PathManager = _AtomicPathManager
    _check_data_against_checkpoints()
    _keep_paths_with_colons()
    _follow_torchrun()
    sys.excepthook = mistakes.explaining(sys.excepthook)
    _hook_into_trainer()


class _CheckingTorch:
    """torch as fairseq's checkpoint code sees it, which has no hook between a file and its use."""

    # fairseq hands a task a checkpoint's state without the file's name.
    last_loaded = "the checkpoint"

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    @staticmethod
    def load(file: Any, **options: Any) -> Any:
        # fairseq's git main switches the protection off. torch's own variable still can.
        options.pop("weights_only", None)
        name = getattr(file, "name", file)
        if isinstance(name, str | Path) and Path(name).is_file():
            _CheckingTorch.last_loaded = str(name)
            return load_checked(Path(name), **options)
        return torch.load(file, **options)


class _AtomicPathManager(PathManager):
    """fairseq copies to checkpoint_last.pt and checkpoint_best.pt in place, so a kill cuts them."""

    @staticmethod
    def copy(src_path: str, dst_path: str, overwrite: bool = False) -> bool:
        if not overwrite or PathManager.path_requires_pathmanager(dst_path):
            return PathManager.copy(src_path, dst_path, overwrite)
        copy_checkpoint(Path(src_path), Path(dst_path))
        return True


def _check_data_against_checkpoints() -> None:
    """These calls are where fairseq's inference brings a checkpoint and its data together.

    A task of our own would shut out the user's, and our models never see a stock export.
    """
    stock_load, stock_build_bpe = FairseqTask.load_state_dict, FairseqTask.build_bpe

    @functools.wraps(stock_load)
    def load_state_dict(task: FairseqTask, state_dict: dict[str, Any]) -> None:
        name, state = _CheckingTorch.last_loaded, {"task_state": state_dict}
        matching.require_for_inference(state, task, name)
        if trained := fingerprint.Fingerprint.saved_in(state):
            vars(task).setdefault("_deepnet_fingerprints", {})[name] = trained
        stock_load(task, {key: part for key, part in state_dict.items() if key != fingerprint.KEY})

    @functools.wraps(stock_build_bpe)
    def build_bpe(task: FairseqTask, args: Any) -> Any:
        for name, trained in vars(task).get("_deepnet_fingerprints", {}).items():
            matching.require_subword_model(trained, args, name)
        return stock_build_bpe(task, args)

    FairseqTask.load_state_dict, FairseqTask.build_bpe = load_state_dict, build_bpe


def _keep_paths_with_colons() -> None:
    """fairseq reads a colon as the end of a path, even in the name of one that exists."""
    stock_split = utils.split_paths

    @functools.wraps(stock_split)
    def split_paths(paths: str, *args: Any, **kwargs: Any) -> list[str]:
        # Unlike Path.exists, this takes a list of shards that is too long to be a name.
        return [paths] if os.path.lexists(paths) else stock_split(paths, *args, **kwargs)

    def has_sharded_data(task: Any, split: str) -> bool:
        data = getattr(fingerprint.task_options(task), "data", "")
        return os.pathsep in data and not os.path.lexists(data)

    utils.split_paths = split_paths
    FairseqTask.has_sharded_data = LegacyFairseqTask.has_sharded_data = has_sharded_data


def _follow_torchrun() -> None:
    """fairseq's git main ignores torchrun where it sees under two GPUs, or divides by zero."""
    infer = distributed_utils.infer_init_method

    @functools.wraps(infer)
    def infer_init_method(cfg: Any, *args: Any, **kwargs: Any) -> None:
        is_launched = {"MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK"} <= os.environ.keys()
        if not is_launched or cfg.distributed_init_method is not None or cfg.tpu:
            return infer(cfg, *args, **kwargs)
        cfg.distributed_world_size = int(os.environ["WORLD_SIZE"])
        devices = max(torch.cuda.device_count(), 1)
        with mock.patch.object(torch.cuda, "device_count", lambda: devices):
            return infer(cfg, *args, **kwargs)

    distributed_utils.infer_init_method = infer_init_method


def _hook_into_trainer() -> None:
    """fairseq-train can't be told which trainer to use, so ours is mixed into each new one."""
    initialize = Trainer.__init__

    @functools.wraps(initialize)
    def hooked(trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        initialize(trainer, *args, **kwargs)
        model = trainer.get_model()
        # `get_model` leaves FSDP's wrapper on, and FSDP has a second one inside it.
        if isinstance(model, FullyShardedDataParallel):
            model = model.module.module
        if isinstance(model, DeepModel):
            # The trainer may be of a user's own subclass.
            ours = _PackedTrainer if model.cfg.packed else _DeepTrainer
            trainer.__class__ = type("Trainer", (ours, type(trainer)), {})
            trainer.set_up(model)

    Trainer.__init__ = hooked


class _DeepTrainer(Trainer):
    """What our models add to a trainer.

    A task, criterion or optimiser of our own could carry some of it, but would shut out the user's
    and could not be added to a resumed run.
    """

    def set_up(self, model: DeepModel) -> None:
        validate_precision(self.cfg, model.cfg)
        require_usable_validation(self.cfg, self.task, model)
        self._deep_model = model
        embedded = ["source" if stack.side is Side.ENCODER else "target" for stack in model.stacks]
        self._fingerprint = fingerprint.Fingerprint.of_task(self.task, embedded)
        # Under `measures_gradients`, an update leaves each layer's norm in `layer_gradients`.
        self.measures_gradients = False
        self.layer_gradients: ByStack = {}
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

    def train_step(self, *args: Any, **kwargs: Any) -> Any:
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
        super()._build_optimizer()
        if isinstance(self._optimizer, AMPOptimizer):
            self._optimizer.step = functools.partial(_amp_step, self._optimizer)
        if self._deep_model.cfg.steady:
            optimizer = self.optimizer.optimizer
            if self.cfg.distributed_training.zero_sharding == "os":
                optimizer = optimizer.optim
            optimizer.step = at_layer_rates(optimizer, self, self._deep_model)

    def _optimizer_name(self) -> str:
        return optimizer_state.plain_name(self.cfg)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        self._fingerprint.save_in(state)
        return state

    def load_checkpoint(
        self, filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any
    ) -> Any:
        """fairseq shows a model only the weights, and hides the cause of any error in them."""
        read = checkpoint_utils.load_checkpoint_to_cpu

        def read_and_vet(path: str, **options: Any) -> dict[str, Any]:
            with naming_failures(path):
                state = read(path, **options)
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
        by_pieces = extra is not None and extra.pop("by_pieces", False)
        keeps_best = not (reset_optimizer or kwargs.get("reset_meters"))
        validation_bleu.score_words(self.cfg, self.task, by_pieces and keeps_best)
        return extra


class _PackedTrainer(_DeepTrainer):
    """Under --packed, swaps the pass and the optimiser, and keeps the rest of fairseq's update."""

    # The optimiser sums the gradients across processes.
    use_distributed_wrapper = False

    def set_up(self, model: DeepModel) -> None:
        super().set_up(model)
        group = self.data_parallel_process_group if self.data_parallel_world_size > 1 else None
        self._packed = PackedTraining(
            self.cfg, self.task, model, self.get_criterion(), self.device, group
        )
        self.task.train_step = self._packed.train_step
        # fairseq calls this at every update, and it would visit every module.
        switch = model.train
        model.train = lambda mode=True: model if model.training == mode else switch(mode)

    def train_step(self, samples: list[Any], *args: Any, **kwargs: Any) -> Any:
        # Out here, since fairseq would skip a batch that runs out of memory, and so every batch.
        self._packed.start(samples[0] or self._dummy_batch, self.get_num_updates())
        return super().train_step(self._packed.kept_on_host(samples), *args, **kwargs)

    def clip_grad_norm(self, limit: float) -> Any:
        if self.measures_gradients:
            self._packed.step.weights.show_gradients()
        return super().clip_grad_norm(limit)

    def _build_optimizer(self) -> None:
        self._optimizer = self._packed.optimizer()
        self._lr_scheduler = build_lr_scheduler(self.cfg.lr_scheduler, self._optimizer)
        self._lr_scheduler.step_update(0)

    def _optimizer_name(self) -> str:
        return PackedAdam.__name__

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        state["optimizer_history"][-1]["optimizer_name"] = optimizer_state.plain_name(self.cfg)
        return state


def _amp_step(amp: AMPOptimizer) -> None:
    """fairseq unscales one optimiser and steps its wrapper, so torch unscales a second time.

    As the loss scale grows, Adam's epsilon then outweighs the gradients, and learning fades.
    """
    amp.scaler.step(amp.optimizer)
    amp.scaler.update()


def _let_users_take_names() -> None:
    """fairseq refuses a name twice, so a new --arch of ours would break a user's of that name."""
    stock_model, stock_architecture = models.register_model, models.register_model_architecture

    @functools.wraps(stock_model)
    def register_model(name: str, dataclass: Any = None) -> Any:
        give_way(name)
        return stock_model(name, dataclass)

    @functools.wraps(stock_architecture)
    def register_model_architecture(model_name: str, arch_name: str) -> Any:
        give_way(arch_name)
        return stock_architecture(model_name, arch_name)

    # A user's module may have imported them by name before it imported us.
    for module in list(sys.modules.values()):
        names = vars(module) if isinstance(module, ModuleType) else {}
        if names.get("register_model") is stock_model:
            names["register_model"] = register_model
        if names.get("register_model_architecture") is stock_architecture:
            names["register_model_architecture"] = register_model_architecture


def _broadcast_object(obj: Any, src_rank: int, group: Any, dist_device: torch.device) -> Any:
    """fairseq's version unpickles with torch.load, which refuses its own config objects.

    This passes on only what the sending rank has already loaded safely.
    """
    box = [obj]
    torch.distributed.broadcast_object_list(box, src=src_rank, group=group, device=dist_device)
    return box[0]
