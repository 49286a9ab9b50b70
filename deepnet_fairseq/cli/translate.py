"""Translate raw text, with one output line for each input line or row."""

import argparse
import sys
from pathlib import Path

from ..corpus.locations import STANDARD_INPUT, exists, missing
from ..corpus.reading.records import ColumnRole, Request
from ..corpus.workers import progress
from ..errors import ConfigError
from ..inference.feeding import Shard, windows
from ..inference.pipeline import Translation
from ..inference.search import Decoding
from ..inference.translator import Translator
from .decoding_options import add_decoding, translator_options
from .options import add_encoding, column, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, help="the folder that a checkpoint was trained on")
    add_decoding(parser)
    add("--already-tokenized", action="store_true", help="read and write Moses-style tokens")
    add("--split-sentences", action="store_true", help="for lines that hold several sentences")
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


def run(args: argparse.Namespace) -> None:
    shard, nbest = _shard(args), args.nbest or 1
    Decoding(beam=args.beam).require_nbest(nbest)
    if not exists(args.input):
        raise missing(args.input)
    options = translator_options(args)
    options |= {name: getattr(args, name) for name in ("already_tokenized", "split_sentences")}
    # The pipeline takes numbered lines, so a shard samples and warns as the whole input would.
    pipeline = Translator(args.checkpoints, args.data, **options)._pipeline
    engine = pipeline.engine
    request = Request((ColumnRole.SOURCE,), *engine.languages, args.columns, encoding=args.encoding)
    with progress("translating") as bar:
        bar.disable = args.input == STANDARD_INPUT and sys.stdin.isatty()
        for window in windows(args.input, request, shard, engine.draws_by_batch):
            results = pipeline.translate(window, nbest, bar.update)
            for (number, _), best in zip(window, results, strict=True):
                text = _nbest_rows(number, best) if args.nbest else f"{best[0].text}\n"
                sys.stdout.buffer.write(text.encode())
            sys.stdout.buffer.flush()
    pipeline.end_input()


def _shard(args: argparse.Namespace) -> Shard:
    count, index = args.num_shards or 1, args.shard_id
    if index is None and count > 1:
        raise ConfigError(f"--num-shards {count} needs a --shard-id from 0 to {count - 1}")
    if not 0 <= (index or 0) < count:
        raise ConfigError(f"--shard-id {index} must be at least 0, and below --num-shards")
    return Shard(index or 0, count)


def _nbest_rows(number: int, best: list[Translation]) -> str:
    return "".join(f"{number}\t{score:.4f}\t{text}\n" for text, score in best)
