"""Argument types and options that several subcommands share."""

import argparse
import math
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import ConfigError

_FIGURE_FORMATS = ("png", "svg", "pdf")


def parse_with_fairseq_flags(parser: argparse.ArgumentParser, words: list[str]) -> Any:
    """For a command that hands the flags it doesn't know to fairseq."""
    args, others = parser.parse_known_args(words)
    args.fairseq_flags = others
    return args


def add_output(parser: argparse.ArgumentParser, what: str) -> None:
    """Every command that writes takes both spellings."""
    parser.add_argument("--out", "--output", type=Path, required=True, help=what)


def add_user_dir(parser: argparse.ArgumentParser) -> None:
    """For a command that builds a model. `main` loads the code before the command runs."""
    parser.add_argument("--user-dir", help="the code of a method of your own")


def positive(text: str) -> int:
    """A count of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of at least 1")
    return int(text)


def depth(text: str) -> str:
    """N for each stack, or N-M for an encoder and a decoder."""
    if not re.fullmatch(r"[1-9][0-9]*(-[1-9][0-9]*)?", text):
        raise argparse.ArgumentTypeError(f"{text} is not a depth, such as 18 or 30-6")
    return text


def language(text: str) -> str:
    """A code without dots or hyphens, at which fairseq splits the names of its files."""
    if not re.fullmatch(r"[A-Za-z0-9_]+", text):
        raise argparse.ArgumentTypeError(
            f"{text} may hold only letters, digits and _, as zh_CN does"
        )
    return text


def pair(text: str) -> tuple[str, str]:
    if text.count("-") != 1:
        raise argparse.ArgumentTypeError(f"{text} is not a pair such as de-en")
    source, target = map(language, text.split("-"))
    return source, target


def language_pairs(text: str) -> list[tuple[str, str]]:
    """Between commas, as fairseq-train takes them."""
    return [*dict.fromkeys(map(pair, text.replace(",", " ").split() or [text]))]


def columns(text: str) -> tuple[str | int, ...]:
    """Names, or numbers from 1, between commas."""
    parts = [part.strip() for part in text.split(",")]
    if not all(parts) or len(set(parts)) < len(parts):
        raise argparse.ArgumentTypeError(f"{text} has an empty or repeated column")
    return tuple(positive(part) if re.fullmatch(r"-?\d+", part) else part for part in parts)


def column(text: str) -> tuple[str | int, ...]:
    """As `columns`, for a command that reads one."""
    if len(given := columns(text)) > 1:
        raise argparse.ArgumentTypeError(f"{text} is {len(given)} columns; give only one")
    return given


def _encoding(text: str) -> str:
    try:
        "a".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text} is not an encoding that Python knows") from None
    return text


def _recipe(text: str) -> tuple[str, list[str]]:
    if not (match := re.fullmatch(r"(\w[\w-]*)=(.*)", text, re.DOTALL)):
        raise argparse.ArgumentTypeError(f"{text} is not NAME=FLAGS, as in 'gentle=--lr 1e-3'")
    return match[1], shlex.split(match[2])


def add_recipes(parser: argparse.ArgumentParser) -> None:
    """Named sets of flags, as a list of (name, flags)."""
    parser.add_argument(
        "--recipes",
        nargs="+",
        type=_recipe,
        default=[],
        metavar="NAME=FLAGS",
        help="compare these sets of further flags for fairseq-train",
    )


def named_recipes(args: argparse.Namespace) -> dict[str, list[str]]:
    """Those of `add_recipes`, by name."""
    recipes = dict(args.recipes)
    for name, flags in args.recipes:
        if flags != recipes[name]:
            raise ConfigError(f"--recipes has two called {name}; give each a name of its own")
    return recipes


def add_figure_format(parser: argparse.ArgumentParser, default: str | None = "png") -> None:
    """With no `default`, a command can tell that the flag was given."""
    parser.add_argument("--format", choices=_FIGURE_FORMATS, default=default, help="default: png")


def add_encoding(parser: argparse._ActionsContainer) -> None:
    """For a command that reads users' text."""
    parser.add_argument(
        "--encoding",
        type=_encoding,
        help="encoding of any input that is not UTF-8 and has no byte-order mark, such as gb18030",
    )


def add_length_cap(parser: argparse.ArgumentParser) -> None:
    """Both are None unless given, as no A and B give the default cap."""
    cap = parser.add_argument_group(
        "length cap",
        "A translation ends after 200 tokens, or twice its source plus 10 if that is more. With "
        "either flag it ends after A times its source plus B, as in fairseq.",
    )
    cap.add_argument("--max-len-a", type=_not_negative(float), metavar="A", help="default: 0")
    cap.add_argument("--max-len-b", type=_not_negative(int), metavar="B", help="default: 200")


def _not_negative(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 <= kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a number of at least 0")
        return kind(text)

    return number
