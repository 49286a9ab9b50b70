"""Deepen or shrink a checkpoint, or move it to another vocabulary, for --finetune-from-model."""

import argparse
import re
from pathlib import Path

from ..checkpoints.extending import Move
from ..checkpoints.grow import grow
from ..errors import ConfigError
from ..nn.spec import Side
from .options import add_output, add_user_dir, language_pairs, positive


def _indices(text: str) -> list[int]:
    if not re.fullmatch(r" *[0-9]+ *(, *[0-9]+ *)*", text):
        raise argparse.ArgumentTypeError(f"{text} is not a list of layers, such as 0,2,5")
    if len(indices := sorted(map(int, text.split(",")))) > len(set(indices)):
        raise argparse.ArgumentTypeError(f"{text} names a layer twice")
    return indices


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="a model of ours")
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
    parser.add_argument(
        "--preserve",
        action="store_true",
        help="add layers that change nothing yet, in place of copies of the top ones",
    )
    parser.add_argument(
        "--residual-scheme",
        choices=["deepnorm"],
        help="turn a post-norm model into DeepNorm, by moving alpha into its weights",
    )
    add = parser.add_argument_group("another vocabulary").add_argument
    add("--data", type=Path, help="the folder that the model was trained on")
    add("--new-data", type=Path, help="the folder that it is to be trained on")
    add(
        "--lang-pairs",
        type=language_pairs,
        metavar="EN-DE,DE-EN",
        help="its directions there, as fairseq-train will get them (default: the model's)",
    )
    add_user_dir(parser)
    add_output(parser, "the checkpoint to write")


def run(args: argparse.Namespace) -> None:
    layers = {side: wanted for side in Side if (wanted := getattr(args, side.value))}
    grow(args.checkpoint, layers, args.out, args.preserve, args.residual_scheme, _move(args))
    print(args.out)


def _move(args: argparse.Namespace) -> Move | None:
    if not (args.data or args.new_data or args.lang_pairs):
        return None
    if not (args.data and args.new_data):
        raise ConfigError("another vocabulary needs both --data and --new-data")
    return Move(args.data, args.new_data, list(map("-".join, args.lang_pairs or [])))
