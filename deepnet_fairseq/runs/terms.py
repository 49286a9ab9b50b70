"""What all runs of a comparison share, and the settings.json that holds later calls to it."""

import json
import logging
import math
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq.data import Dictionary

from ..corpus.datasets import BinarizedText
from ..corpus.folder import DataFolder, is_training_set
from ..errors import ConfigError, DataError
from ..files import crc32, read_versioned, write_json
from ..models.config import flag
from ..training import flags as training_flags
from .legacy.folders import is_first_comparison, keep_first_length_cap
from .plan import checksum
from .results import Cell

logger = logging.getLogger(__name__)

FORMAT_VERSION = 3
# The options of fairseq-train that decide how long a run trains, in what batches, and on what.
_BUDGET = """max_update max_epoch stop_time_hours patience stop_min_lr max_tokens batch_size
    update_freq distributed_world_size required_batch_size_multiple skip_remainder_batch
    train_subset source_lang target_lang upsample_primary"""
# Training skips the sentences that are longer than these.
_LENGTH_LIMITS = "max_source_positions", "max_target_positions"
_FLAGS, _FILES = "fairseq-train flags", "files"
# Flags are compared as they are read for some run, and any one will do.
_ANY_CELL = Cell("prenorm", "1-1", "", 1)


@dataclass(frozen=True)
class Terms:
    """Those of one call. `flags` go to every run's fairseq-train, and then its recipe's."""

    data: DataFolder
    split: str
    flags: list[str]
    recipes: dict[str, list[str]]
    decoding: list[str]
    length_cap: list[str]

    def flags_of(self, recipe: str) -> list[str]:
        return [*self.flags, *self.recipes[recipe]]

    def require_shared_budget(self, name: str, recipe: list[str], remedy: str = "") -> None:
        shared, own = (self._read([*self.flags, *more])[0] for more in ([], recipe))
        differing = [option for option in own if own[option] != shared.get(option)]
        budget = _BUDGET.split()
        limits = [*_LENGTH_LIMITS, "truncate_source"]
        if set(limits) & set(differing) and not self._skips_nothing(shared, own):
            budget += limits
        if changed := [option for option in differing if option in budget]:
            raise ConfigError(
                f"the recipe {name} changes the budget, which all runs share, in its "
                f"{flag(changed[0])}{remedy}"
            )
        if {"finetune_from_model", "restore_file"}.intersection(differing):
            logger.warning(
                f"the recipe {name} starts from a checkpoint, whose training no table counts"
            )

    def _skips_nothing(self, *trainings: dict[str, Any]) -> bool:
        texts = (
            BinarizedText(f.with_suffix(""), Dictionary())
            for f in self.data.path.glob("train*.bin")
        )
        limits = (each.get(name) or math.inf for each in trainings for name in _LENGTH_LIMITS)
        return max((text.longest for text in texts), default=0) <= min(limits)

    def claim(self, folder: Path, finished: Collection[Cell]) -> dict[str, Any]:
        """Refuse terms that differ from the folder's. Returns those that hold."""
        path, wanted = folder / "settings.json", self._record()
        saved: dict[str, Any] = _saved(path) if path.exists() else {"format": FORMAT_VERSION}
        if is_first_comparison(saved):
            keep_first_length_cap(saved, wanted)
        for name in filter(saved.__contains__, wanted):
            if saved[name] != wanted[name] and not self._are_alike(name, saved[name], wanted[name]):
                raise ConfigError(
                    f"the runs in {folder} differ in their {name}; give the same as in {path}, or "
                    "choose another --out"
                )
        # Earlier releases let some other budgets through.
        for name in {cell.recipe for cell in finished} - self.recipes.keys():
            recipe = shlex.split(saved.get(f"recipe {name}", ""))
            self.require_shared_budget(name, recipe, f"; move its runs out of {folder}")
        files = self._require_same_files(saved.get(_FILES), folder, bool(finished))
        write_json(path, rules := saved | wanted | {_FILES: files})
        return rules

    def _record(self) -> dict[str, Any]:
        return {
            "data": self.data.manifest.without_raw_text(),
            "split": self.split,
            "raw text": checksum(*sorted(self.data.path.glob(f"raw/{self.split}.*"))),
            _FLAGS: shlex.join(self.flags),
            "decoding flags": shlex.join(self.decoding),
            "length cap": shlex.join(self.length_cap),
            **{f"recipe {name}": shlex.join(flags) for name, flags in self.recipes.items()},
        }

    def _are_alike(self, name: str, *texts: str) -> bool:
        """Flags in another order or spelling."""
        if name != _FLAGS and not name.startswith("recipe "):
            return False
        before = [] if name == _FLAGS else self.flags
        old, new = (self._read([*before, *shlex.split(text)]) for text in texts)
        return old == new

    def _read(self, flags: list[str]) -> tuple[dict[str, Any], list[str]]:
        """The options, and the flags that are known only beside a recipe's or a method's."""
        args, unknown = training_flags.read_known(self.data.path, [*_ANY_CELL.flags, *flags])
        return vars(args), unknown

    def _require_same_files(
        self, saved: dict[str, str] | None, folder: Path, has_runs: bool
    ) -> dict[str, str]:
        """Sentences can change while all their counts stay. Users delete some files for space."""
        data = self.data
        paths = [*data.path.glob("*.bin"), *data.path.glob("dict.*")]
        paths += map(data.model_path, data.manifest.languages)
        present = {path.name: crc32(path) for path in sorted(set(paths))}
        if saved is None:
            if has_runs:
                logger.warning(
                    f"{folder} has no record of its runs' sentences, and takes them for those of "
                    f"{data.path}"
                )
            return present
        for name, crc in present.items():
            # fairseq would train on a new train1 too.
            is_used = name in saved or is_training_set(name.partition(".")[0])
            if is_used and saved.get(name) != crc:
                raise ConfigError(
                    f"the runs in {folder} differ in their data from {data.path / name}; give "
                    "the folder that they had, or choose another --out"
                )
        return saved | present


def _saved(path: Path) -> dict[str, Any]:
    try:
        saved = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise DataError(
            f"{path} is damaged: {error}; restore it, or choose another --out"
        ) from None
    if not is_first_comparison(saved):
        read_versioned(path, FORMAT_VERSION, dict, DataError)
    return saved
