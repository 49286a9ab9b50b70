"""FINETUNE_FROM, which gives a recipe a trained model's architecture, task and vocabulary."""

import shutil

import pytest
import torch
from support import hub_models
from support.commands import load, run
from support.in_process import call, refused

MODEL = "--arch transformer_dlcl --qk-norm --attention-dropout 0.25 --checkpoint-activations"
MODEL += " --decoder-token-dropout 0.1"


@pytest.fixture
def start(model_with, tmp_path):
    return shutil.copy(model_with(MODEL), tmp_path / "start.pt")


def test_a_recipe_trains_on_from_a_model_of_another_size(driver, start, data, tmp_path):
    command = *driver, "FINETUNE_FROM=start.pt LR=0"
    result = run(*command, "'MODEL_FLAGS=--encoder-layers 1 --dropout 0.3'", cwd=tmp_path)
    assert result.stderr.count("in place of the recipe's ARCH, --encoder-layers") == 1
    assert (tmp_path / "run/data/dict.de.txt").read_bytes() == (data / "dict.de.txt").read_bytes()
    before, after = load(start), load(tmp_path / "run/default/average.pt")
    torch.testing.assert_close(after["model"], before["model"], rtol=0, atol=1e-5)
    wanted = {"dropout": 0.3, "attention_dropout": 0.25, "checkpoint_activations": False}
    wanted["decoder_token_dropout"] = 0
    assert wanted.items() <= after["cfg"]["model"].items()

    again = "FINETUNE_FROM=run/default/average.pt MODEL=more --dry-run"
    assert "trained on this run's data" in refused(*driver, again, cwd=tmp_path)
    assert "--qk-norm" in call(*driver, again, "PREPARED_DATA=run/data", cwd=tmp_path).stdout

    # Another model under the same name must not pass for the one that the run started from.
    before["model"]["encoder.layers.0.fc1.weight"] += 1
    torch.save(before, start)
    result = run(*command, "'MODEL_FLAGS=--dropout 0.3'", cwd=tmp_path, ok=False)
    assert "start.pt" in result.stderr and "Add --restart" in result.stderr


@pytest.mark.parametrize(
    "flags",
    ["--separate-vocabularies --thresholdtgt 2", "--lowercase", "--dictionary en=a.txt de=b.txt"],
)
def test_a_recipes_own_vocabulary_gives_way(flags, driver, start, data, tmp_path):
    preparing = f"'PREPARE_FLAGS={flags} --max-length 9'"
    result = call(*driver, "--dry-run FINETUNE_FROM=start.pt", preparing, cwd=tmp_path)
    (command,) = (line for line in result.stdout.splitlines() if line.startswith("deepnet prepare"))
    assert command.endswith(f" --max-length 9 --reuse {data}")
    for word in flags.split():
        assert word not in command.split() and (word in result.stderr or word[0] != "-")


@pytest.mark.parametrize("setting", ["PREPARE_FLAGS=--already-tokenized", "TOKENIZED=test"])
def test_sentencepiece_takes_a_recipes_tokenised_text(setting, driver, start, tmp_path):
    result = run(*driver, "FINETUNE_FROM=start.pt", setting, cwd=tmp_path)
    assert "BLEU = " in result.stdout
    assert "tokenized; `deepnet grow`" in result.stderr.lower()


def test_a_model_with_language_tags_keeps_them_for_one_direction(driver, tmp_path):
    hub_models.m2m_100(tmp_path / "hub")
    call("deepnet import hub --data tokens --out start.pt -s fr -t en", cwd=tmp_path)
    result = run(*driver, "FINETUNE_FROM=start.pt", cwd=tmp_path)
    assert "BLEU = " in result.stdout and "translates fr-en, and is to learn en-de" in result.stderr
    trained = load(tmp_path / "run/default/average.pt")["task_state"]["deepnet_fingerprint"]
    assert trained["directions"] == [["en", "de"]]
    assert trained["tags"] == "--encoder-langtok src --decoder-langtok"


def test_a_vocabulary_that_has_moved_can_be_named(driver, start, data, tmp_path):
    state = load(start)
    state["cfg"]["task"]["data"] = "gone"
    torch.save(state, start)
    command = *driver, "--dry-run FINETUNE_FROM=start.pt"
    assert "'PREPARE_FLAGS=--reuse DATA'" in refused(*command, cwd=tmp_path)
    assert (
        f"--reuse {data}\n"
        in call(*command, f"'PREPARE_FLAGS=--reuse {data}'", cwd=tmp_path).stdout
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("FINETUNE_FROM=absent", "FINETUNE_FROM takes a checkpoint's .pt file"),
        ("FINETUNE_FROM=start.pt GROW_FROM=start.pt", "not both"),
        ("FINETUNE_FROM=start.pt VOCAB_SIZE=9", "VOCAB_SIZE=9 has no effect"),
        ("FINETUNE_FROM=start.pt PAIRS=en-de", "PAIRS needs a model with language tags"),
        ("FINETUNE_FROM=start.pt -- --finetune-from-model x.pt", "both say where training starts"),
    ],
)
def test_a_mistake_is_named_before_any_stage(words, cause, driver, start, tmp_path):
    assert cause in refused(*driver, words, cwd=tmp_path) and not (tmp_path / "run").exists()
