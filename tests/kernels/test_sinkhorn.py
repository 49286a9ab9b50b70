import pytest
import torch

from deepnet_fairseq.nn.streams import SINKHORN_EPSILON, SINKHORN_ROUNDS, sinkhorn


@pytest.mark.parametrize(("streams", "rounds"), [(4, SINKHORN_ROUNDS), (3, 2), (1, 1)])
def test_the_triton_kernels_compute_what_the_plain_divisions_do(streams, rounds, device):
    from deepnet_fairseq.kernels import sinkhorn_triton

    logits, grad = 5 * torch.randn(2, 1, 37, streams, streams)
    results = []
    for way, place in ((sinkhorn, (torch.float64,)), (sinkhorn_triton.sinkhorn, (device,))):
        leaf = logits.to(*place).requires_grad_()
        mix = way(leaf.softmax(-1) + SINKHORN_EPSILON, rounds, SINKHORN_EPSILON)
        both = mix, *torch.autograd.grad(mix, leaf, grad.to(*place))
        results.append([x.cpu().float() for x in both])
    torch.testing.assert_close(results[1], results[0], rtol=1e-4, atol=1e-5)
