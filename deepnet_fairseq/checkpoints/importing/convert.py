"""From another project's checkpoint to one that our own training could have written."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ...errors import CheckpointError, ConfigError, DataError
from ...files import require_literal, require_other_file
from ...models.config import DeepTransformerConfig, flag
from ...models.stacks import validate
from ..composing import as_saved, configuration, setup_task
from ..fingerprint import Fingerprint
from ..matching import require_for_inference
from ..storage import naming_failures, write_checkpoint
from .languages import Direction, task_options
from .origins import Origin, identify
from .reading import Options, read_foreign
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
        # `deepnet check` judges a model's age against its warm-up.
        warmup = str(int(foreign.scheduler.get("warmup_updates") or 0))
        cfg = configuration([*flags, "--optimizer", "adam", "--warmup-updates", warmup], data)
        task = setup_task(cfg)
        # One of our fairseq exports knows its data.
        require_for_inference(foreign.state, task, path)
        model = task.build_model(cfg.model)
        account = fill(model, foreign.weights)
    if "ema" in (foreign.state.get("extra_state") or {}):
        logger.warning("its EMA is left out: the result has the trained weights themselves")
    history = {
        "criterion_name": "CrossEntropyCriterion",
        "optimizer_name": "FairseqAdam",
        "lr_scheduler_state": {"best": None},
        "num_updates": foreign.updates,
    }
    state = {
        "args": None,
        "cfg": as_saved(cfg),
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
