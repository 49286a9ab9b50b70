"""Every change that the plugin makes to other libraries, each for lack of an extension point."""

import atexit
import copy
import functools
import os
import sys
import threading
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import omegaconf
import torch
from fairseq import checkpoint_utils, models, utils
from fairseq.data.iterators import BackgroundConsumer, EpochBatchIterator
from fairseq.distributed import FullyShardedDataParallel
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.tasks import FairseqTask, LegacyFairseqTask
from fairseq.tasks.multilingual_translation import MultilingualTranslationTask
from fairseq.trainer import Trainer

from ..checkpoints import fingerprint, matching
from ..checkpoints.storage import copy_checkpoint, read_checkpoint
from ..errors import ConfigError
from ..models import DeepModel, memory, pruning
from ..models.architectures import unregister_builtin_arch
from ..training.packed.choosing import choose_path
from . import mistakes
from .packed_trainer import PackedTrainer
from .trainer import DeepTrainer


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
    _fetch_the_first_batch()
    _follow_torchrun()
    _refuse_a_model_for_each_pair()
    sys.excepthook = mistakes.explaining(sys.excepthook)
    atexit.register(_stop_prefetching)
    _hook_into_trainer()
    if omegaconf.__version__.startswith("2.0."):
        kinds: list[Any] = [omegaconf.DictConfig, omegaconf.ListConfig]
        for kind in kinds + omegaconf.ValueNode.__subclasses__():
            kind.__deepcopy__ = _copy_config_node
    for name in ("add_param_group", "zero_grad", "state_dict", "load_state_dict"):
        _spare_importing_compiler(name)


def _fetch_the_first_batch() -> None:
    """fairseq's trainer looks at it before the older binary format has been asked to read it."""
    look = EpochBatchIterator.first_batch.fget

    def first_batch(batches: Any) -> Any:
        if getattr(batches.dataset, "supports_prefetch", False) and len(batches.frozen_batches):
            batches.dataset.prefetch(batches.frozen_batches[0])
        return look(batches)

    EpochBatchIterator.first_batch = property(first_batch)


def _stop_prefetching() -> None:
    """fairseq never stops its thread for batches, and an exit while that is in torch aborts."""
    for thread in threading.enumerate():
        if isinstance(thread, BackgroundConsumer):
            # It ends after its present batch, and must find room to put that.
            thread._max_len, thread._queue.maxsize = 0, sys.maxsize
            with thread._queue.not_full:
                thread._queue.not_full.notify()
            # After Ctrl-C it may wait for a worker that is gone, which is no harm.
            thread.join(timeout=1)


def _copy_config_node(node: Any, memo: dict[int, Any]) -> Any:
    """omegaconf 2.0 also copies all that is above a node, which costs each command a second."""
    twin, metadata = object.__new__(type(node)), copy.copy(node._metadata)
    metadata.flags, metadata.resolver_cache = metadata.flags.copy(), metadata.resolver_cache.copy()
    for name, part in vars(node).items():
        vars(twin)[name] = copy.deepcopy(part, memo) if name in ("_content", "_val") else part
    vars(twin)["_metadata"] = metadata
    if isinstance(twin, omegaconf.Container):
        twin._re_parent()
    return twin


def _spare_importing_compiler(name: str) -> None:
    """This method of torch's optimisers imports the compiler, for 2 s, only to switch it off."""
    guarded = getattr(torch.optim.Optimizer, name)

    @functools.wraps(guarded)
    def method(*args: Any, **kwargs: Any) -> Any:
        plain = getattr(guarded, "__wrapped__", guarded)
        return (guarded if "torch._dynamo" in sys.modules else plain)(*args, **kwargs)

    setattr(torch.optim.Optimizer, name, method)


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
            state = read_checkpoint(Path(name), **options)
            pruning.admit_overrides(state)
            memory.forget_packing(state)
            return state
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


def _refuse_a_model_for_each_pair() -> None:
    """This task looks for its own flags among a model's, and crashes before ours can refuse it."""
    stock_build = MultilingualTranslationTask.build_model

    # fairseq looks for `from_checkpoint` in the signature.
    @functools.wraps(stock_build)
    def build_model(task: Any, args: Any, from_checkpoint: bool = False) -> Any:
        arch = getattr(args, "_name", None) or getattr(args, "arch", None)
        if issubclass(models.ARCH_MODEL_REGISTRY.get(arch, object), DeepModel):
            raise ConfigError(
                f"--task multilingual_translation needs a model for each pair, and {arch} is one "
                "for all; use --task translation_multi_simple_epoch with the same --lang-pairs, "
                "--encoder-langtok tgt --decoder-langtok and one dictionary, or a recipe's PAIRS"
            )
        return stock_build(task, args, from_checkpoint)

    MultilingualTranslationTask.build_model = build_model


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
            if model.cfg.fastest_cpu_path:
                choose_path(
                    trainer.cfg, trainer.task, model, trainer.get_criterion(), trainer.device
                )
            # The trainer may be of a user's own subclass.
            ours = PackedTrainer if model.cfg.packed else DeepTrainer
            trainer.__class__ = type("Trainer", (ours, type(trainer)), {})
            trainer.set_up(model)

    Trainer.__init__ = hooked


def _let_users_take_names() -> None:
    """fairseq refuses a name twice, so a new --arch of ours would break a user's of that name."""
    stock_model, stock_architecture = models.register_model, models.register_model_architecture

    @functools.wraps(stock_model)
    def register_model(name: str, dataclass: Any = None) -> Any:
        unregister_builtin_arch(name)
        return stock_model(name, dataclass)

    @functools.wraps(stock_architecture)
    def register_model_architecture(model_name: str, arch_name: str) -> Any:
        unregister_builtin_arch(arch_name)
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
