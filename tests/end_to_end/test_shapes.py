"""The decoder-only and the encoder-only shape, through fairseq's commands."""

import json
import re

import pytest
import torch
from support import corpus
from support.commands import load, refusal, run, tagged

COMMON = """--user-dir deepnet_fairseq --optimizer adam --lr 1e-2 --lr-scheduler inverse_sqrt
    --warmup-updates 20 --dropout 0 --max-tokens 256 --num-workers 0 --cpu --log-format json
    --no-epoch-checkpoints --validate-interval 100 --save-interval 100 --monitor-health"""
LM = """--task language_modeling --arch transformer_lm_deepnorm_tiny --decoder-layers 2
    --decoder-learned-pos --tokens-per-sample 16 --sample-break-mode eos"""
ROBERTA = "--arch roberta_deepnorm_tiny --encoder-layers 2"
LAST = "checkpoint_last.pt"


def binarize(folder, lines, *flags):
    folder.mkdir(parents=True)
    (folder / "train.txt").write_text(corpus.lines(lines[40:]))
    (folder / "valid.txt").write_text(corpus.lines(lines[:40]))
    inputs = "--trainpref train.txt --validpref valid.txt"
    run(f"fairseq-preprocess --only-source --destdir . {inputs}", *flags, cwd=folder)
    return folder


def last_validation(result):
    return json.loads(re.findall(r"\| valid \| (\{.*\})", result.stdout)[-1])


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """Six number words in a row, from any start, and their data folder."""
    words = corpus.WORDS["en"] * 2
    lines = [" ".join(words[n % 8 : n % 8 + 6]) for n in range(400)]
    return lines, binarize(tmp_path_factory.mktemp("counting") / "data", lines)


def test_a_language_model_trains_scores_samples_and_grows(counting, tmp_path):
    data = counting[1]
    trained = run("fairseq-train", data, COMMON, LM, "--max-update 60 --save-dir", tmp_path)
    assert (
        "decoder: 2 layers, deepnorm, layer combination none, alpha=1.4142, beta=0.5"
        in trained.stdout
    )
    use = ("--user-dir deepnet_fairseq --cpu --num-workers 0 --path", tmp_path / LAST)
    scored = run(
        "fairseq-eval-lm", data, *use, "--gen-subset valid --sample-break-mode eos --batch-size 8"
    )
    perplexity = float(re.search(r"Perplexity: (\S+)", scored.stdout)[1])
    assert perplexity == pytest.approx(float(last_validation(trained)["valid_ppl"]), abs=0.011)
    # Only the first of seven tokens is open, among eight words.
    assert 8 ** (1 / 7) - 0.01 < perplexity < 1.5
    sampling = "--task language_modeling --sampling --sampling-topp 0.7 --beam 1"
    sampled = run("fairseq-interactive", data, *use, sampling, stdin="three four\n")
    assert tagged(sampled, "H") == ["three four five six seven eight"]

    assert run("deepnet check", tmp_path / LAST, "--data", data).stdout.endswith("healthy\n")
    grow = ("deepnet grow", tmp_path / LAST, "--output", tmp_path / "deep.pt")
    assert "has no encoder" in refusal(*grow, "--encoder-layers 3")
    run(*grow, "--decoder-layers 3")
    deeper = ("--decoder-layers 3 --max-update 1 --finetune-from-model", tmp_path / "deep.pt")
    tuned = run("fairseq-train", data, COMMON, LM, *deeper, "--save-dir", tmp_path / "tuned")
    assert float(last_validation(tuned)["valid_ppl"]) < 3
    export = ("deepnet export", tmp_path / LAST, "--data", data, "--format fairseq --out x.pt")
    assert "only an encoder-decoder" in refusal(*export)


def test_a_masked_model_trains_and_is_fine_tuned_as_a_classifier(counting, tmp_path):
    lines, data = counting
    masked = "--task masked_lm --criterion masked_lm --tokens-per-sample 16 --sample-break-mode eos"
    run("fairseq-train", data, COMMON, ROBERTA, masked, "--max-update 20 --save-dir", tmp_path)
    assert "encoder likeness" in run("deepnet check", tmp_path / LAST, "--data", data).stdout

    binarize(tmp_path / "labelled/input0", lines, "--srcdict", data / "dict.txt")
    binarize(tmp_path / "labelled/label", [str(int("two" in line)) for line in lines])
    tuning = (
        *("fairseq-train", tmp_path / "labelled", COMMON, ROBERTA, "--lr 3e-3 --max-update 60"),
        "--task sentence_prediction --criterion sentence_prediction --num-classes 2 --init-token 0",
        *("--finetune-from-model", tmp_path / LAST, "--save-dir", tmp_path / "tuned"),
    )
    assert "has learned 16 positions and the model has 512" in run(*tuning, ok=False).stderr
    assert float(last_validation(run(*tuning, "--max-positions 16"))["valid_accuracy"]) == 100
    before, after = (load(folder / LAST)["model"] for folder in (tmp_path, tmp_path / "tuned"))
    assert torch.equal(before["lm_head.dense.weight"], after["lm_head.dense.weight"])


def test_one_shape_is_not_fine_tuned_from_another(counting, trained, tmp_path):
    start = ("--max-update 1 --finetune-from-model", trained / LAST, "--save-dir", tmp_path)
    result = run("fairseq-train", counting[1], COMMON, LM, *start, ok=False)
    assert "it is encoder-decoder, and the model is decoder-only" in result.stderr
