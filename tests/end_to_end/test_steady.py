"""--steady through fairseq-train. test_distributed.py has it in several processes."""

import pytest
import torch
from fairseq.optim.lr_scheduler import LR_SCHEDULER_REGISTRY
from support.commands import (
    ROOT,
    TRAINING,
    assert_same_weights,
    load,
    run,
    run_stock,
    train,
)

LAST = "checkpoint_last.pt"
DEEP = "--encoder-layers 24 --decoder-layers 12 --steady"
# Adam's first step moves a weight by the rate, if its gradient is far above epsilon.
ONE_STEP = f"{DEEP} --max-update 1 --disable-validation --dropout 0 --adam-eps 1e-12 --lr 0.5"
FIXED = "--lr-scheduler fixed --warmup-updates 0"
SHARES = {
    "encoder.embed_tokens.weight": 1,
    "encoder.layers.0.self_attn.v_proj.weight": 0.5,
    "encoder.layers.23.fc1.bias": 0.5,
    "encoder.layers.11.self_attn_layer_norm.bias": 1 / 48,
    "encoder.layers.23.final_layer_norm.weight": 1 / 48,
    "encoder.layers.3.self_attn.q_proj.weight": 1,
    "encoder.layers.3.self_attn.k_proj.weight": 1,
    "encoder.layers.3.self_attn.q_proj.bias": 1,
    "encoder.layers.3.self_attn.v_proj.bias": 0.5,
    "decoder.layers.1.encoder_attn.q_proj.weight": 1,
    "decoder.layers.1.encoder_attn.k_proj.weight": 1,
    "decoder.layers.1.encoder_attn.v_proj.weight": 0.5**0.5,
    "decoder.layers.1.encoder_attn.out_proj.weight": 0.5**0.5,
    "decoder.layers.0.encoder_attn_layer_norm.weight": 1 / 36,
    "decoder.output_projection.weight": 1,
}
SCHEDULERS = {
    "cosine": "--max-update 1 --lr-period-updates 10",
    "inverse_sqrt": "--warmup-updates 4 --warmup-init-lr 0.5",
    "manual": """--update2lr '{"0":0.5}'""",
    "polynomial_decay": "--total-num-update 10",
    "reduce_lr_on_plateau": "",
    "step": "--warmup-init-lr 0.5 --min-lr 0.1",
    "tri_stage": "--hold-steps 10 --decay-steps 1",
    "triangular": "--max-lr 0.6",
}
UNSCHEDULED = TRAINING.replace("--lr-scheduler inverse_sqrt --warmup-updates 40", "")


