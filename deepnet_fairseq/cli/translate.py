"""Translate raw text from standard input, one output line for each input line."""

import argparse
import ast
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from fairseq import utils

from ..corpus.folder import DataFolder
from ..corpus.lines import decode_lines
from ..errors import ConfigError
from ..inference.engines import CTranslate2Engine, Decoding, Engine, FairseqEngine
from ..inference.exported_model import ExportedModel
from ..inference.translate import Translator
from ..models.config import flag
from .options import add_encoding, add_length_cap, language, positive

_WINDOW_LINES = 10_000


def _folder(text: str) -> str:
    if text != "deepnet_fairseq" and not Path(text).exists():
        raise argparse.ArgumentTypeError(f"there is no {text}")
    return text


def _dictionary(text: str) -> dict[str, Any]:
    try:
        return dict(ast.literal_eval(text))
    except (SyntaxError, TypeError, ValueError):
        raise argparse.ArgumentTypeError(f"{text} is not a Python dictionary") from None


_FAIRSEQ_OPTIONS: dict[str, dict[str, Any]] = {
    "unkpen temperature sampling_topp diverse_beam_strength diversity_rate": {"type": float},
    "min_len no_repeat_ngram_size sampling_topk diverse_beam_groups seed": {"type": int},
    "unnormalized match_source_len sampling retain_dropout fp16": {"action": "store_true"},
    "retain_dropout_modules": {"nargs": "+"},
    "model_overrides": {"type": _dictionary},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "checkpoints",
        type=Path,
        nargs="+",
        metavar="CHECKPOINT",
        help="several are an ensemble; or an exported CTranslate2 folder",
    )
    add("--data", type=Path, help="the folder that a checkpoint was trained on")
    add("--source-lang", "-s", type=language, help="for a multilingual model")
    add("--target-lang", "-t", type=language, help="for a multilingual model")
    add("--beam", type=positive, default=Decoding.beam, help="default: %(default)s")
    add(
        "--lenpen", type=float, default=Decoding.lenpen, help="length penalty; default: %(default)s"
    )
    add(
        "--batch-size",
        "--max-sentences",
        type=positive,
        default=Decoding.batch_size,
        help="default: %(default)s",
    )
    add("--max-tokens", type=positive, help="the most source tokens in a batch")
    add("--user-dir", type=_folder, help="the code of a method of your own")
    add(
        "--precision",
        choices=("float32", "bfloat16", "float16"),
        help="of the layers' matrices (default: a checkpoint's float32, or an export's own)",
    )
    add("--cpu", action="store_true", help="don't use a GPU")
    add(
        "--already-tokenized",
        dest="tokenized",
        action="store_true",
        help="read and write Moses-style tokens",
    )
    add_encoding(parser)
    add_length_cap(parser)
    add = parser.add_argument_group("as in fairseq-generate, for checkpoints only").add_argument
    for names, kind in _FAIRSEQ_OPTIONS.items():
        for name in names.split():
            add(flag(name), default=argparse.SUPPRESS, **kind)


def run(args: argparse.Namespace) -> None:
    folder = next(filter(Path.is_dir, args.checkpoints), None)
    if folder is not None:
        ExportedModel.open(folder)
        if args.data or len(args.checkpoints) > 1:
            raise ConfigError("an exported folder goes alone, without --data or an ensemble")
    elif not args.data:
        raise ConfigError("a checkpoint needs --data, the folder that it was trained on")
    data = DataFolder.open(folder or args.data)
    if args.tokenized and not data.model_type.needs_words:
        raise ConfigError("--already-tokenized goes with subword-nmt; SentencePiece takes raw text")
    own = {
        field.name: getattr(args, field.name) for field in fields(Decoding) if field.name in args
    }
    names = " ".join(_FAIRSEQ_OPTIONS).split()
    decoding = Decoding(**own, fairseq_options={n: getattr(args, n) for n in names if n in args})
    utils.import_user_module(args)
    asked = args.source_lang, args.target_lang
    engine: Engine = (
        CTranslate2Engine(data, asked, decoding)
        if folder
        else FairseqEngine(args.checkpoints, data, asked, decoding)
    )
    translator = Translator(engine, data, decoding)
    lines = decode_lines(sys.stdin.buffer, "standard input", args.encoding)
    for translation in translator.translate(lines, 1 if sys.stdin.isatty() else _WINDOW_LINES):
        sys.stdout.buffer.write(f"{translation}\n".encode())
        sys.stdout.buffer.flush()
