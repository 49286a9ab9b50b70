"""From a checkpoint and a data folder to a task and a model."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils, models, tasks

from ..errors import CheckpointError, DataError
from ..files import require_literal
from .fingerprint import Fingerprint, language_pairs
from .matching import require_for_inference
from .storage import naming_failures
from .vetting import require_vocabularies


class Checkpoint:
    """`state` is the file's content as fairseq upgrades it, and `cfg` its configuration."""

    def __init__(self, path: Path, overrides: dict[str, Any] | None = None) -> None:
        self.path = path
        with naming_failures(path):
            # This reads the file with `read_checkpoint`, as all of fairseq's commands do.
            self.state = checkpoint_utils.load_checkpoint_to_cpu(str(path), overrides)
            self.cfg, self.weights = self.state["cfg"], self.state["model"]
            self.updates = self.state["optimizer_history"][-1]["num_updates"]
            _require_registered(self.cfg)

    def directions(self, data: Path) -> list[str]:
        """Those that it was trained on, as "source-target". Empty if `data` has to tell them."""
        task = self.cfg.task
        if pairs := language_pairs(task):
            return pairs
        if getattr(task, "source_lang", None):
            return [f"{task.source_lang}-{task.target_lang}"]
        # fairseq does not save a direction that it has inferred from the names of files.
        saved = Fingerprint.saved_in(self.state)
        return [
            "-".join(direction)
            for direction in (saved.directions if saved else [])
            if all((data / f"dict.{language}.txt").exists() for language in direction)
        ]

    def task(self, data: Path, **settings: str) -> Any:
        """Its task, on the folder `data`."""
        if not data.is_dir():
            raise DataError(f"{data} is not a folder")
        require_literal(data)
        options = self.cfg.task
        has_direction = settings or getattr(options, "source_lang", None)
        if not (has_direction or language_pairs(options)) and (pairs := self.directions(data)):
            settings["source_lang"], settings["target_lang"] = pairs[0].split("-", 1)
        settings["data"] = str(data)
        if isinstance(options, Namespace):
            vars(options).update(settings)
        else:
            options.merge_with(settings | ({"eval_bleu": False} if "eval_bleu" in options else {}))
        return tasks.setup_task(options)

    def model(self, task: Any, **generation: Any) -> Any:
        """Its model, ready for inference with fairseq's `generation` options."""
        with naming_failures(self.path):
            require_for_inference(self.state, task, self.path)
            model = task.build_model(self.cfg.model, from_checkpoint=True)
            require_vocabularies(self.weights, model)
            model.load_state_dict(self.weights, model_cfg=self.cfg.model)
        model.make_generation_fast_(**generation)
        return model


def input_files(path: Path, *folders: Path) -> Iterator[Path]:
    """The checkpoint and the data folders' files, which no result may replace."""
    yield path
    for file in (f for data in folders for f in (*data.glob("*"), *data.glob("raw/*"))):
        # A .pt there is no data, and may be an earlier result.
        if file.is_file() and file.suffix != ".pt":
            yield file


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
