import json
import re

import pytest
from support.commands import TRAINING, refusal, run, run_stock, train
from support.methods import write_hungry_method


def probes(folder):
    return json.loads((folder / "probe.json").read_text())["probes"]


def test_the_probe_takes_the_updates_that_training_would(data, tmp_path):
    flags = "--dropout 0.1 --max-tokens 1000 --lr 0.1"
    log = train(data, tmp_path / "run", flags, "--update-freq 2 --max-update 5").stdout
    # Two workers' batches go through one process, and nothing is saved.
    elsewhere = "--distributed-world-size 2 --save-dir unused --updates 5 --out out"
    # The process that measures has to import the plugin for itself.
    result = run_stock("deepnet probe", data, TRAINING, flags, elsewhere, cwd=tmp_path)
    (found,) = probes(tmp_path / "out")
    losses = [float(json.loads(line)["loss"]) for line in re.findall(r"train_inner \| (.*)", log)]
    assert [step["loss"] for step in found["steps"][1:]] == pytest.approx(losses, abs=2e-3)
    moved = [step["model_update"] for step in found["steps"]]
    assert moved[0] == 0 and moved == sorted(moved) and moved[-1] > 0.01
    assert f"num. shared model params: {found['parameters']:,} " in log
    assert f"{found['parameters']:,} parameters; training needs about 0." in result.stdout
    assert {path.name for path in tmp_path.iterdir()} == {"run", "out"}
    assert {path.name for path in (tmp_path / "out").glob("*.png")} == {"updates.png", "layers.png"}


def test_depths_are_compared_and_a_divergence_is_a_finding(data, tmp_path):
    flags = "--archs transformer_postnorm --depths 1 3-2 --format pdf --lr 1e30 --updates 6 --out"
    result = run("deepnet probe", data, TRAINING, flags, tmp_path)
    found = probes(tmp_path)
    assert [each["name"] for each in found] == [f"transformer_postnorm {d}" for d in ("1-1", "3-2")]
    assert [len(layer) for layer in found[1]["steps"][0]["ln_inputs"]["decoder"]] == [3, 3]
    assert all(each["diverged"] for each in found) and result.stdout.count("high risk") == 2
    assert (tmp_path / "depth.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--max-tokens 9", "need an --arch"),
        ("--arch transformer --max-tokens 9", "not one of deepnet_fairseq's"),
        ("--arch transformer_deepnorm", "need --max-tokens"),
        ("--arch transformer_deepnorm --max-tokens 9", "need an --optimizer"),
        (f"{TRAINING} --layers 3", "unrecognized arguments: --layers"),
        (f"{TRAINING} --depths 0", "0 is not a depth"),
        (f"{TRAINING} --encoder-attention-heads 3", "does not divide"),
    ],
)
def test_a_mistake_is_named(flags, cause, data, tmp_path):
    assert cause in refusal("deepnet probe", data, "--out", tmp_path, flags)


@pytest.mark.parametrize("packed", ["", "--packed"])
def test_running_out_of_memory_ends_the_probe(packed, data, tmp_path):
    method = write_hungry_method(tmp_path, "torch.is_grad_enabled()")
    flags = f"--residual-scheme hungry {packed} --user-dir", method, "--out", tmp_path / "out"
    assert "ran out of memory" in refusal("deepnet probe", data, TRAINING, *flags)
