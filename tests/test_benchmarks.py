import torch
from support.commands import ROOT, run_fresh
from support.models import batch, build, perturbed

import benchmarks.peers  # noqa: F401 (registers them)

# The tests don't install torchscale, so our model stands in for it.
REHEARSAL = """import torch
from benchmarks import gpu

measure = gpu._measure
gpu._measure = lambda run, flags: measure(run, flags.replace("torchscale", "transformer"))
if __name__ == "__main__":
    torch.compiler.set_stance("force_eager")
    gpu.main()
"""


def test_the_stacked_peer_computes_what_our_dlcl_does():
    ours, stacked = perturbed(build("dlcl")), build("prenorm", "--layer-combination stacked_dlcl")
    for theirs, mine in zip(stacked.parameters(), ours.parameters(), strict=True):
        theirs.data.copy_(mine)
    inputs = batch()
    torch.testing.assert_close(stacked(*inputs)[0], ours(*inputs)[0])


def test_a_rehearsal_of_the_gpu_benchmark_fills_its_table(tmp_path):
    (tmp_path / "rehearse.py").write_text(REHEARSAL)
    command = "python rehearse.py --rehearse --max-tokens 256 --rounds 1"
    table = run_fresh(command, cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}).stdout
    rows = [line.split("|")[2:4] for line in table.splitlines() if "s/s " in line]
    training = ["stock", "torchscale", "ours", "ours, --packed"]
    assert [name.strip() for name, _ in rows] == [*training * 3, "stock", "ours", "CTranslate2"]
    assert all(float(speed.split()[0]) > 0 for _, speed in rows)
