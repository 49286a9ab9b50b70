"""Train the study's missing runs, time its models, and write its tables and its figure."""

import argparse
from pathlib import Path

import torch

from deepnet_fairseq.cli.options import positive
from deepnet_fairseq.files import write_text

from . import record, report
from .design import STUDY
from .timing import training_minutes
from .training import DEVICES, train_all


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.study", description=__doc__)
    add = parser.add_argument
    add("out", type=Path, help="the folder in which study.sh has prepared the corpora")
    add("--record", type=Path, required=True, help="the CSV file of the finished runs")
    add("--jobs", type=positive, default=1, help="runs at a time, each on one thread")
    add("--device", choices=DEVICES, default="cpu", help="where the runs train")
    add("--no-training", action="store_true", help="report on the runs that are finished")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: torch sees no GPU")
    (folder := args.out / "study").mkdir(exist_ok=True)
    if not args.no_training:
        train_all(args.out, args.record, args.jobs, args.device)
    if not (done := record.read(args.record)):
        parser.error(f"{args.record} has no finished run")
    minutes = training_minutes(args.out / STUDY.data, report.drawn_runs(done))
    report.draw(done, minutes, folder / "study.png")
    write_text(folder / "study.md", text := report.tables(done, minutes))
    print(text, end="")


if __name__ == "__main__":
    main()
