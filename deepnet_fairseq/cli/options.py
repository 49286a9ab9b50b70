"""Argument types and options that several subcommands share."""

import argparse
import re


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of at least 1")
    return int(text)


def language(text: str) -> str:
    # fairseq reads the languages out of file names, by their dots and hyphens.
    if not re.fullmatch(r"[A-Za-z0-9_]+", text):
        raise argparse.ArgumentTypeError(
            f"{text} may hold only letters, digits and _, as zh_CN does"
        )
    return text


def _encoding(text: str) -> str:
    try:
        "a".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text} is not an encoding that Python knows") from None
    return text


def add_encoding(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--encoding",
        type=_encoding,
        help="encoding of any input that is not UTF-8 and has no byte-order mark, such as gb18030",
    )
