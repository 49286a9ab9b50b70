"""Score detokenised translations with sacreBLEU's BLEU, chrF, chrF++ and TER."""

import argparse
from pathlib import Path

from ..inference.score import METRICS, PAPER_STYLES, Scoring, describe, score
from .options import add_encoding, columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "hypotheses",
        type=Path,
        nargs="+",
        help="the systems' files, or - for standard input; later ones are tested against the first",
    )
    add("--ref", type=Path, nargs="+", action="extend", required=True, help="reference files")
    add(
        "--metrics",
        "-m",
        nargs="+",
        action="extend",
        type=str.lower,
        choices=METRICS,
        help=f"default: {' '.join(Scoring.metrics)}",
    )
    add("--columns", type=columns, default=(), help="a table's references, by name or number")
    add("--hyp-columns", type=columns, default=(), help="likewise, a table's systems")
    add("--target-lang", "-t", help="chooses the tokeniser; default: judged from the references")
    add("--tokenize", choices=("13a", "intl", "zh", "char", "none"), help="overrides that choice")
    add("--lowercase", action="store_true", help="ignore case")
    add("--paper-bleu", choices=PAPER_STYLES, help="add a tokenised BLEU, as the papers report")
    add("--json", action="store_true", help="print JSON")
    add_encoding(parser)


def run(args: argparse.Namespace) -> None:
    how = Scoring(
        language=args.target_lang,
        tokenize=args.tokenize,
        lowercase=args.lowercase,
        paper_style=args.paper_bleu,
        encoding=args.encoding,
        metrics=args.metrics or Scoring.metrics,
        columns=args.columns,
        system_columns=args.hyp_columns,
    )
    print(describe(score(args.hypotheses, args.ref, how), args.json))
