import json
import shutil
import subprocess
import sys
import time

import pytest
from support.commands import load, processes_naming, refusal, run, words
from support.in_process import call, refused
from support.own_data import contents

from deepnet_fairseq.runs import results

FLAGS = """--encoder-embed-dim 16 --encoder-ffn-embed-dim 24 --optimizer adam --lr 1e-2
    --max-tokens 200 --max-update 4 --num-workers 0 --cpu --beam 1 --max-len-b 3"""


def rows(table):
    lines = table.splitlines()[:3:2]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def test_a_grid_survives_a_divergence_and_resumes(data, tmp_path):
    def compare(*flags):
        return (
            "deepnet compare",
            data,
            "--out",
            tmp_path,
            FLAGS,
            "--methods dlcl --depths 2-1",
            *flags,
        )

    recipes = "--recipes default= 'wild=--lr 1e30'"
    first = run(*compare(recipes, "--jobs 2"))
    run_folder = tmp_path / "dlcl.2-1.default.1"
    result = json.loads((run_folder / "result.json").read_text())
    assert first.stdout == (tmp_path / "table.md").read_text()
    assert rows(first.stdout) == [
        ["BLEU", "2-1", "2-1 wild"],
        ["dlcl", f"{result['bleu']:.1f}", "diverged"],
    ]
    assert (tmp_path / "bleu_against_depth.png").exists()

    # As if killed while it translated.
    (run_folder / "result.json").unlink()
    again = run(*compare(recipes))
    assert "1 of 2 runs are finished already" in again.stderr and again.stdout == first.stdout
    state = load(run_folder / "checkpoints/checkpoint_last.pt")
    assert state["optimizer_history"][-1]["num_updates"] == result["update"] == 4
    assert "differ in their fairseq-train flags" in refusal(*compare("--max-update 5"))
    assert "differ in their recipe wild" in refusal(*compare("--recipes 'wild=--lr 1'"))
    broken = refusal(*compare("--recipes 'odd=--encoder-attention-heads 3'"))
    assert "odd.1/train.log" in broken and "does not divide" in broken


def test_a_comparison_keeps_a_second_one_out_and_its_runs_die_with_it(data, tmp_path):
    flags = data, "--out", tmp_path, FLAGS, "--methods deepnorm --depths 1 --max-update 99999"
    command = [sys.executable, *words(["-m deepnet_fairseq compare", *flags])]
    cell = tmp_path / "deepnorm.1-1.default.1"
    with subprocess.Popen(command) as first:
        try:
            while not ((cell / "train.log").exists() and (cell / "train.log").stat().st_size):
                assert first.poll() is None
                time.sleep(0.1)
            assert "still uses" in refusal("deepnet compare", *flags)
            assert processes_naming(cell / "checkpoints")
        finally:
            first.kill()
    time.sleep(0.5)
    assert not processes_naming(cell / "checkpoints")


@pytest.mark.parametrize(
    ("gpus", "passes", "workers"), [(1, 4, 1), (3, 4, 2), (8, 4, 4), (8, 1, 1), (4, 6, 3)]
)
def test_an_update_is_the_same_on_any_number_of_gpus(
    gpus, passes, workers, data, tmp_path, monkeypatch
):
    (tmp_path / "fairseq-train").write_text('#!/bin/sh\necho "error: $*"\nexit 1\n')
    (tmp_path / "fairseq-train").chmod(0o755)
    env = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus)))}
    # A run takes the fairseq-train that lies beside its deepnet.
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "deepnet")])
    flags = f"{FLAGS.replace('--cpu', '')} --methods dlcl --depths 1 --update-freq {passes}"
    line = refused("deepnet compare", data, "--out grid", flags, cwd=tmp_path, env=env)
    assert f"--distributed-world-size {workers} --update-freq {passes // workers};" in line


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--methods deepnorm sandwich", "transformer_sandwich"),
        ("--seed 3", "--seed comes from"),
        ("--max-update 0", "give --max-update"),
        ("--recipes 'long=--max-update 9'", "changes the budget"),
        (
            "--recipes 'b=--max-sentences 1'",
            "changes the budget, which all runs share, in its --batch",
        ),
        ("--recipes 'c=--stop-time-hours 0.00001'", "in its --stop-time-hours"),
        ("--recipes 'd=--train-subset valid'", "in its --train-subset"),
        ("--recipes 'a=--dropout 0.3' 'a=--dropout 0'", "has two called a"),
        ("--recipes 'e=--max-target-positions 4'", "in its --max-target-positions"),
        ("--recipes fast", "is not NAME=FLAGS"),
        ("--split dev", "has no split dev"),
    ],
)
def test_a_mistake_is_named_before_any_run(flags, cause, data, tmp_path):
    command = ("deepnet compare", data, "--out", tmp_path, FLAGS, "--methods deepnorm --depths 1")
    assert cause in refused(*command, flags, cwd=tmp_path) and not list(tmp_path.iterdir())


