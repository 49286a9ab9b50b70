"""Parses the command line, and turns a user's mistake into one line."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from typing import NoReturn

from ..errors import DeepnetError

_COMMANDS = (
    *("download", "prepare", "probe", "compare"),
    *("check", "report", "checkpoints", "average", "grow", "export", "translate", "score"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="deepnet", description="Tools for very deep Transformers in fairseq.")
    parser.add_argument("--version", action="version", version=version("deepnet-fairseq"))
    commands = parser.add_subparsers(dest="command", required=True)
    for name in _COMMANDS:
        module = import_module(f".{name}", __package__)
        # Abbreviations would become promises that a later flag could break.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(module=module)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args, others = parser.parse_known_args(argv)
    if others and not getattr(args.module, "TAKES_TRAINING_FLAGS", False):
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    args.training_flags = others
    logging.basicConfig(format="%(message)s", level=logging.WARNING, stream=sys.stderr, force=True)
    for package in ("corpus", "checkpoints", "comparison", "diagnostics", "export"):
        logging.getLogger(f"deepnet_fairseq.{package}").setLevel(logging.INFO)
    # As an exception, a scheduler's SIGTERM lets unfinished files be removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        status = args.module.run(args) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (DeepnetError, OSError) as error:
        print(f"deepnet {args.command}: error: {error}", file=sys.stderr)
        return getattr(args.module, "ERROR_STATUS", 1)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status
