import torch
from support.models import batch, build, perturbed

import benchmarks.peers  # noqa: F401 (registers them)


def test_the_stacked_peer_computes_what_our_dlcl_does():
    ours, stacked = perturbed(build("dlcl")), build("prenorm", "--layer-combination stacked_dlcl")
    for theirs, mine in zip(stacked.parameters(), ours.parameters(), strict=True):
        theirs.data.copy_(mine)
    inputs = batch()
    torch.testing.assert_close(stacked(*inputs)[0], ours(*inputs)[0])
