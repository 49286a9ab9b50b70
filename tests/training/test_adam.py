import pytest
import torch
from fairseq import optim
from support.models import configure


def weights_after_training(name, scale, dtype):
    flags = f"--optimizer {name} --lr 0.01 --adam-betas (0.9,0.98) --weight-decay 0.1"
    torch.manual_seed(0)
    parameters = [torch.nn.Parameter(torch.randn(size).to(dtype)) for size in (1, 37, 200)]
    optimizer = optim.build_optimizer(
        configure("transformer_deepnorm", flags).optimizer, parameters
    )
    norms = []
    for step in range(6):
        optimizer.zero_grad()
        # One parameter misses some steps, so its bias correction differs from the others'.
        for parameter in parameters[step % 2 :]:
            parameter.grad = (scale * torch.randn(parameter.shape)).to(dtype)
        optimizer.multiply_grads(0.3)
        norms.append(optimizer.clip_grad_norm(1.0))
        optimizer.step()
    return parameters, norms, optimizer.state_dict()["state"]


@pytest.mark.parametrize(
    ("scale", "dtype"), [(1.0, torch.float32), (1e-7, torch.float32), (0.01, torch.float16)]
)
def test_equals_fairseqs_adam_even_where_epsilon_matters(scale, dtype):
    ours, theirs = (weights_after_training(n, scale, dtype) for n in ("deepnet_adam", "adam"))
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-6)
