import pytest
import torch
from support.commands import load, run, train

FLAGS = """--eval-bleu --eval-bleu-args '{"beam": 1, "max_len_b": 3}' --eval-bleu-print-samples
    --best-checkpoint-metric bleu --maximize-best-checkpoint-metric --max-update 1"""


def references(result):
    return "".join(line for line in result.stdout.splitlines() if "example reference" in line)


@pytest.mark.parametrize(
    ("subword", "mark"),
    [("sentencepiece --vocab-size 60", "\u2581"), ("subword-nmt --vocab-size 5", "@@")],
)
def test_bleu_is_of_words_unless_pieces_are_asked_for(subword, mark, text, tmp_path):
    data, sets = tmp_path / "data", ("--train", text / "train", "--valid", text / "valid")
    run(f"deepnet prepare -s en -t de --subword {subword} --out", data, *sets)
    words = references(train(data, tmp_path / "words", FLAGS))
    assert words and mark not in words
    assert mark in references(train(data, tmp_path / "raw", FLAGS, "--eval-bleu-remove-bpe none"))


def test_the_wrong_marker_is_named(data, tmp_path):
    assert "give 'sentencepiece'" in train(data, tmp_path, FLAGS, "--eval-bleu-remove-bpe").stdout


def test_a_resumed_run_keeps_the_measure_of_its_best_checkpoint(data, tmp_path):
    train(data, tmp_path, FLAGS)
    assert "\u2581" not in references(train(data, tmp_path, FLAGS, "--max-update 2"))
    state = load(tmp_path / "checkpoint_last.pt")
    state["cfg"]["task"]["eval_bleu_remove_bpe"] = None
    torch.save(state, tmp_path / "checkpoint_last.pt")
    resumed = train(data, tmp_path, FLAGS, "--max-update 3")
    assert "\u2581" in references(resumed) and "--reset-meters" in resumed.stdout
    afresh = references(train(data, tmp_path, FLAGS, "--max-update 4 --reset-meters"))
    assert afresh and "\u2581" not in afresh
