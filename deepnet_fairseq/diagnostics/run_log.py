"""What a run has logged, as one history however often it was killed and resumed."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import DataError
from .journal import JOURNAL, Entry, entries

# As fairseq-train and fairseq-hydra-train lay out a line.
_LOG_LINE = re.compile(r"(?:\| INFO \| |\]\[)(train_inner|valid)(?: \| |\]\[INFO\] - )(.*)")
_LOGGED_NUMBER = re.compile(r"(\w+)[= ](-?[\d.]+(?:e[-+]?\d+)?)(?=,| \||$)")
_RESUMED = re.compile(r"Loaded checkpoint .* @ (\d+) updates\)|No existing checkpoint found")


@dataclass(frozen=True)
class RunLog:
    """One run's journal entries in order of update, with the folder of its checkpoints."""

    name: str
    checkpoints: Path
    history: list[Entry]

    def series(self, event: str, key: str) -> tuple[list[int], list[Any]]:
        """The updates at which an `event` had a `key`, and its values."""
        found = [e for e in self.history if e["event"] == event and e.get(key) not in (None, {})]
        return [entry["update"] for entry in found], [entry[key] for entry in found]


def read_run(folder: Path) -> RunLog:
    """From the monitor's journal, or else from fairseq's own log, which has no layers in it."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder")
    checkpoints = _checkpoint_folder(folder)
    if (checkpoints / JOURNAL).exists():
        found = entries(_lines([checkpoints / JOURNAL]))
    else:
        found = log_entries(_lines(sorted(folder.glob("*.log"), key=lambda p: p.stat().st_mtime)))
    history = _without_lost_updates(found)
    if all(entry["event"] == "start" for entry in history):
        raise DataError(
            f"{folder} has no updates in a {JOURNAL} or a *.log of fairseq-train; give a recipe's "
            "MODEL folder, or the --save-dir of a run with --monitor-health"
        )
    return RunLog(str(folder), checkpoints, history)


def run_files(folder: Path) -> list[Path]:
    """The journal, logs and checkpoints that a report on the run in `folder` may read."""
    checkpoints = _checkpoint_folder(folder)
    return [checkpoints / JOURNAL, *folder.glob("*.log"), *checkpoints.glob("*.pt")]


def _checkpoint_folder(folder: Path) -> Path:
    return folder / "checkpoints" if (folder / "checkpoints").is_dir() else folder


def _lines(paths: Iterable[Path]) -> Iterator[str]:
    for path in paths:
        with path.open("rb") as file:
            is_wide = file.read(2) in (b"\xff\xfe", b"\xfe\xff")
        with path.open(encoding="utf-16" if is_wide else "utf-8-sig", errors="replace") as file:
            yield from file


def _without_lost_updates(found: Iterable[Entry]) -> list[Entry]:
    """Drops what a killed run logged after the checkpoint from which it was then resumed."""
    history: list[Entry] = []
    for entry in found:
        while history and history[-1]["update"] > entry["update"]:
            history.pop()
        history.append(entry)
    return history


def log_entries(lines: Iterable[str]) -> Iterator[Entry]:
    """The lines of --log-format simple or json. Those that a kill cut short are skipped."""
    for line in lines:
        if resumed := _RESUMED.search(line):
            yield {"event": "start", "update": int(resumed[1] or 0)}
        elif match := _LOG_LINE.search(line.rstrip()):
            values = _numbers(match[2])
            if "num_updates" in values:
                event = "validation" if match[1] == "valid" else "layers"
                yield values | {"event": event, "update": int(values["num_updates"])}


def _numbers(text: str) -> dict[str, Any]:
    if not text.startswith("{"):
        pairs = _LOGGED_NUMBER.findall(text)
    else:
        try:
            pairs = list(json.loads(text).items())
        except ValueError:
            return {}
    numbers = {}
    for key, value in pairs:
        with suppress(ValueError, TypeError):
            numbers[key.removeprefix("valid_")] = float(value)
    return numbers
