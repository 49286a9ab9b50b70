"""The study's design and report, on made-up losses."""

import subprocess
from pathlib import Path

import pytest

from deepnet_fairseq.training.flags import parse
from experiments.study import design, record, report, training
from experiments.study.design import METHODS, Run


def outcome(run):
    """Later methods and the higher rate are better, but `hyper` fails at that rate once deep."""
    fails = run.method == "hyper" and run.depth == 18 and run.rate == "1.2e-2"
    nll = 6 if fails else 4 - METHODS.index(run.method) / 100 - float(run.rate) - run.depth / 1000
    state = {"state": "failed", "first_warning": 400} if fails else {"state": "healthy"}
    return {"nll": nll, "bleu": 1 if fails else 25, **state}


def finished(path):
    done = {}
    while waiting := [run for run in design.known_runs(done) if run not in done]:
        record.add(path, waiting[0], outcome(waiting[0]))
        done = record.read(path)
    return done


def test_later_runs_follow_from_earlier_losses_and_the_report_shows_them(tmp_path):
    done = finished(tmp_path / "runs.csv")
    assert sum(run.depth == 6 for run in done) == 22
    deep = {run.method: run.rate for run in done if run.depth == 50}
    assert deep == dict.fromkeys(METHODS[-5:], "1.2e-2") | {"hyper": "4e-3"}
    assert {run.method for run in done if run.seed == 3} == {
        "gated_residual",
        "mhc",
        "hyper",
        "prenorm",
    }
    assert {run.method for run in done if run.addition or run.depth == 500} == {"gated_residual"}
    minutes = dict.fromkeys(report.drawn_runs(done), 1.0)
    text = report.tables(done, minutes)
    assert text.splitlines()[2].startswith("| `gated_residual` | 3.890 (25.0)")
    assert "; 6.000 (1.0)† at 1.2e-2" in text
    assert "1 of 52 runs failed.\n- hyper.18.1.2e-2.1\n\n0 of 52 runs were missed" in text
    report.draw(done, minutes, tmp_path / "study.png")
    assert (tmp_path / "study.png").stat().st_size > 10_000


def test_a_broken_run_stops_no_other_and_is_tried_again(tmp_path, monkeypatch):
    broken, path = {Run("keel", 18, "1.2e-2")}, tmp_path / "runs.csv"

    def train(out, run, device):
        if run in broken:
            raise subprocess.CalledProcessError(1, "deepnet")
        return outcome(run)

    monkeypatch.setattr(training, "_train", train)
    with pytest.raises(SystemExit, match="broke off: keel.18.1.2e-2.1$"):
        training.train_all(tmp_path, path, 3, "cpu")
    assert {run.method for run in record.read(path) if run.depth == 18} == {*METHODS} - {"keel"}
    broken.clear()
    training.train_all(tmp_path, path, 3, "cpu")
    assert record.read(path) == finished(tmp_path / "whole.csv")


def test_the_monitor_is_judged_by_bleu(tmp_path):
    rows = {"lns": (25, 300), "keel": (2, None), "ode": (25, None), "mhc": (24, None)}
    for method, (bleu, warning) in rows.items():
        row = {"nll": 3, "bleu": bleu, "state": "healthy", "first_warning": warning}
        record.add(tmp_path / "runs.csv", Run(method, 6, "4e-3"), row)
    errors = report.monitor_errors(record.read(tmp_path / "runs.csv"))
    assert [[run.method for run in runs] for runs in errors] == [["keel"], ["keel"], ["lns"]]


def test_the_published_record_holds_only_runs_of_the_design(data):
    published = record.read(Path(record.__file__).with_name("runs.csv"))
    assert published and published.keys() <= set(design.known_runs(published))
    flags = f"--arch transformer_mhc --max-tokens 9 {Run('mhc', 6, '', 1, 'muon+modern').flags}"
    assert parse(data, flags.split()).optimizer == "deepnet_muon"
