"""A user's own `fairseq-train` flags, for the commands that run several variants of a training."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from fairseq import options
from fairseq.models import ARCH_MODEL_REGISTRY, MODEL_DATACLASS_REGISTRY

from ..errors import ConfigError
from ..files import require_literal
from ..models import DeepModel
from ..models.stacks import sides


def read_known(data: Path, flags: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """The options as `fairseq-train` reads them, whatever their spelling, and unknown flags."""

    def refuse(message: str) -> NoReturn:
        raise ConfigError(re.sub(r" \(choose from .{200,}\)$", "", message))

    parser: Any = options.get_training_parser()
    parser.error = refuse
    if not any(word.partition("=")[0] in ("--arch", "-a") for word in flags):
        raise ConfigError("the flags for fairseq-train need an --arch")
    require_literal(data)
    # Other commands take fairseq's flags after a `--`, behind which its parser would see none.
    words = [str(data), *(flag for flag in flags if flag != "--")]
    return options.parse_args_and_arch(parser, words, parse_known=True)


def read(data: Path, flags: Sequence[str]) -> argparse.Namespace:
    """As `read_known`, where every flag must be known."""
    args, unknown = read_known(data, flags)
    if unknown:
        raise ConfigError(f"unrecognized arguments: {' '.join(unknown)}")
    return args


def parse(data: Path, flags: Sequence[str]) -> argparse.Namespace:
    """As `read`, for a whole training of one of our architectures."""
    args = read(data, flags)
    if not issubclass(ARCH_MODEL_REGISTRY[args.arch], DeepModel):
        raise ConfigError(f"--arch {args.arch} is not one of deepnet_fairseq's")
    if args.max_tokens is None and args.batch_size is None:
        raise ConfigError("the flags for fairseq-train need --max-tokens or --batch-size")
    if args.optimizer is None:
        raise ConfigError("the flags for fairseq-train need an --optimizer")
    return args


def depth_flags(depth: str, args: argparse.Namespace) -> list[str]:
    """`depth` is N for every stack that the model has, or N-M for an encoder and a decoder."""
    stacks = [side.value for side in sides(MODEL_DATACLASS_REGISTRY[args.arch]())]
    counts = depth.split("-")
    if len(counts) > len(stacks):
        raise ConfigError(f"{args.arch} has one stack, so a depth is one number, not {depth}")
    counts *= len(stacks) // len(counts)
    return [word for s, n in zip(stacks, counts, strict=True) for word in (f"--{s}-layers", n)]
