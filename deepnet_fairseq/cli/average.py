"""Average the weights of several checkpoints."""

import argparse
import logging
from pathlib import Path

from ..checkpoints.average import average, select
from ..errors import ConfigError
from .options import add_output, positive

logger = logging.getLogger(__name__)

_KINDS = {
    "epoch": "the last N checkpointE.pt",
    "update": "the last N checkpoint_E_U.pt",
    "best": "the best N checkpoint.best_*.pt",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--inputs", type=Path, nargs="+", required=True, help="checkpoints, or their folder"
    )
    add_output(parser, "the checkpoint to write")
    counts = parser.add_mutually_exclusive_group()
    for kind, files in _KINDS.items():
        counts.add_argument(
            f"--num-{kind}-checkpoints", type=positive, metavar="N", help=f"take {files}"
        )
    parser.add_argument(
        "--checkpoint-upper-bound", type=int, metavar="N", help="ignore later epochs or updates"
    )
    parser.add_argument(
        "--no-save-optimizer-state",
        action="store_true",
        help="leave out the optimiser's state, which generating and fine-tuning don't need",
    )


def run(args: argparse.Namespace) -> None:
    counts = {kind: n for kind in _KINDS if (n := getattr(args, f"num_{kind}_checkpoints"))}
    inputs = args.inputs
    if args.checkpoint_upper_bound is not None and not counts.keys() & {"epoch", "update"}:
        raise ConfigError(
            "--checkpoint-upper-bound needs --num-epoch-checkpoints or --num-update-checkpoints"
        )
    for kind, count in counts.items():
        if len(inputs) != 1:
            raise ConfigError(f"--num-{kind}-checkpoints takes one folder as --inputs")
        inputs = select(inputs[0], kind, count, args.checkpoint_upper_bound)
    for folder in filter(Path.is_dir, inputs):
        raise ConfigError(
            f"{folder} is a folder; add --num-epoch-checkpoints N or --num-update-checkpoints N"
        )
    logger.info(f"averaging {', '.join(map(str, inputs))}")
    average(inputs, args.out, keep_optimizer=not args.no_save_optimizer_state)
    print(args.out)
