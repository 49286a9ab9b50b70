"""Runs under --stop-time-hours, and others that end before their length."""

import re
import shutil

import pytest
import torch
from support.commands import load, refusal, run
from support.own_recipe import LAST, commands_run


def updates_of(checkpoint):
    return load(checkpoint)["optimizer_history"][-1]["num_updates"]


@pytest.mark.parametrize("length", ["MAX_UPDATE=9", "MAX_UPDATE=0 MAX_EPOCH=1"])
def test_a_run_that_its_time_limit_stops_trains_on(length, driver, tmp_path):
    command, model = (*driver, length), tmp_path / "run/default"
    limit = "-- --stop-time-hours 1e-9"
    for update in (1, 2):
        assert f"at update {update}, before its length" in refusal(*command, limit, cwd=tmp_path)
        assert not list(model.glob("*.done")) and not (model / "average.pt").exists()
    assert "has not finished" in run(*command, "average translate", limit, cwd=tmp_path).stderr
    # As an earlier release left the folder.
    numbers = ["0", "1"] if "EPOCH" in length else ["9", "0"]
    (model / "train.done").write_text((model / "train.settings").read_text() + "\n".join(numbers))
    # The limit is each call's own, however long the earlier ones took.
    state = load(tmp_path / "run" / LAST)
    state["extra_state"]["previous_training_time"] = 5 * 3600
    for file in model.glob("checkpoints/*.pt"):
        file.unlink()
    torch.save(state, tmp_path / "run" / LAST)
    result = run(*command, "-- --stop-time-hours=1", cwd=tmp_path)
    assert "BLEU = " in result.stdout and "not finished" not in result.stderr
    assert updates_of(tmp_path / "run" / LAST) >= 9
    assert commands_run(run(*command, cwd=tmp_path)) == []


def test_a_student_has_its_own_hours_and_knows_a_moved_or_unfinished_teacher(finished, tmp_path):
    teacher = load(tmp_path / "run/default/average.pt")
    teacher["extra_state"]["previous_training_time"] = 10 * 3600
    torch.save(teacher, tmp_path / "run/default/average.pt")
    (tmp_path / "run/default/train.done").unlink()
    student, flags = "grow train MODEL=student", "-- --encoder-layers 2 --stop-time-hours 4"
    first = run(*finished, student, "GROW_FROM=default", flags, cwd=tmp_path)
    assert "the training of the teacher" in first.stderr
    assert updates_of(tmp_path / "run/student/checkpoints/checkpoint_last.pt") == 2
    shutil.copy(tmp_path / "run/default/average.pt", tmp_path / "moved.pt")
    again = run(*finished, student, "GROW_FROM=moved.pt", flags, cwd=tmp_path)
    assert commands_run(again) == ["grow"] and "teacher" not in again.stderr.replace(
        str(tmp_path), ""
    )


def test_a_run_that_patience_ends_or_that_ends_with_its_time_is_finished(driver, tmp_path):
    patient = "train prepare LR=0 WARMUP=1 MAX_UPDATE=400 SAVE_EVERY=1 -- --patience 1"
    for flags in (
        f"{patient} --stop-time-hours 9",
        "train MODEL=b MAX_UPDATE=1 -- --stop-time-hours 1e-9",
    ):
        run(*driver, flags, cwd=tmp_path)
        assert commands_run(run(*driver, flags, cwd=tmp_path)) == []
    assert updates_of(tmp_path / "run" / LAST) < 400


def test_patience_is_counted_across_calls_and_can_be_raised(driver, tmp_path):
    stuck = "train prepare LR=0 WARMUP=1 SAVE_EVERY=1"
    # The first validation is the best one, as nothing is learned.
    for length, patience, updates in ((2, 3, 2), (400, 3, 4), (500, 3, 4), (500, 4, 5)):
        result = run(*driver, stuck, f"MAX_UPDATE={length} PATIENCE={patience}", cwd=tmp_path)
        assert updates_of(tmp_path / "run" / LAST) == updates
        is_told = "PATIENCE ended this training at update 4" in result.stderr
        assert is_told == ((length, patience) == (500, 3))


def test_a_linear_schedule_ends_at_zero(driver, tmp_path):
    linear = "train prepare SCHEDULE=linear LR=0.3 WARMUP=1"
    for length, advice in (("1", "lower WARMUP=1"), ("4 MAX_EPOCH=9", "MAX_EPOCH=0, not 9")):
        assert advice in run(*driver, linear, f"MAX_UPDATE={length}", cwd=tmp_path, ok=False).stderr
    run(*driver, linear, "MAX_UPDATE=4 -- --log-interval 1", cwd=tmp_path)
    log = next(tmp_path.glob("run/*/train.log")).read_text()
    rates = re.findall(r"train_inner.* lr=([^,]+),", log)
    assert list(map(float, rates)) == pytest.approx([0.3, 0.2, 0.1, 0])
