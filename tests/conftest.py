import os

# Before torch loads: the tests run side by side, and compare float32 results bit for bit.
os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
os.environ.pop("DEEPNET_DOWNLOADS", None)

import pytest
import torch
from hypothesis import settings
from support import commands, corpus, simulated_gpu

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the tests of the quick tier")
    parser.addoption(
        "--device", choices=("cpu", "cuda"), default="cpu", help="cuda: only the tests for a GPU"
    )
    parser.addoption(
        "--kills", type=int, metavar="N", help="kill a recipe N times, and print the counts"
    )


def pytest_configure(config):
    if config.getoption("device") == "cpu":
        os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")
    elif not torch.cuda.is_available():
        raise pytest.UsageError("--device cuda: torch sees no GPU")


def pytest_collection_modifyitems(config, items):
    chosen = items
    if config.getoption("device") == "cuda":
        chosen = [item for item in chosen if "device" in item.fixturenames]
    if config.getoption("quick"):
        chosen = [item for item in chosen if item.get_closest_marker("quick")]
    config.hook.pytest_deselected(items=list(set(items) - set(chosen)))
    items[:] = chosen


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("kills"):
        for outcome in ("passed", "failed"):
            for report in terminalreporter.getreports(outcome):
                if counts := dict(report.user_properties).get("kills"):
                    terminalreporter.write_line(counts)


@pytest.fixture
def device(request):
    return request.config.getoption("device")


@pytest.fixture
def gpu(device, monkeypatch):
    """The device, which takes a GPU's path through the code even if it is a CPU."""
    if device == "cpu":
        simulated_gpu.install(monkeypatch)
    return device


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    """A folder with train, valid and test, each as .en and .de."""
    folder = tmp_path_factory.mktemp("text")
    pairs = corpus.pairs(640)
    for name, rows in {"train": pairs[:600], "valid": pairs[600:620], "test": pairs[620:]}.items():
        corpus.write_pair(folder / name, rows)
    return folder


@pytest.fixture(scope="session")
def data(text, tmp_path_factory):
    out = tmp_path_factory.mktemp("prepared") / "data"
    commands.run(
        "deepnet prepare -s en -t de --vocab-size 200 --out",
        *(out, "--train", text / "train", "--valid", text / "valid", "--test", text / "test"),
    )
    return out


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    """The checkpoint folder of a DeepNorm model that has learned the toy language."""
    folder = tmp_path_factory.mktemp("trained")
    commands.train(
        data,
        folder,
        "--encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --dropout 0.02 --lr 1e-2",
        "--max-epoch 25 --save-interval 5 --validate-interval 5 --max-update 0",
    )
    return folder
