"""Parses the command line, and turns a user's mistake into one line."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from ..errors import DeepnetError
from . import average, checkpoints, download, prepare, score, translate

_COMMANDS = (download, prepare, checkpoints, average, translate, score)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="deepnet", description="Tools for very deep Transformers in fairseq.")
    parser.add_argument("--version", action="version", version=version("deepnet-fairseq"))
    commands = parser.add_subparsers(dest="command", required=True)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        # Abbreviations would become promises that a later flag could break.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    logging.basicConfig(format="%(message)s", level=logging.WARNING, stream=sys.stderr, force=True)
    for package in ("corpus", "checkpoints"):
        logging.getLogger(f"deepnet_fairseq.{package}").setLevel(logging.INFO)
    # As an exception, a scheduler's SIGTERM lets unfinished files be removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (DeepnetError, OSError) as error:
        print(f"deepnet {args.command}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
