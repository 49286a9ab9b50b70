"""Convert a checkpoint of fairseq, torchscale or the DLCL authors' fork into one of ours."""

import argparse
import shlex
from pathlib import Path

from ..checkpoints.importing.convert import import_checkpoint
from ..errors import ConfigError
from .options import add_output, add_user_dir


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument(
        "--data", type=Path, required=True, help="the folder with the model's dictionaries"
    )
    for side in ("source", "target"):
        parser.add_argument(
            f"-{side[0]}", f"--{side}-lang", help="default: the checkpoint's, or the folder's"
        )
    add_output(parser, "the checkpoint to write")
    add_user_dir(parser)


def run(args: argparse.Namespace) -> None:
    if bool(args.source_lang) != bool(args.target_lang):
        raise ConfigError("give both --source-lang and --target-lang, or neither")
    direction = (args.source_lang, args.target_lang) if args.source_lang else None
    result = import_checkpoint(args.checkpoint, args.data, args.out, direction)
    account = result.account
    total = account.mapped + sum(account.dropped.values())
    print(f"{args.checkpoint} is from {result.project}, and its model has {total} tensors:")
    print(f"  {account.mapped} fill all {account.filled} of ours")
    for reason, count in account.dropped.items():
        print(f"  {count} are dropped: {reason}")
    print(f"wrote {args.out}; to train it further, give fairseq-train")
    start = ["--user-dir", "deepnet_fairseq", "--finetune-from-model", str(args.out)]
    print(f"  {shlex.join(start + result.flags)}")
