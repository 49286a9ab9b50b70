"""An exported CTranslate2 folder. It also opens as a data folder, for its subword model."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..errors import CheckpointError, ConfigError
from ..files import write_json

FORMAT_VERSION = 1
DESCRIPTION = "deepnet_export.json"


def import_ctranslate2() -> Any:
    try:
        import ctranslate2
    except ImportError:
        raise ConfigError("this needs CTranslate2; run `pip install ctranslate2`") from None
    return ctranslate2


@dataclass(frozen=True)
class Served:
    # For each "source-target", the language tags that begin a source and a translation.
    directions: dict[str, tuple[list[str], list[str]]]
    max_source_positions: int
    max_target_positions: int

    @classmethod
    def open(cls, folder: Path) -> "Served":
        file = folder / DESCRIPTION
        if not file.is_file():
            raise CheckpointError(f"{folder} is a folder, and not one from `deepnet export`")
        try:
            saved = json.loads(file.read_bytes())
            if (version := saved.pop("format")) <= FORMAT_VERSION:
                return cls(**saved)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise CheckpointError(f"{file} is damaged: {error}") from error
        raise CheckpointError(
            f"{folder} has format {version}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade deepnet-fairseq"
        )

    def save(self, folder: Path) -> None:
        write_json(folder / DESCRIPTION, {"format": FORMAT_VERSION, **asdict(self)})
