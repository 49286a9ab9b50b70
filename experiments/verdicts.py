"""Print the manual's table of verdicts, after comparison.sh, calibration.sh and steady.sh."""

import json
import sys
from pathlib import Path

from tabulate import tabulate

from deepnet_fairseq.diagnostics import findings
from deepnet_fairseq.diagnostics.risk import reading
from deepnet_fairseq.diagnostics.run_log import read_run
from deepnet_fairseq.nn.schemes import SCHEMES

_STATISTICS = ("nll", "unigram_nll", "source_gain", "encoder_likeness", "encoder_spread")
# What `findings.mature_age` gives for these runs' warm-ups.
_MATURE_AGE = 500


def row(corpus: str, folder: Path, risk: str) -> list[str]:
    """The runs are judged afresh, so that a changed threshold shows without training again."""
    result, run = json.loads((folder / "result.json").read_bytes()), read_run(folder)
    gradients, warned = {}, []
    starts_at_zero = getattr(SCHEMES.get(result["method"]), "branches_start_at_zero", False)
    for entry in run.history:
        is_mature, faults = entry["update"] >= _MATURE_AGE, {}
        if entry["event"] == "layers":
            gradients = entry["gradients"]
            faults = findings.gradient_faults(gradients) if is_mature or not starts_at_zero else {}
        elif entry["event"] == "validation":
            measured = {name: entry[name] for name in _STATISTICS if name in entry}
            verdict = findings.judge(measured, is_mature, gradients)
            faults = verdict.faults
        if faults:
            warned.append(entry["update"])
    name = " ".join([corpus, result["method"], result["depth"], result["recipe"]])
    return [
        name.removesuffix(" default"),
        f"{folder.parent.name}, seed {result['seed']}",
        f"{result['bleu']:.1f}",
        f"{result['distinct_translations']:.0%}",
        risk,
        str(min(warned, default="")),
        verdict.state,
    ]


def main() -> None:
    """Print a Markdown row for each run that did not diverge, least varied output first."""
    out, risks, rows = Path(sys.argv[1] if sys.argv[1:] else "runs/experiments"), {}, []
    for path in out.glob("probes/*/probe.json"):
        runs = "calibration" if path.parent.name.startswith("tatoeba") else "comparison"
        for probe in json.loads(path.read_bytes())["probes"]:
            method = probe["arch"].removeprefix("transformer_")
            name = f"{method}.{probe['depth']}.{probe['recipe'] or 'default'}.1"
            risks[out / runs / name] = reading(probe)["risk"]
    for path in out.glob("*/*/result.json"):
        folder = path.parent
        corpus = "Tatoeba" if folder.parent.name == "calibration" else "Multi30k"
        if json.loads(path.read_bytes())["state"] != "diverged":
            rows.append(row(corpus, folder, risks.get(folder, "")))
    rows.sort(key=lambda cells: (int(cells[3][:-1]), cells[0]))
    headings = ["Run", "Of", "BLEU", "Distinct", "Probe's risk", "First warning", "Last verdict"]
    print(tabulate(rows, headings, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
