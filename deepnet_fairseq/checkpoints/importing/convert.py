"""From another project's checkpoint to one that our own training could have written."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq import options as fairseq_options
from fairseq import tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf, omegaconf_no_object_check
from omegaconf import OmegaConf

from ...errors import CheckpointError, ConfigError, DataError
from ...files import require_literal, require_other_file
from ...models.config import DeepTransformerConfig, flag
from ...models.stacks import validate
from ..fingerprint import Fingerprint
from ..matching import require_for_inference
from ..storage import naming_failures, write_checkpoint
from .languages import Direction, task_options
from .origins import Origin, identify
from .reading import Foreign, Options, read_foreign
from .tensors import Account, fill

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Imported:
    """Where a model came from, what became of its tensors, and its flags for fairseq-train."""

    project: str
    account: Account
    flags: list[str]


def import_checkpoint(
    path: Path, data: Path, output: Path, direction: Direction | None = None
) -> Imported:
    """Write the model at `path` as ours, in float32, with the fingerprint of the folder `data`."""
    if not data.is_dir():
        raise DataError(f"{data} is not a folder")
    require_other_file([path, *data.iterdir()], output)
    if output.exists():
        raise ConfigError(f"{output} exists already; remove it, or choose another --out")
    require_literal(data)
    logger.info(f"reading {path}")
    foreign = read_foreign(path)
    with naming_failures(path):
        origin = identify(foreign)
        flags = _model_flags(origin) + _as_flags(task_options(foreign, data, direction))
        cfg = _configuration(flags, foreign, data)
        task = _setup_task(cfg, data)
        # One of our fairseq exports knows its data.
        require_for_inference(foreign.state, task, path)
        model = task.build_model(cfg.model)
        account = fill(model, foreign.weights)
    if "ema" in (foreign.state.get("extra_state") or {}):
        logger.warning("its EMA is left out: the result has the trained weights themselves")
    with omegaconf_no_object_check():
        plain_cfg = OmegaConf.to_container(cfg, resolve=True, enum_to_str=True)
    history = {
        "criterion_name": "CrossEntropyCriterion",
        "optimizer_name": "FairseqAdam",
        "lr_scheduler_state": {"best": None},
        "num_updates": foreign.updates,
    }
    state = {
        "args": None,
        "cfg": plain_cfg,
        "model": model.state_dict(),
        "optimizer_history": [history],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }
    Fingerprint.of_task(task).save_in(state)
    write_checkpoint(state, output)
    return Imported(origin.project, account, flags)


def _model_flags(origin: Origin) -> list[str]:
    """--arch, and the options that are not at their defaults."""
    try:
        validate(DeepTransformerConfig(**origin.options))
    except ConfigError as error:
        raise CheckpointError(f"its {str(error).partition(';')[0]}") from None
    defaults = vars(DeepTransformerConfig())
    changed = {name: value for name, value in origin.options.items() if value != defaults[name]}
    return _as_flags({"arch": origin.arch} | changed)


def _as_flags(options: Options) -> list[str]:
    words = []
    for name, value in options.items():
        if value is True:
            words.append(flag(name))
        elif value is not None and value is not False:
            text = ",".join(value) if isinstance(value, list) else str(value)
            # fairseq's parser would take it for a flag, and would load a --user-dir.
            if text.startswith("-"):
                raise CheckpointError(f"its {flag(name)} is {text!r}, which is no value for that")
            words += [flag(name), text]
    return words


def _configuration(flags: list[str], foreign: Foreign, data: Path) -> Any:
    """Made from the flags alone, so that no --user-dir or other saved path gets into it."""
    # `deepnet check` judges a model's age against its warm-up.
    warmup = int(foreign.scheduler.get("warmup_updates") or 0)
    words = [".", *flags, "--optimizer", "adam", "--warmup-updates", str(warmup)]
    args = fairseq_options.parse_args_and_arch(fairseq_options.get_training_parser(), words)
    cfg = convert_namespace_to_omegaconf(args)
    # Only now, as hydra's parser fails on some characters of paths.
    cfg.task.data = str(data)
    return cfg


def _setup_task(cfg: Any, data: Path) -> Any:
    try:
        return tasks.setup_task(cfg.task)
    except FileNotFoundError as error:
        raise DataError(
            f"there is no {error.filename}; give the folder that the model was trained on, or "
            "--source-lang and --target-lang if the languages have other names there"
        ) from None
    # fairseq reports a malformed dictionary, and dictionaries that should agree, in many ways.
    except Exception as error:
        cause = " ".join(str(error).split())
        raise DataError(f"cannot use the dictionaries in {data}: {cause}") from error
