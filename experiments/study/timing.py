"""How long each model trains. The runs' own clocks would tell what else their machine was doing."""

import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.timing import Timings
from benchmarks.workloads import Setting, Training

from .design import STUDY, Run

_ROUNDS = 15


def training_minutes(data: Path, runs: Sequence[Run]) -> dict[Run, float]:
    """On one thread, from the same few updates, which the models of one depth take in turns."""
    torch.set_num_threads(1)
    setting, minutes = Setting(data, "cpu", STUDY.tokens), {}
    for depth in {run.depth for run in runs}:
        own = {run.name: run for run in runs if run.depth == depth}
        print(f"timing {len(own)} models at {depth}-{depth}", file=sys.stderr)
        layers = f"--encoder-layers {depth} --decoder-layers {depth}"
        trainings = {
            name: Training(
                setting, f"--arch transformer_{r.method} {layers} {r.flags}", _ROUNDS + 1
            )
            for name, r in own.items()
        }
        for name, seconds in Timings(trainings, _ROUNDS).seconds.items():
            minutes[own[name]] = statistics.median(seconds) * STUDY.updates / 60
    return minutes
