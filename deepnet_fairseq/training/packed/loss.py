"""The output layer and the label-smoothed loss with their gradients, a few rows at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

_MOST_ROWS = 1024
_FEWEST_PARTS = 4


def part_loss(
    features: Tensor, weight: Tensor, target: Tensor, smoothing: float, pad: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss beside the NLL, (2, rows), and the loss's gradients for the first two arguments.

    `features` is (rows, width), `weight` is (vocabulary, width), and `target` is (rows,).
    """
    log_probs = (features @ weight.T).float().log_softmax(1)
    is_target = torch.arange(len(weight), device=weight.device) == target[:, None]
    is_real = target.ne(pad)
    wanted = torch.where(is_target, 1 - smoothing, smoothing / (len(weight) - 1))
    losses = -torch.stack([(wanted * log_probs).sum(1), (is_target * log_probs).sum(1)]) * is_real
    logit_grads = ((log_probs.exp() - wanted) * is_real[:, None]).to(weight.dtype)
    return losses, logit_grads @ weight, logit_grads.T @ features


@torch.no_grad()
def loss_in_parts(
    part: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]],
    features: Tensor,
    weight: Tensor,
    target: Tensor,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:
    """As `part_loss`, with the losses summed to (2,). The products are taken in `dtype`."""
    # torch.compile would compile anew for a part of one row.
    count = min(max(_FEWEST_PARTS, -(-len(target) // _MOST_ROWS)), len(target) // 2)
    low_weight, weight_grad = weight.detach().to(dtype), torch.zeros_like(weight)
    losses, feature_grads = [], []
    for rows, tokens in zip(features.tensor_split(count), target.tensor_split(count), strict=True):
        # Copies, or torch.compile would tie its code to each view's offset.
        own = part(rows.to(dtype, copy=True), low_weight, tokens.clone())
        losses.append(own[0])
        feature_grads.append(own[1])
        weight_grad += own[2]
    return torch.cat(losses, 1).sum(1), torch.cat(feature_grads).to(features.dtype), weight_grad
