import pytest
import torch
from support.commands import TRAINING, assert_same_weights, load, run_fresh
from support.models import batch, build, perturbed
from torch.testing import assert_close

from deepnet_fairseq.errors import ConfigError
from deepnet_fairseq.kernels import machine, products


@pytest.fixture
def onednn_calls(monkeypatch):
    calls, onednn = [], products.onednn
    monkeypatch.setattr(products, "library", lambda: "onednn")
    monkeypatch.setattr(products, "_FEWEST_FOR_ONEDNN", 1)
    monkeypatch.setattr(products, "onednn", lambda *inputs: calls.append(1) or onednn(*inputs))
    return calls


@pytest.mark.quick
@pytest.mark.parametrize(
    ("vendor", "capability", "features", "library", "has_bfloat16"),
    [
        ("AuthenticAMD", "AVX512", "avx512_bf16", "onednn", True),
        ("AuthenticAMD", "AVX2", "avx2", "torch", False),
        ("GenuineIntel", "AVX512", "avx512_bf16", "torch", False),
        ("GenuineIntel", "AVX512", "avx512_bf16 amx_bf16", "torch", True),
    ],
)
def test_the_choice_follows_the_cpu(
    vendor, capability, features, library, has_bfloat16, monkeypatch
):
    monkeypatch.delenv(products.SWITCH, raising=False)
    monkeypatch.setattr(machine, "_facts", lambda: {"vendor_id": vendor, "flags": features})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    assert (products.library.__wrapped__(), machine.has_bfloat16()) == (library, has_bfloat16)
    monkeypatch.setenv(products.SWITCH, "oneDNN")
    assert products.library.__wrapped__() == "onednn" and not products.are_panels_fastest()
    monkeypatch.setenv(products.SWITCH, "fast")
    with pytest.raises(ConfigError, match="DEEPNET_PRODUCTS must be torch or onednn"):
        products.library.__wrapped__()


@pytest.mark.quick
@pytest.mark.parametrize("variant", ["deepnorm", "rfixup"])
def test_every_product_of_a_model_goes_to_onednn(variant, onednn_calls, monkeypatch):
    model, inputs, results = perturbed(build(variant)), batch(), []
    for library in ("onednn", "torch"):
        monkeypatch.setattr(products, "library", lambda own=library: own)
        output = model(*inputs)[0]
        results.append([output, *torch.autograd.grad(output.square().mean(), model.parameters())])
    assert len(onednn_calls) == 3 * sum(isinstance(m, torch.nn.Linear) for m in model.modules())
    assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.quick
@pytest.mark.parametrize(("width", "outputs"), [(3, 40), (40, 3)])
def test_onednn_takes_any_layout_and_a_second_derivative(width, outputs, onednn_calls):
    x, weight = torch.randn(width, 50, 2).permute(2, 1, 0), torch.randn(outputs, 2 * width)[:, ::2]
    inputs, results = (x.requires_grad_(), weight.requires_grad_()), []
    for linear in (products.linear, torch.nn.functional.linear):
        grads = torch.autograd.grad(linear(*inputs).relu_().sum(), inputs, create_graph=True)
        results.append([*grads, *torch.autograd.grad(grads[0].square().sum(), weight)])
    assert onednn_calls
    assert_close(*results, rtol=1e-4, atol=1e-3)


def test_a_run_on_onednn_and_two_threads_resumes_bit_for_bit(data, tmp_path):
    flags = """--packed --encoder-embed-dim 128 --encoder-ffn-embed-dim 520 --max-tokens 400
        --encoder-layers 1 --decoder-layers 1 --disable-validation"""
    for folder, stop in (("whole", 4), ("parts", 2), ("parts", 4)):
        command = "fairseq-train", data, TRAINING, flags, f"--save-dir {folder} --max-update {stop}"
        run_fresh(*command, cwd=tmp_path, env={products.SWITCH: "onednn", "OMP_NUM_THREADS": "2"})
    whole, parts = (tmp_path / name / "checkpoint_last.pt" for name in ("whole", "parts"))
    assert_same_weights(whole, parts)
    assert not load(whole)["extra_state"].get("fills_rows")
