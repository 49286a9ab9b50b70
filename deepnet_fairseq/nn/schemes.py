"""Residual schemes: how a sub-layer joins the stream, and how its weights start."""

import math
from functools import cached_property
from typing import Any

from torch import nn

from . import joins
from .roles import Role
from .spec import Init, Side, Site, StackSpec, Sublayer
from .streams import (
    ConstrainedJoin,
    ConstrainedRead,
    CopyStreams,
    GatedJoin,
    GatedRead,
    HyperJoin,
    SumStreams,
)


class Scheme:
    """The residual scheme of one stack."""

    # Whether the stream is left unnormalised, so that the stack ends in an LN.
    normalizes_first = False
    # The weight of the skip path, and the gain of the matrices that carry values.
    alpha = 1.0
    beta = 1.0
    # What a stock Transformer lacks to compute this scheme, once alpha is in its weights.
    export_blocker: str | None = None
    # Whether each sub-layer has its LN, and each matrix its bias.
    keeps_layer_norms = True
    keeps_biases = True
    # Factors on the initial token embeddings, and on an output layer that is not tied to them.
    embedding_start = 1.0
    output_layer_start = 1.0
    # Whether the branches output 0 at first, so that the monitor expects small early gradients.
    branches_start_at_zero = False
    # A scheduled weight on all branches, which the stack saves and `export` moves into the weights.
    branch_ramp: joins.Ramp | None = None
    # With a number here, the joins see the stream as (batch, length, streams, width).
    streams: int | None = None
    # The model's options that this scheme reads in `spec.options`, with their defaults.
    option_defaults: dict[str, Any] = {}
    # Whether the first layer lacks alpha and has other joins, so that it can only be the first.
    has_special_first_layer = False
    # Why a layer whose branches output 0 would still change the stream, for `grow --preserve`.
    preserving_blocker: str | None = None

    def __init__(self, spec: StackSpec) -> None:
        self.spec = spec

    @cached_property
    def stock_lacks(self) -> str | None:
        """The earlier name of `export_blocker`. Exports read this one, so either can be set."""
        return self.export_blocker

    def join(self, site: Site) -> joins.Join:
        raise NotImplementedError

    def draw(self, site: Site, role: Role) -> Init:
        return Init(gain=self.beta if role.carries_values else 1.0)

    def inner_norm(self, site: Site, width: int) -> nn.Module:
        """What comes just before the sub-layer's last projection."""
        return nn.Identity()

    def stack_end(self) -> nn.Module | None:
        """What comes after the last layer."""
        return self.spec.new_norm() if self.normalizes_first else None

    def widen(self) -> nn.Module | None:
        """What makes the streams from the embeddings."""
        return None if self.streams is None else CopyStreams(self.streams)

    def narrow(self) -> nn.Module | None:
        """What makes them one again, before the stack's end."""
        return None if self.streams is None else SumStreams()


class PreNorm(Scheme):
    """x + f(LN(x)), with one more LN after the last layer."""

    normalizes_first = True

    def join(self, site: Site) -> joins.Join:
        return joins.PreNormJoin()


class PostNorm(Scheme):
    """LN(alpha * x + f(x)). With alpha at 1, this is the original Transformer."""

    def join(self, site: Site) -> joins.Join:
        return joins.PostNormJoin(self.alpha)


class DeepNorm(PostNorm):
    """Wang et al. 2022, arXiv 2203.00555. A subclass can replace either constant."""

    @cached_property
    def alpha(self) -> float:  # type: ignore[override]
        spec = self.spec
        return deepnorm_constants(spec.side, spec.encoder_depth, spec.decoder_depth)[0]

    @cached_property
    def beta(self) -> float:  # type: ignore[override]
        spec = self.spec
        return deepnorm_constants(spec.side, spec.encoder_depth, spec.decoder_depth)[1]


def deepnorm_constants(side: Side, encoder_depth: int, decoder_depth: int) -> tuple[float, float]:
    """Alpha and beta for one stack of a model with these depths, where 0 is an absent stack."""
    if not (encoder_depth and decoder_depth):
        depth = encoder_depth + decoder_depth
        return (2 * depth) ** 0.25, (8 * depth) ** -0.25
    if side is Side.DECODER:
        return (3 * decoder_depth) ** 0.25, (12 * decoder_depth) ** -0.25
    growth = (encoder_depth**4 * decoder_depth) ** (1 / 16)
    return 0.81 * growth, 0.87 / growth


class PostNormInit(PostNorm):
    """The DeepNet paper's Post-LN-init. Query and key are left alone, as under DeepNorm."""

    def draw(self, site: Site, role: Role) -> Init:
        return Init(gain=1 / (self.spec.depth - site.layer) if role.carries_values else 1.0)