@pytest.fixture(scope="module")
def start(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("start")
    train(data, folder, ONE_STEP, FIXED, "--lr 1e-30")
    return load(folder / LAST)["model"]


def assert_moved_by_shares(start, folder):
    end = load(folder / LAST)["model"]
    moves = {key: (end[key] - start[key]).abs().max().item() / 0.5 for key in SHARES}
    # Float16 has about three digits.
    assert moves == pytest.approx(SHARES, rel=0.05)


@pytest.mark.parametrize(
    "flags",
    [
        "--optimizer adam --update-freq 2",
        "--optimizer deepnet_adam --checkpoint-activations --clip-norm 0.1",
        "--bf16-autocast",
        "--fp16 --fp16-no-flatten-grads --fp16-init-scale 4",
    ],
)
def test_each_weight_steps_at_its_share(flags, data, start, tmp_path):
    result = train(data, tmp_path, ONE_STEP, FIXED, flags)
    assert "any LNs and unbounded mixes by 0.0208, and the rest by 0.5" in result.stdout
    assert_moved_by_shares(start, tmp_path)


def test_every_element_decays_at_its_share(data, start, tmp_path):
    # With so large an epsilon, decay is all that is left of the step.
    train(data, tmp_path, ONE_STEP, FIXED, "--adam-eps 1e12 --weight-decay 1")
    end = load(tmp_path / LAST)["model"]
    for key, share in SHARES.items():
        torch.testing.assert_close(end[key], start[key] * (1 - 0.5 * share), msg=key)


def test_so_does_each_part_of_fp16s_one_flat_tensor(data, start, tmp_path):
    # fairseq files that tensor under the GPU's index, which a CPU's tensors give as None.
    launch = "import torch, fairseq_cli.train as t; torch.cuda.current_device = lambda: None"
    flags = UNSCHEDULED, ONE_STEP, "--fp16 --fp16-init-scale 4 --save-dir ."
    run(f"warm-python -c '{launch}; t.cli_main()'", data, *flags, cwd=tmp_path)
    assert len(load(tmp_path / LAST)["last_optimizer_state"]["state"]) == 1
    assert_moved_by_shares(start, tmp_path)


def test_fairseqs_bf16_takes_it_too(data, tmp_path):
    # The flag --bf16 asks for a TPU, and hydra's option doesn't.
    command = "fairseq-hydra-train --config-name deepnorm --config-dir", ROOT / "examples/hydra"
    options = f"""task.data={data} checkpoint.save_dir={tmp_path} common.bf16=true
        +model.steady=true optimization.max_update=1 lr_scheduler.warmup_init_lr=0.5
        +model.encoder_layers=2 +model.decoder_layers=1 +model.encoder_embed_dim=16
        dataset.disable_validation=true dataset.num_workers=0 dataset.max_tokens=200"""
    run_stock(*command, options, cwd=tmp_path)
    weights = load(tmp_path / LAST)["model"]
    moved = weights["encoder.layers.0.self_attn_layer_norm.bias"].abs().max().item()
    assert moved == pytest.approx(0.5 / 4, rel=0.02)


def test_every_scheduler_is_covered():
    # pass_through serves only --optimizer composite.
    assert {*SCHEDULERS, "fixed", "pass_through"} == set(LR_SCHEDULER_REGISTRY)


@pytest.mark.parametrize("name", SCHEDULERS)
def test_every_scheduler_sets_the_full_rate(name, data, start, tmp_path):
    flags = f"--lr-scheduler {name} {SCHEDULERS[name]} --save-dir"
    run("fairseq-train", data, UNSCHEDULED, ONE_STEP, flags, tmp_path)
    assert_moved_by_shares(start, tmp_path)


def test_a_run_resumes_bit_for_bit_and_warns_if_the_flag_is_dropped(data, tmp_path):
    flags = "--encoder-layers 8 --optimizer deepnet_adam --weight-decay 0.1 --dropout 0.1"
    train(data, tmp_path / "whole", flags, "--steady --max-update 6")
    for stop in (3, 6):
        result = train(data, tmp_path / "parts", flags, f"--steady --max-update {stop}")
    assert "@ 3 updates)" in result.stdout and "WARNING" not in result.stdout
    assert_same_weights(tmp_path / "whole" / LAST, tmp_path / "parts" / LAST)
    result = train(data, tmp_path / "parts", flags, "--max-update 7")
    assert "was trained with --steady, and resumes without it" in result.stdout
    export = "deepnet export --format fairseq", tmp_path / "whole" / LAST, "--data", data
    assert "checked on 20" in run(*export, "--out", tmp_path / "stock.pt").stderr


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_pass_of_one_or_two_sentences_draws_a_warning(size, data, tmp_path):
    batch = f"--batch-size {size} --required-batch-size-multiple 1"
    result = train(data, tmp_path, "--steady --max-update 1 --disable-validation", batch)
    assert (f"with --batch-size {size} that removes" in result.stdout) == (size < 3)


@pytest.mark.parametrize("flags", ["--optimizer sgd", "--memory-efficient-fp16", "--use-bmuf"])
def test_what_cannot_go_with_it_is_named(flags, data, tmp_path):
    line = train(data, tmp_path, "--steady", flags, ok=False).stderr.splitlines()[-1]
    assert "--steady" in line and flags in line
    assert not (tmp_path / LAST).exists()
