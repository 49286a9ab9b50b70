"""List a run's newest whole checkpoints, or repair the folder after a kill."""

import argparse
from pathlib import Path

from ..checkpoints import run_folder
from ..errors import ConfigError
from .options import positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="fairseq-train's --save-dir")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument(
        "--newest", type=positive, metavar="N", help="print up to N paths, newest first"
    )
    action.add_argument(
        "--updates", action="store_true", help="print the newest one's update count"
    )
    action.add_argument(
        "--repair",
        action="store_true",
        help="restore the last and best checkpoints, and rename damaged ones to *.damaged",
    )
    parser.add_argument(
        "--delete-older", action="store_true", help="with --newest, delete other numbered ones"
    )


def run(args: argparse.Namespace) -> None:
    if args.newest:
        for path in run_folder.newest(args.folder, args.newest, args.delete_older):
            print(path)
    elif args.delete_older:
        raise ConfigError("--delete-older goes with --newest")
    elif args.updates:
        print(run_folder.progress_of(args.folder).updates)
    else:
        run_folder.repair(args.folder)
