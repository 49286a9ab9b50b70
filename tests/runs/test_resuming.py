"""Reruns, kills and several nodes."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import torch
from support.commands import (
    ENVIRONMENT,
    ROOT,
    assert_same_weights,
    load,
    processes_naming,
    refusal,
    run,
    warm_path,
    words,
)
from support.in_process import call, refused
from support.own_data import contents
from support.own_recipe import LAST, commands_run

from deepnet_fairseq.files import locked


def wait_for_two_saves(process, checkpoints):
    while len(list(checkpoints.glob("checkpoint_*_*.pt"))) < 2:
        assert process.poll() is None
        time.sleep(0.01)


def test_options_of_speed_and_precision_can_change_in_a_run(driver, tmp_path):
    run(*driver, "prepare train -- --packed --compile-layers eager", cwd=tmp_path)
    for more in (
        "MAX_UPDATE=3 OPTIMIZER=adam -- --bf16-autocast --checkpoint-activations",
        "MAX_UPDATE=4 -- --fp16 --fp16-no-flatten-grads --fp16-init-scale=1",
    ):
        assert "Loaded checkpoint" in run(*driver, "train", more, cwd=tmp_path).stderr
    again = run(*driver, "train MAX_UPDATE=4 -- --compile-layers", cwd=tmp_path)
    assert commands_run(again) == []
    assert "+--steady" in run(*driver, "train -- --amp --steady", cwd=tmp_path, ok=False).stderr


def test_a_rerun_does_only_what_changed_and_loses_nothing(driver, tmp_path):
    def rerun(settings="", ok=True):
        return run(*driver, "AVERAGE=5", settings, cwd=tmp_path, ok=ok)

    assert "run the stage prepare first" in rerun("train", ok=False).stderr
    # One epoch, which is too short for fairseq's usual saving.
    first = rerun("MAX_UPDATE=0 MAX_EPOCH=1")
    assert first.stderr.partition("+ deepnet average")[2].split("\n")[0].count("/checkpoint_") >= 4
    assert len(list(tmp_path.glob("run/default/checkpoints/*.pt"))) == 5 + 2
    again = rerun("MAX_UPDATE=0 MAX_EPOCH=1")
    assert commands_run(again) == [] and again.stdout == first.stdout != ""
    assert commands_run(rerun("MAX_UPDATE=0 MAX_EPOCH=1 BEAM=2"))[0] == "translate"

    assert "Loaded checkpoint" in rerun("train MAX_UPDATE=16").stderr
    assert "run the stage translate first" in rerun("score", ok=False).stderr
    assert "run the stage average first" in rerun("translate", ok=False).stderr
    assert commands_run(rerun("train average MAX_UPDATE=16")) == ["average"]
    assert "trained with other settings" in rerun("translate LR=1").stderr
    assert "already past 12" in rerun("train MAX_UPDATE=12").stderr
    with locked(tmp_path / "run/default/lock", ""):
        assert "still using" in rerun("prepare MODEL=b VOCAB_SIZE=30 --restart", ok=False).stderr
    # As if killed between the last save and the record of it.
    (tmp_path / "run/default/train.done").unlink()
    assert commands_run(rerun("train MAX_UPDATE=16")) == []
    assert "-5e-4\n+1e-3" in rerun("LR=1e-3", ok=False).stderr
    assert "-8000\n+90" in rerun("VOCAB_SIZE=90", ok=False).stderr
    rerun("prepare VOCAB_SIZE=30 --restart")
    assert len(list(tmp_path.glob("run/data.old-*/deepnet.json"))) == 1
    assert "trained on other data" in rerun("translate", ok=False).stderr
    assert load(tmp_path / "run" / LAST)["optimizer_history"][-1]["num_updates"] == 16


def reverse_lines(*files):
    for file in files:
        file.write_text("".join(reversed(file.read_text().splitlines(keepends=True))))


def test_a_restart_on_other_sentences_of_the_same_counts_scores_a_new_model(finished, tmp_path):
    command, model = finished, tmp_path / "run/default"
    counts, average = (model / "train.data").read_text(), (model / "average.pt").read_bytes()
    reverse_lines(tmp_path / "train.en", tmp_path / "train.de")
    os.utime(tmp_path / "train.en", (1, 1))
    run(*command, "prepare --restart", cwd=tmp_path)
    assert "trained on other data" in refusal(*command, "translate", cwd=tmp_path)
    assert "+train.en-de.de.bin" in run(*command, cwd=tmp_path, ok=False).stderr
    again = run(*command, "--restart", cwd=tmp_path)
    assert commands_run(again) == ["fairseq-train", "average", "translate", "score"]
    assert (model / "train.data").read_text() == counts
    assert (model / "average.pt.old").read_bytes() == average != (model / "average.pt").read_bytes()


def test_a_restart_that_is_cut_short_leaves_no_result_looking_current(finished, tmp_path):
    model = tmp_path / "run/default"
    # This ends the run just after it has moved the checkpoints and recorded the new settings.
    (model / "train.data").unlink()
    os.mkfifo(model / "train.data")
    assert "a pipe" in refusal(*finished, "LR=1e-3 --restart", cwd=tmp_path)
    results = {"average.pt", *(f"test.en-de.{end}" for end in ("hyp", "score", "json"))}
    assert {path.stem for path in model.glob("*.old")} == results
    assert "run the stage translate" in refusal(*finished, "score LR=1e-3", cwd=tmp_path)


def test_a_later_stage_alone_remakes_what_is_stale(finished, tmp_path):
    def rerun(stages):
        return run(*finished, stages, cwd=tmp_path)

    model, raw = tmp_path / "run/default", tmp_path / "run/data/raw"
    other_beam = rerun("score BEAM=2")
    assert commands_run(other_beam) == [] and "decoded with other settings" in other_beam.stderr
    reverse_lines(raw / "test.en-de.ref0")
    assert commands_run(rerun("score")) == ["score"]
    for stage in ("translate", "score"):
        reverse_lines(raw / "test.en-de.src")
        assert commands_run(rerun(stage))[0] == "translate"
        os.utime(tmp_path / "run" / LAST)
        assert commands_run(rerun(stage))[:2] == ["average", "translate"]

    # As an earlier release left the folder.
    (model / "train.content").unlink()
    record = model / "test.en-de.done"
    record.write_text(record.read_text().rpartition("source ")[0])
    older = rerun("train average score")
    assert commands_run(older) == [] and "other settings" not in older.stderr

    shutil.rmtree(model / "checkpoints")
    for file in tmp_path.glob("run/data/train.*"):
        file.unlink()
    assert commands_run(rerun("translate BEAM=2")) == ["translate"]
    (model / "average.pt").unlink()
    assert "BLEU = " in rerun("score").stdout


def test_an_average_outlives_a_copy_and_the_deletion_of_its_inputs(finished, tmp_path):
    (tmp_path / "run/default/test.en-de.hyp").unlink()
    average = tmp_path / "run/default/average.pt"
    before = average.read_bytes()
    os.utime(last := tmp_path / "run" / LAST)
    for file in set(last.parent.glob("*.pt")) - {last}:
        file.unlink()
    result = run(*finished, "average translate", cwd=tmp_path)
    assert commands_run(result) == ["translate"] and average.read_bytes() == before
    assert "only 1 of 2 checkpoints remain" in result.stderr
    run(*finished, "average AVERAGE=1", cwd=tmp_path)
    assert Path(f"{average}.old").read_bytes() == before != average.read_bytes()


def test_after_a_kill_and_a_truncated_checkpoint_training_ends_as_if_whole(driver, tmp_path):
    command = (*driver, "prepare train MAX_UPDATE=24 CPU_PROCESSES=2")
    run(*command, "MODEL=whole", cwd=tmp_path)
    # The kill must reach the real torchrun, which detaches its workers.
    (programs := tmp_path / "bin").mkdir()
    shutil.copy(shutil.which("deepnet", path=warm_path()), programs)
    (programs / "torchrun").symlink_to(shutil.which("torchrun", path=ENVIRONMENT["PATH"]))
    env = os.environ | {"PATH": f"{programs}:{warm_path()}"}
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(words(command), cwd=tmp_path, env=env, stderr=log)
    last = tmp_path / "run" / LAST
    wait_for_two_saves(process, last.parent)
    assert any(os.fsencode(programs / "torchrun") in p for p in processes_naming(last.parent))
    # Only the driver is killed. It must take torchrun and its workers with it.
    process.kill()
    process.wait()
    time.sleep(0.5)
    assert not processes_naming(tmp_path / "run/data")
    last.write_bytes(last.read_bytes()[:1000])
    result = run(*command, cwd=tmp_path)
    assert "restoring checkpoint_last.pt" in result.stderr and "Loaded checkpoint" in result.stderr
    assert_same_weights(last, tmp_path / "run/whole/checkpoints/checkpoint_last.pt")


def test_a_run_that_the_monitor_stops_is_not_taken_for_finished(driver, tmp_path):
    # At this learning rate the model stays as it was drawn, and 500 updates are enough to say so.
    stalled = "LR=1e-7 WARMUP=1 TOKENS_PER_UPDATE=12 MONITOR=stop"
    run(*driver, stalled, "prepare train MAX_UPDATE=1", cwd=tmp_path)
    state = load(tmp_path / "run" / LAST)
    state["optimizer_history"][-1]["num_updates"] = 495
    torch.save(state, tmp_path / "run" / LAST)
    result = run(*driver, stalled, "MAX_UPDATE=2000", cwd=tmp_path, ok=False)
    assert "the monitor stopped this run" in result.stderr
    assert "update 500: stalled at the unigram level" in result.stderr.splitlines()[-2]
    assert load(tmp_path / "run" / LAST)["optimizer_history"][-1]["num_updates"] == 501
    assert not list(tmp_path.glob("run/default/*.done"))


def test_a_failure_inside_fairseq_is_named_in_the_last_line(driver, tmp_path):
    def last_line(flags):
        return run(*driver, flags, cwd=tmp_path, ok=False).stderr.splitlines()[-1]

    assert "does not divide" in last_line("MODEL=odd -- --encoder-attention-heads 3")
    assert "training diverged after update" in last_line("LR=1e30 WARMUP=1 MAX_UPDATE=10")
    assert "run the stage translate" in refusal(*driver, "score", cwd=tmp_path)


def test_a_run_without_its_validation_set_is_refused_before_any_work(driver, tmp_path):
    command = (*driver, "VALID= MAX_UPDATE=1")
    assert "give VALID=" in refused(*command, cwd=tmp_path)
    assert "set dev" in refused(*driver, "-- --valid-subset valid,dev", cwd=tmp_path)
    assert not (tmp_path / "run").exists()
    for remedy in ("'PREPARE_FLAGS=--hold-out-valid 5'", "-- --valid-subset test"):
        call(*command, "--dry-run", remedy, cwd=tmp_path)
    assert "no validation set" in run(*command, "prepare", cwd=tmp_path).stderr
    assert "give VALID=" in refused(*command, "train -- --disable-validation", cwd=tmp_path)
    run(*command, "train -- --valid-subset test", cwd=tmp_path)


def test_data_from_a_recipes_earlier_form_is_kept(driver, tmp_path):
    run(*driver, "prepare VOCAB_SIZE=90", cwd=tmp_path)
    with (tmp_path / "mine.yaml").open("a") as file:
        file.write("    formerly: {VOCAB_SIZE: 90}")
    assert commands_run(run(*driver, "train --restart", cwd=tmp_path)) == ["fairseq-train"]
    kept = run(*driver, "prepare", cwd=tmp_path)
    assert "earlier data" in kept.stderr and commands_run(kept) == []
    assert commands_run(run(*driver, "prepare --restart", cwd=tmp_path)) == ["prepare"]


def test_the_slurm_example_trains_on_two_nodes_requeues_itself_and_resumes(driver, tmp_path):
    """Stand-ins play Slurm's commands, for a job of two nodes."""
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    fakes = {
        "scontrol": '[ "$1" = show ] && echo 127.0.0.1 || echo "$@" >requeued',
        "srun": """[ "$1 $2" = "--cpus-per-task 3" ] && shift 3 || exit 9
            SLURM_NODEID=1 "$@" & SLURM_NODEID=0 "$@" && wait $!""",
    }
    for name, body in fakes.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    job = ["bash", str(ROOT / "examples/slurm.sbatch"), "mine.yaml", "MAX_UPDATE=24", "BEAM=1"]
    env = {"SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_NODELIST": "a,b", "SLURM_CPUS_PER_TASK": "3"}
    env |= {"SLURM_JOB_ID": str(os.getpid()), "PATH": f"{tmp_path}:{warm_path()}"}
    first = subprocess.Popen(job, cwd=tmp_path, env=os.environ | env, start_new_session=True)
    wait_for_two_saves(first, tmp_path / "runs/mine/default/checkpoints")
    first.send_signal(signal.SIGUSR1)
    first.wait()
    os.killpg(first.pid, signal.SIGTERM)
    assert (tmp_path / "requeued").read_text() == f"requeue {os.getpid()}\n"
    second = run(*map(Path, job), cwd=tmp_path, env=env)
    assert "Loaded checkpoint" in second.stderr and "BLEU = " in second.stdout
    assert "--node-rank 1" in second.stderr and "training on 2 devices" in second.stderr
    state = load(tmp_path / "runs/mine" / LAST)
    assert state["optimizer_history"][-1]["num_updates"] == 24
    assert state["cfg"]["dataset"]["max_tokens"] == 200


def test_every_restart_keeps_the_results_before_it(finished, tmp_path):
    def results(end=""):
        names = "average.pt", "test.en-de.hyp", "test.en-de.score", "test.en-de.json"
        return [(tmp_path / "run/default" / f"{name}{end}").read_bytes() for name in names]

    first, before = results(), contents(tmp_path / "run")
    assert "--bogus" in refusal(*finished, "SEED=2 --restart -- --bogus", cwd=tmp_path)
    assert contents(tmp_path / "run") == before
    run(*finished, "SEED=2 --restart", cwd=tmp_path)
    second = results()
    run(*finished, "SEED=3 --restart", cwd=tmp_path)
    assert (results(".old.1"), results(".old")) == (first, second)
    assert len({first[0], second[0], results()[0]}) == 3
