"""Layer combinations: what each layer reads."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from .history import History
from .schemes import Scheme
from .spec import Draw, Role

Step = Callable[[Tensor], Tensor]


class Combination(nn.Module):
    """The plain combination, where each layer reads the one below."""

    def __init__(self, scheme: Scheme) -> None:
        super().__init__()

    def adjust(self, draw: Draw, role: Role) -> Draw:
        """The initialisation of a layer's matrix, given the scheme's."""
        return draw

    def forward(self, x: Tensor, layers: Sequence[Step]) -> Tensor:
        """Run `layers` on the embeddings `x`, (batch, length, width), to the same shape."""
        for layer in layers:
            x = layer(x)
        return x


class DLCL(Combination):
    """Each layer reads a learned sum of all below it (Wang et al. 2019, arXiv 1906.01787).

    Row r of `weight` makes the input of layer r + 1, and the last row makes the stack's output.
    As in the authors' code, the embeddings get no LN.
    """

    def __init__(self, scheme: Scheme) -> None:
        super().__init__(scheme)
        depth, width = scheme.spec.depth, scheme.spec.width
        lower = torch.ones(depth + 1, depth + 1).tril()
        self.weight = nn.Parameter(lower / lower.sum(dim=1, keepdim=True))
        self.layer_norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(depth))
        self.normalizes_first = scheme.normalizes_first

    def adjust(self, draw: Draw, role: Role) -> Draw:
        # The authors draw query, key and value as one matrix, which has twice the fan.
        drawn_together = role in (Role.QUERY, Role.KEY, Role.VALUE)
        return Draw(draw.gain * (0.5**0.5 if drawn_together else 1.0), uniform=True)

    def forward(self, x: Tensor, layers: Sequence[Step]) -> Tensor:
        history = History(self.weight, like=x)
        x = history.push(x)
        for layer, norm in zip(layers, self.layer_norms, strict=True):
            output = layer(x)
            x = history.push(norm(output)) if self.normalizes_first else norm(history.push(output))
        return x


COMBINATIONS: dict[str, type[Combination]] = {"none": Combination, "dlcl": DLCL}
