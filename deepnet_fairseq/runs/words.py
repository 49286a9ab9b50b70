"""Finding flags among the words of a command."""

import argparse
from collections.abc import Iterable, Sequence

Command = list[str]


def flag_names(words: Iterable[str]) -> set[str]:
    """The words, each without the value that follows an equals sign."""
    return {word.partition("=")[0] for word in words}


def split_flags(words: Sequence[str], flags: str, nargs: str) -> tuple[dict, Command]:
    """The values of those of `flags` that are among `words`, and the other words."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in flags.split():
        parser.add_argument(flag, dest=flag, nargs=nargs, default=argparse.SUPPRESS)
    found, others = parser.parse_known_args(words)
    return vars(found), others


def last_flags(words: Sequence[str], flags: str) -> Command:
    """Those of `flags` that `words` give, each with its last value."""
    return [word for item in split_flags(words, flags, "?")[0].items() for word in item if word]


def user_dir_flags(training: Sequence[str]) -> Command:
    """A training's own --user-dir, which every command that opens its model needs too."""
    flags = last_flags([word for word in training if word != "--"], "--user-dir")
    return [] if flags[1:] == ["deepnet_fairseq"] else flags
