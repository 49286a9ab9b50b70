"""The output layer and its loss with their gradients, a few rows at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..kernels.products import COLUMN_MULTIPLE, add_product, linear

_FEWEST_PARTS = 4


@torch.no_grad()
def loss_in_parts(
    loss_and_gradient: Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]],
    features: Tensor,
    weight: Tensor,
    target: Tensor,
    dtype: torch.dtype,
    most_rows: int,
    copies: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss beside the NLL, (2,), and the loss's gradients for `features` and `weight`.

    `features` is (rows, width), `weight` is (vocabulary, width), and `target` is (rows,). The
    products are taken in `dtype`. The first argument is as in `kernels.logits`. A token has
    `copies` rows in turn, which stay in one part.
    """
    # torch.compile would compile anew for a part of one row.
    count = min(max(_FEWEST_PARTS, -(-len(target) // most_rows)), len(target) // 2)
    size, low = len(weight), weight.detach().to(dtype)
    if spare := -size % COLUMN_MULTIPLE:
        low = torch.nn.functional.pad(low, (0, 0, 0, spare))
    # Held as (width, vocabulary), so that no library has to turn the logits' gradient in memory.
    weight_grad = weight.new_zeros(low.T.shape)
    losses, feature_grads = [], []
    parts = (x.unflatten(0, (-1, copies)).tensor_split(count) for x in (features, target))
    for rows, tokens in zip(*parts, strict=True):
        rows, tokens = rows.flatten(0, 1).to(dtype), tokens.flatten()
        # A copy, or torch.compile would tie its code to each view's offset.
        own, logit_grads = loss_and_gradient(linear(rows, low), tokens.clone(), size)
        losses.append(own)
        feature_grads.append(linear(logit_grads, low.T))
        add_product(weight_grad, rows.T, logit_grads)
    total = torch.cat(losses, 1).sum(1)
    return total, torch.cat(feature_grads).to(features.dtype), weight_grad.T[:size].contiguous()
