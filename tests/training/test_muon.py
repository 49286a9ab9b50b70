import copy
from types import SimpleNamespace

import pytest
import torch
from support.packed import trainer_for

from deepnet_fairseq.errors import CheckpointError, ConfigError
from deepnet_fairseq.kernels import muon
from deepnet_fairseq.training import optimizer_state

MUON = "--optimizer deepnet_muon"


@pytest.mark.quick
@pytest.mark.parametrize("shape", [(24, 24), (8, 40), (40, 8)])
@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_a_single_matrix_moves_as_under_torchs_muon(shape, has_bfloat16, monkeypatch):
    monkeypatch.setattr(muon, "has_bfloat16", lambda: has_bfloat16)
    start = torch.randn(shape)
    ours, momentum, theirs = start.clone(), torch.zeros(shape), torch.nn.Parameter(start.clone())
    optimizer = torch.optim.Muon([theirs], 0.05, 0.3, 0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        theirs.grad = torch.randn(shape)
        muon.muon_step([muon.Matrix(ours, theirs.grad.clone(), momentum)], 0.05, 0.9, 0.3)
        optimizer.step()
    # torch always iterates in bfloat16, whose rounding is then all that differs.
    tolerance = 1e-5 if has_bfloat16 and shape[0] <= shape[1] else 0.03
    assert (ours - theirs).norm() <= tolerance * (theirs - start).norm()


@pytest.mark.parametrize("way", ["", "--packed", "--packed --bf16-autocast"])
def test_each_matrix_of_a_layer_takes_muons_step_and_the_rest_adams(way, data, monkeypatch):
    monkeypatch.setattr(muon, "has_bfloat16", lambda: False)
    flags = f"""{way} --arch transformer_gated_residual --activation-fn swiglu --kv-heads 1 --steady
        --encoder-layers 24 --dropout 0 --lr 0.1 --lr-scheduler fixed --warmup-updates 0"""
    after = {}
    for name in ("deepnet_adam", "deepnet_muon --muon-weight-decay 0"):
        torch.manual_seed(0)
        trainer = trainer_for(data, f"{flags} --optimizer {name}")
        before = copy.deepcopy(trainer.model.state_dict())
        trainer.train_step([next(trainer.get_train_iterator(1).next_epoch_itr())])
        after[name] = trainer.model.state_dict()
    adams, muons = after.values()
    is_matrix = {
        k: ".layers." in k and k.endswith(("proj.weight", "1.weight", "2.weight")) for k in before
    }
    torch.testing.assert_close(*({k: w[k] for k in w if not is_matrix[k]} for w in (adams, muons)))
    for name, rows, scale in (
        ("self_attn.q_proj", 1, 1),
        ("self_attn.v_proj", 1, 0.5),
        ("fc1", 2, 0.5),
    ):
        key = f"encoder.layers.3.{name}.weight"
        for change in (muons[key] - before[key]).chunk(rows):
            # The iteration leaves the large singular values between 0.68 and 1.21.
            sizes = torch.linalg.svdvals(change) / (0.1 * scale * 0.2 * max(change.shape) ** 0.5)
            assert sizes.median() > 0.65 and sizes.max() < 1.25, name


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--fp16", "cannot go with --fp16: it steps the float32 matrices"),
        ("--packed --zero-sharding os", "cannot go with --zero-sharding os"),
        ("--muon-momentum 1", "--muon-momentum must be at least 0 and below 1"),
        ("--muon-weight-decay -1", "--muon-weight-decay must be at least 0"),
        ("--arch transformer", "needs an --arch of deepnet_fairseq's"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(flags, cause, data, tmp_path):
    with pytest.raises(ConfigError, match=cause):
        trainer = trainer_for(data, f"{MUON} {flags} --save-dir {tmp_path}")
        trainer.train_step([next(trainer.get_train_iterator(1).next_epoch_itr())])


@pytest.mark.parametrize("names", [("adam", "deepnet_muon"), ("deepnet_muon", "deepnet_adam")])
def test_a_run_cannot_change_between_adam_and_muon(names):
    saved, cfg = (SimpleNamespace(optimizer=SimpleNamespace(_name=name)) for name in names)
    with pytest.raises(CheckpointError, match=f"with --optimizer {names[0]}, or give --reset"):
        optimizer_state.adapt({"last_optimizer_state": {}, "cfg": saved}, cfg, [], "AMPOptimizer")
