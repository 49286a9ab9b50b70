"""How fast trained models translate one text, each against the first."""

import argparse
from collections.abc import Callable
from pathlib import Path

from tabulate import tabulate

from deepnet_fairseq import Translator

from .timing import Timings, summary


def contender(translator: Translator, sentences: list[str]) -> Callable[[int], int]:
    """From raw text to raw text, with the model loaded."""
    return lambda _: len(translator.translate(sentences))


def main() -> None:
    """Print a row for each model."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.students", description=__doc__)
    parser.add_argument("models", nargs="+", help="recipes' MODEL folders, or exports")
    parser.add_argument("--input", type=Path, required=True, help="one sentence on each line")
    parser.add_argument("--beam", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    sentences = args.input.read_text(encoding="utf-8").splitlines()
    contenders = {m: contender(Translator(m, beam=args.beam), sentences) for m in args.models}
    timings = Timings(contenders, args.rounds)
    table = [["Model", "Sentences a second", "Against the first"]]
    for model in args.models:
        ratios = timings.time_ratios(args.models[0], model)
        table.append([model, summary(timings.rates(model), 1), summary(ratios)])
    print(tabulate(table, "firstrow", "github", disable_numparse=True))


if __name__ == "__main__":
    main()
