import pytest
import torch
from fairseq.modules import SinusoidalPositionalEmbedding

from deepnet_fairseq.nn.positions import Sinusoids

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("width", [8, 15, 64, 512])
def test_sinusoids_are_fairseqs_bit_for_bit(width):
    table, rows = SinusoidalPositionalEmbedding.get_embedding(1100, width, 1), torch.randperm(1100)
    assert torch.equal(Sinusoids(width, 1)(rows.view(20, 55)).flatten(0, 1), table[rows])
