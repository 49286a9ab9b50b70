"""Parses the command line, and turns a user's mistake into one line."""

import argparse
import logging
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from types import ModuleType
from typing import Any, NoReturn

from ..errors import DeepnetError

# Only the chosen command's module is imported, so that the light ones start without torch.
COMMANDS = {
    "run": "take a recipe from raw text to a score",
    "compare": "train a grid of methods and depths under one budget",
    "download": "fetch and verify corpora",
    "prepare": "turn raw text into a data folder",
    "adopt": "make a folder from fairseq-preprocess a data folder",
    "import": "convert a model of Hugging Face, fairseq, torchscale or the DLCL fork",
    "probe": "judge a training's risk from its first updates",
    "check": "judge a checkpoint",
    "report": "draw the curves and layers of runs",
    "checkpoints": "list a run's checkpoints, or repair them after a kill",
    "average": "average checkpoints",
    "grow": "deepen or shrink a checkpoint, or move it to another vocabulary",
    "distill": "replace a data folder's training targets by a model's translations",
    "export": "write a model that needs no plugin",
    "translate": "translate raw text",
    "score": "score translations",
}
# These packages log a command's progress.
_REPORTING = "corpus checkpoints inference export importing diagnostics runs cli"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._values: dict[argparse.Action, Any] = {}
        self._overridden: dict[argparse.Action, str] = {}

    def _get_values(self, action: argparse.Action, arg_strings: list[str]) -> Any:
        # Only here does argparse have both a flag's value and the words that were typed for it.
        value = super()._get_values(action, arg_strings)
        replaces = action.option_strings and isinstance(action, argparse._StoreAction)
        if replaces and (
            action in self._overridden or self._values.setdefault(action, value) != value
        ):
            self._overridden[action] = shlex.join([action.option_strings[0], *arg_strings])
        return value

    def warn_of_repeats(self) -> None:
        """Not an error, as scripts override a flag by giving it again."""
        for action, last in self._overridden.items():
            print(
                f"{self.prog}: warning: {'/'.join(action.option_strings)} is repeated with "
                f"different values, and only the last is used: {last}",
                file=sys.stderr,
            )

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def command_parser(name: str) -> tuple[ModuleType, _Parser]:
    module = import_module(f".{name}", __package__)
    # Abbreviations would become promises that a later flag could break.
    parser = _Parser(prog=f"deepnet {name}", description=module.__doc__, allow_abbrev=False)
    module.add_arguments(parser)
    return module, parser


def parse_command(
    words: list[str], *, warn: bool = False
) -> tuple[str, ModuleType, argparse.Namespace]:
    """The subcommand's name, module and arguments. A mistake in them ends the program.

    A command that is only being vetted needs no `warn`, as it will warn when it runs.
    """
    overview = _Parser(prog="deepnet", description="Tools for very deep Transformers in fairseq.")
    overview.add_argument("--version", action="version", version=version("deepnet-fairseq"))
    commands = overview.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = overview.parse_args(words[:1]).command
    module, parser = command_parser(name)
    if hasattr(module, "parse"):
        args = module.parse(parser, words[1:])
    else:
        args = parser.parse_args(words[1:])
    if warn:
        parser.warn_of_repeats()
    return name, module, args


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand, and return its exit status."""
    name, module, args = parse_command(list(sys.argv[1:] if argv is None else argv), warn=True)
    logging.basicConfig(format="%(message)s", level=logging.WARNING, stream=sys.stderr, force=True)
    for package in _REPORTING.split():
        logging.getLogger(f"deepnet_fairseq.{package}").setLevel(logging.INFO)
    # As an exception, a scheduler's SIGTERM lets unfinished files be removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        if getattr(args, "user_dir", None):
            import_module("..models.user_code", __package__).load_user_dir(args.user_dir)
        status = module.run(args) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (DeepnetError, OSError) as error:
        print(f"deepnet {name}: error: {error}", file=sys.stderr)
        return getattr(module, "ERROR_STATUS", 1)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status
