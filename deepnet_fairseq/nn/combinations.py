"""Layer combinations: what each layer reads."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import ConfigError
from .depth_attention import DepthAttention, DepthJoin, Queries
from .dropout import Dropout
from .history import History
from .joins import Join
from .origins import Origins, evenly, first_places, last_places, place_modules, rising_start
from .roles import Role
from .schemes import PreNorm, Scheme
from .spec import Init, Side, Site, StackSpec

# Of a layer's input, and of any extras for its joins.
LayerFunction = Callable[..., Tensor]


def dropped(x: Tensor) -> Tensor:
    """Stands for a layer that LayerDrop leaves out of a pass."""
    return x


class Combination(nn.Module):
    """The plain combination, where each layer reads the one below."""

    # Whether this belongs in an encoder, and makes one memory for each decoder layer.
    feeds_decoder_layers = False
    # The lists that have a module for each layer, which goes where its layer goes.
    per_layer: tuple[str, ...] = ("layer_norms",)
    # Whether a decoder takes it over from its encoder.
    suits_decoders = True
    # How often a pass runs each layer.
    evaluations = 1
    # As a scheme's.
    option_defaults: dict[str, Any] = {}

    def __init__(self, scheme: Scheme) -> None:
        super().__init__()

    def join(self, scheme: Scheme, site: Site) -> Join:
        return scheme.join(site)

    def hidden_state(self, output: Tensor) -> Tensor:
        """What stands for a layer's `output` among the model's hidden states."""
        return output

    def adjust(self, draw: Init, role: Role) -> Init:
        """The initialisation of a layer's matrix, given the scheme's."""
        return draw

    def forward(self, x: Tensor, layers: Sequence[LayerFunction]) -> Tensor:
        """Run `layers` on the embeddings `x`, (batch, length, width), to the same shape."""
        for layer in layers:
            x = layer(x)
        return x

    @classmethod
    def resize(
        cls, weights: dict[str, Tensor], spec: StackSpec, old_depth: int, origins: Origins
    ) -> None:
        """Rewrite this module's saved `weights` for the stack `spec`, but for those `per_layer`.

        `weight` is kept for as long as the origins rise, and takes the layers after that as new.
        """
        if "weight" not in weights:
            return
        kept = {side: rising_start(layers) for side, layers in origins.items()}
        if kept[spec.side] != list(range(old_depth)):
            weights["weight"] = cls.pruned(weights["weight"], kept[spec.side])
        if kept != origins:
            weights["weight"] = cls.deepened(weights["weight"], spec)

    @staticmethod
    def deepened(weight: Tensor, spec: StackSpec) -> Tensor:
        """A trained `weight`, extended for the deeper stack `spec`."""
        raise NotImplementedError

    @staticmethod
    def pruned(weight: Tensor, kept: list[int]) -> Tensor:
        """A trained `weight`, for a stack of only the layers `kept`, in rising order."""
        raise NotImplementedError

    def spread(self, old_depth: int, depth: int) -> list[int]:
        """For `grow --preserve`: the trained layer that each layer is, or follows."""
        return evenly(range(old_depth), depth)

    def take_over(self, trained: Any, spec: StackSpec, origins: Origins) -> None:
        """Compute what `trained` does, if each last layer of an origin outputs what that did.

        `origins` are from `spread`. Where no weights can, a NotImplementedError gives the reason.
        """
        own, given = ({k: w.shape for k, w in m.state_dict().items()} for m in (self, trained))
        if own != given:
            raise NotImplementedError("the combination's weights depend on the depth")
        self.load_state_dict(trained.state_dict())

    def _kept(self, weight: Tensor, layers: Sequence[LayerFunction]) -> tuple[Tensor, list[int]]:
        """The weight and the layers of this pass, so that dropping a layer equals pruning it."""
        kept = [index for index, layer in enumerate(layers) if layer is not dropped]
        return weight if len(kept) == len(layers) else self.pruned(weight, kept), kept


def _every_output(x: Tensor, layers: Sequence[LayerFunction]) -> list[Tensor]:
    outputs = [x]
    for layer in layers:
        if layer is not dropped:
            outputs.append(layer(outputs[-1]))
    return outputs


def _entries(kept: list[int]) -> list[int]:
    """The places of the embeddings and of these layers among a stack's outputs."""
    return [0, *(index + 1 for index in kept)]


