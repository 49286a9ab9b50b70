"""What --fastest-cpu-path makes of a CPU and of a user's code."""

import pytest
import torch
from fairseq import tasks
from support.packed import trainer_for

from deepnet_fairseq.kernels import machine
from deepnet_fairseq.kernels.cpu import library
from deepnet_fairseq.nn.schemes import SCHEMES, PreNorm

DESCRIPTION = machine.cpu_description()


@pytest.mark.parametrize(
    ("vendor", "feature", "width", "is_lowered", "rounds"),
    [
        ("AuthenticAMD", "avx512_bf16", 128, True, True),
        ("AuthenticAMD", "avx512_bf16", 256, True, False),
        ("AuthenticAMD", "avx512_bf16", 64, False, False),
        ("AuthenticAMD", "avx2", 128, False, False),
        ("GenuineIntel", "avx512_bf16 amx_bf16", 128, False, False),
        ("GenuineIntel", "avx512_bf16 amx_bf16", 256, True, False),
        ("GenuineIntel", "avx512_bf16", 256, False, False),
    ],
)
def test_bfloat16_is_taken_where_it_pays(
    vendor, feature, width, is_lowered, rounds, data, monkeypatch
):
    monkeypatch.setattr(machine, "_facts", lambda: {"vendor_id": vendor, "flags": feature})
    # The kernels stay those of the CPU that runs them.
    monkeypatch.setattr(library, "cpu_description", lambda: DESCRIPTION)
    step = trainer_for(data, f"--fastest-cpu-path --encoder-embed-dim {width}")._step
    assert (step.matrix_dtype == torch.bfloat16, step.way.rounds) == (is_lowered, rounds)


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
