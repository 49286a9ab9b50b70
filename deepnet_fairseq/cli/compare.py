"""Train methods, depths, recipes and seeds under one budget. Other flags go to fairseq-train."""

import argparse
import itertools
import logging
from pathlib import Path

from ..corpus.folder import DataFolder
from ..errors import ConfigError
from ..files import write_text
from ..models.architectures import METHODS
from ..runs import results, summary
from ..runs.comparison import Comparison
from ..runs.results import Cell
from ..runs.terms import Terms
from . import options

logger = logging.getLogger(__name__)

parse = options.parse_with_fairseq_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="a folder from `deepnet prepare`")
    options.add_output(parser, "the folder of the runs, which may hold others")
    add("--methods", nargs="+", required=True, help="each is the end of an --arch transformer_*")
    add(
        "--depths",
        nargs="+",
        type=options.depth,
        required=True,
        metavar="N[-M]",
        help="N for both stacks, or the encoder's and the decoder's",
    )
    options.add_recipes(parser)
    add("--seeds", nargs="+", type=options.positive, default=[1], help="default: 1")
    add("--split", default="valid", help="what is translated and scored; default: %(default)s")
    add("--beam", type=options.positive, default=4, help="default: %(default)s")
    add("--lenpen", type=float, default=0.6, help="default: %(default)s")
    options.add_length_cap(parser)
    add("--jobs", type=options.positive, default=1, help="runs at a time; default: %(default)s")
    add(
        "--baseline",
        metavar="METHOD[.N-M[.RECIPE]]",
        help="default: the first method. The parts left out are each row's own",
    )
    add(
        "--table",
        choices=summary.SUFFIXES,
        help="print the means and tests in this format, in place of each run's BLEU",
    )
    options.add_figure_format(parser)


def run(args: argparse.Namespace) -> None:
    recipes = options.named_recipes(args) or {results.DEFAULT_RECIPE: []}
    decoding = ["--beam", str(args.beam), "--lenpen", str(args.lenpen)]
    decoding += ["--cpu"] if "--cpu" in args.fairseq_flags else []
    caps = {"--max-len-a": args.max_len_a, "--max-len-b": args.max_len_b}
    cap = [word for flag, n in caps.items() if n is not None for word in (flag, str(n))]
    data = DataFolder.open(args.data)
    terms = Terms(data, args.split, args.fairseq_flags, recipes, decoding, cap)
    depths = [each if "-" in each else f"{each}-{each}" for each in args.depths]
    choices = dict.fromkeys(itertools.product(args.methods, depths, recipes, args.seeds))
    cells, baseline = [Cell(*choice) for choice in choices], args.baseline or args.methods[0]
    earlier = (Cell.of(result).name for result in results.read_results(args.out, []))
    if not any(name.startswith(f"{baseline}.") for name in (*(c.name for c in cells), *earlier)):
        raise ConfigError(
            f"--baseline {baseline} is not among the runs; give a method, or the start of a run's "
            f"name such as {cells[0].name.rpartition('.')[0]}"
        )
    Comparison(args.out, terms).run(cells, args.jobs)
    finished = results.read_results(args.out, list(METHODS))
    table = results.table(finished)
    write_text(args.out / "table.md", table)
    results.draw(finished, args.out / f"bleu_against_depth.{args.format}")
    (pair,) = data.manifest.pairs
    references = sorted((data.path / "raw").glob(f"{args.split}.{pair}.ref*"))
    rows = summary.summarize(args.out, finished, baseline, references, pair.split("-")[1])
    for style, suffix in summary.SUFFIXES.items():
        write_text(args.out / f"summary.{suffix}", summary.render(rows, style))
    logger.info(f"means over seeds and tests against {baseline} are in {args.out}/summary.*")
    print(summary.render(rows, args.table) if args.table else table, end="")
