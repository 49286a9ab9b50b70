"""What --fastest-cpu-path makes of a CPU and of a user's code."""

import pytest
import torch
from fairseq import tasks
from support.packed import trainer_for

from deepnet_fairseq.nn.schemes import SCHEMES, PreNorm
from deepnet_fairseq.training.packed import choosing


@pytest.mark.parametrize(("ffn", "is_lowered"), [(24, False), (4200, True)])
def test_a_cpu_with_bfloat16_takes_it_for_wide_matrices(ffn, is_lowered, data, monkeypatch):
    monkeypatch.setattr(choosing, "has_bfloat16", lambda: True)
    trainer = trainer_for(data, f"--fastest-cpu-path --encoder-ffn-embed-dim {ffn}")
    assert (trainer._step.matrix_dtype == torch.bfloat16) == is_lowered


def test_a_users_scheme_of_known_modules_keeps_the_plain_path(data, monkeypatch):
    class Noisy(PreNorm):
        def inner_norm(self, site, width):
            return torch.nn.Dropout(0.1 * site.layer / (self.spec.depth - 2))

    monkeypatch.setitem(SCHEMES, "noisy", Noisy)
    flags = "--fastest-cpu-path --residual-scheme noisy --encoder-layers 3 --decoder-layers 3"
    assert not trainer_for(data, flags).get_model().cfg.packed


def test_a_users_task_keeps_the_plain_path(data, monkeypatch):
    class Own(tasks.TASK_REGISTRY["translation"]):
        pass

    assert trainer_for(data, "--fastest-cpu-path").get_model().cfg.packed
    monkeypatch.setitem(tasks.TASK_REGISTRY, "translation", Own)
    assert not trainer_for(data, "--fastest-cpu-path").get_model().cfg.packed
