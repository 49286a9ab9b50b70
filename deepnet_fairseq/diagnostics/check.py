"""Judging one checkpoint."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..checkpoints.integrity import allowing_non_finite, non_finite_keys
from ..checkpoints.opening import Checkpoint
from ..checkpoints.vetting import require_ours
from ..corpus.folder import require_sets_if_known
from ..inference.sample import Sample
from . import findings, journal, measures


@dataclass(frozen=True)
class CheckResult:
    """What `check` found. Before update `mature_age`, slow learning is not yet a fault."""

    updates: int
    mature_age: int
    measured: dict[str, float]
    verdict: findings.Verdict
    remedy: str


def check(path: Path, data: Path, split: str, cpu: bool = False) -> CheckResult:
    """Judge the checkpoint at `path` on a sample of `split`, as the monitor would."""
    with allowing_non_finite():
        saved = Checkpoint(path)
    require_ours(saved.weights, path)
    updates, mature_age = saved.updates, findings.mature_age(saved.cfg)
    if broken := list(non_finite_keys(saved.weights)):
        why = f"NaN or infinity in {len(broken)} of its tensors, first in {broken[0]}"
        verdict = findings.Verdict("failed", {"non-finite weights": why})
        remedy = "resume from an earlier checkpoint, with a lower --lr"
        return CheckResult(updates, mature_age, {}, verdict, remedy)
    task = saved.task(data)
    device = torch.device("cuda" if torch.cuda.is_available() and not cpu else "cpu")
    # One small backward pass is not worth compiling for.
    saved.cfg.model.compile_layers = None
    model = saved.model(task).to(device)
    require_sets_if_known(data)
    task.load_dataset(split)
    sample, is_mature = Sample(task, split, model, device), updates >= mature_age
    measured = measures.model_statistics(model, sample)
    gradients = measures.sample_gradients(model, sample) if is_mature else {}
    verdict = findings.judge(measured, is_mature, gradients)
    cfg = model.cfg
    remedy = findings.remedy(cfg.residual_scheme, cfg.steady, cfg.layer_combination)
    return CheckResult(updates, mature_age, measured, verdict, remedy)


def failures(saved: Checkpoint, model: Any, sample: Sample) -> list[str]:
    """A sentence for each fault that the monitor recorded or that forward passes show."""
    path, updates = saved.path, saved.updates
    recorded: dict[str, str] = {}
    # The journal is a second opinion, so one that can't be read stops nothing.
    with suppress(OSError):
        recorded = journal.faults_at(journal.beside(path), updates)
    is_mature = updates >= findings.mature_age(saved.cfg)
    seen = findings.judge(measures.model_statistics(model, sample), is_mature).faults
    return [
        f"the monitor called {path} failed at update {updates}: {kind}: {why}"
        if kind in recorded
        else f"{path} is a failed model: {kind}: {why}"
        for kind, why in (seen | recorded).items()
    ]
