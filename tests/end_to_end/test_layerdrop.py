import json
import shlex

import pytest
import torch
from support.commands import (
    TORCHRUN,
    TRAINING,
    assert_same_weights,
    generate,
    load,
    logged,
    refusal,
    run,
    tagged,
    train,
)

from deepnet_fairseq.diagnostics.run_log import read_run

LAST = "checkpoint_last.pt"
DROPPING = "--encoder-layers 4 --encoder-layerdrop 0.5 --decoder-layerdrop 0.5"
TWO = "--distributed-backend gloo --distributed-world-size 2"
# The sizes of the fixture `trained`.
WIDE = "--encoder-embed-dim 32 --encoder-ffn-embed-dim 64"
KEEP = "--encoder-layers-to-keep 1"
OVERRIDES = "--model-overrides " + shlex.quote("{'encoder_layers_to_keep': '1'}")
# fairseq gives PyTorch's DDP a device, which that refuses on a CPU.
CPU_DDP = """
import importlib
from torch.nn.parallel import DistributedDataParallel
import deepnet_fairseq

wrapping = importlib.import_module("fairseq.models.distributed_fairseq_model")
wrapping.DistributedDataParallel = (
    lambda device_ids, output_device, **options: DistributedDataParallel(**options)
)
"""


@pytest.mark.parametrize(
    "flags",
    ["--optimizer adam", "--optimizer deepnet_adam --arch transformer_dlcl --steady"],
)
def test_a_monitored_run_resumes_bit_for_bit_and_sees_no_vanishing(flags, data, tmp_path):
    train(data, tmp_path / "whole", DROPPING, flags, "--max-update 5")
    for stop in (1, 5):
        watched = f"--monitor-health --monitor-every 1 --max-update {stop}"
        result = train(data, tmp_path / "parts", DROPPING, flags, watched)
        assert "vanishing" not in result.stdout
    assert_same_weights(tmp_path / "whole" / LAST, tmp_path / "parts" / LAST)
    states = load(tmp_path / "whole" / LAST)["last_optimizer_state"]["state"].values()
    assert min(state["step"] for state in states) < 5
    _, gradients = read_run(tmp_path / "parts").series("layers", "gradients")
    assert len(gradients) == 5 and all(min(by_stack["encoder"]) > 0 for by_stack in gradients)


def test_the_probe_takes_no_dropped_layer_for_a_vanished_one(data, tmp_path):
    run("deepnet probe", data, "--updates 3 --out", tmp_path, "--", TRAINING, DROPPING)
    (found,) = json.loads((tmp_path / "probe.json").read_text())["probes"]
    norms = [step["gradients"]["encoder"] for step in found["steps"][1:]]
    assert min(map(min, norms)) > 0 and any(len(set(layers)) < 4 for layers in norms)


def test_two_processes_resume_bit_for_bit(data, tmp_path):
    flags = f"{DROPPING} {TWO} --arch transformer_dlcl --ddp-backend legacy_ddp"
    for folder, stop in (("whole", 4), ("parts", 2), ("parts", 4)):
        own = f"--save-dir {folder} --max-update {stop}"
        result = run(TORCHRUN, "fairseq-train", data, TRAINING, flags, own, cwd=tmp_path)
    assert "@ 2 updates)" in result.stdout and "training on 2 devices" in result.stdout
    assert_same_weights(tmp_path / "whole" / LAST, tmp_path / "parts" / LAST)


def test_the_default_backend_needs_no_further_flag(data, tmp_path):
    (tmp_path / "cpu_ddp").mkdir()
    (tmp_path / "cpu_ddp/__init__.py").write_text(CPU_DDP)
    flags = f"{DROPPING} {TWO} --checkpoint-activations --user-dir cpu_ddp"
    result = run(TORCHRUN, "fairseq-train", data, TRAINING, flags, cwd=tmp_path)
    assert len(logged(result, "train_inner", "loss")) == 4


@pytest.fixture(scope="module")
def pruned(data, trained, tmp_path_factory):
    """The folder and the log of a run that prunes, and whose one update changes nothing."""
    folder = tmp_path_factory.mktemp("pruned")
    still = "--lr 0 --max-update 1 --finetune-from-model"
    return folder, train(data, folder, WIDE, KEEP, still, trained / LAST)


def test_every_command_prunes_to_the_same_model(data, trained, pruned, tmp_path):
    folder, training = pruned
    # As it was saved before these options existed.
    old, state = tmp_path / "old.pt", load(trained / LAST)
    options = state["cfg"]["model"]
    for name in [name for name in options if name.endswith(("_layerdrop", "_to_keep"))]:
        del options[name]
    torch.save(state, old)

    expected = generate(data, folder / LAST)
    found = generate(data, old, OVERRIDES)
    assert tagged(found, "P") == tagged(expected, "P") != tagged(generate(data, old), "P")

    flags = "--user-dir deepnet_fairseq --task translation --max-tokens 200 --log-format json"
    validation = run("fairseq-validate", data, flags, "--num-workers 0 --path", old, OVERRIDES)
    assert logged(validation, "valid", "valid_loss") == logged(training, "valid", "valid_loss")

    source = (data / "raw/test.en-de.src").read_text()
    found, expected = (
        run("deepnet translate", *model, "--data", data, "--max-len-b 12", stdin=source).stdout
        for model in ((old, OVERRIDES), (folder / LAST,))
    )
    assert found == expected
    beyond = OVERRIDES.replace("1", "0,2")
    line = refusal("deepnet translate", old, "--data", data, beyond, stdin=source)
    assert "asks for layer 2" in line and "0 to 1" in line


def test_the_command_that_pruned_also_resumes(data, tmp_path):
    ema = "--store-ema --ema-fp32 --arch transformer_dlcl_deepnorm"
    train(data, tmp_path / "full", ema, "--encoder-layers 4 --max-update 1")
    flags = ema, "--encoder-layers-to-keep 1,3 --finetune-from-model", tmp_path / "full" / LAST
    for folder, stop in (("whole", 4), ("parts", 2), ("parts", 4)):
        train(data, tmp_path / folder, *flags, f"--max-update {stop}")
    assert_same_weights(tmp_path / "whole" / LAST, tmp_path / "parts" / LAST)


def test_pruning_hides_no_mismatch(data, trained, tmp_path):
    command = "fairseq-train", data, TRAINING, WIDE, KEEP, "--save-dir", tmp_path
    assert "--reset-optimizer" in refusal(*command, "--restore-file", trained / LAST)
    other = "--arch transformer_postnorm --finetune-from-model", trained / LAST
    assert "--residual-scheme is deepnorm in the weights" in refusal(*command, *other)


def test_a_stock_checkpoint_is_pruned_for_fine_tuning(data, model_with, tmp_path):
    source = model_with("--arch transformer")
    flags = "--arch transformer_postnorm --lr 0 --max-update 1 --finetune-from-model"
    train(data, tmp_path, KEEP, flags, source)
    stock, ours = (load(path)["model"] for path in (source, tmp_path / LAST))
    assert torch.equal(ours["encoder.layers.0.fc2.weight"], stock["encoder.layers.1.fc2.weight"])
