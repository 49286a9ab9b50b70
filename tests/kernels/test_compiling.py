import torch
from torch._dynamo.utils import counters

from deepnet_fairseq.kernels.compiling import compiled


def test_code_cached_for_one_kind_of_cpu_is_not_run_on_another(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    x, reused = torch.arange(64.0), []
    for capability in ("AVX512", "AVX2", "AVX512"):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda own=capability: own)
        torch.compiler.reset()
        before = counters["inductor"]["fxgraph_cache_hit"]
        assert torch.equal(compiled(lambda x: 2 * x + 1, "inductor")(x), 2 * x + 1)
        reused.append(counters["inductor"]["fxgraph_cache_hit"] > before)
    assert reused == [False, False, True]
