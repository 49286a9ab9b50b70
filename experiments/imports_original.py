"""Runs inside another project's code, for imports.py: saves its checkpoints and their logits.

    python imports_original.py PROJECT CLONE VARIANTS_JSON

The working folder has `data` and `batch.json`, and gets NAME.pt and NAME.json for each variant.
"""

import collections
import collections.abc
import functools
import json
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np
import torch

NOISE = 0.1


def load_torchscale(clone: Path) -> None:
    """Registers `mt_base` with the installed fairseq."""
    sys.path.insert(0, str(clone))
    # Only stochastic depth, which is off, uses timm.
    sys.modules["timm.models.layers"] = mock.Mock()
    # The fork of fairseq that torchscale asks for needs no process group for this.
    vars(import_module("fairseq.distributed.utils"))["get_data_parallel_rank"] = lambda: 0
    # The example's own package would also import its other models, and their dependencies.
    package = sys.modules["example"] = ModuleType("example")
    package.__path__ = [str(clone / "examples/fairseq/models")]
    import_module("example.machine_translation")


def load_old_fairseq(clone: Path) -> None:
    """Puts `clone` in the installed fairseq's place, with what Python and NumPy then had."""
    sys.path.insert(0, str(clone))
    vars(collections).update(Iterable=collections.abc.Iterable)
    vars(np).update(float=float, int=int)
    # The zip format is younger than these projects.
    vars(torch)["save"] = functools.partial(torch.save, _use_new_zipfile_serialization=False)


def make_trainer(flags: list[str], is_old: bool) -> Any:
    options, tasks, trainer = (
        import_module(f"fairseq.{n}") for n in ("options", "tasks", "trainer")
    )
    words = ["data", "-s", "en", "-t", "de", "--optimizer", "adam", *flags]
    args = options.parse_args_and_arch(options.get_training_parser(), words)
    if is_old:
        cfg = task_cfg = model_cfg = criterion_cfg = args
    else:
        cfg = import_module("fairseq.dataclass.utils").convert_namespace_to_omegaconf(args)
        task_cfg, model_cfg, criterion_cfg = cfg.task, cfg.model, cfg.criterion
    task = tasks.setup_task(task_cfg)
    parts = cfg, task, task.build_model(model_cfg), task.build_criterion(criterion_cfg)
    if hasattr(args, "cpu"):
        return trainer.Trainer(*parts)
    # The fork's trainer insists on a GPU.
    with (
        mock.patch("torch.cuda.is_available", lambda: True),
        mock.patch("torch.nn.Module.cuda", lambda module: module),
    ):
        made = trainer.Trainer(*parts)
    made._build_optimizer()
    return made


def save(name: str, flags: list[str], is_old: bool) -> None:
    torch.manual_seed(1)
    trainer = make_trainer(flags, is_old)
    model = trainer.get_model().eval()
    for parameter in model.parameters():
        # Otherwise all LNs and biases are alike, and could be mixed up unnoticed.
        parameter.data += NOISE * torch.randn_like(parameter)
    if not is_old:
        trainer.consolidate_optimizer()
    trainer.save_checkpoint(f"{name}.pt", {"train_iterator": {"epoch": 1}, "val_loss": None})
    for layer in model.encoder.layers:
        # fairseq 0.12.2's fast path crashes on padded batches with torch 2.
        layer.can_use_fastpath = False
    source, previous = map(torch.tensor, json.loads(Path("batch.json").read_text()))
    with torch.no_grad():
        logits = model(source, source.ne(1).sum(dim=1), previous)[0]
    Path(f"{name}.json").write_text(json.dumps(logits[previous.ne(1)].tolist()))


def main(project: str, clone: str, variants: str) -> None:
    is_old = project in ("dlcl", "old_fairseq")
    if is_old:
        load_old_fairseq(Path(clone))
    elif project == "torchscale":
        load_torchscale(Path(clone))
    for name, flags in json.loads(variants).items():
        save(name, flags, is_old)


if __name__ == "__main__":
    main(*sys.argv[1:])
