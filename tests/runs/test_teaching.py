"""Recipes that start from data which is prepared already, and from another model."""

import pytest
import torch
from support.commands import load, refusal, run
from support.in_process import call, refused
from support.own_data import contents

TINY = "-- --encoder-embed-dim 16 --encoder-ffn-embed-dim 16"


def test_a_student_learns_a_teachers_translations_from_its_layers(data, tmp_path):
    def recipe(*words):
        small = "ENCODER_LAYERS=2 MAX_UPDATE=1 AVERAGE=1 BEAM=1 'GENERATE_FLAGS=--max-len-b 2'"
        given = f"PREPARED_DATA={data}", "--dir", tmp_path, small
        return "deepnet run multi30k_distill", *given, *words, TINY

    student = "'DISTILL_FLAGS=--beam 1 --max-len-b 3' LR=0"
    assert "run the recipe with that MODEL first" in refusal(*recipe(student))
    run(*recipe("MODEL=teacher DECODER_LAYERS=3 train average"))
    assert "run the stage distill first" in refusal(*recipe(student, "grow train"))
    assert "BLEU = " in run(*recipe(student)).stdout
    teacher, taught = (load(tmp_path / name / "average.pt") for name in ("teacher", "student"))
    assert taught["cfg"]["task"]["data"].startswith(f"{tmp_path}/data+teacher-")
    assert taught["cfg"]["model"]["decoder_layers"] == 1
    key = "decoder.layers.0.fc1.weight"
    torch.testing.assert_close(taught["model"][key], teacher["model"][key], rtol=0, atol=1e-5)
    assert not (tmp_path / "data").exists() and "+ " not in run(*recipe(student)).stderr

    # A new teacher must not pass for the one that the student had.
    teacher["model"][key] += 1
    torch.save(teacher, tmp_path / "teacher/average.pt")
    assert "out of date; run the stage grow" in refusal(*recipe(student, "train"))
    before = contents(tmp_path)
    for way in (student, f"{student} grow", "LR=0 DISTILL_FROM= DISTILL_FLAGS="):
        assert "Add --restart" in run(*recipe(way), ok=False).stderr
    assert contents(tmp_path) == before
    assert "BLEU = " in run(*recipe(student, "translate score")).stdout
    run(*recipe(student, "grow --restart"))
    assert (tmp_path / "student/start.pt.old").read_bytes() == before["student/start.pt"]
    assert "start.pt" in run(*recipe("LR=0 DISTILL_FROM= DISTILL_FLAGS= train"), ok=False).stderr
    # A deleted one has done its work, but only that work.
    (tmp_path / "teacher/average.pt").unlink()
    assert run(*recipe(student, "grow distill")).stderr.count("is up to date") == 2
    for other in (
        "distill DISTILL_FLAGS=--cpu",
        "distill DISTILL_FROM=x/teacher.pt",
        "GROW_FROM=x",
    ):
        assert "there is no " in refusal(*recipe(student, other))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("VOCAB_SIZE=9", "VOCAB_SIZE=9 has no effect"),
        ("TARGET=fr", "holds en-de, and not en-fr"),
        ("MODEL=scratch DISTILL_FLAGS=--cpu", "DISTILL_FLAGS needs DISTILL_FROM"),
        ("GROW_FROM=student", "its own teacher"),
        ("MODEL_FLAGS=", "GROW_FROM needs --encoder-layers"),
        ("'DISTILL_FLAGS=--baem 2'", "--baem"),
    ],
)
def test_a_mistake_is_named_before_any_stage(words, cause, data, tmp_path):
    command = f"deepnet run multi30k_distill PREPARED_DATA={data} --dir", tmp_path
    assert cause in refused(*command, words, cwd=tmp_path) and not list(tmp_path.iterdir())


def test_prepared_data_serves_the_opposite_direction(data, tmp_path):
    command = f"deepnet run multi30k --dry-run PREPARED_DATA={data} SOURCE=de TARGET=en"
    training, _, translating, _ = call(command, cwd=tmp_path).stdout.splitlines()
    assert "--source-lang de --target-lang en" in training
    assert f"< {data}/raw/test.en-de.ref0" in translating


OWN_FLAGS = "TRAIN_FLAGS --finetune-from-model $GROW_FROM"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "r.yaml",
            "extends: multi30k\nparameters: {GROW_FROM: a.pt}\n" + OWN_FLAGS.replace(" ", ": ", 1),
        ),
        ("settings.sh", f"setting GROW_FROM a.pt\nflags {OWN_FLAGS}\nextends multi30k"),
    ],
)
def test_a_users_parameter_keeps_its_meaning_though_a_setting_has_its_name(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    commands = call("deepnet run --dry-run", name, cwd=tmp_path).stdout
    assert "--finetune-from-model a.pt" in commands and "deepnet grow" not in commands


def test_a_script_inherits_a_teacher_and_keeps_its_own_variables(tmp_path):
    script = "GROW_FROM=mine\nextends multi30k_distill\nextends\n[[ $GROW_FROM == mine ]]\n"
    (tmp_path / "settings.sh").write_text(script)
    commands = call("deepnet run settings.sh --dry-run", cwd=tmp_path).stdout
    assert commands.count("teacher/average.pt") == 2 and "--max-len-b 100" in commands


def test_a_recipe_with_a_users_subword_model_learns_none(tmp_path):
    command = "deepnet run multi30k prepare --dry-run 'PREPARE_FLAGS=--subword-model codes'"
    assert "--vocab-size" not in call(command, cwd=tmp_path).stdout
