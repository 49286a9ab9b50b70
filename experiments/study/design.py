"""Which runs the study has. Later ones follow from the validation losses of earlier ones."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

BASELINE = "prenorm"
OLD_METHODS = BASELINE, "deepnorm", "dlcl"
NEW_METHODS = "keel", "lns", "periln", "ode", "attnres", "hyper", "mhc", "gated_residual"
METHODS = OLD_METHODS + NEW_METHODS
RATES = "4e-3", "1.2e-2"
# For the baseline alone, to show how much of a lead over it comes from rates too high for it.
CONTROL_RATE = "2e-3"
DEPTHS = SHALLOW, MIDDLE, DEEP = 6, 18, 50
DEEPEST = 500
FINALISTS, LEADERS, SEEDS = 5, 3, (1, 2, 3)

_MUON = "--optimizer deepnet_muon"
# With a gate, this narrower feed-forward block has about as many weights.
_MODERN = """--norm-type rms --position-type rotary --activation-fn swiglu --qk-norm
    --encoder-ffn-embed-dim 88"""
BOTH_ADDITIONS = "muon+modern"
ADDITIONS = {
    # The runs with Adam have no weight decay, so this shows Muon alone.
    "muon_without_decay": f"{_MUON} --muon-weight-decay 0",
    "muon": _MUON,
    "modern": _MODERN,
    BOTH_ADDITIONS: f"{_MUON} {_MODERN}",
}
_TRAINING = """--encoder-embed-dim 64 --encoder-ffn-embed-dim 128 --encoder-attention-heads 2
    --decoder-attention-heads 2 --dropout 0 --share-all-embeddings --packed
    --criterion deepnet_cross_entropy --label-smoothing 0.1
    --optimizer deepnet_adam --adam-betas (0.9,0.98)"""


class Budget(NamedTuple):
    """`data` is under the experiments' folder, and `flags` are for `deepnet compare`."""

    data: str
    updates: int
    tokens: int
    flags: str


_UPDATES = 2800
_FALLING = f"--lr-scheduler polynomial_decay --total-num-update {_UPDATES} --clip-norm 1"
STUDY = Budget("tatoeba_en_de/data", _UPDATES, 2048, f"{_FALLING} --lenpen 1")
# That of `deepnet run multi30k_deep`, with --steady for any method, but fewer validations.
_HARSH = """--lr-scheduler inverse_sqrt --warmup-init-lr 1e-7 --steady --max-tokens-valid 2048
    --save-interval-updates 500"""
_THOUSAND_LAYERS, _HARSH_RATE = Budget("multi30k/data", 1000, 512, f"{_HARSH} --lenpen 0.6"), "3e-3"


class Run(NamedTuple):
    """`depth` is that of each stack."""

    method: str
    depth: int
    rate: str
    seed: int = 1
    addition: str = ""

    @property
    def name(self) -> str:
        return ".".join(map(str, filter(None, self)))

    @property
    def budget(self) -> Budget:
        return _THOUSAND_LAYERS if self.depth == DEEPEST else STUDY

    @property
    def flags(self) -> str:
        """For fairseq-train, but for the architecture, its depths, the rate and the budget."""
        steady = "--steady" if self.method == "deepnorm" else ""
        return f"{_TRAINING} {steady} {ADDITIONS[self.addition] if self.addition else ''}"


Record = dict[Run, dict[str, Any]]


def loss(record: Record, run: Run) -> float:
    """The validation NLL. A run that diverged has none."""
    return float(record[run]["nll"] or math.inf)


def candidates(record: Record, method: str, depth: int) -> list[Run]:
    """Both rates, but at 50-50 only the one that won before.

    If that is the higher one, and depth gains nothing with it, the lower one is tried again.
    """
    if depth != DEEP:
        return [Run(method, depth, rate) for rate in RATES]
    if (before := chosen(record, method, MIDDLE)) is None:
        return []
    first = before._replace(depth=depth)
    if first in record and first.rate != RATES[0] and loss(record, first) >= loss(record, before):
        return [first._replace(rate=RATES[0]), first]
    return [first]


def chosen(record: Record, method: str, depth: int) -> Run | None:
    """The best of the `candidates`, once they have all run."""
    runs = candidates(record, method, depth)
    if not runs or not all(run in record for run in runs):
        return None
    return min(runs, key=lambda run: loss(record, run))


def ranking(record: Record, depth: int) -> list[Run]:
    """By the first seed's loss. Empty until every method has its run."""
    runs = [run for method in METHODS if (run := chosen(record, method, depth))]
    return sorted(runs, key=lambda run: loss(record, run)) if len(runs) == len(METHODS) else []


def _leading(record: Record, ranked: list[Run], places: int) -> list[Run]:
    """Runs that tie for the last place all have it, so the order of `METHODS` decides nothing."""
    losses = [loss(record, run) for run in ranked[:places]]
    return [run for run in ranked if loss(record, run) in losses]


def seeds_of(record: Record, run: Run) -> list[Run]:
    return [other for seed in SEEDS if (other := run._replace(seed=seed)) in record]


def known_runs(record: Record) -> Iterator[Run]:
    """All that this record decides, finished or not."""
    for depth in (SHALLOW, MIDDLE):
        for method in METHODS:
            yield from candidates(record, method, depth)
    best = ranking(record, MIDDLE)
    finalists, leaders = _leading(record, best, FINALISTS), _leading(record, best, LEADERS)
    for run in finalists:
        yield from candidates(record, run.method, DEEP)
    for run in best:
        if run in leaders or run.method == BASELINE:
            yield from (run._replace(seed=seed) for seed in SEEDS[1:])
    if baseline := chosen(record, BASELINE, MIDDLE):
        yield baseline._replace(rate=CONTROL_RATE)
        # One at a time on the baseline, since some methods have no LN for the block to replace.
        yield from (baseline._replace(addition=name) for name in ADDITIONS)
    yield from (run._replace(addition=BOTH_ADDITIONS) for run in best[:1] if run != baseline)
    deep = [chosen(record, run.method, DEEP) for run in finalists]
    if all(deep) and (new := [run for run in deep if run and run.method in NEW_METHODS]):
        yield Run(min(new, key=lambda run: loss(record, run)).method, DEEPEST, _HARSH_RATE)
