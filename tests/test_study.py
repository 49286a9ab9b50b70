"""The study's design and report, on made-up losses, and its runs at a toy size."""

import subprocess
from pathlib import Path

import pytest
from support.commands import warm_path

from experiments.study import design, record, report, timing, training
from experiments.study.__main__ import main
from experiments.study.design import METHODS, Run


def outcome(run):
    """Later methods and the higher rate are better, but `hyper` fails at that rate once deep.

    `mhc` alone gains much from 50-50, and later seeds are worse.
    """
    fails = run.method == "hyper" and run.depth == 50 and run.rate == "1.2e-2"
    nll = 6 if fails else 4 - METHODS.index(run.method) / 100 - float(run.rate) - run.depth / 1000
    nll += (run.seed - 1) / 10 - (run[:2] == ("mhc", 50)) / 2
    state = {"state": "failed", "first_warning": 400} if fails else {"state": "healthy"}
    return {"nll": nll, "bleu": 1 if fails else 25, "device": "cuda" if fails else "cpu", **state}


def finished(path):
    done = {}
    while waiting := [run for run in design.known_runs(done) if run not in done]:
        record.add(path, waiting[0], outcome(waiting[0]))
        done = record.read(path)
    return done


def test_later_runs_follow_from_earlier_losses_and_the_report_shows_them(tmp_path):
    done = finished(tmp_path / "runs.csv")
    first = [run for run in done if run.seed == 1 and not run.addition and run.rate != "2e-3"]
    assert [sum(run.depth == depth for run in first) for depth in (6, 18)] == [22, 22]
    deep = {(run.method, run.rate) for run in done if run.depth == 50}
    assert deep == {(method, "1.2e-2") for method in METHODS[-5:]} | {("hyper", "4e-3")}
    assert {run.method for run in done if run.seed == 3} == {*METHODS[-3:], "prenorm"}
    added = {(run.method, run.addition) for run in done if run.addition}
    assert added == {("prenorm", name) for name in design.ADDITIONS} | {
        ("gated_residual", "muon+modern")
    }
    assert [run.method for run in done if run.depth == 500] == ["mhc"]
    minutes = dict.fromkeys(report.drawn_runs(done), 1.0)
    text = report.tables(done, minutes)
    assert text.splitlines()[2].startswith("| `gated_residual` | 3.890 (25.0)")
    assert "| 3.870 (25.0), 3.970 (25.0), 4.070 (25.0) |" in text
    assert "; 6.000 (1.0)†‡ at 1.2e-2" in text and "mhc.500.3e-3.1 with --steady" in text
    assert "| prenorm.18.2e-3.1 " in text
    assert "1 of 65 runs failed.\n- hyper.50.1.2e-2.1, first warning: 400\n\n0 of 65" in text
    report.draw(done, minutes, tmp_path / "study.png")
    assert (tmp_path / "study.png").stat().st_size > 10_000


def test_methods_that_tie_for_the_last_place_all_go_on():
    losses = dict.fromkeys(METHODS, 9) | {"keel": 1, "lns": 2, "ode": 3, "dlcl": 3}
    losses |= {"hyper": 4, "mhc": 4}
    done = {Run(m, 18, rate): {"nll": nll} for m, nll in losses.items() for rate in design.RATES}
    runs = list(design.known_runs(done))
    leaders = {"keel", "lns", "ode", "dlcl"}
    assert {run.method for run in runs if run.seed == 3} == leaders | {"prenorm"}
    assert {run.method for run in runs if run.depth == 50} == leaders | {"hyper", "mhc"}


def test_a_broken_run_stops_no_other_and_is_tried_again(tmp_path, monkeypatch):
    broken, path = {Run("keel", 18, "1.2e-2")}, tmp_path / "runs.csv"

    def train(out, run, device):
        if run in broken:
            raise subprocess.CalledProcessError(1, "deepnet")
        return outcome(run)

    monkeypatch.setattr(training, "_train", train)
    with pytest.raises(SystemExit, match="broke off: keel.18.1.2e-2.1$"):
        training.train_all(tmp_path, path, 3, "cpu")
    middle = {Run(method, 18, rate) for method in METHODS for rate in design.RATES}
    assert middle - record.read(path).keys() == broken
    broken.clear()
    training.train_all(tmp_path, path, 3, "cpu")
    assert record.read(path) == finished(tmp_path / "whole.csv")


def test_the_monitor_is_judged_by_bleu(tmp_path):
    rows = {"lns": (25, 300), "keel": (None, None), "hyper": (2, 2800), "periln": (2, 400)}
    rows |= dict.fromkeys(("ode", "mhc", "dlcl"), (25, None))
    for method, (bleu, warning) in rows.items():
        row = {"nll": 3, "bleu": bleu, "state": "healthy", "first_warning": warning}
        record.add(tmp_path / "runs.csv", Run(method, 6, "4e-3"), row)
    errors = report.monitor_errors(record.read(tmp_path / "runs.csv"))
    failed, missed, false_alarms = ([run.method for run in runs] for runs in errors)
    assert (failed, missed) == (["hyper", "keel", "periln"], ["hyper", "keel"])
    assert false_alarms == ["lns"]


def test_the_published_record_holds_exactly_the_runs_of_the_design():
    published = record.read(Path(record.__file__).with_name("runs.csv"))
    assert published.keys() == set(design.known_runs(published))


@pytest.mark.parametrize("budget", [design.STUDY, Run("", design.DEEPEST, "").budget])
def test_a_run_trains_with_each_budgets_flags(budget, data, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", warm_path())
    toy = budget._replace(data=data, updates=2, flags=f"{budget.flags} --max-len-b 2")
    monkeypatch.setattr(Run, "budget", toy)
    row = training._train(tmp_path, Run("lns", 1, "4e-3", addition="muon+modern"), "cpu")
    assert row["nll"] > 0 and row["bleu"] >= 0 and row["state"] == "young"


def test_the_models_are_timed(data, monkeypatch):
    monkeypatch.setattr(timing, "_ROUNDS", 1)
    runs = [Run("deepnorm", 1, ""), Run("lns", 1, "", addition="muon")]
    minutes = timing.training_minutes(data, runs)
    assert list(minutes) == runs and min(minutes.values()) > 0


def test_a_mistyped_record_starts_no_training(tmp_path, monkeypatch):
    monkeypatch.setenv("RECORD", str(tmp_path / "run.csv"))
    command = [Path(record.__file__).parents[1] / "study.sh", tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    assert result.returncode == 1 and "run.csv is not a file" in result.stderr
    assert not any(tmp_path.iterdir())


def test_a_gpu_that_is_not_there_is_refused(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["study", "out", "--device", "cuda", "--record", "runs.csv"])
    with pytest.raises(SystemExit):
        main()
    assert "torch sees no GPU" in capsys.readouterr().err
