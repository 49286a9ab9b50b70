import torch
from support.commands import TRAINING, assert_same_weights, load, run_fresh, train

TORCHRUN = """torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0
    --local-addr 127.0.0.1 --no-python fairseq-train"""
TWO = "--distributed-backend gloo --distributed-world-size 2"
LAST = "checkpoint_last.pt"


def test_a_resumed_run_in_two_processes_equals_an_uninterrupted_one(data, tmp_path):
    flags = f"{TRAINING} {TWO} --ddp-backend legacy_ddp --arch transformer_dlcl --dropout 0.1"
    for folder, stop in (("whole", 8), ("parts", 3), ("parts", 8)):
        result = run_fresh(
            TORCHRUN, data, flags, f"--save-dir {folder} --max-update {stop}", cwd=tmp_path
        )
    assert "@ 3 updates)" in result.stdout and "training on 2 devices" in result.stdout
    assert_same_weights(tmp_path / "whole" / LAST, tmp_path / "parts" / LAST)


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
    run_fresh(
        *(
            "python launch.py",
            data,
            TRAINING,
            TWO,
            flags,
            "--ddp-backend legacy_ddp --save-dir two",
        ),
        f"--distributed-init-method file://{tmp_path}/rendezvous",
        cwd=tmp_path,
    )
    train(data, tmp_path / "one", flags, "--update-freq 2")
    torch.testing.assert_close(*(load(tmp_path / name / LAST)["model"] for name in ("one", "two")))
