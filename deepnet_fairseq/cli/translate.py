"""Translate raw text, with one output line for each input line or row."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..corpus.lines import read_lines
from ..corpus.locations import STANDARD_INPUT, exists, missing
from ..corpus.reading.reader import Reader
from ..corpus.reading.records import ColumnRole, Request
from ..corpus.workers import progress
from ..errors import ConfigError, DataError
from ..inference.feeding import Line, Shard, windows, windows_beside
from ..inference.pipeline import Pipeline, Progress, Translation
from ..inference.search import FAIRSEQ_OPTIONS, Decoding
from ..inference.translator import Translator
from ..models.config import flag
from .decoding_options import add_decoding, translator_options
from .options import add_encoding, column, positive

_OF_SCORING = "unnormalized", "fp16", "model_overrides"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, help="the folder that a checkpoint was trained on")
    add_decoding(parser)
    add("--already-tokenized", action="store_true", help="read and write Moses-style tokens")
    add("--split-sentences", action="store_true", help="for lines that hold several sentences")
    add("--nbest", type=positive, metavar="N", help="print N rows for each: LINE, SCORE and TEXT")
    add(
        "--constraints",
        type=Path,
        metavar="FILE",
        help="for each line, the words or phrases that its translation must have, between TABs",
    )
    add(
        "--score-reference",
        type=Path,
        metavar="FILE",
        help="print the score of each line's translation in FILE, and translate nothing",
    )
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
    add("--reference-column", type=column, default=(), help="the same for --score-reference")
    add("--num-shards", type=positive, metavar="N", help="cut the input into N runs of lines")
    add("--shard-id", type=int, metavar="K", help="translate only the one numbered K, from 0")
    add_encoding(group)


def run(args: argparse.Namespace) -> None:
    shard = _shard(args)
    Decoding(beam=args.beam).require_nbest(args.nbest or 1)
    _vet_files(args)
    options = translator_options(args)
    options |= {name: getattr(args, name) for name in ("already_tokenized", "split_sentences")}
    if args.score_reference:
        _refuse_search_options(args)
    elif args.reference_column:
        raise ConfigError("--reference-column needs --score-reference")
    # The pipeline takes numbered lines, so a shard samples and warns as the whole input would.
    pipeline = Translator(args.checkpoints, args.data, **options)._pipeline
    languages = pipeline.engine.languages
    request = Request((ColumnRole.SOURCE,), *languages, args.columns, encoding=args.encoding)
    with progress("scoring" if args.score_reference else "translating") as bar:
        bar.disable = args.input == STANDARD_INPUT and sys.stdin.isatty()
        work = _scores if args.score_reference else _translations
        for text in work(pipeline, args, request, shard, bar.update):
            sys.stdout.buffer.write(text.encode())
            sys.stdout.buffer.flush()
    pipeline.end_input()


def _translations(
    pipeline: Pipeline, args: argparse.Namespace, request: Request, shard: Shard, tick: Progress
) -> Iterator[str]:
    """The output of each window."""
    constraints = {}
    if args.constraints:
        texts = list(read_lines(args.constraints, args.encoding))
        constraints = {n: pipeline.phrase_ids(t.split("\t"), n) for n, t in enumerate(texts, 1)}
        rows = windows_beside(args.input, request, shard, args.constraints, texts)
        found: Iterator[list[Line]] = ([row[:2] for row in window] for window in rows)
    else:
        found = windows(args.input, request, shard, pipeline.engine.draws_by_batch)
    for window in found:
        results = pipeline.translate(window, args.nbest or 1, tick, constraints)
        yield "".join(
            _nbest_rows(number, best) if args.nbest else f"{best[0].text}\n"
            for (number, _), best in zip(window, results, strict=True)
        )


def _scores(
    pipeline: Pipeline, args: argparse.Namespace, request: Request, shard: Shard, tick: Progress
) -> Iterator[str]:
    path, columns = args.score_reference, args.reference_column
    of_targets = replace(
        request, roles=(ColumnRole.REFERENCE,), columns=columns, flag="--reference-column"
    )
    rows = list(filter(None, Reader(path, of_targets).rows()))
    if any(len(row) > 1 for row in rows):
        raise DataError(f"{path} has several translations of a line; give --reference-column")
    for window in windows_beside(args.input, request, shard, path, [row[0] for row in rows]):
        yield "".join(f"{score:.4f}\n" for score in pipeline.score(window, tick))


def _vet_files(args: argparse.Namespace) -> None:
    files = list(filter(None, (args.input, args.constraints, args.score_reference)))
    if files.count(STANDARD_INPUT) > 1:
        raise ConfigError("only one file can be standard input; give the sources with --input")
    for file in files:
        if not exists(file):
            raise missing(file)


def _refuse_search_options(args: argparse.Namespace) -> None:
    usual: dict[str, object] = dict.fromkeys(("nbest", "constraints", "max_len_a", "max_len_b"))
    usual |= {"split_sentences": False, "beam": Decoding.beam}
    given = [name for name, value in usual.items() if getattr(args, name) != value]
    given += [name for name in FAIRSEQ_OPTIONS if name in args and name not in _OF_SCORING]
    if given:
        raise ConfigError(f"--score-reference runs no search, so it takes no {flag(given[0])}")


def _shard(args: argparse.Namespace) -> Shard:
    count, index = args.num_shards or 1, args.shard_id
    if index is None and count > 1:
        raise ConfigError(f"--num-shards {count} needs a --shard-id from 0 to {count - 1}")
    if not 0 <= (index or 0) < count:
        raise ConfigError(f"--shard-id {index} must be at least 0, and below --num-shards")
    return Shard(index or 0, count)


def _nbest_rows(number: int, best: list[Translation]) -> str:
    return "".join(f"{number}\t{score:.4f}\t{text}\n" for text, score in best)
