"""The forward and backward pass over a packed batch."""

import copy
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from ...kernels import graphs
from ...kernels.compiling import compiled
from ...kernels.noise import draw_noise, threshold
from ...nn.attention import Context
from ...nn.backends import Packed
from ...nn.dropout import Dropout
from ...nn.layer import Execute, Layer
from ...nn.stack import recomputed
from .batch import PackedBatch, Rows, capacity, pack
from .loss import loss_in_parts, part_loss
from .weights import FlatWeights

# A model needs four or five compilations, and a process may hold several models.
_MOST_COMPILATIONS = 64


class PackedStep:
    """Adds a batch's gradient to `weights`, which takes over the parameters of `model`.

    On a GPU every batch has one shape, and the pass is a CUDA graph. A CPU gains nothing from
    that, so there the layers are compiled for any number of rows, and no row is left empty.
    """

    def __init__(self, model: Any, criterion: Any, max_tokens: int) -> None:
        self.device = next(model.parameters()).device
        is_mixed = self.device.type == "cuda" or model.cfg.bf16_autocast
        self.matrix_dtype = torch.bfloat16 if is_mixed else torch.float32
        self.weights = FlatWeights(model, self.matrix_dtype)
        self.compile = partial(
            compiled,
            backend=model.cfg.compile_layers or "inductor",
            fullgraph=True,
            dynamic=False,
        )
        self.rows = capacity(max_tokens) if graphs.is_gpu(self.device) else None
        if self.rows is not None:
            import_module("...kernels.spans_triton", __package__)
        self._model = _working_copy(model, self.weights, self.matrix_dtype)
        self._criterion = criterion
        self._thresholds, self._noise = _give_noise(self._model, self.device)
        self._compiled_layer, self._compiled_loss = map(self.compile, (Layer.compute, part_loss))
        self._execute: Execute = self._layer
        if model.cfg.checkpoint_activations:
            self._execute = partial(recomputed, self._layer)
        self._graph: graphs.Graphed | None = None

    def prepare(self, sample: dict[str, Any]) -> None:
        """Compiles and captures the pass, which leaves some gradient in `weights`."""
        self.weights.begin_update()
        if graphs.are_used(self.device):
            self._graph = graphs.Graphed(self._run, self._packed(sample, False), self.device)

    def __call__(self, sample: dict[str, Any], with_dropout: bool = True) -> Tensor:
        """The loss beside the NLL, (2,), for a `sample` that is still on the host."""
        batch = self._packed(sample, with_dropout)
        if self._graph is not None:
            return self._graph(batch).clone()
        return self._run(tree_map(lambda tensor: tensor.to(self.device), batch))

    def _packed(self, sample: dict[str, Any], with_dropout: bool) -> PackedBatch:
        pad, target = self._criterion.padding_idx, sample["target"].clone()
        target[:, : getattr(self._criterion, "ignore_prefix_size", 0)] = pad
        noise = draw_noise(self._thresholds * with_dropout)
        return pack(sample["net_input"], target, noise, pad, self.rows)

    def _run(self, batch: PackedBatch) -> Tensor:
        encoder, decoder = self._model.stacks
        self._noise.copy_(batch.noise)
        if self.rows is None:
            for tensor in tree_leaves(
                (batch.encoder.spans, batch.decoder.spans, batch.cross_spans)
            ):
                torch._dynamo.mark_dynamic(tensor, list(range(tensor.dim())))
        # Asserting each tensor's size costs a CPU time at every call, and a graph nothing.
        asserts = import_module("torch._inductor.config").patch(size_asserts=self.rows is not None)
        with asserts, torch._dynamo.config.patch(cache_size_limit=_MOST_COMPILATIONS):
            encoded = self._run_stack(encoder, batch.encoder)
            # Transparent attention gives each decoder layer a memory of its own.
            memories = [
                self._any_rows(m, 1) for m in (encoded if encoded.dim() == 4 else [encoded])
            ]
            features = self._run_stack(decoder, batch.decoder, Packed(batch.cross_spans), memories)
            features = features.squeeze(0)
            weight = decoder.output_projection.weight
            losses, *grads = loss_in_parts(
                self._part_loss, features, weight, batch.target, self.matrix_dtype
            )
            self.weights.accumulate([features, weight], grads)
        return losses

    def _run_stack(self, stack: Any, rows: Rows, across: Any = None, memories: Any = ()) -> Tensor:
        x, is_padding = stack.embed(rows.tokens, rows.positions), rows.positions.eq(0)
        contexts = stack.contexts(rows.positions, [(Packed(rows.spans), across)], memories)
        for waves in contexts[0].rotation or ():
            self._any_rows(waves, 1)
        return stack.run_layers(x, contexts, is_padding=is_padding, execute=self._execute)

    def _layer(self, layer: Layer, x: Tensor, context: Context) -> Tensor:
        return self._compiled_layer(layer, self._any_rows(x, 1), context)

    def _part_loss(self, features: Tensor, weight: Tensor, target: Tensor) -> Any:
        features, target = self._any_rows(features, 0), self._any_rows(target, 0)
        smoothing, pad = getattr(self._criterion, "eps", 0.0), self._criterion.padding_idx
        return self._compiled_loss(features, weight, target, smoothing, pad)

    def _any_rows(self, x: Tensor, axis: int) -> Tensor:
        if self.rows is None:
            torch._dynamo.mark_dynamic(x, axis)
        return x


def _working_copy(model: Any, weights: FlatWeights, matrix_dtype: torch.dtype) -> Any:
    """The model's modules around the leaves of `weights`, for good in training mode.

    Validation, saving and the monitor use the model itself, and never see the 16-bit copies.
    """
    shared = [model.cfg, *model.buffers(), *(stack.dictionary for stack in model.stacks)]
    replaced = {id(x): x for x in shared} | {id(p): leaf for p, leaf in weights.leaves.items()}
    working = copy.deepcopy(model, replaced).train()
    for stack in working.stacks:
        stack.matrix_dtype = None if matrix_dtype == torch.float32 else matrix_dtype
        for layer in stack.layers:
            if layer.activation is torch.relu:
                layer.activation = _relu
    return working


def _give_noise(model: nn.Module, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each dropout's threshold, (sites,), and the buffer from which they now read, (sites, 4)."""
    sites = [module for module in model.modules() if isinstance(module, Dropout) and module.p > 0]
    noise = torch.zeros(len(sites), 4, dtype=torch.int32, device=device)
    for site, own in zip(sites, noise, strict=True):
        site.noise = own.detach()
    return torch.tensor([threshold(site.p) for site in sites], dtype=torch.int32), noise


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
