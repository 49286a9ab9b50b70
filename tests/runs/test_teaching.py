"""Recipes that start from data which is prepared already, and from another model."""

import pytest
import torch
from support.commands import load, refusal, run

TINY = "-- --encoder-embed-dim 16 --encoder-ffn-embed-dim 16"


def test_a_student_learns_a_teachers_translations_from_its_layers(data, tmp_path):
    def recipe(*words):
        small = "ENCODER_LAYERS=2 MAX_UPDATE=2 AVERAGE=1 BEAM=1 'GENERATE_FLAGS=--max-len-b 2'"
        given = f"PREPARED_DATA={data}", "--dir", tmp_path, small
        return "deepnet run multi30k_distill", *given, *words, TINY

    student = "'DISTILL_FLAGS=--beam 1 --max-len-b 3' LR=0"
    assert "run the recipe with that MODEL first" in refusal(*recipe(student))
    run(*recipe("MODEL=teacher DECODER_LAYERS=3 train average"))
    assert "run the stage distill first" in refusal(*recipe(student, "train"))
    assert "BLEU = " in run(*recipe(student)).stdout
    teacher, taught = (load(tmp_path / name / "average.pt") for name in ("teacher", "student"))
    assert taught["cfg"]["task"]["data"] == str(tmp_path / "data+teacher")
    assert taught["cfg"]["model"]["decoder_layers"] == 1
    key = "decoder.layers.0.fc1.weight"
    torch.testing.assert_close(taught["model"][key], teacher["model"][key], rtol=0, atol=1e-5)
    assert not (tmp_path / "data").exists() and "+ " not in run(*recipe(student)).stderr

    # A new teacher must not pass for the one that the student had.
    teacher["model"][key] += 1
    torch.save(teacher, tmp_path / "teacher/average.pt")
    assert "Add --restart" in run(*recipe(student), ok=False).stderr
    assert "start.pt" in run(*recipe(student, "grow train"), ok=False).stderr
    (tmp_path / "teacher/average.pt").unlink()
    assert "is kept, though" in run(*recipe(student, "distill")).stderr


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
    assert cause in refusal(*command, words) and not list(tmp_path.iterdir())


def test_prepared_data_serves_the_opposite_direction(data, tmp_path):
    command = f"deepnet run multi30k translate --dry-run PREPARED_DATA={data} SOURCE=de TARGET=en"
    assert f"< {data}/raw/test.en-de.ref0" in run(command, cwd=tmp_path).stdout


def test_a_users_parameter_keeps_its_meaning_though_a_setting_has_its_name_now(tmp_path):
    recipe = "extends: multi30k\nparameters: {GROW_FROM: a.pt}\n"
    (tmp_path / "r.yaml").write_text(f"{recipe}TRAIN_FLAGS: --finetune-from-model $GROW_FROM\n")
    commands = run("deepnet run r.yaml --dry-run", cwd=tmp_path).stdout
    assert "--finetune-from-model a.pt" in commands and "deepnet grow" not in commands


def test_a_recipe_with_a_users_subword_model_learns_none(tmp_path):
    command = "deepnet run multi30k prepare --dry-run 'PREPARE_FLAGS=--subword-model codes'"
    assert "--vocab-size" not in run(command, cwd=tmp_path).stdout
