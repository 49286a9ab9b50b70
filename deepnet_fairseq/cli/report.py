"""Write one HTML page with the curves and layers of one or more runs."""

import argparse
from pathlib import Path

from ..diagnostics.report import page
from ..diagnostics.run_log import read_run, run_files
from ..errors import ConfigError
from ..files import require_other_file, write_text
from .options import add_figure_format, add_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", type=Path, nargs="+", metavar="RUN_DIR", help="a MODEL folder, or a --save-dir")
    add_output(parser, "the HTML file to write")
    add("--figures", type=Path, metavar="DIR", help="also save each figure in this folder")
    add_figure_format(parser, default=None)


def run(args: argparse.Namespace) -> None:
    if args.format and not args.figures:
        raise ConfigError("--format goes with --figures")
    figure_format = args.format or "png"
    inputs = [file for folder in args.runs for file in run_files(folder)]
    # A figure that is there already may be a link to an input.
    figures = args.figures.glob(f"*.{figure_format}") if args.figures else []
    for output in (args.out, *figures):
        require_other_file(inputs, output)
    runs = [read_run(folder) for folder in args.runs]
    write_text(args.out, page(runs, args.figures, figure_format))
    print(args.out)
