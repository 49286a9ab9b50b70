"""Translate raw text, with one output line for each input line or row."""

import argparse
import ast
import logging
import math
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..corpus.folder import DataFolder
from ..corpus.locations import STANDARD_INPUT, exists, missing
from ..corpus.reading.records import Request, Role
from ..corpus.workers import progress
from ..errors import ConfigError
from ..inference.engines import CTranslate2Engine, FairseqEngine
from ..inference.exported_model import ExportedModel
from ..inference.feeding import Shard, windows
from ..inference.search import Decoding, Engine
from ..inference.translate import Translation, Translator
from ..models.config import flag
from .options import add_encoding, add_length_cap, add_user_dir, column, language, positive

logger = logging.getLogger(__name__)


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
    add_user_dir(parser)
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
    add("--nbest", type=positive, metavar="N", help="print N rows for each: LINE, SCORE and TEXT")
    group = parser.add_argument_group("input")
    add = group.add_argument
    add(
        "--input",
        type=Path,
        default=STANDARD_INPUT,
        metavar="FILE",
        help="in any format that `deepnet prepare` reads; default: standard input",
    )
    add("--columns", type=column, default=(), help="a table's source, by name or number from 1")
    add("--num-shards", type=positive, metavar="N", help="cut the input into N runs of lines")
    add("--shard-id", type=int, metavar="K", help="translate only the one numbered K, from 0")
    add_encoding(group)
    add_length_cap(parser)
    title = "as in fairseq-generate; a CTranslate2 export refuses those that it lacks"
    add = parser.add_argument_group(title).add_argument
    for names, kind in _FAIRSEQ_OPTIONS.items():
        for name in names.split():
            add(flag(name), default=argparse.SUPPRESS, **kind)


def run(args: argparse.Namespace) -> None:
    shard = _shard(args)
    if (args.nbest or 1) > args.beam:
        raise ConfigError(f"--nbest {args.nbest} needs a --beam of at least that")
    if not exists(args.input):
        raise missing(args.input)
    engine, data = _open_engine(args)
    translator = Translator(engine, data, args.nbest or 1)
    request = Request((Role.SOURCE,), *engine.languages, args.columns, encoding=args.encoding)
    total = 0
    with progress("translating") as bar:
        bar.disable = args.input == STANDARD_INPUT and sys.stdin.isatty()
        for window in windows(args.input, request, shard, engine.draws_by_batch):
            results = translator.translate(window, bar.update)
            for (number, _), best in zip(window, results, strict=True):
                text = _nbest_rows(number, best) if args.nbest else f"{best[0].text}\n"
                sys.stdout.buffer.write(text.encode())
            sys.stdout.buffer.flush()
            total += len(window)
    if capped := translator.capped:
        logger.warning(
            f"{len(capped):,} of {total:,} translations reached the length cap, first line "
            f"{capped[0]}; if they are cut and not merely repeating, raise --max-len-b"
        )


def _shard(args: argparse.Namespace) -> Shard:
    count, index = args.num_shards or 1, args.shard_id
    if index is None and count > 1:
        raise ConfigError(f"--num-shards {count} needs a --shard-id from 0 to {count - 1}")
    if not 0 <= (index or 0) < count:
        raise ConfigError(f"--shard-id {index} must be at least 0, and below --num-shards")
    return Shard(index or 0, count)


def _nbest_rows(number: int, best: list[Translation]) -> str:
    """fairseq-generate prints its scores in base 2."""
    return "".join(f"{number}\t{score / math.log(2):.4f}\t{text}\n" for text, score in best)


def _open_engine(args: argparse.Namespace) -> tuple[Engine, DataFolder]:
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
    asked = args.source_lang, args.target_lang
    if folder:
        return CTranslate2Engine(data, asked, decoding), data
    return FairseqEngine(args.checkpoints, data, asked, decoding), data
