"""A GPU's path on a CPU: Triton's interpreter, and a stand-in for CUDA graphs.

As a real graph does, the stand-in repeats recorded operators on the same memory and runs none of
the Python around them. It also refuses what can't be captured.
"""

from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from deepnet_fairseq.kernels import graphs

_NEEDS_THE_HOST = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class RecordedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.is_in_operator = [], False

    def refusing(self, name):
        """These methods reach no operator on a CPU. Triton's interpreter needs them inside one."""
        method = getattr(torch.Tensor, name)

        def checked(*args, **kwargs):
            assert self.is_in_operator, f"{name} reads a value on the host"
            return method(*args, **kwargs)

        return mock.patch.object(torch.Tensor, name, checked)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert not _NEEDS_THE_HOST & set(operator.tags), f"{operator} reads a value on the host"
        assert operator is not torch.ops.aten.lift_fresh.default, "a tensor comes from the host"
        self.is_in_operator = True
        result = operator(*args, **(kwargs or {}))
        self.is_in_operator = False
        if not (operator.is_view or torch.Tag.inplace_view in operator.tags):
            self.calls.append((operator, args, kwargs or {}, tree_leaves(result)))
        return result

    def replay(self):
        with torch.no_grad(), _disable_current_modes():
            for operator, args, kwargs, results in self.calls:
                for old, new in zip(results, tree_leaves(operator(*args, **kwargs)), strict=True):
                    if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


def capture(work, device, sharing):
    with torch.compiler.set_stance("force_eager"):
        expected, graph = work(), RecordedGraph()
        with graph, graph.refusing("tolist"), graph.refusing("numpy"), graph.refusing("cpu"):
            return graph, work(), expected


def install(monkeypatch):
    monkeypatch.setattr(graphs, "is_gpu", lambda device: True)
    monkeypatch.setattr(graphs, "capture", capture)
