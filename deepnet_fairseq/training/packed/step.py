"""The forward and backward pass over a packed batch."""

import copy
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ...kernels import graphs
from ...kernels.noise import draw_noise, threshold
from ...models.memory import packed_dtype
from ...nn.backends import Packed
from ...nn.dropout import Dropout
from ..criterion import counted_target, twice
from ..loss import loss_in_parts
from . import ways
from .batch import PackedBatch, Rows, capacity, pack, paired
from .weights import FlatWeights


class PackedStep:
    """Adds a batch's gradient to `weights`, which takes over the parameters of `model`.

    On a GPU every batch has the encoder's and the decoder's `rows`, and the pass is a CUDA graph.
    On a CPU `rows` is None, and there is a row for each token. R-Drop takes twice the rows.
    `first` is as in `FlatWeights`.
    """

    def __init__(
        self, model: Any, criterion: Any, max_tokens: int, first: Collection[Tensor] = ()
    ) -> None:
        self.device = next(model.parameters()).device
        self.matrix_dtype, is_gpu = packed_dtype(model.cfg, self.device), graphs.is_gpu(self.device)
        self.way = ways.choose(self.device, model)
        stored_dtype = torch.float32 if self.way.rounds else self.matrix_dtype
        self.weights = FlatWeights(model, stored_dtype, is_gpu, first)
        self.rows = (capacity(max_tokens),) * 2 if is_gpu else None
        self._model = _working_copy(model, self.weights, stored_dtype)
        self._criterion, self._rdrop_alpha = criterion, getattr(criterion, "rdrop_alpha", 0.0)
        self._thresholds, self._noise = _give_noise(self._model, self.device)
        self.way.adapt(self._model)
        self._execute = self.way.recomputed if model.cfg.checkpoint_activations else self.way.layer
        self._graph: graphs.Graphed | None = None

    def resize(self, rows: tuple[int, int]) -> None:
        """Frees the graph at once, so that there is room to check and prepare the step again."""
        self.rows, self._graph = rows, None

    def prepare(self, sample: dict[str, Any]) -> None:
        """Compiles and captures the pass for `rows`, which leaves some gradient in `weights`."""
        self.weights.begin_update()
        if graphs.are_used(self.device):
            self._graph = graphs.Graphed(self._run, self._packed(sample, False), self.device)

    def __call__(self, sample: dict[str, Any], with_dropout: bool = True) -> Tensor:
        """The loss beside the NLL, (2,), for a `sample` that is still on the host."""
        batch = self._packed(sample, with_dropout)
        if self._graph is not None:
            return self._graph(batch).clone()
        return self._run(tree_map_only(Tensor, lambda tensor: tensor.to(self.device), batch))

    def _packed(self, sample: dict[str, Any], with_dropout: bool) -> PackedBatch:
        pad, target = self._criterion.padding_idx, counted_target(self._criterion, sample)
        noise = draw_noise(self._thresholds * with_dropout)
        if not self._rdrop_alpha:
            return pack(sample["net_input"], target, noise, pad, self.way.spans, self.rows)
        rows = self.rows and (2 * self.rows[0], 2 * self.rows[1])
        inputs, target = twice([sample["net_input"], target])
        return paired(pack(inputs, target, noise, pad, self.way.spans, rows))

    def _run(self, batch: PackedBatch) -> Tensor:
        encoder, decoder = self._model.stacks
        self._noise.copy_(batch.noise)
        with self.way.running(batch):
            encoded = self._run_stack(encoder, batch.encoder)
            # Transparent attention gives each decoder layer a memory of its own.
            memories = list(encoded) if encoded.dim() == 4 else [encoded]
            features = self._run_stack(decoder, batch.decoder, Packed(batch.cross_spans), memories)
            features, weight = decoder.output_factors(features.squeeze(0))
            if len(batch.order):
                features = features.index_select(0, batch.order)
            options = self.matrix_dtype, self.way.loss_rows, 2 if len(batch.order) else 1
            losses, *grads = loss_in_parts(self._loss, features, weight, batch.target, *options)
            self.weights.accumulate([features, weight], grads)
        return losses

    def _run_stack(self, stack: Any, rows: Rows, across: Any = None, memories: Any = ()) -> Tensor:
        x, is_padding = stack.embed(rows.tokens, rows.positions), rows.positions.eq(0)
        contexts = stack.contexts(rows.positions, [(Packed(rows.spans), across)], memories)
        return stack.run_layers(x, contexts, is_padding=is_padding, execute=self._execute)

    def _loss(self, logits: Tensor, target: Tensor, size: int) -> tuple[Tensor, Tensor]:
        smoothing, pad = getattr(self._criterion, "eps", 0.0), self._criterion.padding_idx
        return self.way.loss_and_gradient(logits, target, size, smoothing, pad, self._rdrop_alpha)


def _working_copy(model: Any, weights: FlatWeights, matrix_dtype: torch.dtype) -> Any:
    """The model's modules around the leaves of `weights`, for good in training mode.

    Validation, saving and the monitor use the model itself, and never see the 16-bit copies.
    """
    shared = [model.cfg, *model.buffers(), *(stack.dictionary for stack in model.stacks)]
    replaced = {id(x): x for x in shared} | {id(p): leaf for p, leaf in weights.leaves.items()}
    working = copy.deepcopy(model, replaced).train()
    for stack in working.stacks:
        stack.matrix_dtype = None if matrix_dtype == torch.float32 else matrix_dtype
    return working


def _give_noise(model: nn.Module, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each dropout's threshold, (sites,), and the buffer from which they now read, (sites, 4)."""
    sites = [module for module in model.modules() if isinstance(module, Dropout) and module.p > 0]
    noise = torch.zeros(len(sites), 4, dtype=torch.int32, device=device)
    for site, own in zip(sites, noise, strict=True):
        site.noise = own.detach()
    return torch.tensor([threshold(site.p) for site in sites], dtype=torch.int32), noise
