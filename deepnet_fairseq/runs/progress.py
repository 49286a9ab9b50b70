"""One progress bar in place of fairseq-train's log, for a terminal."""

import re
import sys
from contextlib import AbstractContextManager

from tqdm import tqdm

from ..diagnostics.journal import Entry
from ..diagnostics.run_log import log_entries

# Why a training ends before its bar does is no routine.
_ROUTINE = re.compile(r"[\d :-]+\| INFO \| (?!.*early stop since)")
_EPOCH_LENGTH = re.compile(r"\| grouped total_num_itrs = (\d+)$")
_LAYOUT = "train {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} updates, {remaining} left{postfix}"


class TrainingBar(AbstractContextManager["TrainingBar"]):
    """For a training of at most this length, where 0 is no limit."""

    def __init__(self, max_update: int, max_epoch: int) -> None:
        self._max_update, self._max_epoch = max_update, max_epoch
        self._bar: tqdm | None = None
        self._start = 0
        self._figures = {"loss": "", "best": ""}

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def show(self, line: str) -> None:
        """Warnings and errors go above the bar."""
        if not _ROUTINE.match(line):
            tqdm.write(line, file=sys.stderr)
        elif self._bar is None and (epoch := _EPOCH_LENGTH.search(line)):
            # Only now, so that loading the data doesn't count towards the time left.
            total = min(filter(None, (self._max_update, self._max_epoch * int(epoch[1]))))
            self._bar = tqdm(
                total=total,
                initial=self._start,
                bar_format=_LAYOUT,
                smoothing=0,
                dynamic_ncols=True,
            )
        else:
            for entry in log_entries([line]):
                self._advance(entry)

    def _advance(self, entry: Entry) -> None:
        if self._bar is None:
            self._start = entry["update"]
            return
        if entry["event"] == "validation":
            # The first validation has no best yet.
            key = next((key for key in entry if key.startswith("best_")), "loss")
            self._figures["best"] = f"best valid {key.removeprefix('best_')} {entry.get(key, '?')}"
        elif "loss" in entry:
            self._figures["loss"] = f"loss {entry['loss']}"
        # Under several epochs of unequal length, the total is an estimate.
        self._bar.total = max(self._bar.total, entry["update"])
        self._bar.update(entry["update"] - self._bar.n)
        self._bar.set_postfix_str(", ".join(filter(None, self._figures.values())))
