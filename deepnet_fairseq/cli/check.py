"""Judge a checkpoint. Exits 1 for a failed model, 0 for a healthy or young one, 2 on an error."""

import argparse
import json
from pathlib import Path

from ..diagnostics.check import check
from ..diagnostics.journal import compact
from .options import add_user_dir

ERROR_STATUS = 2

_LINES = {
    "nll": "loss              {:.2f} bits a token",
    "unigram_nll": "unigram level     {:.2f} bits a token",
    "source_gain": "source gain       {:.3f} bits a token",
    "encoder_likeness": "encoder likeness  {:.3f}",
    "encoder_spread": "encoder spread    {:.3f}",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, help="a model of ours")
    add("--data", type=Path, required=True, help="the folder that the model was trained on")
    add("--split", default="valid", help="default: %(default)s")
    add("--json", action="store_true", help="print the measurements and the verdict as JSON")
    add("--cpu", action="store_true", help="don't use a GPU")
    add_user_dir(parser)


def run(args: argparse.Namespace) -> int:
    checkup = check(args.checkpoint, args.data, args.split, args.cpu)
    verdict = checkup.verdict
    if args.json:
        print(json.dumps(compact({"updates": checkup.updates} | checkup.measured | vars(verdict))))
        return int(verdict.state == "failed")
    print(f"updates           {checkup.updates}")
    for name, value in checkup.measured.items():
        print(_LINES[name].format(value))
    for kind, why in verdict.faults.items():
        print(f"failed: {kind}: {why}")
    if verdict.state == "failed":
        print(f"remedy: {checkup.remedy}")
    elif verdict.state == "young":
        print(f"too young to judge: check again at update {checkup.mature_age}")
    elif verdict.state == "healthy":
        print(
            "healthy" + ("" if checkup.measured else " as far as checked: its weights are finite")
        )
    return int(verdict.state == "failed")
