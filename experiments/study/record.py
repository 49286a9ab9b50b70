"""The study's results, as a CSV file with one row for each finished run."""

import csv
import io
from pathlib import Path
from typing import Any

from deepnet_fairseq.files import write_text

from .design import Record, Run

COLUMNS = *Run._fields, "nll", "bleu", "chrf", "distinct", "state", "first_warning", "device"


def read(path: Path) -> Record:
    rows = csv.DictReader(path.read_text().splitlines()) if path.exists() else ()
    return {
        Run(row["method"], int(row["depth"]), row["rate"], int(row["seed"]), row["addition"]): row
        for row in rows
    }


def add(path: Path, run: Run, measured: dict[str, Any]) -> None:
    record, text = read(path) | {run: run._asdict() | measured}, io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(record[each] for each in sorted(record))
    write_text(path, text.getvalue())
