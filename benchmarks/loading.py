"""What checking a checkpoint's CRCs and weights adds to the time of loading it."""

import argparse
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from fairseq import checkpoint_utils
from tabulate import tabulate

from deepnet_fairseq.checkpoints import integrity

from .timing import Timings, summary


def contenders(load: Callable[[], Any]) -> dict[str, Callable[[int], int]]:
    """`load` with the plugin's checks, and with torch alone."""

    def checked(_: int) -> int:
        # A process checks each file only once.
        integrity._intact.clear()
        return len(load())

    def unchecked(_: int) -> int:
        with mock.patch.object(checkpoint_utils, "torch", torch):
            return len(load())

    return {"checked": checked, "unchecked": unchecked}


def main() -> None:
    """Print a row for reading the file, and one for going on to a model."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loading", description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="its data folder must be where it was")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    logging.disable(logging.INFO)
    loads = {
        "the file": lambda: checkpoint_utils.load_checkpoint_to_cpu(str(args.checkpoint)),
        "the model": lambda: checkpoint_utils.load_model_ensemble([str(args.checkpoint)]),
    }
    table = [["Loading", "Seconds, unchecked", "Checked, as a multiple"]]
    for name, load in loads.items():
        timings = Timings(contenders(load), args.rounds)
        ratios = timings.time_ratios("checked", "unchecked")
        table.append([name, summary(timings.seconds["unchecked"]), summary(ratios)])
    print(tabulate(table, "firstrow", "github", disable_numparse=True))


if __name__ == "__main__":
    main()
