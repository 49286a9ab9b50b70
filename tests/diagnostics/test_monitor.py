import json
import re

import pytest
import torch
from support.commands import TRAINING, assert_same_weights, load, run_fresh, train

LAST = "checkpoint_last.pt"
WATCHED = "--monitor-health --monitor-every 2"


def journal(folder, event):
    lines = filter(None, (folder / "monitor.jsonl").read_text().splitlines())
    return [entry for entry in map(json.loads, lines) if entry["event"] == event]


@pytest.mark.parametrize(
    "flags",
    [
        "--arch transformer_dlcl --checkpoint-activations",
        "--optimizer deepnet_adam --clip-norm 0.1 --update-freq 2 --store-ema",
    ],
)
def test_monitoring_leaves_the_weights_bit_for_bit(flags, data, tmp_path):
    flags += " --dropout 0.2 --attention-dropout 0.1 --max-update 6 --validate-interval-updates 3"
    train(data, tmp_path / "plain", flags)
    train(data, tmp_path / "watched", flags, WATCHED)
    assert_same_weights(tmp_path / "plain" / LAST, tmp_path / "watched" / LAST)
    assert [entry["update"] for entry in journal(tmp_path / "watched", "layers")] == [1, 2, 4, 6]
    assert [entry["update"] for entry in journal(tmp_path / "watched", "validation")] == [3, 6]


@pytest.mark.parametrize("precision", ["", "--fp16 --fp16-no-flatten-grads --fp16-init-scale 4"])
def test_gradients_are_those_of_the_update_before_clipping(precision, data, model_with, tmp_path):
    # With plain SGD at a rate of 1, a weight moves by its gradient.
    sgd = "--optimizer sgd --lr-scheduler fixed --warmup-updates 0 --max-update 1 --dropout 0"
    train(data, tmp_path, sgd, precision, "--clip-norm 0.01 --monitor-health")
    before, after = (load(model_with(sgd, f"--lr {rate}"))["model"] for rate in (1e-30, 1))
    for side, norms in journal(tmp_path, "layers")[0]["gradients"].items():
        for index, norm in enumerate(norms):
            keys = [key for key in before if key.startswith(f"{side}.layers.{index}.")]
            moved = torch.cat([(after[key] - before[key]).flatten() for key in keys])
            assert norm == pytest.approx(moved.norm().item(), rel=0.02)


def test_measurements_reach_the_log_and_tensorboard(data, tmp_path):
    # From a cold start, as TensorBoard's files are completed only at a real exit.
    flags = TRAINING, WATCHED, "--save-dir . --tensorboard-logdir board"
    result = run_fresh("fairseq-train", data, *flags, cwd=tmp_path)
    logged = json.loads(re.findall(r"\| valid \| (\{.*\})", result.stdout)[-1])
    gain = journal(tmp_path, "validation")[-1]["source_gain"]
    assert float(logged["valid_source_gain"]) == pytest.approx(gain, abs=1e-4)
    for line in re.findall(r"\| train_inner \| (\{.*\})", result.stdout):
        assert float(json.loads(line)["decoder_grad_bottom"]) > 0
    for folder, name in (("valid", b"source_gain"), ("train_inner", b"encoder_ln_input")):
        assert name in next((tmp_path / "board" / folder).iterdir()).read_bytes()


@pytest.mark.parametrize("scheme", ["rezero", "rfixup", "branchnorm"])
def test_branches_that_start_at_zero_draw_no_early_warning(scheme, data, tmp_path):
    flags = f"--residual-scheme {scheme} --share-all-embeddings --steady --store-ema"
    assert "WARNING" not in train(data, tmp_path, flags, WATCHED).stdout
    assert max(journal(tmp_path, "layers")[0]["gradients"]["encoder"]) < 1e-3


def test_vanishing_gradients_are_named_and_stop_only_a_mature_run(data, trained, tmp_path):
    state = load(trained / LAST)
    for key, weight in state["model"].items():
        if "encoder_attn.out_proj.weight" in key:
            weight *= 1e-7
    torch.save(state, tmp_path / "cut.pt")
    size = "--encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --monitor-health --max-update 1"
    result = train(data, tmp_path, size, "--finetune-from-model", tmp_path / "cut.pt")
    assert re.search(r"WARNING .* update 1: vanishing gradients: .* in the encoder", result.stdout)
    assert "start again with --steady" in result.stdout

    for age, stops in ((100, False), (1000, True)):
        state["optimizer_history"][-1]["num_updates"] = age
        torch.save(state, tmp_path / "cut.pt")
        flags = f"--monitor-health stop --lr 1e-12 --max-update {age + 1} --restore-file"
        train(data, tmp_path, size, flags, tmp_path / "cut.pt")
        stopped = tmp_path / "monitor.stopped"
        assert "vanishing gradients" in stopped.read_text() if stops else not stopped.exists()
        assert (journal(tmp_path, "validation")[-1]["state"] == "failed") == stops
