"""The monitor's record of a run: one JSON object on each line, beside the checkpoints."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

JOURNAL = "monitor.jsonl"
# Holds the reasons when the monitor has stopped a run, which fairseq reports as a normal finish.
STOPPED = "monitor.stopped"
# The event with which a run ends when its gradients are not finite.
DIVERGED = "diverged"

Entry = dict[str, Any]


def compact(value: Any) -> Any:
    """Four digits of each number, and None for those that JSON lacks."""
    if isinstance(value, dict):
        return {key: compact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [compact(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.4g}") if math.isfinite(value) else None
    return value


def append(path: Path, event: str, update: int, values: Entry) -> None:
    """Add one entry to the journal at `path`, with its numbers rounded."""
    line = json.dumps({"event": event, "update": update} | compact(values), separators=(",", ":"))
    # A start begins on a line of its own, even if a kill cut the last one short.
    opening = "\n" if event == "start" and path.exists() else ""
    with path.open("a", encoding="utf-8") as file:
        file.write(f"{opening}{line}\n")


def entries(lines: Iterator[str]) -> Iterator[Entry]:
    """The entries among a journal's lines, without those that a kill cut short."""
    for line in lines:
        try:
            entry = json.loads(line)
        except ValueError:
            continue
        if isinstance(entry, dict) and "event" in entry and isinstance(entry.get("update"), int):
            yield entry


def read(path: Path, start: int = 0) -> list[Entry]:
    """The entries from the byte `start` on, or none if the run has no journal."""
    content = path.read_bytes()[start:] if path.exists() else b""
    return list(entries(iter(content.decode(errors="replace").split("\n"))))


def beside(checkpoint: Path) -> Path:
    """Where the run that saved `checkpoint` keeps its journal, if it has one."""
    return checkpoint.resolve().parent / JOURNAL


def faults_at(path: Path, update: int) -> dict[str, str]:
    """The faults of the verdict at `update`, if there was one and it was "failed"."""
    verdicts = [e for e in read(path) if e["event"] == "validation" and e["update"] == update]
    # A run that came by this update again also saved its checkpoint again.
    return verdicts[-1].get("faults", {}) if verdicts else {}
