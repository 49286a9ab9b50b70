"""A configuration and a task for a checkpoint that no training has written."""

from pathlib import Path
from typing import Any

from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf, omegaconf_no_object_check
from omegaconf import OmegaConf

from ..errors import DataError


def configuration(flags: list[str], data: Path) -> Any:
    """Made from the flags alone, so that no --user-dir or other saved path gets into it."""
    args = options.parse_args_and_arch(options.get_training_parser(), [".", *flags])
    cfg = convert_namespace_to_omegaconf(args)
    # Only now, as hydra's parser fails on some characters of paths.
    cfg.task.data = str(data)
    return cfg


def as_saved(cfg: Any) -> Any:
    """In plain values."""
    with omegaconf_no_object_check():
        return OmegaConf.to_container(cfg, resolve=True, enum_to_str=True)


def setup_task(cfg: Any) -> Any:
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
        raise DataError(f"cannot use the dictionaries in {cfg.task.data}: {cause}") from error
