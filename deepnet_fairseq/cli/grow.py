"""Deepen a checkpoint by copying its top layers, or shrink it, for --finetune-from-model."""

import argparse
import re
from pathlib import Path

from ..checkpoints.grow import grow
from ..nn.spec import Side
from .options import add_output, add_user_dir, positive


def _indices(text: str) -> list[int]:
    if not re.fullmatch(r" *[0-9]+ *(, *[0-9]+ *)*", text):
        raise argparse.ArgumentTypeError(f"{text} is not a list of layers, such as 0,2,5")
    if len(indices := sorted(map(int, text.split(",")))) > len(set(indices)):
        raise argparse.ArgumentTypeError(f"{text} names a layer twice")
    return indices


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path)
    for name in (side.value for side in Side):
        add = parser.add_mutually_exclusive_group().add_argument
        add(f"--{name}-layers", dest=name, type=positive, metavar="N", help="default: unchanged")
        add(
            f"--{name}-layers-to-keep",
            dest=name,
            type=_indices,
            metavar="I,J",
            help="shrink to these, counted from 0, in place of evenly spaced ones",
        )
    add_user_dir(parser)
    add_output(parser, "the checkpoint to write")


def run(args: argparse.Namespace) -> None:
    layers = {side: wanted for side in Side if (wanted := getattr(args, side.value))}
    grow(args.checkpoint, layers, args.out)
    print(args.out)