def _averages(depth: int) -> Tensor:
    lower = torch.ones(depth + 1, depth + 1).tril()
    return lower / lower.sum(dim=1, keepdim=True)


class DLCLVariant(Combination):
    """Initialises the layers as DLCL's authors do, so that its ablations differ in one thing."""

    def __init__(self, scheme: Scheme) -> None:
        super().__init__(scheme)
        self.normalizes_first = scheme.normalizes_first

    def adjust(self, draw: Init, role: Role) -> Init:
        return draw.as_uniform(role)


class DLCL(DLCLVariant):
    """Each layer reads a learned sum of all below it (Wang et al. 2019, arXiv 1906.01787).

    Row r of `weight` makes the input of layer r + 1, and the last row makes the stack's output.
    As in the authors' code, the embeddings get no LN.
    """

    weight: Tensor
    has_norms = True

    def __init__(self, scheme: Scheme) -> None:
        super().__init__(scheme)
        depth, new_norm = scheme.spec.depth, scheme.spec.new_norm if self.has_norms else nn.Identity
        self.init_weight(_averages(depth))
        self.layer_norms = nn.ModuleList(new_norm() for _ in range(depth))

    def init_weight(self, averages: Tensor) -> None:
        self.weight = nn.Parameter(averages)

    def forward(self, x: Tensor, layers: Sequence[LayerFunction]) -> Tensor:
        weight, _ = self._kept(self.weight, layers)
        history = History(weight, like=x)
        x = history.push(x)
        for layer, norm in zip(layers, self.layer_norms, strict=True):
            if layer is dropped:
                continue
            output = layer(x)
            x = history.push(norm(output)) if self.normalizes_first else norm(history.push(output))
        return x

    @staticmethod
    def deepened(weight: Tensor, spec: StackSpec) -> Tensor:
        """Each new row averages its layer into the row before, as the rows do at the start."""
        added = spec.depth + 1 - len(weight)
        grown = nn.functional.pad(weight, (0, added, 0, added))
        for row in range(len(weight), len(grown)):
            grown[row] = grown[row - 1] * row / (row + 1)
            grown[row, row] = 1 / (row + 1)
        return grown

    @staticmethod
    def pruned(weight: Tensor, kept: list[int]) -> Tensor:
        """A layer goes with its column, and with the row that follows it."""
        return weight[_entries(kept)][:, _entries(kept)]

    def take_over(self, trained: Any, spec: StackSpec, origins: Origins) -> None:
        """A new layer reads only the one below. The last of them has the row, column and LN."""
        entries = torch.tensor(_entries(places := last_places(origins[spec.side])))
        nn.init.eye_(self.weight)[entries[:, None], entries] = trained.weight
        place_modules(self.layer_norms, trained.layer_norms, places)


class UnnormalizedDLCL(DLCL):
    """DLCL without its own LNs."""

    has_norms = False


class FixedAverage(DLCL):
    """DLCL with its weights fixed at the mean of the layers below."""

    def init_weight(self, averages: Tensor) -> None:
        self.register_buffer("weight", averages, persistent=False)

    @staticmethod
    def pruned(weight: Tensor, kept: list[int]) -> Tensor:
        return weight[: len(kept) + 1, : len(kept) + 1]

    def take_over(self, trained: Any, spec: StackSpec, origins: Origins) -> None:
        raise NotImplementedError("every layer has a fixed share in what later ones read")


class DenseResidual(FixedAverage):
    """DLCL with its weights fixed at 1, so that each layer reads the sum of those below."""

    def init_weight(self, averages: Tensor) -> None:
        super().init_weight(averages.sign())

    def take_over(self, trained: Any, spec: StackSpec, origins: Origins) -> None:
        """A new layer's LN has no gain, so it adds nothing to the sum."""
        if not self.normalizes_first:
            super().take_over(trained, spec, origins)
        for weight in self.layer_norms.parameters():
            nn.init.zeros_(weight)
        place_modules(self.layer_norms, trained.layer_norms, first_places(origins[spec.side]))


