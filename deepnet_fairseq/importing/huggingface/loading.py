"""Opening a folder's model with `transformers`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from ...errors import CheckpointError, DeepnetError
from ...inference.huggingface.modeling_deepnet import DeepnetConfig, DeepnetForConditionalGeneration
from ...inference.huggingface.modeling_mended import MENDED
from ...nn.spec import Side
from ..tensors import MARKER, listed

_CLASSES = MENDED | {
    "marian": transformers.MarianMTModel,
    DeepnetConfig.model_type: DeepnetForConditionalGeneration,
}
# FSMT folders that were converted from fairseq lack these.
_SINUSOIDS = {f"model.{side.value}.embed_positions.weight" for side in Side}


@contextmanager
def reading(part: str) -> Iterator[None]:
    """`transformers` reports a missing or damaged file in many ways."""
    try:
        yield
    except DeepnetError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise CheckpointError(f"its {part} does not load: {cause}") from error


def load_model(folder: Path) -> Any:
    """In float32. No code from the folder runs."""
    if not (file := folder / "config.json").is_file():
        raise CheckpointError("it has no config.json; give a checkpoint, or a Hugging Face folder")
    with reading("config.json"):
        config = json.loads(file.read_bytes())
        if (name := config.get("model_type")) not in _CLASSES:
            raise CheckpointError(
                f"its model_type is {name}, and not Marian, M2M100, FSMT or that of our exports"
            )
    if config.get("quantization_config"):
        raise CheckpointError("it is quantised; import the model that it was made from")
    with reading("model"):
        model, loading = _CLASSES[name].from_pretrained(
            folder,
            local_files_only=True,
            attn_implementation="eager",
            dtype=torch.float32,
            output_loading_info=True,
        )
    # `transformers` would draw the former at random, and leave out the latter.
    constants = _SINUSOIDS if name == "fsmt" else set()
    if missing := sorted(set(loading["missing_keys"]) - constants):
        raise CheckpointError(f"its weights lack {listed(missing)}")
    if strays := sorted(key for key in loading["unexpected_keys"] if not MARKER.search(key)):
        raise CheckpointError(f"its config.json has no place for its {listed(strays)}")
    return model
