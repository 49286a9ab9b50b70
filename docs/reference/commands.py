"""Writes commands.md from the parsers of the commands and the options of the models."""

import argparse
import re
from collections.abc import Iterable
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterionConfig

from deepnet_fairseq.checkpoints.flags import as_flags
from deepnet_fairseq.cli.main import COMMANDS, command_parser
from deepnet_fairseq.files import write_text
from deepnet_fairseq.models import config
from deepnet_fairseq.models.architectures import ARCHITECTURES
from deepnet_fairseq.training.adam import DeepnetAdamConfig
from deepnet_fairseq.training.criterion import DeepnetCrossEntropyConfig
from deepnet_fairseq.training.muon import DeepnetMuonConfig

PAGE = Path(__file__).with_suffix(".md")

_START = """\
# Commands and flags

This page is generated from the code. It lists the `deepnet` commands, then
[the flags that the plugin adds to `fairseq-train`](#flags-for-fairseq-train), and then
[the architectures](#architectures). `deepnet COMMAND --help` prints a command's part of it."""
# Each group of options, and then the classes whose options it leaves out.
_OPTIONS: dict[str, tuple[Any, ...]] = {
    "Every model": (config.CommonOptions, config.FairseqDataclass),
    "A model with an encoder": (config.EncoderOptions, config.CommonOptions),
    "A model with a decoder": (config.DecoderOptions, config.CommonOptions),
    "An encoder-decoder": (
        config.DeepTransformerConfig,
        config.EncoderOptions,
        config.DecoderOptions,
    ),
    "An encoder-only model": (config.MaskedModelConfig, config.EncoderOptions),
    "`--optimizer deepnet_muon`": (DeepnetMuonConfig, DeepnetAdamConfig),
    "`--criterion deepnet_cross_entropy`": (
        DeepnetCrossEntropyConfig,
        LabelSmoothedCrossEntropyCriterionConfig,
    ),
}


def page() -> str:
    parts = [_START]
    parts.append(
        _table(
            "Command | What it does",
            ((f"[`{name}`](#deepnet-{name})", summary) for name, summary in COMMANDS.items()),
        )
    )
    for name in COMMANDS:
        parts += _command(command_parser(name)[1])
    parts.append("## Flags for fairseq-train\n\nAn `--arch` may have other defaults than these.")
    for title, (own, *others) in _OPTIONS.items():
        listed = {option.name for other in others for option in fields(other)}
        rows = (_option(option) for option in fields(own) if option.name not in listed)
        parts += [f"### {title}", _table("Flag | Default | Meaning", rows)]
    parts.append("## Architectures\n\nEach `--arch` is these defaults, which your flags override.")
    presets = ((f"`{n}`", f"`{' '.join(as_flags(row))}`") for n, (row, _) in ARCHITECTURES.items())
    return "\n\n".join([*parts, _table("`--arch` | Defaults", presets)]) + "\n"


def _command(parser: argparse.ArgumentParser) -> list[str]:
    parts = [f"## {parser.prog}", *(_text(t) for t in (parser.description, parser.epilog) if t)]
    if parser.usage:
        parts.insert(1, f"`{parser.usage % vars(parser)}`")
    formatter, rows = argparse.HelpFormatter(parser.prog), []
    for action in parser._actions:
        if action.help == argparse.SUPPRESS or action.dest == "help":
            continue
        name = action.dest.upper()
        value = formatter._format_args(action, name) if action.nargs != 0 else ""
        meaning = formatter._expand_help(action) if action.help else ""
        if action.required and action.option_strings:
            meaning = "; ".join(filter(None, ["required", meaning]))
        usage = " ".join([", ".join(action.option_strings), value]).strip()
        rows.append((f"`{usage}`", _text(meaning)))
    notes = (_text(group.description) for group in parser._action_groups if group.description)
    return [*parts, _table("Argument | Meaning", rows), *notes]


def _option(option: Field[Any]) -> tuple[str, ...]:
    default = "" if option.default is None or option.default is False else str(option.default)
    return f"`{config.flag(option.name)}`", default, _text(option.metadata["help"])


def _text(text: str) -> str:
    """Plain text, with nothing that Markdown would take for its own."""
    return re.sub(r"([<*\[])", r"\\\1", " ".join(text.split()))


def _table(header: str, rows: Iterable[tuple[str, ...]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows]
    rule = "|".join(["---"] * (header.count("|") + 1))
    return "\n".join([f"| {header} |", f"|{rule}|", *(f"| {line} |" for line in lines)])


if __name__ == "__main__":
    write_text(PAGE, page())
