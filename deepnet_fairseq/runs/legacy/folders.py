"""Going on with the run folders and comparisons that earlier releases began."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...files import keep_as_old
from ..plan import Planner
from ..records import StageRecord

logger = logging.getLogger(__name__)

_FIRST_COMPARISON_CAP = "--max-len-a 2.0 --max-len-b 10"


def fitting_planner(present: Planner, formerly: Callable[[], Planner]) -> Planner:
    """That of the recipe's `formerly` values, if only those fit the data that its folder has."""
    if not (plan := present()).has_other_data() or (earlier := formerly())().has_other_data():
        return present
    logger.warning(f"{plan.root} keeps its earlier data; `prepare --restart` renews it")
    return earlier


def keep_capped_translation(record: StageRecord, output: Path) -> None:
    """Runs once decoded with fairseq-generate, and cut at 1.5 times the source plus 10."""
    if record.saved()[:1] == ["fairseq-generate"]:
        logger.warning(f"{output} had a shorter length cap, and is kept as *.old")
        keep_as_old(output, output.with_suffix(".score"))


def as_recorded(translation: StageRecord) -> StageRecord:
    """A translation's record of format 1 lacks the last input, the source's checksum."""
    first = replace(translation, inputs=translation.inputs[:-1])
    return first if first.has_same_inputs() else translation


def is_first_comparison(settings: dict[str, Any]) -> bool:
    """A comparison of format 1 has no number, and gives each GPU a whole batch."""
    return settings.get("format", 1) == 1


def keep_first_length_cap(saved: dict[str, Any], wanted: dict[str, Any]) -> None:
    """A comparison of format 1 had a cap that its settings don't name."""
    saved |= {"format": 1, "length cap": _FIRST_COMPARISON_CAP}
    wanted["length cap"] = wanted["length cap"] or _FIRST_COMPARISON_CAP
