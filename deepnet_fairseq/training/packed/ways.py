"""The ways in which the packed step runs its layers, its loss and its optimiser."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ...kernels import adam, graphs, logits, muon
from ...kernels.compiling import compiled
from ...kernels.cpu import adam as cpu_adam
from ...kernels.cpu import library
from ...kernels.cpu import logits as cpu_logits
from ...kernels.cpu import muon as cpu_muon
from ...kernels.cpu.attention import SentenceSpans
from ...kernels.cpu.autograd import Result, differentiable
from ...kernels.heap import keep_freed_memory
from ...kernels.spans import GridSpans, RowSpans
from ...models.memory import kernels_round
from ...nn.attention import Context
from ...nn.layer import Layer
from ...nn.stack import recomputed, trim_heap
from ...nn.streams import ConstrainedJoin
from .batch import PackedBatch
from .cpu_layer import fastest_compute
from .cpu_modules import use_cpu_kernels

# A model needs four or five compilations, and a process may hold several models.
_MOST_COMPILATIONS = 64
# The kernels that only some methods need are built at their first call.
_SOURCES = "adam attention dropout linear logits norms scoring swiglu"


class CpuKernels:
    """PyTorch's operators between our C++ kernels. Nothing is traced, so it starts at once."""

    name = "C++ kernels"
    spans: Any = SentenceSpans
    loss_and_gradient = staticmethod(cpu_logits.loss_and_gradient)
    adam_step = staticmethod(cpu_adam.adam_step)
    iterated = staticmethod(cpu_muon.iterated)

    def __init__(self, rounds: bool) -> None:
        """With `rounds`, the kernels multiply in bfloat16, and all that they keep is float32."""
        self.rounds = rounds
        # The logits of this many rows stay in a CPU's cache.
        self.loss_rows = 512 if rounds else 256

    def running(self, _: PackedBatch) -> Any:
        return nullcontext()

    def adapt(self, model: nn.Module) -> None:
        keep_freed_memory()
        use_cpu_kernels(model, self.rounds)
        self._computes = {m: fastest_compute(m) for m in model.modules() if isinstance(m, Layer)}

    def layer(self, layer: Layer, x: Tensor, context: Context) -> Tensor:
        return self._computes[layer](layer, x, context)

    def recomputed(self, layer: Layer, x: Tensor, context: Context) -> Tensor:
        """torch's checkpoint would not free what the kernels keep for their backward pass."""
        precision = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")

        def run(x: Tensor, *inputs: Tensor | None) -> Tensor:
            trim_heap(layer, x)
            with torch.autocast("cpu", precision[1], precision[0], cache_enabled=False):
                return self.layer(layer, x, context.with_inputs(*inputs))

        def kernel(*inputs: Any) -> Result:
            def backward(grad: Tensor) -> tuple[Tensor | None, ...]:
                leaves: Any = [x if x is None else x.detach().requires_grad_() for x in inputs]
                with torch.enable_grad():
                    run(*leaves).backward(grad)
                return tuple(x if x is None else x.grad for x in leaves)

            return run(*inputs), backward

        return differentiable(kernel, x, *context.inputs)

    @staticmethod
    def require() -> None:
        library.require("--packed", *_SOURCES.split())


class Compiled:
    """torch.compile, for batches of one shape, as on a GPU."""

    name = "compiled layers, which can take minutes to make"
    spans: Any = RowSpans
    loss_rows = 1024
    rounds = False
    iterated = staticmethod(muon.iterated)
    # Launches kernels together that need nothing of each other, such as the many small sums
    # for the gradients of biases and norms.
    _layer_options = {"combo_kernels": True}

    def __init__(self, backend: str) -> None:
        make = partial(compiled, backend=backend, fullgraph=True, dynamic=False)
        self._layer = make(Layer.compute, options=self._layer_options)
        self._loss = make(logits.loss_and_gradient)
        # Trying several tilings would first copy every buffer that the kernel writes.
        self.adam_step = make(adam.adam_step, options={"triton.autotune_pointwise": False})

    def layer(self, layer: Layer, x: Tensor, context: Context) -> Tensor:
        return self._layer(layer, x, context)

    def recomputed(self, layer: Layer, x: Tensor, context: Context) -> Tensor:
        return recomputed(self.layer, layer, x, context)

    def loss_and_gradient(self, logits: Tensor, target: Tensor, *rest: Any) -> Any:
        return self._loss(logits, target, *rest)

    def adapt(self, model: nn.Module) -> None:
        import_module("...kernels.spans_triton", __package__)
        for join in model.modules():
            if isinstance(join, ConstrainedJoin):
                join.sinkhorn = import_module("...kernels.sinkhorn_triton", __package__).sinkhorn

    def running(self, _: PackedBatch) -> Any:
        return torch._dynamo.config.patch(cache_size_limit=_MOST_COMPILATIONS)


class CompiledForAnyRows(Compiled):
    """For a CPU, which gains nothing from one shape, and would pay for every empty row."""

    spans = GridSpans
    _layer_options = {}

    def layer(self, layer: Layer, x: Tensor, context: Context) -> Tensor:
        for rows in (x, *context.inputs, *(context.rotation or ())):
            if rows is not None and rows.dim() > 1:
                torch._dynamo.mark_dynamic(rows, 1)
        return super().layer(layer, x, context)

    def loss_and_gradient(self, logits: Tensor, target: Tensor, *rest: Any) -> Any:
        for rows in (logits, target):
            torch._dynamo.mark_dynamic(rows, 0)
        return super().loss_and_gradient(logits, target, *rest)

    def adapt(self, model: nn.Module) -> None:
        for layer in model.modules():
            if isinstance(layer, Layer) and layer.activation is torch.relu:
                layer.activation = _relu

    @contextmanager
    def running(self, batch: PackedBatch) -> Iterator[None]:
        for tensor in tree_leaves((batch.encoder.spans, batch.decoder.spans, batch.cross_spans)):
            torch._dynamo.mark_dynamic(tensor, list(range(tensor.dim())))
        # Asserting each tensor's size would cost time at every call.
        asserts = import_module("torch._inductor.config").patch(size_asserts=False)
        with asserts, super().running(batch):
            yield


def choose(device: torch.device, model: Any) -> CpuKernels | Compiled:
    backend = model.cfg.compile_layers
    if graphs.is_gpu(device):
        return Compiled(backend or "inductor")
    return CompiledForAnyRows(backend) if backend else CpuKernels(kernels_round(model.cfg, model))


class _Relu(torch.autograd.Function):
    """For torch.relu the compiler would store a mask of booleans, which a CPU does slowly."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        output = x.relu()
        ctx.save_for_backward(output)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad * ctx.saved_tensors[0].sign()


def _relu(x: Tensor) -> Tensor:
    return _Relu.apply(x)
