import pytest

from deepnet_fairseq.kernels.cpu import library


def forget_libraries():
    for cached in (library._library, library._function, library.can_build):
        cached.cache_clear()


@pytest.fixture
def unbuilt(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    forget_libraries()
    yield tmp_path / "deepnet_fairseq"
    forget_libraries()


@pytest.fixture(scope="module", params=["own", "sixteen"])
def lanes(request):
    """The kernels as this CPU runs them, and at the width of AVX-512, whatever this CPU has."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "sixteen":
            patch.setattr(library, "FLAGS", f"{library.FLAGS} -O0 -DLANES=16 -Wno-psabi")
        forget_libraries()
        yield
    forget_libraries()
