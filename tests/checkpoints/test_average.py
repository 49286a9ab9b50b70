import os
import shutil
import sys

import pytest
import torch
from support.commands import (
    assert_same_weights,
    generate,
    load,
    refusal,
    run,
    run_fresh,
    tagged,
    train,
)


def write(path, value, **extra):
    weights = {"w": torch.full((2,), float(value)).half(), "count": torch.tensor(int(value))}
    torch.save({"model": weights, "from": path.name, **extra}, path)


@pytest.mark.parametrize(
    ("flags", "mean", "first"),
    [
        ("--num-epoch-checkpoints 2", 10.5, "checkpoint11.pt"),
        ("--num-epoch-checkpoints 2 --checkpoint-upper-bound 9", 5.5, "checkpoint9.pt"),
        ("--num-update-checkpoints 2", 950, "checkpoint_2_1000.pt"),
        ("--num-best-checkpoints 2", 6.5, "checkpoint.best_loss_4.000.pt"),
    ],
)
def test_takes_checkpoints_by_number_and_keeps_the_rest_of_the_first(tmp_path, flags, mean, first):
    for epoch in (2, 9, 10, 11):
        write(tmp_path / f"checkpoint{epoch}.pt", epoch)
    for epoch, update in ((1, 80), (1, 900), (2, 1000)):
        write(tmp_path / f"checkpoint_{epoch}_{update}.pt", update)
    cfg = {"checkpoint": {"maximize_best_checkpoint_metric": False}}
    for loss in (4, 9, 12):
        write(tmp_path / f"checkpoint.best_loss_{loss}.000.pt", loss, cfg=cfg)
    run("deepnet average --inputs", tmp_path, flags, "--output", tmp_path / "new/out.pt")
    state = load(tmp_path / "new/out.pt")
    expected = {"w": torch.full((2,), float(mean)), "count": torch.tensor(int(mean))}
    torch.testing.assert_close(state["model"], expected)
    assert state["from"] == first


def test_the_average_of_a_run_is_the_mean_and_translates(data, text, trained, tmp_path):
    output = tmp_path / "average.pt"
    run("deepnet average --num-epoch-checkpoints 2 --inputs", trained, "--output", output)
    one, other = (load(trained / f"checkpoint{epoch}.pt")["model"] for epoch in (25, 20))
    mean = {key: ((one[key] + other[key]) / 2).to(one[key].dtype) for key in one}
    torch.testing.assert_close(dict(load(output)["model"]), mean, rtol=0, atol=0)
    translations = tagged(generate(data, output, "--beam 4 --lenpen 0.6"), "D")
    references = (text / "test.de").read_text().splitlines()
    assert sum(map(str.__eq__, translations, references)) >= 15


def test_a_bad_input_is_named_and_the_old_output_survives(model_with, tmp_path):
    good, other = model_with(), model_with("--arch transformer_postnorm")
    (tmp_path / "cut.pt").write_bytes(good.read_bytes()[:-100])
    (tmp_path / "empty.pt").touch()
    (tmp_path / "text.pt").write_text("hello")
    torch.save([1], tmp_path / "list.pt")
    torch.save({"model": {}, "trap": shutil.which}, tmp_path / "code.pt")
    write(tmp_path / "alien.pt", 1)
    output = tmp_path / "out/average.pt"
    output.parent.mkdir()
    output.write_text("old")
    for bad, cause in {
        other: "--residual-scheme is postnorm here and deepnorm there",
        "cut.pt": "truncated",
        "empty.pt": "truncated",
        "text.pt": "not a fairseq checkpoint",
        "list.pt": "has no model",
        "code.pt": "shutil.which, and loading that could run code",
        "alien.pt": "only one of them has",
        "absent.pt": "No such file",
    }.items():
        line = refusal("deepnet average --inputs", good, tmp_path / bad, "--output", output)
        assert str(tmp_path / bad) in line and cause in line
    assert os.listdir(output.parent) == ["average.pt"] and output.read_text() == "old"  # noqa: PTH208


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--num-epoch-checkpoints 2", "has 1 epoch checkpoints, fewer than the 2"),
        ("--num-epoch-checkpoints 0", "at least 1"),
        ("--checkpoint-upper-bound 3", "needs --num-epoch-checkpoints"),
        ("", "is a folder"),
    ],
)
def test_bad_flags(tmp_path, flags, cause):
    write(tmp_path / "checkpoint1.pt", 1)
    assert cause in refusal("deepnet average --inputs", tmp_path, flags, "--output", tmp_path / "o")


def test_a_pipe_is_never_replaced(tmp_path):
    write(tmp_path / "one.pt", 1)
    os.mkfifo(tmp_path / "pipe")
    assert "a pipe" in refusal("deepnet average --inputs one.pt --output pipe", cwd=tmp_path)
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_holds_about_two_models_however_many_it_averages(tmp_path):
    weights = {str(n): torch.ones(1_000_000) for n in range(20)}
    torch.save({"model": weights}, tmp_path / "one.pt")
    script = tmp_path / "measure.py"
    script.write_text(
        "import re\n"
        "import deepnet_fairseq.cli.average\n"
        "from deepnet_fairseq.cli.main import main\n"
        "peak = lambda: int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])\n"
        "before = peak()\n"
        "main(['average', '--output', 'out.pt', '--inputs', *['one.pt'] * 8])\n"
        "print((peak() - before) * 1024)\n"
    )
    growth = int(run_fresh("python", script, cwd=tmp_path).stdout.split()[-1])
    assert 80e6 < growth < 2.5 * 80e6


@pytest.mark.parametrize(
    "inputs", ["run/checkpoint2.pt run/checkpoint1.pt", "run --num-epoch-checkpoints 2"]
)
def test_an_input_is_never_replaced(inputs, tmp_path):
    (tmp_path / "run").mkdir()
    for epoch in (1, 2):
        write(tmp_path / f"run/checkpoint{epoch}.pt", epoch)
    first = tmp_path / "run/checkpoint1.pt"
    before = first.read_bytes()
    (tmp_path / "soft").symlink_to(first)
    (tmp_path / "hard").hardlink_to(first)
    command = f"deepnet average --inputs {inputs} --output"
    for output in (first, "soft", "hard", "absent/../run/checkpoint1.pt", "run"):
        assert "would replace the input run/" in refusal(command, output, cwd=tmp_path)
    # An earlier average among the checkpoints is no input.
    for _ in range(2):
        run(command, "run/average.pt", cwd=tmp_path)
    assert load(tmp_path / "run/average.pt")["model"]["w"].tolist() == [1.5, 1.5]
    assert first.read_bytes() == before


def test_an_average_without_the_optimiser_generates_and_fine_tunes(data, trained, tmp_path):
    whole, small = tmp_path / "whole.pt", tmp_path / "small.pt"
    command = "deepnet average --num-epoch-checkpoints 2 --inputs", trained, "--output"
    run(*command, whole)
    run(*command, small, "--no-save-optimizer-state")
    assert load(whole).keys() ^ load(small).keys() == {"last_optimizer_state"}
    assert small.stat().st_size < whole.stat().st_size / 2
    assert_same_weights(whole, small)
    assert tagged(generate(data, small), "D") == tagged(generate(data, whole), "D") != []
    flags = "--encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --finetune-from-model"
    for start in (whole, small):
        train(data, tmp_path / start.stem, flags, start)
    assert_same_weights(*(tmp_path / name / "checkpoint_last.pt" for name in ("whole", "small")))
    # An input that has no such state is fine too.
    run("deepnet average --no-save-optimizer-state --inputs", small, "--output", whole)
