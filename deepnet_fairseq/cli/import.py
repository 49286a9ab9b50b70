"""Convert a model of Hugging Face, fairseq, torchscale or the DLCL authors' fork into ours."""

import argparse
import shlex
from pathlib import Path

from ..errors import ConfigError
from ..importing.convert import import_checkpoint
from ..importing.languages import Direction
from ..importing.writing import Imported
from ..inference.exported_model import require_transformers
from .options import add_output, add_user_dir, language_pairs, pair


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a checkpoint, or a Hugging Face folder")
    add(
        "--data",
        type=Path,
        required=True,
        help="the folder with a checkpoint's dictionaries, or the one to make from a tokeniser",
    )
    for side in ("source", "target"):
        add(f"-{side[0]}", f"--{side}-lang", help="default: the model's, or the data folder's")
    add(
        "--lang-pairs",
        type=language_pairs,
        metavar="EN-DE,DE-EN",
        help="several directions of a multilingual Hugging Face model",
    )
    add_output(parser, "the checkpoint to write")
    add_user_dir(parser)


def run(args: argparse.Namespace) -> None:
    if bool(args.source_lang) != bool(args.target_lang):
        raise ConfigError("give both --source-lang and --target-lang, or neither")
    direction = (args.source_lang, args.target_lang) if args.source_lang else None
    if not args.model.exists():
        raise ConfigError(
            f"there is no {args.model}; for a model of the Hugging Face Hub, first run "
            "`hf download NAME --local-dir FOLDER`"
        )
    if args.model.is_dir():
        result = _import_folder(args, direction)
    elif args.lang_pairs:
        raise ConfigError("--lang-pairs is for a Hugging Face folder; a checkpoint names its own")
    else:
        result = import_checkpoint(args.model, args.data, args.out, direction)
    print(*result.findings, sep="\n")
    print(f"wrote {args.out}; to train it further, give fairseq-train")
    start = ["--user-dir", "deepnet_fairseq", "--finetune-from-model", str(args.out)]
    print(f"  {shlex.join(start + result.flags)}")


def _import_folder(args: argparse.Namespace, direction: Direction | None) -> Imported:
    if direction and args.lang_pairs:
        raise ConfigError("give --source-lang and --target-lang, or --lang-pairs, and not both")
    try:
        directions = args.lang_pairs or ([pair("-".join(direction))] if direction else [])
    except argparse.ArgumentTypeError as error:
        raise ConfigError(str(error)) from None
    require_transformers()
    from ..importing.huggingface.convert import import_folder

    return import_folder(args.model, args.data, args.out, directions)
