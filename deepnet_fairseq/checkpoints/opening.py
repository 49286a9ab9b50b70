"""From a checkpoint and a data folder to a task and a model."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils, models, tasks

from ..errors import CheckpointError, DataError
from .fingerprint import Fingerprint, language_pairs
from .matching import require_for_inference
from .storage import naming_failures
from .vetting import own_stamps, require_vocabularies


def load_state(path: Path, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    """The checkpoint as fairseq upgrades it, with its "cfg" as a configuration."""
    with naming_failures(path):
        state = checkpoint_utils.load_checkpoint_to_cpu(str(path), overrides)
        _require_registered(state["cfg"])
    return state


def _require_registered(cfg: Any) -> None:
    """fairseq would fail an assertion. The --user-dir that a checkpoint records is never loaded."""
    for part, flag, known in (
        (cfg.model, "arch", models.ARCH_MODEL_REGISTRY.keys() | models.MODEL_REGISTRY.keys()),
        (cfg.task, "task", tasks.TASK_REGISTRY.keys()),
    ):
        name = getattr(part, "_name", None) or getattr(part, flag, None)
        if name and name not in known:
            raise CheckpointError(
                f"its --{flag} {name} is unknown; give the --user-dir that defines it, or for a "
                "model of torchscale or the DLCL fork run `deepnet import`"
            )


def require_ours(state: dict[str, Any], path: Path) -> None:
    """Refuse a checkpoint whose weights carry no stamp, such as a stock model's."""
    with naming_failures(path):
        if not own_stamps(state["model"]):
            raise CheckpointError(
                "its architecture is not one of deepnet_fairseq's; `deepnet import` converts a "
                "stock Transformer"
            )


def trained_pairs(state: dict[str, Any], data: Path) -> list[str]:
    """The checkpoint's directions, as "source-target". Empty if `data` has to tell them."""
    task = state["cfg"].task
    if pairs := language_pairs(task):
        return pairs
    if getattr(task, "source_lang", None):
        return [f"{task.source_lang}-{task.target_lang}"]
    # fairseq does not save a direction that it has inferred from the names of files.
    saved = Fingerprint.saved_in(state)
    return [
        "-".join(direction)
        for direction in (saved.directions if saved else [])
        if all((data / f"dict.{language}.txt").exists() for language in direction)
    ]


def setup_task(state: dict[str, Any], data: Path, **settings: str) -> Any:
    """The checkpoint's task, on the folder `data`."""
    if not data.is_dir():
        raise DataError(f"{data} is not a folder")
    cfg = state["cfg"]
    has_direction = settings or getattr(cfg.task, "source_lang", None)
    if not (has_direction or language_pairs(cfg.task)) and (pairs := trained_pairs(state, data)):
        settings["source_lang"], settings["target_lang"] = pairs[0].split("-", 1)
    settings["data"] = str(data)
    if isinstance(cfg.task, Namespace):
        vars(cfg.task).update(settings)
    else:
        cfg.task.merge_with(settings | ({"eval_bleu": False} if "eval_bleu" in cfg.task else {}))
    return tasks.setup_task(cfg.task)


def build_model(state: dict[str, Any], task: Any, path: Path, **generation: Any) -> Any:
    """The model, ready for inference with fairseq's `generation` options."""
    with naming_failures(path):
        require_for_inference(state, task, path)
        model = task.build_model(state["cfg"].model, from_checkpoint=True)
        require_vocabularies(state["model"], model)
        model.load_state_dict(state["model"], model_cfg=state["cfg"].model)
    model.make_generation_fast_(**generation)
    return model
