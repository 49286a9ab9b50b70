"""The first updates of a training, measured. Each variant runs in a process of its own."""

import argparse
import logging
import multiprocessing
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from itertools import count, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from fairseq import tasks, utils
from fairseq.data.iterators import GroupedIterator
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer
from tqdm import tqdm

from ..errors import DataError, DeepnetError, is_out_of_memory
from ..inference.sample import Sample
from ..training import flags as training_flags
from . import measures

logger = logging.getLogger(__name__)

Result = dict[str, Any]


@dataclass(frozen=True)
class Variant:
    """One training to probe: its recipe's name, or "", and its parsed `fairseq-train` flags."""

    recipe: str
    args: argparse.Namespace


def variants(
    data: Path,
    flags: list[str],
    archs: Sequence[str],
    depths: Sequence[str],
    recipes: dict[str, list[str]],
) -> list[Variant]:
    """Every combination. Without `archs` or `depths`, those in `flags` stand."""
    found = []
    for arch, depth, recipe in product(archs or [""], depths or [""], recipes or [""]):
        own = [*flags, *recipes.get(recipe, []), *(["--arch", arch] if arch else [])]
        if depth:
            own += training_flags.depth_flags(depth, training_flags.parse(data, own))
        found.append(Variant(recipe, training_flags.parse(data, own)))
    return found


def probe(variant: Variant, updates: int) -> Result:
    """Measure the first `updates` updates, in a new process so that peak memory is their own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_measure, variant, updates).result()
        except (RuntimeError, MemoryError) as error:
            if not (isinstance(error, BrokenProcessPool) or is_out_of_memory(error)):
                raise
            raise DeepnetError(
                f"{variant.args.arch} was killed or ran out of memory, as training would; add "
                "--checkpoint-activations, or lower --max-tokens and raise --update-freq"
            ) from None


def _measure(variant: Variant, updates: int) -> Result:
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore", FutureWarning)
    # fairseq saves a checkpoint when gradients are not finite.
    with TemporaryDirectory() as scratch:
        trainer = _trainer(variant.args, scratch)
        model, task = trainer.get_model(), trainer.task
        split = trainer.cfg.dataset.valid_subset.split(",")[0]
        task.load_dataset(split)
        sample = Sample(task, split, model, trainer.device)
        depth = "-".join(str(stack.spec.depth) for stack in model.stacks)
        name = " ".join(filter(None, (variant.args.arch, depth, variant.recipe)))
        measured_at_start = measures.model_statistics(model, sample)
        steps, diverged = [], False
        with tqdm(total=updates, desc=name, unit="update", disable=None, leave=False) as bar:
            try:
                for step in _steps(trainer, sample, updates):
                    steps.append(step)
                    bar.update(step["update"] - bar.n)
            except FloatingPointError:
                diverged = True
    return {
        "name": name,
        "arch": variant.args.arch,
        "depth": depth,
        "recipe": variant.recipe,
        "scheme": model.cfg.residual_scheme,
        "combination": model.cfg.layer_combination,
        "branches_start_at_zero": model.stacks[0].scheme.branches_start_at_zero,
        "steady": model.cfg.steady,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "device": trainer.device.type,
        "peak_gb": measures.peak_bytes(trainer.device.type) / 1e9,
        "diverged": diverged,
        "start_vitals": measured_at_start,
        "vitals": {} if diverged else measures.model_statistics(model, sample),
        "steps": steps,
    }


def _trainer(args: argparse.Namespace, save_dir: str) -> Trainer:
    """As fairseq-train builds it, but in one process that takes every worker's batches."""
    if not all(Path(folder).is_dir() for folder in utils.split_paths(args.data)):
        raise DataError(f"{args.data} is not a folder")
    args.update_freq = [args.update_freq[0] * args.distributed_world_size]
    vars(args).update(distributed_world_size=1, ddp_backend="legacy_ddp", zero_sharding="none")
    vars(args).update(min_params_to_wrap=0, monitor_health=None, monitor_every=None)
    vars(args).update(save_dir=save_dir, num_workers=0)
    utils.import_user_module(args)
    cfg = convert_namespace_to_omegaconf(args)
    np.random.seed(cfg.common.seed)
    utils.set_torch_seed(cfg.common.seed)
    task = tasks.setup_task(cfg.task)
    trainer = Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))
    if start := cfg.checkpoint.finetune_from_model:
        if not Path(start).is_file():
            raise DeepnetError(f"--finetune-from-model {start} is not a file")
        trainer.load_checkpoint(start, True, True, reset_meters=True)
    return trainer


def _batches(trainer: Trainer) -> Iterator[list[Any]]:
    trainer.lr_step(1)
    for epoch in count(1):
        epochs = trainer.get_train_iterator(epoch, load_dataset=epoch == 1)
        batches = epochs.next_epoch_itr(shuffle=epoch > trainer.cfg.dataset.curriculum)
        trainer.begin_epoch(epoch)
        yield from GroupedIterator(batches, trainer.cfg.optimization.update_freq[0])


def _steps(trainer: Trainer, sample: Sample, updates: int) -> Iterator[Result]:
    """The measurements before the first update, and after each."""
    model = trainer.get_model()
    trainer.measures_gradients = True
    start, ln_inputs = measures.trace(model, sample)
    yield {"update": 0, "model_update": 0.0, "ln_inputs": ln_inputs}
    for batches in _batches(trainer):
        lr = trainer.get_lr()
        # In half precision, fairseq skips a batch whose gradients overflow. It would also skip
        # each batch that runs out of memory, for ever.
        if (logged := trainer.train_step(batches, raise_oom=True)) is None:
            continue
        features, ln_inputs = measures.trace(model, sample)
        yield {
            "update": trainer.get_num_updates(),
            "lr": lr,
            "loss": float(logged["loss"]),
            "model_update": ((features - start).norm() / start.norm()).item(),
            "ln_inputs": ln_inputs,
            "gradients": trainer.layer_gradients,
        }
        if trainer.get_num_updates() == updates:
            return
