"""Make a folder from fairseq-preprocess a data folder, in place. No file in it is changed."""

import argparse
from pathlib import Path

from ..corpus.adopt import Adoption, adopt
from ..corpus.sources import Reading
from ..errors import ConfigError
from .corpora import CORPORA, add_files, by_language, named_sets, report
from .options import add_encoding, language


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "data",
        type=Path,
        metavar="BIN",
        help="the --destdir of fairseq-preprocess, or a folder of dictionaries",
    )
    add_files(
        parser,
        "--subword-model",
        "unless it has whole words, the SentencePiece model or BPE codes",
        default=[],
    )
    add("--source-lang", "-s", type=language, help="for files that name none, such as train.bin")
    add(
        "--lowercase",
        action=argparse.BooleanOptionalAction,
        help="whether the text was lower-cased; default: if a sample has no capital",
    )
    add("--force", action="store_true", help="adopt a model or raw text that doesn't seem to fit")
    raw = parser.add_argument_group(
        "raw text",
        "The sets before tokenisation, named as for `deepnet prepare`, with a NAME such as test1. "
        "Any other set is restored from its ids.",
    )
    raw.add_argument("--valid", metavar="[NAME=]CORPUS", help="validation sets", **CORPORA)
    raw.add_argument("--test", metavar="[NAME=]CORPUS", help="test sets", **CORPORA)
    add_encoding(raw)


def run(args: argparse.Namespace) -> None:
    valid, test = named_sets(args.valid, "valid"), named_sets(args.test, "test")
    for name in valid.keys() & test.keys():
        raise ConfigError(f"both --valid and --test give the set {name}")
    if args.encoding and not (valid or test):
        raise ConfigError("--encoding is for the text of --valid and --test")
    adoption = Adoption(
        by_language(args.subword_model, "--subword-model"),
        valid | test,
        Reading(encoding=args.encoding),
        args.source_lang,
        args.lowercase,
        args.force,
    )
    folder = adopt(args.data, adoption)
    casing = ", lower-cased" if folder.manifest.lowercase else ""
    for code in folder.manifest.languages:
        splitting = folder.splitting(code).describe(code)
        print(f"{code}: {splitting}{casing}, {folder.model_path(code).name}")
    report(folder.manifest)