def test_the_table_lists_seeds_sorts_depths_and_marks_failures():
    runs = [("18-18", "healthy", 20.04), ("18-18", "failed", 1.26), ("6-6", "healthy", 7)]
    found = [
        {"method": "deepnorm", "recipe": "default", "depth": depth, "state": state, "bleu": bleu}
        for depth, state, bleu in runs
    ]
    assert rows(results.table(found)) == [
        ["BLEU", "6-6", "18-18"],
        ["deepnorm", "7.0", "20.0 / 1.3†"],
    ]


def test_a_folder_holds_later_calls_to_what_its_runs_really_used(data, tmp_path):
    def compare(*flags, data=data):
        return "deepnet compare", data, "--out grid --methods prenorm --depths 1", FLAGS, *flags

    batch, grid = "--batch-size 8 --dropout 0", tmp_path / "grid"
    table = run(*compare(batch), cwd=tmp_path).stdout
    summary = (grid / "summary.md").read_text()
    shutil.copytree(grid / "prenorm.1-1.default.1", grid / "prenorm.1-1.default.1.bak")
    respelt = "--dropout=0.0 --max-sentences 8 --recipes 'default=--max-update 4'"
    assert call(*compare(respelt), cwd=tmp_path).stdout == table
    assert (grid / "summary.md").read_text() == summary

    idle = "--recipes default= 'warm=--max-source-positions 99 --restore-file none'"
    assert (
        "warm starts from a checkpoint"
        in run(*compare(batch, idle, "--out more"), cwd=tmp_path).stderr
    )

    (grid / "prenorm.1-1.default.1.bak").rename(grid / "prenorm.1-1.default.2")
    other, before = shutil.copytree(data, tmp_path / "other"), contents(grid)
    sentences = other / "train.en-de.de.bin"
    sentences.write_bytes(sentences.read_bytes()[::-1])
    assert "a copy of another run" in refused(*compare(batch, "--seeds 2"), cwd=tmp_path)
    assert "in their data from" in refused(*compare(batch, "--seeds 3", data=other), cwd=tmp_path)
    assert contents(grid) == before
    sentences.unlink()
    assert call(*compare(batch, data=other), cwd=tmp_path).stdout == table

    # As an earlier release may have left the folder.
    settings = json.loads((grid / "settings.json").read_text())
    del settings["files"]
    (grid / "settings.json").write_text(json.dumps(settings))
    assert "no record of its runs' sentences" in call(*compare(batch), cwd=tmp_path).stderr
    (grid / "settings.json").write_text(json.dumps(settings | {"recipe default": "--batch-size 1"}))
    assert "move its runs out" in refused(*compare(batch, "--recipes new="), cwd=tmp_path)
    for cut in (json.dumps(settings)[:50], "[1]"):
        (grid / "settings.json").write_text(cut)
        assert "settings.json is damaged" in refused(*compare(batch), cwd=tmp_path)


def test_a_run_that_a_time_limit_stopped_is_no_result(data, tmp_path):
    flags = "--methods prenorm --depths 1 --seeds 1 2 --max-update 2 --stop-time-hours 1e-9"
    command = "deepnet compare", data, "--out", tmp_path, FLAGS, flags
    assert "at update 1, before its length" in refusal(*command)
    result = tmp_path / "prenorm.1-1.default.1/result.json"
    assert not result.exists()
    # As an earlier release left it.
    for seed, state in ((1, "young"), (2, "diverged")):
        cell = results.Cell("prenorm", "1-1", "default", seed)
        (tmp_path / cell.name / "result.json").write_text(json.dumps(vars(cell) | {"state": state}))
        assert (tmp_path / cell.name / "checkpoints/checkpoint_last.pt").exists()
        (tmp_path / cell.name / "train.done").write_text("2\n0\n")
    again = run(*command)
    assert again.stderr.count("so it is not finished") == 1 and "diverged" in again.stdout
    assert json.loads(result.read_text())["update"] == 2
