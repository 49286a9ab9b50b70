"""Where the trained layers stand in a stack of another depth."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from .spec import Side

# For each stack, the trained layer behind each layer of a resized model.
Origins = dict[Side, list[int]]


def first_places(origins: list[int]) -> list[int]:
    return [i for i, (below, own) in enumerate(pairwise([None, *origins])) if below != own]


def last_places(origins: list[int]) -> list[int]:
    return [i for i, (own, above) in enumerate(pairwise([*origins, None])) if own != above]


def evenly(layers: Sequence[int], count: int) -> list[int]:
    return [layers[place * len(layers) // count] for place in range(count)]


def place_modules(modules: nn.ModuleList, trained: nn.ModuleList, places: list[int]) -> None:
    for place, module in zip(places, trained, strict=True):
        modules[place].load_state_dict(module.state_dict())


def rising_start(origins: list[int]) -> list[int]:
    falls = (i for i, (below, above) in enumerate(pairwise(origins), 1) if above <= below)
    return origins[: next(falls, len(origins))]