class TopFusion(DLCLVariant):
    """A plain stack whose output is DLCL's last row. `weight` is (depth + 1,)."""

    def __init__(self, scheme: Scheme) -> None:
        super().__init__(scheme)
        depth, new_norm = scheme.spec.depth, scheme.spec.new_norm
        self.weight = nn.Parameter(torch.full((depth + 1,), 1 / (depth + 1)))
        if self.normalizes_first:
            self.layer_norms = nn.ModuleList(new_norm() for _ in range(depth))
        else:
            self.layer_norm = new_norm()

    def forward(self, x: Tensor, layers: Sequence[LayerFunction]) -> Tensor:
        weight, kept = self._kept(self.weight, layers)
        outputs = _every_output(x, layers)
        if self.normalizes_first:
            outputs[1:] = [self.layer_norms[i](y) for i, y in zip(kept, outputs[1:], strict=True)]
        total = (weight.view(-1, *[1] * x.dim()) * torch.stack(outputs)).sum(0)
        return total if self.normalizes_first else self.layer_norm(total)

    @staticmethod
    def deepened(weight: Tensor, spec: StackSpec) -> Tensor:
        added = weight.new_ones(spec.depth + 1 - len(weight))
        return torch.cat([weight * len(weight), added]) / (spec.depth + 1)

    @staticmethod
    def pruned(weight: Tensor, kept: list[int]) -> Tensor:
        return weight[_entries(kept)]

    def take_over(self, trained: Any, spec: StackSpec, origins: Origins) -> None:
        places = last_places(origins[spec.side])
        nn.init.zeros_(self.weight)[_entries(places)] = trained.weight
        if self.normalizes_first:
            place_modules(self.layer_norms, trained.layer_norms, places)
        else:
            self.layer_norm.load_state_dict(trained.layer_norm.state_dict())


class TransparentAttention(Combination):
    """Each decoder layer attends to its own mix of the encoder's layers (Bapna et al. 2018).

    `weight` holds the mixing logits, (decoder depth, encoder depth + 1).
    """

    feeds_decoder_layers = True

    def __init__(self, scheme: Scheme) -> None:
        super().__init__(scheme)
        spec, self.normalizes_first = scheme.spec, scheme.normalizes_first
        self.weight = nn.Parameter(torch.zeros(spec.decoder_depth, spec.depth + 1))
        self.dropout_module = Dropout(spec.dropout, "TransformerEncoder")

    def forward(self, x: Tensor, layers: Sequence[LayerFunction]) -> Tensor:
        """(batch, length, width) to (decoder depth, batch, length, width)."""
        logits, _ = self._kept(self.weight, layers)
        shares = self.dropout_module(logits).softmax(dim=1)
        return torch.tensordot(shares, torch.stack(_every_output(x, layers)), dims=1)

    @classmethod
    def resize(
        cls, weights: dict[str, Tensor], spec: StackSpec, old_depth: int, origins: Origins
    ) -> None:
        weights["weight"] = weights["weight"][rising_start(origins[Side.DECODER])]
        super().resize(weights, spec, old_depth, origins)

    @staticmethod
    def deepened(weight: Tensor, spec: StackSpec) -> Tensor:
        """New layers of either stack get the logits of its top layer."""
        rows = torch.arange(spec.decoder_depth).clamp(max=weight.size(0) - 1)
        columns = torch.arange(spec.depth + 1).clamp(max=weight.size(1) - 1)
        return weight[rows][:, columns]

    @staticmethod
    def pruned(weight: Tensor, kept: list[int]) -> Tensor:
        return weight[:, _entries(kept)]

    def take_over(self, trained: Any, spec: StackSpec, origins: Origins) -> None:
        """Layers with the same output divide its share."""
        columns = torch.tensor(_entries(origins[Side.ENCODER]))
        if len(columns) > trained.weight.size(1) and not self.normalizes_first:
            raise NotImplementedError("its softmax gives each encoder layer's LN a share")
        logits = trained.weight - columns.bincount().log()
        self.weight.copy_(logits[origins[Side.DECODER]][:, columns])


