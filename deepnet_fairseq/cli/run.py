"""Take a recipe from raw text to a score. Run it again to resume."""

import argparse
import logging
import re
from pathlib import Path

from ..errors import ConfigError
from ..inference.score import describe
from ..runs.invocation import Invocation
from ..runs.planning import decoding_flags, vet_flags
from ..runs.recipe import built_in_recipes, unknown
from ..runs.results import means_over_languages
from ..runs.run import STAGES, execute
from ..runs.settings import Settings
from ..runs.shell import Shell
from ..runs.validation import require_validation_sets
from .main import parse_command

logger = logging.getLogger(__name__)

_SETTING = re.compile(r"^\w+=")
_OF_PREPARING = re.compile("(DOWNLOADS|TRAIN|VALID|TEST|SUBWORD|VOCAB_SIZE|PREPARE_FLAGS)=.")
_OF_A_NEW_MODEL = re.compile("(ARCH|SUBWORD|VOCAB_SIZE)=.")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RECIPE [STAGE...] [SETTING=VALUE...] [OPTION...] [-- FLAG...]"
    parser.epilog = (
        f"RECIPE is the path of your own, or one of: {', '.join(built_in_recipes())}. The stages "
        f"are {', '.join(STAGES)}; the default is all. Repeat a SETTING to fill a list. Flags "
        "after -- go to fairseq-train."
    )
    add = parser.add_argument
    add("words", nargs="+", metavar="RECIPE", help=argparse.SUPPRESS)
    add("--dir", "--out", "--output", type=Path, help="where all is written; default: runs/RECIPE")
    add("--dry-run", action="store_true", help="print the commands, and change nothing")
    add("--restart", action="store_true", help="set aside data or checkpoints of other settings")
    add("--settings", action="store_true", help="print every setting with its value")


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    end = words.index("--") if "--" in words else len(words)
    args, others = parser.parse_known_intermixed_args(words[:end])
    if others:
        parser.error(f"unknown option {others[0]}; flags for fairseq-train go after --")
    args.fairseq_flags = words[end + 1 :]
    return args


def run(args: argparse.Namespace) -> None:
    overrides = [word for word in args.words if _SETTING.match(word)]
    name, *named = [word for word in args.words if word not in overrides] or [""]
    overrides = [_SETTING.sub(lambda start: start[0].upper(), word) for word in overrides]
    stages = ["translate" if stage == "generate" else stage for stage in named] or list(STAGES)
    if misspelt := [stage for stage in stages if stage not in STAGES]:
        raise unknown("stage", misspelt[0], STAGES)
    call = Invocation(name, args.dir, overrides, args.fairseq_flags, args.dry_run, args.restart)
    if args.settings:
        for setting, texts in call.recipe(to_list=True).with_defaults().items():
            print(f"{setting}={' '.join(texts)}")
        return
    settings = (recipe := call.recipe()).settings()
    for parameter in recipe.idle_parameters():
        logger.warning(f"{parameter} has no effect, as no setting that is left uses it")
    if settings.prepared_data and (idle := list(filter(_OF_PREPARING.match, overrides))):
        raise ConfigError(f"{idle[0]} has no effect, as PREPARED_DATA is prepared already")
    if settings.finetune_from and (idle := list(filter(_OF_A_NEW_MODEL.match, overrides))):
        raise ConfigError(f"{idle[0]} has no effect, as the model of FINETUNE_FROM decides that")
    _vet(settings, stages, args)
    planner = call.planner(settings, renews_data=args.restart and "prepare" in named)
    if "train" in stages:
        require_validation_sets(planner(), may_prepare="prepare" in stages)
    scores = execute(planner, stages, None if args.dry_run else Shell())
    as_json = "--json" in settings.score_flags
    for system in scores.values():
        print(describe([system], as_json))
    if settings.pairs and not as_json:
        print("".join(means_over_languages(scores)), end="")


def _vet(settings: Settings, stages: list[str], args: argparse.Namespace) -> None:
    """Mistakes in the later stages' flags show now, and not after weeks of training."""
    if settings.nodes > 1 and stages != ["train"]:
        raise ConfigError("with NODES, run the stage train on each node, and the others without")
    vet_flags(settings, args.fairseq_flags)
    scoring = parse_command(["score", "SYSTEM", "--ref", "REFERENCE", *settings.score_flags])[2]
    if "bleu" not in (scoring.metrics or ["bleu"]):
        raise ConfigError("a recipe reports BLEU, so --metrics in SCORE_FLAGS needs bleu too")
    # Its parser loads torch.
    if settings.generate_flags and not args.dry_run:
        parse_command(["translate", "MODEL", *decoding_flags(settings)])
    if settings.distill_flags and not args.dry_run:
        parse_command(["distill", "MODEL", "--data=IN", "--out=OUT", *settings.distill_flags])
