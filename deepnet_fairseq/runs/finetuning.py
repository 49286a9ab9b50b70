"""FINETUNE_FROM: the settings that follow from the model that a training starts from."""

import logging
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from fairseq.data.multilingual.multilingual_utils import get_lang_tok
from fairseq.models import MODEL_DATACLASS_REGISTRY

from ..checkpoints.flags import MULTILINGUAL, model_flags, tag_flags
from ..checkpoints.opening import Checkpoint
from ..checkpoints.vetting import require_ours
from ..corpus.folder import MANIFEST, DataFolder
from ..corpus.vocabulary import OPTIONS
from ..errors import CheckpointError, ConfigError
from ..models.config import DeepTransformerConfig, flag
from ..models.user_code import load_user_dir
from .settings import Settings
from .training_flags import trained_directions
from .words import flag_names, split_flags, user_dir_flags

logger = logging.getLogger(__name__)

# A training's own choices, which it takes over unless it names others.
_CHANGEABLE = ("dropout", "steady")
# These tell how the model's own training was run.
_OF_ONE_RUN = (
    *("_name", "layerdrop", "layers_to_keep", "checkpoint_activations", "bf16_autocast"),
    *("packed", "count_padding", "fastest_cpu_path", "compile_layers", "min_params_to_wrap"),
    *("monitor_health", "monitor_every", "subword_dropout", "token_dropout", "clean_finish"),
)


# A run plans several times, and a checkpoint can be gigabytes.
@cache
def starting_from(model: Path, settings: Settings, data: Path, extra: tuple[str, ...]) -> Settings:
    """With the architecture, task and vocabulary of `model`, for a run whose folder is `data`."""
    training = [*settings.model_flags, *settings.train_flags, *extra]
    if "--finetune-from-model" in flag_names(training):
        raise ConfigError("FINETUNE_FROM and --finetune-from-model both say where training starts")
    if not model.is_file():
        raise ConfigError(
            f"FINETUNE_FROM takes a checkpoint's .pt file, and {model} is none; name one, or make "
            "one of a Hugging Face folder with `deepnet import`"
        )
    if own_code := user_dir_flags(training):
        load_user_dir(own_code[1])
    saved = Checkpoint(model)
    require_ours(saved.weights, model)
    arch = saved.cfg.model._name
    if not issubclass(config := MODEL_DATACLASS_REGISTRY[arch], DeepTransformerConfig):
        raise CheckpointError(f"cannot use {model}: it is not an encoder-decoder")
    names = [option.name for option in fields(config) if not option.name.endswith(_OF_ONE_RUN)]
    options = {name: getattr(saved.cfg.model, name, None) for name in names}
    flags = model_flags(arch, {name: value for name, value in options.items() if value is not None})
    fixed = ["--arch", *(flag(name) for name in names if not name.endswith(_CHANGEABLE))]
    overruled, kept = split_flags(settings.model_flags, " ".join(fixed), "?")
    shaping, preparing = split_flags(settings.prepare_flags, " ".join(map(flag, OPTIONS)), "*")
    ignored = ["ARCH"] * (settings.arch not in (Settings.arch, arch)) + [*overruled, *shaping]
    reused = split_flags(settings.prepare_flags, "--reuse", "?")[0].get("--reuse")
    given = settings.prepared_data or reused
    vocabulary = Path(given).expanduser() if given else _own_folder(saved, data)
    if not DataFolder.open(vocabulary).tokenizes:
        # It takes any text as it is, so there is no tokenising to skip.
        skipping, preparing = split_flags(preparing, "--already-tokenized", "*")
        ignored += [*skipping] + ["TOKENIZED"] * bool(settings.tokenized)
        settings = replace(settings, tokenized=())
    if ignored:
        logger.warning(
            f"the architecture and the vocabulary come from {model}, in place of the recipe's "
            f"{', '.join(ignored)}; `deepnet grow` changes a model's depth or vocabulary"
        )
    known = saved.directions(vocabulary)
    flags += _task_flags(saved.task(vocabulary), settings)
    if known and (new := [way for way in trained_directions(settings) if way not in known]):
        logger.warning(f"{model} translates {', '.join(known)}, and is to learn {', '.join(new)}")
    return replace(
        settings,
        arch=arch,
        model_flags=(*flags[2:], *kept),
        prepare_flags=(*preparing, *(() if given else ("--reuse", str(vocabulary)))),
    )


def _own_folder(saved: Checkpoint, data: Path) -> Path:
    """The one that the model was trained on, or imported with."""
    folder = Path(saved.cfg.task.data).resolve()
    if not (folder / MANIFEST).is_file():
        raise ConfigError(
            f"{saved.path} was trained on {folder}, which has no {MANIFEST}; name a data folder "
            "with its vocabulary, as in 'PREPARE_FLAGS=--reuse DATA'"
        )
    if folder == data:
        raise ConfigError(
            f"{saved.path} was trained on this run's data; give another --dir for new text, or "
            f"PREPARED_DATA={data} for the same"
        )
    return folder


def _task_flags(task: Any, settings: Settings) -> list[str]:
    """A model with language tags keeps them, even for one direction."""
    if not hasattr(task, "langs"):
        if settings.pairs:
            raise ConfigError(
                "PAIRS needs a model with language tags; `deepnet grow --lang-pairs` adds them"
            )
        return ["--source-lang", settings.source, "--target-lang", settings.target]
    directions = trained_directions(settings)
    # Their order gives the tags their ids.
    languages = dict.fromkeys([*task.langs, *"-".join(directions).split("-")])
    for language in languages:
        if get_lang_tok(language, task.args.lang_tok_style) not in task.target_dictionary:
            raise ConfigError(
                f"the model of FINETUNE_FROM has no tag for {language}; name that direction to "
                "`deepnet import`, or add it with `deepnet grow --lang-pairs`"
            )
    flags = ["--task", MULTILINGUAL, "--lang-pairs", ",".join(directions)]
    return [*flags, "--langs", ",".join(languages), *tag_flags(task).split()]
