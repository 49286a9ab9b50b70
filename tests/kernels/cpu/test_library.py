import pytest
import torch

from deepnet_fairseq.errors import ConfigError
from deepnet_fairseq.kernels.cpu import library
from deepnet_fairseq.kernels.cpu.logits import loss_and_gradient
from deepnet_fairseq.kernels.cpu.panels import PanelLinear


def test_a_kernel_is_built_once_for_each_kind_of_cpu(unbuilt, monkeypatch):
    for description, files in (("one", 1), ("other", 2), ("one", 2)):
        monkeypatch.setattr(library, "cpu_description", lambda own=description: own)
        library._library.cache_clear()
        library.require("this", "dropout")
        assert len(list(unbuilt.iterdir())) == files


@pytest.mark.parametrize(
    ("compiler", "cause"), [("/missing", "install g"), ("false", "false failed")]
)
def test_a_build_that_fails_is_explained_and_leaves_nothing(compiler, cause, unbuilt, monkeypatch):
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(ConfigError, match=f"this cannot build its C.. kernels: .*{cause}"):
        library.require("this", "dropout")
    assert not library.can_build() and not list(unbuilt.iterdir())


@pytest.mark.parametrize("kept", [0, 5000])
def test_a_kernel_that_was_cut_short_is_built_again(kept, unbuilt):
    library.require("this", "dropout")
    (built,) = unbuilt.iterdir()
    whole = built.read_bytes()
    # A new file, as this process has the old one in its memory.
    built.unlink()
    built.write_bytes(whole[:kept])
    library._library.cache_clear()
    library.require("this", "dropout")
    assert built.stat().st_size == len(whole)


def test_a_cache_that_cannot_be_written_is_explained(unbuilt):
    unbuilt.touch()
    with pytest.raises(ConfigError, match="another folder in XDG_CACHE_HOME"):
        library.require("this", "dropout")


def test_no_kernel_gets_memory_that_it_would_misread():
    module = PanelLinear(torch.nn.Linear(4, 4))
    for x in (torch.zeros(2, 5), torch.zeros(2, 4).half(), torch.zeros(2, 4, device="meta")):
        with pytest.raises(ValueError, match="rows of 4 in float32"):
            module(x)
    with pytest.raises(IndexError):
        loss_and_gradient(torch.zeros(1, 8), torch.tensor([8]), 8, 0.1, 1)
