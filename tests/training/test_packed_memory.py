"""The packed step's buffers, and the estimate that is made before them."""

import gc
import logging
from types import SimpleNamespace

import pytest
import torch
from support.commands import generate
from support.models import build, configure, dictionary
from support.packed import trainer_for

from deepnet_fairseq.errors import ConfigError
from deepnet_fairseq.kernels import graphs
from deepnet_fairseq.models import memory
from deepnet_fairseq.training.packed import weights as flat


@pytest.mark.quick
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("in_batches", [False, True])
def test_gradients_join_the_buffer_as_they_come(in_batches, dtype, monkeypatch):
    monkeypatch.setattr(flat, "_NUMBERS_A_BATCH", 1000)
    weights = flat.FlatWeights(build("rfixup"), dtype, in_batches)
    leaves = [weights.leaves[parameter] for parameter in weights.parameters]
    lowered, held = [leaf for leaf in leaves if leaf.dtype != torch.float32], []
    for leaf in lowered:
        leaf.register_hook(lambda _: held.append(sum(x.grad is not None for x in lowered)))
    grads = [torch.randn_like(leaf) * (index % 9 > 0) for index, leaf in enumerate(leaves)]
    for _ in range(2):
        # A weight with no gradient stands for one that the pass doesn't use.
        used = [(leaf * 1, grad) for leaf, grad in zip(leaves, grads, strict=True) if grad.any()]
        weights.accumulate(*map(list, zip(*used, strict=True)))
    torch.testing.assert_close(weights.views(weights.gradient), [2 * g.float() for g in grads])
    assert weights.gradient.count_nonzero() == sum(grad.count_nonzero() for grad in grads)
    assert max(held, default=0) <= len(lowered) / 2


@pytest.mark.parametrize(
    "flags",
    [
        "--activation-fn swiglu --decoder-embed-dim 32",
        "--share-all-embeddings --layer-combination dlcl",
        "--share-decoder-input-output-embed --residual-scheme admin",
    ],
)
def test_the_estimate_counts_the_models_parameters_and_draws_nothing(flags):
    model, words = build("deepnorm", flags), dictionary()
    task = SimpleNamespace(source_dictionary=words, target_dictionary=words)
    before = torch.get_rng_state()
    assert memory.count_parameters(model.cfg, task) == sum(p.numel() for p in model.parameters())
    assert torch.equal(torch.get_rng_state(), before)


def test_kernels_that_round_need_the_memory_of_float32(monkeypatch, caplog):
    task = SimpleNamespace(source_dictionary=dictionary(), target_dictionary=dictionary())
    caplog.set_level(logging.INFO)
    for flags, rounds in (("", False), ("--bf16-autocast", True), ("--bf16-autocast", False)):
        monkeypatch.setattr(memory, "multiplies_pairs", lambda rounds=rounds: rounds)
        cfg = configure("transformer_deepnorm_tiny", f"--packed --cpu --max-tokens 4096 {flags}")
        memory.require_room(cfg.model, task)
    exact, rounding, lowered = (r.message for r in caplog.records if "a process" in r.message)
    assert exact == rounding != lowered


def test_a_checkpoint_that_was_trained_packed_opens_with_no_estimate(data, model_with):
    log = generate(data, model_with("--packed --fastest-cpu-path"))
    assert "a process needs" not in log.stdout + log.stderr


@pytest.mark.parametrize("event", ["begin_epoch", "begin_valid_epoch"])
def test_what_a_task_does_to_the_model_between_updates_is_seen(event, data, monkeypatch):
    monkeypatch.setattr(memory, "multiplies_pairs", lambda: False)
    trainer = trainer_for(data, "--packed --bf16-autocast")
    trainer.train_step([next(trainer.get_train_iterator(1).next_epoch_itr())])
    weights = trainer._step.weights
    getattr(trainer, event)(1)
    weights.values += 1
    weights.gradient += 1
    trainer.zero_grad()
    assert torch.equal(weights.low, weights.values.bfloat16()) and not weights.gradient.any()


def test_500_500_fits_80_gb_with_checkpointing_and_48_gb_sharded(monkeypatch, caplog):
    cfg = configure("transformer_deepnorm_500_500", "--packed --max-tokens 4096")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(memory, "count_parameters", lambda *_: 3_700_000_000)

    def warnings(gigabytes):
        caplog.clear()
        monkeypatch.setattr(memory, "memory_of", lambda _: gigabytes * 2**30)
        memory.require_room(cfg.model, None)
        return [r.message for r in caplog.records if r.levelno == logging.WARNING]

    assert "add --checkpoint-activations" in warnings(79)[0]
    cfg.model.checkpoint_activations = True
    assert not warnings(79)
    with pytest.raises(ConfigError, match="needs 66.6 GB .* or --zero-sharding os on several"):
        warnings(48)
    cfg.distributed_training.zero_sharding = "os"
    cfg.distributed_training.distributed_world_size = 8
    assert not warnings(48)
    with pytest.raises(ConfigError, match="fully_sharded"):
        warnings(24)


@pytest.mark.quick
def test_a_capture_pauses_the_collector_and_leaves_it_as_it_was():
    with graphs.collector_paused():
        with graphs.collector_paused():
            pass
        assert not gc.isenabled()
    assert gc.isenabled()
