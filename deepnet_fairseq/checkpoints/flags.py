"""From a model's saved options to the flags that give them to fairseq-train."""

from typing import Any

from fairseq.models import MODEL_DATACLASS_REGISTRY

from ..errors import CheckpointError, ConfigError
from ..models.config import flag
from ..models.stacks import validate
from .fingerprint import NO_TAGS, Fingerprint

Options = dict[str, Any]

MULTILINGUAL = "translation_multi_simple_epoch"


def model_flags(arch: str, options: Options) -> list[str]:
    """--arch, and those of `options` that are not at its defaults."""
    config = MODEL_DATACLASS_REGISTRY[arch]
    try:
        validate(config(**options))
    except ConfigError as error:
        raise CheckpointError(f"its {str(error).partition(';')[0]}") from None
    defaults = vars(config())
    changed = {name: value for name, value in options.items() if value != defaults[name]}
    return as_flags({"arch": arch} | changed)


def tag_flags(task: Any) -> str:
    """Those that say how a multilingual task spells and places its language tags."""
    flags = f"--lang-tok-style {task.args.lang_tok_style}"
    return flags if (tags := Fingerprint.of_task(task).tags) == NO_TAGS else f"{flags} {tags}"


def as_flags(options: Options) -> list[str]:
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
