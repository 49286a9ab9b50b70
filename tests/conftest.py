import fcntl
import gc
import hashlib
import os
import shutil
import tempfile
from importlib import import_module

# Before torch loads: the tests run side by side, and compare float32 results bit for bit.
os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
os.environ.pop("DEEPNET_DOWNLOADS", None)

import pytest
from hypothesis import settings
from support import commands, corpus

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
    # transformers reads this as it is imported, and copies an export's code there.
    home = tempfile.TemporaryDirectory()
    config.add_cleanup(home.cleanup)
    os.environ.update(HF_HOME=home.name, HF_MODULES_CACHE=f"{home.name}/modules")
    if config.getoption("device") == "cpu":
        os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")
        # Inductor would build and load a program for each kind of vector that the CPU reports.
        os.environ.update(TORCHINDUCTOR_VEC_ISA_OK="1")
    # xdist's controller starts the workers only after this, so it imports torch only for a GPU.
    elif not import_module("torch").cuda.is_available():
        raise pytest.UsageError("--device cuda: torch sees no GPU")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports make a million lasting objects, which Python would scan many times."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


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
        import_module("support.simulated_gpu").install(monkeypatch)
    return device


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def seeded():
    import_module("torch").manual_seed(0)


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Gives the folder of a name, which only the first worker to ask fills with `build`."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent

    def built(name, build):
        folder, done = shared / name, shared / f"{name}.done"
        with (shared / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                done.touch()
        return folder

    return built


@pytest.fixture(scope="session")
def text(built_once):
    """A folder with train, valid and test, each as .en and .de."""
    pairs = corpus.pairs(640)
    sets = {"train": pairs[:600], "valid": pairs[600:620], "test": pairs[620:]}
    return built_once("text", lambda to: [corpus.write_pair(to / n, sets[n]) for n in sets])


@pytest.fixture(scope="session")
def data(text, built_once):
    sets = "--train", text / "train", "--valid", text / "valid", "--test", text / "test"
    command = "deepnet prepare -s en -t de --vocab-size 200", *sets, "--out"
    return built_once("prepared", lambda folder: commands.run(*command, folder / "data")) / "data"


@pytest.fixture(scope="session")
def trained(data, built_once):
    """The checkpoint folder of a DeepNorm model that has learned the toy language."""
    flags = """--encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --dropout 0.02 --lr 1e-2
        --max-epoch 25 --save-interval 5 --validate-interval 5 --max-update 0"""
    return built_once("trained", lambda folder: commands.train(data, folder, flags))


@pytest.fixture(scope="session")
def model_with(data, built_once):
    """Gives the last checkpoint of `train` with these flags. Tests share it, so only read it."""

    def checkpoint(*flags):
        name = hashlib.sha256(repr(commands.words(flags)).encode()).hexdigest()[:16]
        return built_once(name, lambda to: commands.train(data, to, *flags)) / "checkpoint_last.pt"

    return checkpoint
