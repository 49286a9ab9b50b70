import pytest
import torch
from support.commands import (
    ROOT,
    TORCHRUN,
    TRAINING,
    assert_same_weights,
    load,
    run,
    run_stock,
    train,
)

from deepnet_fairseq.diagnostics.run_log import read_run

TWO = "--distributed-backend gloo --distributed-world-size 2"
LAST = "checkpoint_last.pt"
STEADY = "--steady --encoder-layers 7 --decoder-layers 7"
UNFLATTENED = "--not-fsdp-flatten-parameters --no-save-optimizer-state"


def train_in_two(data, folder, *flags):
    return run(TORCHRUN, "fairseq-train", data, TRAINING, TWO, "--save-dir", folder, *flags)


def train_sharded(data, folder, *flags, **options):
    launch = TORCHRUN, "warm-python", ROOT / "tests/support/fake_streams.py", data, TRAINING, TWO
    return run(*launch, "--ddp-backend fully_sharded --save-dir", folder, *flags, **options)


def assert_close_weights(one, other):
    torch.testing.assert_close(load(one / LAST)["model"], load(other / LAST)["model"])


@pytest.mark.parametrize(
    "sharding", ["--zero-sharding os --optimizer deepnet_adam", f"--zero-sharding os {STEADY}"]
)
def test_a_resumed_run_in_two_processes_equals_an_uninterrupted_one(sharding, data, tmp_path):
    """test_layerdrop.py resumes without sharding."""
    flags = f"--ddp-backend legacy_ddp --arch transformer_dlcl --dropout 0.1 {sharding}"
    train_in_two(data, tmp_path / "whole", flags, "--max-update 8 --zero-sharding none")
    for stop in (3, 8):
        result = train_in_two(data, tmp_path / "parts", flags, f"--max-update {stop}")
    assert "@ 3 updates)" in result.stdout and "training on 2 devices" in result.stdout
    assert_same_weights(tmp_path / "whole" / LAST, tmp_path / "parts" / LAST)


@pytest.mark.parametrize("steady", ["", STEADY])
def test_fsdp_shards_each_layer_and_resumes_to_the_unsharded_result(steady, data, tmp_path):
    flags = "--arch transformer_dlcl --checkpoint-activations --share-all-embeddings --dropout 0"
    # A large epsilon keeps Adam from magnifying rounding in the key biases' empty gradients.
    flags += f" --optimizer deepnet_adam --adam-eps 1e-3 --lr 0.1 {steady}"
    for stop in (2, 4):
        result = train_sharded(data, tmp_path / "sharded", flags, f"--max-update {stop}")
    assert "@ 2 updates)" in result.stdout and "x FullyShardedDataParallel" in result.stdout
    train(data, tmp_path / "plain", flags, "--update-freq 2")
    assert_close_weights(tmp_path / "sharded", tmp_path / "plain")


def test_unflattened_fsdp_loads_a_checkpoint_and_refuses_steady(data, tmp_path):
    for stop in (1, 2):
        result = train_sharded(data, tmp_path, UNFLATTENED, f"--max-update {stop}")
    assert "Loaded checkpoint" in result.stdout
    result = train_sharded(data, tmp_path / "steady", UNFLATTENED, STEADY, ok=False)
    assert "--steady is not implemented for --not-fsdp-flatten-parameters" in result.stderr


def test_spawned_workers_equal_one_process_with_update_freq(data, tmp_path):
    # fairseq starts a worker for each GPU, so the count is faked, in the parent only.
    (tmp_path / "launch.py").write_text(
        "import torch\n"
        "from fairseq_cli.train import cli_main\n"
        "if __name__ == '__main__':\n"
        "    torch.cuda.device_count = lambda: 2\n"
        "    cli_main()\n"
    )
    flags = "--arch transformer_dlcl --checkpoint-activations --dropout 0 --optimizer sgd --lr 1"
    # Each worker has to import the plugin for itself.
    run_stock(
        *("warm-python launch.py", data, TRAINING, TWO, flags),
        "--ddp-backend legacy_ddp --save-dir two",
        f"--distributed-init-method file://{tmp_path}/rendezvous",
        cwd=tmp_path,
    )
    train(data, tmp_path / "one", flags, "--update-freq 2")
    assert_close_weights(tmp_path / "one", tmp_path / "two")


def test_the_monitor_measures_whole_layers_and_stops_every_rank(data, tmp_path):
    flags = "--arch transformer_dlcl --checkpoint-activations --dropout 0 --max-update 2"
    train(data, tmp_path / "one", flags, "--update-freq 2 --monitor-health")
    for name, layout in (("flat", ""), ("unflattened", UNFLATTENED)):
        train_sharded(data, tmp_path / name, flags, "--monitor-health", layout)
        one, fsdp = read_run(tmp_path / "one"), read_run(tmp_path / name)
        for key in (("layers", "gradients"), ("layers", "ln_inputs"), ("validation", "nll")):
            torch.testing.assert_close(fsdp.series(*key), one.series(*key), rtol=2e-3, atol=0)

    train_in_two(data, tmp_path / "plain", flags, "--ddp-backend legacy_ddp")
    train_in_two(data, tmp_path / "two", flags, "--ddp-backend legacy_ddp --monitor-health")
    assert_same_weights(tmp_path / "plain" / LAST, tmp_path / "two" / LAST)

    # As if it had come this far and learned nothing.
    state = load(tmp_path / "two" / LAST)
    state["optimizer_history"][-1]["num_updates"] = 498
    torch.save(state, tmp_path / "two" / LAST)
    stop = "--monitor-health stop --validate-interval-updates 500 --max-update 600"
    result = train_in_two(data, tmp_path / "two", flags, "--ddp-backend legacy_ddp", stop)
    assert "WARNING | deepnet_fairseq.diagnostics.monitor | update 500: stalled" in result.stdout
    assert load(tmp_path / "two" / LAST)["optimizer_history"][-1]["num_updates"] == 501
    assert "stalled" in (tmp_path / "two/monitor.stopped").read_text()


def test_torchrun_is_followed_on_a_host_that_counts_gpus(data, tmp_path):
    """The stand-in has the two habits in which fairseq's git main differs."""
    (tmp_path / "host").mkdir()
    (tmp_path / "host" / "__init__.py").write_text(
        "import torch\n"
        "from fairseq.distributed import utils\n"
        "released = utils.infer_init_method\n"
        "def counting(cfg):\n"
        "    if cfg.distributed_world_size > 1:\n"
        "        released(cfg)\n"
        "        cfg.device_id = cfg.distributed_rank % torch.cuda.device_count()\n"
        "utils.infer_init_method = counting\n"
        "import deepnet_fairseq\n"
    )
    flags = "--distributed-backend gloo --ddp-backend legacy_ddp --user-dir host --max-update 1"
    result = run_stock(TORCHRUN, "fairseq-train", data, TRAINING, flags, cwd=tmp_path)
    assert "training on 2 devices" in result.stdout
