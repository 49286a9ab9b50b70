"""Measure the first updates of a training, and read its risk. Other flags go to fairseq-train."""

import argparse
import logging
from pathlib import Path

from ..diagnostics import plots
from ..diagnostics.journal import compact
from ..diagnostics.probe import probe, variants
from ..diagnostics.probe_figures import figures
from ..diagnostics.risk import reading
from ..files import write_json
from . import options

logger = logging.getLogger(__name__)

parse = options.parse_with_fairseq_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="as for fairseq-train")
    options.add_output(parser, "the folder for probe.json and the figures")
    add("--updates", type=options.positive, default=30, help="default: %(default)s")
    add("--archs", nargs="+", default=[], metavar="ARCH", help="compare these, in place of --arch")
    add(
        "--depths", nargs="+", type=options.depth, default=[], metavar="N[-M]", help="compare these"
    )
    options.add_recipes(parser)
    options.add_figure_format(parser)


def run(args: argparse.Namespace) -> None:
    recipes = options.named_recipes(args)
    chosen = variants(args.data, args.fairseq_flags, args.archs, args.depths, recipes)
    results = []
    for number, variant in enumerate(chosen, 1):
        logger.info(f"probing {number} of {len(chosen)}")
        result = probe(variant, args.updates)
        results.append(result | reading(result))
        write_json(args.out / "probe.json", {"probes": compact(results)}, indent=None)
    for name, figure in figures(results):
        plots.save(figure, args.out / f"{name}.{args.format}")
    for result in results:
        worker = "GPU" if result["device"] == "cuda" else "CPU process"
        print(
            f"{result['name']}: {result['risk']} risk\n"
            f"  {result['parameters']:,} parameters; training needs about "
            f"{result['peak_gb']:.1f} GB on each {worker}"
        )
        for line in (*result["reasons"], *result["advice"]):
            print(f"  {line}")
