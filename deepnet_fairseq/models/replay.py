"""A decoder's step as a CUDA graph, with one graph for each size of cache."""

import logging
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

from ..errors import MismatchError
from ..kernels import graphs
from ..nn.cache import DecodingStep, Workspace
from ..nn.dropout import Dropout
from .hooks import has_hooks

logger = logging.getLogger(__name__)

_KNOWN_PACKAGES = ("deepnet_fairseq.", "fairseq.", "torch.")


def can_replay(decoder: nn.Module, device: torch.device) -> bool:
    """A replay repeats the kernels and none of the Python, so that must have no other effect."""
    if not graphs.are_used(device) or torch.is_grad_enabled():
        return False
    if torch.is_autocast_enabled(device.type):
        return _decline("autocast is on")
    for module in decoder.modules():
        if not type(module).__module__.startswith(_KNOWN_PACKAGES):
            return _decline(f"{type(module).__name__} is a module of your own")
        if has_hooks(module):
            return _decline("a module has a hook")
        if isinstance(module, Dropout) and module.rate:
            return _decline("dropout is on")
    return True


@cache
def _decline(reason: str) -> bool:
    logger.warning(f"decoding without CUDA graphs, which is slower, because {reason}")
    return False


def replay(
    workspace: Workspace, run: Callable[[DecodingStep], Tensor], step: DecodingStep
) -> Tensor:
    """`run(step)`. Capturing runs a step twice, which only writes the same slots again."""
    sizes = tuple(tensor.shape for tensor in step)
    if sizes in workspace.graphs:
        return workspace.graphs[sizes](step)
    sharing = next(iter(workspace.graphs.values()), None)
    graph = graphs.Graphed(run, step, step.x.device, sharing)
    result = graph(step)
    if not (result - graph.expected).float().norm() <= 0.02 * graph.expected.float().norm():
        raise MismatchError(
            "a decoder step gave another result as a CUDA graph, which is a bug; set "
            f"{graphs.SWITCH}=1 to decode without graphs"
            if graph.expected.isfinite().all()
            else "a decoder step is not finite: the weights are damaged, or float16 overflows"
        )
    workspace.graphs[sizes] = graph
    return result
