import shlex
import shutil

import pytest
from support.commands import TRAINING, generate, refusal, run, tagged, train

MULTILINGUAL = "--task translation_multi_simple_epoch --lang-pairs en-de,de-en"
# fairseq spawns one worker for each GPU that it counts.
SPAWNING = """
import torch
from fairseq_cli.train import cli_main

torch.cuda.device_count = lambda: 1
cli_main()
"""


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--encoder-attention-heads 3", "heads"),
        ("--valid-subset valid9 --ignore-unused-valid-subsets", "--valid-subset"),
        ("--train-subset absent", "check the folder"),
        ("--max-source-positions 5", "--skip-invalid-size-inputs-valid-test"),
        (f"{MULTILINGUAL} --max-source-positions 5", "of the valid set is over the limit"),
        ("--max-tokens-valid 5", "give --max-tokens-valid"),
        ("--best-checkpoint-metric bleu", "needs --eval-bleu"),
        ("--finetune-from-model absent.pt", "absent.pt"),
        ("--encoder-layers-to-keep 0", "give --finetune-from-model"),
        ("--decoder-layerdrop 0.1 --packed", "--packed cannot go with --decoder-layerdrop"),
        ("--task multilingual_translation --lang-pairs en-de", "translation_multi_simple_epoch"),
    ],
)
def test_a_mistake_takes_one_line_before_the_first_update(flags, advice, data, tmp_path):
    result = train(data, tmp_path, flags, ok=False)
    assert "Traceback" not in result.stderr and "train_inner" not in result.stdout
    line = result.stderr.splitlines()[-1]
    assert line.startswith("fairseq-train: error: ") and advice in line


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--max-tokens-valid 5", "give --max-tokens-valid"),
        ("--valid-subset valid9 --ignore-unused-valid-subsets", "--valid-subset"),
    ],
)
def test_a_spawned_workers_mistake_takes_one_line_too(flags, advice, data, tmp_path):
    group = f"--distributed-backend gloo --distributed-init-method file://{tmp_path}/group"
    command = "warm-python", f"-c {shlex.quote(SPAWNING)}", data, TRAINING, group, flags
    result = run(*command, "--distributed-world-size 1", cwd=tmp_path, ok=False)
    assert "Traceback" not in result.stderr and advice in result.stderr.splitlines()[-1]


def test_fairseqs_own_multilingual_model_still_trains(data, tmp_path):
    task = "--task multilingual_translation --lang-pairs en-de,de-en --max-update 1"
    train(data, tmp_path, task, "--arch multilingual_transformer")
    assert (tmp_path / "checkpoint_last.pt").exists()


def test_overlong_validation_lines_may_be_skipped(data, tmp_path):
    train(data, tmp_path, "--max-source-positions 6 --skip-invalid-size-inputs-valid-test")
    assert (tmp_path / "checkpoint_best.pt").exists()


def test_the_traceback_can_be_had(data, tmp_path):
    command = "fairseq-train", data, TRAINING, "--max-tokens-valid 5 --save-dir", tmp_path
    assert "Traceback" in run(*command, ok=False, env={"DEEPNET_TRACEBACK": "1"}).stderr


def test_a_bug_keeps_its_traceback(data, tmp_path):
    (tmp_path / "buggy").mkdir()
    (tmp_path / "buggy" / "__init__.py").write_text("import deepnet_fairseq\nint('x')\n")
    assert "Traceback" in train(data, tmp_path, "--user-dir", tmp_path / "buggy", ok=False).stderr


def test_a_colon_ends_a_path_only_where_no_such_path_exists(data, tmp_path):
    folder = shutil.copytree(data, tmp_path / "12:30" / "data")
    two_epochs = train(folder, folder.parent, "--max-tokens 9000 --max-update 2")
    assert two_epochs.stdout.count("loading train data") == 1
    train(f"{data}:{data}", tmp_path)
    assert len(tagged(generate(folder, folder.parent / "checkpoint_last.pt"), "H")) == 20
    assert "No such file" in refusal("fairseq-train", f"{folder}x", TRAINING, "-s en -t de")


def test_the_line_keeps_the_details_that_fairseq_wraps(data, model_with, tmp_path):
    shutil.copy(model_with("--arch transformer"), tmp_path)
    stock = "--arch transformer --encoder-ffn-embed-dim 32 --save-dir", tmp_path
    assert "size mismatch" in refusal("fairseq-train", data, TRAINING, *stock)


@pytest.mark.parametrize("command", ["grow --encoder-layers 9 --out new.pt", "check --data {}"])
def test_a_folder_in_place_of_a_checkpoint_gets_a_hint(command, trained, data, tmp_path):
    message = refusal("deepnet", command.format(data), trained, cwd=tmp_path)
    assert "it is a folder; name a .pt file" in message
