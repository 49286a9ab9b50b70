"""The arguments and the report that `prepare` and `adopt` share."""

import argparse
import re
from pathlib import Path
from typing import Any

from ..corpus import locations
from ..corpus.folder import Manifest
from ..corpus.given import Files
from ..errors import ConfigError

_NAMED = re.compile(r"([\w-]+)=(.+)", re.S)
# For a flag that takes corpora, and can be repeated.
CORPORA: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}


def add_files(parser: argparse._ActionsContainer, flag: str, what: str, **options: Any) -> None:
    """For `by_language`."""
    usage = f"{what}: one FILE for all languages, or LANG=FILE for each"
    parser.add_argument(flag, nargs="+", action="extend", metavar="FILE", help=usage, **options)


def _named(spec: str) -> tuple[str | None, str]:
    """NAME=REST, unless a file is called that."""
    named = _NAMED.fullmatch(spec)
    return (named[1], named[2]) if named and not locations.exists(Path(spec)) else (None, spec)


def by_language(specs: list[str], flag: str) -> Files:
    files = {language: Path(path).expanduser() for language, path in map(_named, specs)}
    if len(files) < len(specs):
        raise ConfigError(f"{flag} takes one FILE for all languages, or LANG=FILE once for each")
    return files


def named_sets(specs: list[str], name: str) -> dict[str, list[str]]:
    """Each set's corpus specs. A name holds until the next one, and `name` before the first."""
    sets: dict[str, list[str]] = {}
    for given, spec in map(_named, specs):
        sets.setdefault(name := given or name, []).append(spec)
    return sets


def report(manifest: Manifest) -> None:
    for pair, facts in manifest.pairs.items():
        unit = {
            name: "pairs" if len(sizes["tokens"]) == 2 else "lines"
            for name, sizes in facts["splits"].items()
        }
        if "cleaning" in facts:
            print(f"{pair} training {unit['train']} read, dropped by each rule, and kept:")
            for rule, count in facts["cleaning"].items():
                print(f"  {rule:<10}{count:>12}")
        for name, sizes in facts["splits"].items():
            tokens = sum(sizes["tokens"])
            print(
                f"{pair} {name}: {sizes['pairs']} {unit[name]}, {tokens} tokens, "
                f"{sum(sizes['unknown']) / tokens:.2%} unknown"
            )
