"""The model and the search, for the commands that translate."""

import argparse
import ast
from pathlib import Path
from typing import Any

from ..inference.search import FAIRSEQ_OPTIONS, PRECISIONS, Decoding
from ..models.config import flag
from .options import add_length_cap, add_user_dir, language, positive

_OWN = "beam lenpen batch_size max_tokens max_len_a max_len_b precision cpu source_lang target_lang"


def _dictionary(text: str) -> dict[str, Any]:
    try:
        return dict(ast.literal_eval(text))
    except (SyntaxError, TypeError, ValueError):
        raise argparse.ArgumentTypeError(f"{text} is not a Python dictionary") from None


_PARSING: dict[type, dict[str, Any]] = {
    bool: {"action": "store_true"},
    list: {"nargs": "+"},
    dict: {"type": _dictionary},
}


def add_decoding(parser: argparse.ArgumentParser) -> None:
    """The model's paths become `checkpoints`, and `translator_options` gathers the rest."""
    add = parser.add_argument
    add(
        "checkpoints",
        type=Path,
        nargs="+",
        metavar="MODEL",
        help="a checkpoint, several for an ensemble, a run's folder, or an exported folder",
    )
    add("--source-lang", "-s", type=language, help="for a multilingual model")
    add("--target-lang", "-t", type=language, help="for a multilingual model")
    add("--beam", type=positive, default=Decoding.beam, help="default: %(default)s")
    add(
        "--lenpen", type=float, default=Decoding.lenpen, help="length penalty; default: %(default)s"
    )
    add(
        "--batch-size",
        "--max-sentences",
        type=positive,
        default=Decoding.batch_size,
        help="default: %(default)s",
    )
    add("--max-tokens", type=positive, help="the most source tokens in a batch")
    add_user_dir(parser)
    add(
        "--precision",
        choices=PRECISIONS,
        help="of the layers' matrices (default: a checkpoint's float32, or an export's own)",
    )
    add("--cpu", action="store_true", help="don't use a GPU")
    add_length_cap(parser)
    note = "An export refuses those of fairseq-generate's flags that it lacks."
    add = parser.add_argument_group("fairseq's search", note).add_argument
    for name, kind in FAIRSEQ_OPTIONS.items():
        parsing = _PARSING.get(kind, {"type": kind})
        add(flag(name), default=argparse.SUPPRESS, help="as in fairseq-generate", **parsing)


def translator_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of a `Translator`."""
    return {name: getattr(args, name) for name in (*_OWN.split(), *FAIRSEQ_OPTIONS) if name in args}
