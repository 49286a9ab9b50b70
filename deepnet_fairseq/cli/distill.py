"""Write a data folder whose training targets are a teacher's translations. Rerun it to resume."""

import argparse
from pathlib import Path

from ..corpus.folder import DataFolder
from ..inference.distilling import distill
from ..inference.locating import is_export
from ..inference.translator import Translator
from .decoding_options import add_decoding, translator_options
from .options import add_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, required=True, help="the data, in the teacher's vocabulary"
    )
    add_output(parser, "the data folder to write")
    parser.add_argument(
        "--keep-references", action="store_true", help="add the new pairs to the original ones"
    )
    add_decoding(parser)


def run(args: argparse.Namespace) -> None:
    data = DataFolder.open(args.data)
    own_data = None if is_export(args.checkpoints[0]) else args.data
    teacher = Translator(args.checkpoints, own_data, **translator_options(args))
    distill(teacher._pipeline, data, args.out, args.keep_references)
    print(args.out)
