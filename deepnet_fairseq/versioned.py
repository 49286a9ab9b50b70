"""Reading a JSON description that carries its folder's format number."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from .errors import DeepnetError

T = TypeVar("T")


def read_versioned(
    file: Path, newest: int, build: Callable[..., T], error: type[DeepnetError]
) -> T:
    """`build` takes the other keys. A damaged file, or a format above `newest`, raises `error`."""
    try:
        saved = json.loads(file.read_bytes())
        if (version := saved.pop("format")) <= newest:
            return build(**saved)
    except (ValueError, TypeError, KeyError, AttributeError) as cause:
        raise error(f"{file} is damaged: {cause}") from cause
    raise error(
        f"{file.parent} has format {version}, and this release reads up to {newest}; "
        "upgrade deepnet-fairseq"
    )
