"""Print the verdicts of docs/diagnostics.md, after comparison.sh and calibration.sh."""

import json
import sys
from pathlib import Path

from deepnet_fairseq.diagnostics.risk import reading
from deepnet_fairseq.diagnostics.run_log import read_run
from deepnet_fairseq.monitoring import findings

_VITALS = ("nll", "unigram_nll", "source_gain", "encoder_likeness")
# With these runs' warm-ups.
_MATURE_AGE = 500


def row(corpus: str, folder: Path, risk: str) -> list[str]:
    """The runs are judged afresh, so that a changed threshold shows without training again."""
    result, run = json.loads((folder / "result.json").read_bytes()), read_run(folder)
    verdicts = [
        (e["update"], findings.judge({n: e[n] for n in _VITALS}, e["update"] >= _MATURE_AGE))
        for e in run.history
        if e["event"] == "validation"
    ]
    warned = [update for update, verdict in verdicts if verdict.faults]
    summaries = zip(*run.series("layers", "gradients"), strict=True)
    warned += [update for update, gradients in summaries if findings.gradient_faults(gradients)]
    name = " ".join([corpus, result["method"], result["depth"], result["recipe"]])
    return [
        name.removesuffix(" default"),
        f"{result['bleu']:.1f}",
        f"{result['distinct_translations']:.0%}",
        risk,
        str(min(warned, default="")),
        verdicts[-1][1].state,
    ]


def main() -> None:
    out, rows = Path(sys.argv[1] if sys.argv[1:] else "runs/experiments"), []
    for path in out.glob("probes/*/probe.json"):
        is_tatoeba = path.parent.name.startswith("tatoeba")
        corpus, runs = ("Tatoeba", "calibration") if is_tatoeba else ("Multi30k", "comparison")
        for probe in json.loads(path.read_bytes())["probes"]:
            method = probe["arch"].removeprefix("transformer_")
            name = f"{method}.{probe['depth']}.{probe['recipe'] or 'default'}.1"
            rows.append(row(corpus, out / runs / name, reading(probe)["risk"]))
    print("| Run | BLEU | Distinct | Probe's risk | First warning | Last verdict |")
    print("|---" * 6 + "|")
    for cells in sorted(rows, key=lambda cells: (int(cells[2][:-1]), cells[0])):
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