class AttentionResiduals(Combination):
    """Each sub-layer attends to the embeddings and to earlier outputs (arXiv 2603.15031).

    Outputs are summed within each block of layers, unless the form is the full one.
    """

    per_layer = ("queries",)
    option_defaults = {"attnres_blocks": 8, "attnres_full": False}

    def __init__(self, scheme: Scheme) -> None:
        super().__init__(scheme)
        if type(scheme).join is not PreNorm.join or scheme.streams:
            raise ConfigError(
                "attnres has joins of its own, which would replace those of "
                f"{type(scheme).__name__}; use the residual scheme prenorm"
            )
        spec = scheme.spec
        self.is_full = spec.options["attnres_full"]
        self.blocks = spec.depth if self.is_full else spec.options["attnres_blocks"]
        count = len(spec.sublayers)
        self.queries = nn.ModuleList(Queries(count, spec.width) for _ in range(spec.depth))
        self.last_query = Queries(1, spec.width)
        self.attention = DepthAttention()

    def join(self, scheme: Scheme, site: Site) -> Join:
        return DepthJoin(scheme.spec.sublayers.index(site.sublayer), adds_up=not self.is_full)

    def hidden_state(self, output: Tensor) -> Tensor:
        return output.sum(2)

    def forward(self, x: Tensor, layers: Sequence[LayerFunction]) -> Tensor:
        kept = [pair for pair in zip(layers, self.queries, strict=True) if pair[0] is not dropped]
        sources = [x]
        for places in self._blocks(len(kept)):
            block = [kept[place] for place in places]
            queries = torch.cat([own() for _, own in block])
            found, count = self.attention(queries, sources), len(queries)
            triples = zip(queries.unbind(), found[:count], found[count:], strict=True)
            extras, each = [part for triple in triples for part in triple], 3 * count // len(block)
            stream = x.new_empty(*x.shape[:2], 0, x.size(2))
            for place, (layer, _) in enumerate(block):
                stream = layer(stream, *extras[place * each : (place + 1) * each])
            # Once, here. A kernel would copy a strided source again for each later block.
            sources += (source.contiguous() for source in stream.unbind(2))
        return self.attention(self.last_query(), sources)[0]

    def _blocks(self, depth: int) -> list[list[int]]:
        return [[*block] for _, block in groupby(range(depth), lambda i: i * self.blocks // depth)]

    def spread(self, old_depth: int, depth: int) -> list[int]:
        """A new source would take a share of every softmax, so new layers only fill blocks."""
        old, new = self._blocks(old_depth), self._blocks(depth)
        if len(new) != len(old):
            raise NotImplementedError("they would add sources, which take a share of each softmax")
        if any(len(block) < len(was) for was, block in zip(old, new, strict=True)):
            raise NotImplementedError(
                f"a trained layer would change its block; choose a depth of {old_depth + len(old)} "
                "or more"
            )
        return [i for was, block in zip(old, new, strict=True) for i in evenly(was, len(block))]

    def take_over(self, trained: Any, spec: StackSpec, origins: Origins) -> None:
        place_modules(self.queries, trained.queries, first_places(origins[spec.side]))
        self.last_query.load_state_dict(trained.last_query.state_dict())


class RungeKutta(Combination):
    """The ODE Transformer's learned two-step block (Li et al. 2022, arXiv 2203.09176).

    Each layer runs again on its own output, and one gate for the stack weighs the two updates.
    """

    suits_decoders = False
    evaluations = 2

    def __init__(self, scheme: Scheme) -> None:
        super().__init__(scheme)
        if scheme.spec.side is Side.DECODER:
            raise ConfigError(
                "ode runs each layer twice, and a decoder's cache holds one key for each token, "
                "so it is defined only for an encoder"
            )
        self.gate = nn.Linear(2 * scheme.spec.width, 1)
        Init(uniform=True).fill(self.gate.weight)
        nn.init.zeros_(self.gate.bias)

    def forward(self, x: Tensor, layers: Sequence[LayerFunction]) -> Tensor:
        for layer in layers:
            if layer is not dropped:
                middle = layer(x)
                first, second = middle - x, layer(middle) - middle
                gate = self.gate(torch.cat([first, second], -1)).to(x.dtype).sigmoid()
                x = x + torch.lerp(second, first, gate)
        return x


COMBINATIONS: dict[str, type[Combination]] = {
    "none": Combination,
    "dlcl": DLCL,
    "dlcl_no_norm": UnnormalizedDLCL,
    "average": FixedAverage,
    "dense": DenseResidual,
    "fusion": TopFusion,
    "transparent": TransparentAttention,
    "attnres": AttentionResiduals,
    "ode": RungeKutta,
}


def option_defaults(scheme: type[Scheme], combination: type[Combination]) -> dict[str, Any]:
    """The model's options that a stack reads only because it has these methods."""
    return scheme.option_defaults | combination.option_defaults
