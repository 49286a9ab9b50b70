"""From another project's fairseq checkpoint to one of ours."""

import logging
from pathlib import Path

from ..checkpoints.composing import setup_task
from ..checkpoints.flags import as_flags, model_flags
from ..checkpoints.matching import require_for_inference
from ..checkpoints.storage import naming_failures, write_checkpoint
from ..errors import DataError
from ..files import require_literal, require_other_file
from .languages import Direction, task_options
from .origins import identify
from .reading import read_foreign
from .tensors import fill
from .writing import Imported, imported_configuration, imported_state, require_new

logger = logging.getLogger(__name__)


def import_checkpoint(
    path: Path, data: Path, output: Path, direction: Direction | None = None
) -> Imported:
    """Write the model at `path` as ours, in float32, with the fingerprint of the folder `data`."""
    if not data.is_dir():
        raise DataError(f"{data} is not a folder")
    require_other_file([path, *data.iterdir()], output)
    require_new(output)
    require_literal(data)
    logger.info(f"reading {path}")
    foreign = read_foreign(path)
    with naming_failures(path):
        origin = identify(foreign)
        flags = model_flags(origin.arch, origin.options)
        flags += as_flags(task_options(foreign, data, direction))
        cfg = imported_configuration(flags, data, int(foreign.scheduler.get("warmup_updates") or 0))
        task = setup_task(cfg)
        # One of our fairseq exports knows its data.
        require_for_inference(foreign.state, task, path)
        model = task.build_model(cfg.model)
        account = fill(model, foreign.weights)
    if "ema" in (foreign.state.get("extra_state") or {}):
        logger.warning("its EMA is left out: the result has the trained weights themselves")
    write_checkpoint(imported_state(cfg, task, model, foreign.updates), output)
    total = account.mapped + sum(account.dropped.values())
    findings = [
        f"{path} is from {origin.project}, and its model has {total} tensors:",
        f"  {account.mapped} fill all {account.filled} of ours",
        *(f"  {count} are dropped: {reason}" for reason, count in account.dropped.items()),
    ]
    return Imported(findings, flags)