class DSInit(PostNorm):
    """Depth-scaled initialisation (Zhang et al. 2019)."""

    def draw(self, site: Site, role: Role) -> Init:
        return Init(gain=(site.layer + 1) ** -0.5, uniform=True)


class Admin(Scheme):
    """Admin without its profiling pass, as in microsoft/admin-torch."""

    export_blocker = "Admin's weight for each feature of the skip path"

    def join(self, site: Site) -> joins.Join:
        count = self.spec.sublayer_count + 1
        return joins.AdminJoin(self.spec.width, math.sqrt(count / math.log(count) - 1))


class B2T(PostNorm):
    """Bottom-to-top connections (Takase et al. 2023).

    The authors multiply fairseq's own initial weights by depth^(-1/2). We apply that factor to
    Xavier normal, so our matrices start 1.4 to 2.2 times as large as theirs.
    """

    export_blocker = "B2T's second skip path around each layer"

    def join(self, site: Site) -> joins.Join:
        return (
            joins.BottomToTopJoin()
            if site.sublayer is Sublayer.FEED_FORWARD
            else super().join(site)
        )

    def draw(self, site: Site, role: Role) -> Init:
        return Init(gain=self.spec.depth**-0.5)


class SubLN(PreNorm):
    """arXiv 2210.06423. `beta` is the paper's gamma. Cross-attention is plain pre-norm."""

    export_blocker = "Sub-LN's norms inside attention and the feed-forward block"

    def __init__(self, spec: StackSpec) -> None:
        super().__init__(spec)
        if not (spec.encoder_depth and spec.decoder_depth):
            square = math.log(2 * spec.depth)
        elif spec.side is Side.DECODER:
            square = math.log(3 * spec.decoder_depth)
        else:
            square = math.log(3 * spec.decoder_depth) * math.log(2 * spec.encoder_depth) / 3
        self.beta = math.sqrt(square)

    def draw(self, site: Site, role: Role) -> Init:
        return Init() if site.sublayer is Sublayer.CROSS_ATTENTION else super().draw(site, role)

    def inner_norm(self, site: Site, width: int) -> nn.Module:
        is_cross = site.sublayer is Sublayer.CROSS_ATTENTION
        return nn.Identity() if is_cross else self.spec.new_norm(width)


class NormFormer(PreNorm):
    """Shleifer et al. 2021. Cross-attention is plain pre-norm."""

    export_blocker = "NormFormer's gains for heads, and its LNs after self-attention and in the FFN"

    def join(self, site: Site) -> joins.Join:
        if site.sublayer is Sublayer.SELF_ATTENTION:
            return joins.SandwichJoin(self.spec.new_norm())
        return super().join(site)

    def inner_norm(self, site: Site, width: int) -> nn.Module:
        if site.sublayer is Sublayer.SELF_ATTENTION:
            return joins.HeadGains(self.spec.heads)
        return (
            self.spec.new_norm(width) if site.sublayer is Sublayer.FEED_FORWARD else nn.Identity()
        )


class BranchNorm(Scheme):
    """Liu et al. 2023, arXiv 2305.02790: DeepNorm's initialisation, ramping up to post-norm."""

    branch_ramp: joins.Ramp
    branches_start_at_zero = True

    def __init__(self, spec: StackSpec) -> None:
        super().__init__(spec)
        self.beta = deepnorm_constants(spec.side, spec.encoder_depth, spec.decoder_depth)[1]
        self.branch_ramp = joins.Ramp(updates=4000)

    def join(self, site: Site) -> joins.Join:
        return joins.BranchNormJoin(self.branch_ramp)


class Unnormalized(Scheme):
    """x + f(x), with no LN anywhere."""

    keeps_layer_norms = False

    def join(self, site: Site) -> joins.Join:
        return joins.PreNormJoin()


class ReZero(Unnormalized):
    """Bachlechner et al. 2020."""

    branches_start_at_zero = True

    def join(self, site: Site) -> joins.Join:
        # A layer asks for its self-attention's join first.
        if site.sublayer is Sublayer.SELF_ATTENTION:
            self._first = joins.ReZeroJoin(None)
            return self._first
        return joins.ReZeroJoin(self._first)


class RFixup(Unnormalized):
    """Fixup (Zhang et al. 2019), as its authors apply it to a Transformer."""

    keeps_biases = False
    branches_start_at_zero = True
    output_layer_start = 0.0

    def join(self, site: Site) -> joins.Join:
        return joins.FixupJoin(has_activation=site.sublayer is Sublayer.FEED_FORWARD)

    def draw(self, site: Site, role: Role) -> Init:
        encoder, decoder = self.spec.encoder_depth, self.spec.decoder_depth
        branches = 2 * encoder + (3 if encoder else 2) * decoder
        gains = {Role.OUTPUT: 0.0, Role.FFN_IN: branches**-0.5, Role.GATE: 1.0, Role.FFN_OUT: 0.0}
        # Query, key and value are drawn as one matrix, which has twice the fan.
        return Init(gains.get(role, 0.5**0.5 * branches ** (-1 / 6)), uniform=True)

    def inner_norm(self, site: Site, width: int) -> nn.Module:
        return joins.Shift() if site.sublayer is Sublayer.FEED_FORWARD else nn.Identity()

    def stack_end(self) -> nn.Module | None:
        return joins.ShiftAndGain() if self.spec.side is Side.ENCODER else None


