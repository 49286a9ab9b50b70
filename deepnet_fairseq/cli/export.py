"""Write a model that needs no plugin: for stock fairseq, CTranslate2 or Hugging Face."""

import argparse
import logging
from pathlib import Path

from ..checkpoints.opening import input_files
from ..diagnostics import journal
from ..diagnostics.check import failures
from ..errors import ConfigError
from ..export.exporter import Exporter
from ..files import require_other_file
from .options import add_output, add_user_dir

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, help="a model of ours")
    add("--data", type=Path, required=True, help="the folder that the model was trained on")
    add("--format", choices=("fairseq", "ctranslate2", "huggingface"), required=True)
    add_output(parser, "the file or the folder to write")
    add("--quantization", choices=("int8", "int16", "float16", "bfloat16"), help="for ctranslate2")
    add("--split", default="valid", help="the sentences to check on; default: %(default)s")
    add_user_dir(parser)


def run(args: argparse.Namespace) -> None:
    if args.quantization and args.format != "ctranslate2":
        raise ConfigError("--quantization goes with --format ctranslate2")
    inputs = [*input_files(args.checkpoint, args.data), journal.beside(args.checkpoint)]
    require_other_file(inputs, args.out)
    exporter = Exporter(args.checkpoint, args.data, args.split)
    for failure in failures(exporter.saved, exporter.model, exporter.sample):
        logger.warning(f"warning: {failure}")
    if args.format == "fairseq":
        findings = [str(exporter.to_fairseq(args.out))]
    elif args.format == "ctranslate2":
        findings = [str(exporter.to_ctranslate2(args.out, args.quantization))]
    else:
        findings = exporter.to_huggingface(args.out)
    for finding in findings:
        logger.info(f"checked {finding}")
    print(args.out)