class TFixup(Unnormalized):
    """Huang et al. 2020."""

    def __init__(self, spec: StackSpec) -> None:
        super().__init__(spec)
        self.embedding_start = (9 * spec.depth) ** -0.25
        self.beta = 0.67 * spec.depth**-0.25 if spec.side is Side.ENCODER else self.embedding_start

    def draw(self, site: Site, role: Role) -> Init:
        # The authors' fairseq draws every matrix Xavier uniform, and query and key at this gain.
        return Init(self.beta if role.carries_values else 0.5**0.5, uniform=True)


class Keel(Scheme):
    """Chen and Wei 2026, arXiv 2601.19895: LN(alpha * x + f(LN(x))), for alpha sub-layers."""

    export_blocker = "KEEL's two norms around each sub-layer"
    has_special_first_layer = True

    def __init__(self, spec: StackSpec) -> None:
        super().__init__(spec)
        self.alpha = float(spec.sublayer_count)

    def join(self, site: Site) -> joins.Join:
        if site == Site(0, Sublayer.SELF_ATTENTION):
            return joins.PreNormJoin()
        return joins.KeelJoin(self.alpha if site.layer else 1.0, self.spec.new_norm())


class LayerNormScaling(PreNorm):
    """Sun et al. 2025, arXiv 2502.05795: x + f(LN(x) / sqrt(l)) in layer l."""

    def join(self, site: Site) -> joins.Join:
        return joins.ScaledNormJoin((site.layer + 1) ** -0.5)


class PeriLN(PreNorm):
    """Kim et al. 2025, arXiv 2502.02732: x + LN(f(LN(x)))."""

    export_blocker = "Peri-LN's norm after each sub-layer"

    def join(self, site: Site) -> joins.Join:
        return joins.SandwichJoin(self.spec.new_norm())


class _SeveralStreams(PreNorm):
    option_defaults = {"residual_streams": 4}
    streams: int

    def __init__(self, spec: StackSpec) -> None:
        super().__init__(spec)
        self.streams = spec.options["residual_streams"]


class HyperConnections(_SeveralStreams):
    """Zhu et al. 2025, arXiv 2409.19606, in its dynamic form."""

    def join(self, site: Site) -> joins.Join:
        first = self.spec.sublayer_index(site) % self.streams
        return HyperJoin(self.streams, self.spec.width, first)

    def draw(self, site: Site, role: Role) -> Init:
        return Init(self.streams**-0.5 if role in (Role.OUTPUT, Role.FFN_OUT) else 1.0)


class ConstrainedHyperConnections(_SeveralStreams):
    """Xie et al. 2025, arXiv 2512.24880, with DeepSeek-V4's last read."""

    preserving_blocker = "every sub-layer mixes the streams, and could not learn from the identity"

    def join(self, site: Site) -> joins.Join:
        return ConstrainedJoin(self.streams, self.spec.width)

    def narrow(self) -> nn.Module:
        return ConstrainedRead(self.streams, self.spec.width)


class GatedResidual(_SeveralStreams):
    """Qwen's. Its reads replace every norm, the stack's last one too."""

    keeps_layer_norms = False

    def join(self, site: Site) -> joins.Join:
        return GatedJoin(self.streams, self.spec.width)

    def narrow(self) -> nn.Module:
        return GatedRead(self.streams, self.spec.width)

    def stack_end(self) -> None:
        return None


# Added after the first release, so users may already have schemes of their own under these names.
LATER_SCHEMES: dict[str, type[Scheme]] = {
    "normformer": NormFormer,
    "branchnorm": BranchNorm,
    "rezero": ReZero,
    "rfixup": RFixup,
    "tfixup": TFixup,
    "keel": Keel,
    "lns": LayerNormScaling,
    "periln": PeriLN,
    "hyper": HyperConnections,
    "mhc": ConstrainedHyperConnections,
    "gated_residual": GatedResidual,
}
SCHEMES: dict[str, type[Scheme]] = {
    "postnorm": PostNorm,
    "prenorm": PreNorm,
    "deepnorm": DeepNorm,
    "postnorm_init": PostNormInit,
    "dsinit": DSInit,
    "admin": Admin,
    "b2t": B2T,
    "subln": SubLN,
    **LATER_SCHEMES,
}
