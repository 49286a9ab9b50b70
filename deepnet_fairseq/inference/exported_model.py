"""An exported CTranslate2 folder. It also opens as a data folder, for its subword model."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..checkpoints.matching import refuse
from ..errors import CheckpointError, ConfigError
from ..files import crc32, read_versioned, write_json

FORMAT_VERSION = 2
DESCRIPTION = "deepnet_export.json"
# CTranslate2's settings, which a user may edit.
_UNCHECKED = "config.json"


def import_ctranslate2() -> Any:
    """The optional package, or an error that says how to install it."""
    try:
        import ctranslate2
    except ImportError:
        raise ConfigError("this needs CTranslate2; run `pip install ctranslate2`") from None
    return ctranslate2


def checksums_of(folder: Path) -> dict[str, str]:
    """Of the weights, vocabularies, dictionaries, subword models and manifest of a new export."""
    return {file.name: crc32(file) for file in sorted(folder.iterdir()) if file.name != _UNCHECKED}


@dataclass(frozen=True)
class ExportedModel:
    """What translating needs to know beyond CTranslate2's own files."""

    # For each "source-target", the language tags that begin a source and a translation.
    directions: dict[str, tuple[list[str], list[str]]]
    max_source_positions: int
    max_target_positions: int
    # By file name. Format 1 has none.
    checksums: dict[str, str] = field(default_factory=dict)

    @classmethod
    def open(cls, folder: Path) -> "ExportedModel":
        file = folder / DESCRIPTION
        if not file.is_file():
            raise CheckpointError(f"{folder} is a folder, and not one from `deepnet export`")
        return read_versioned(file, FORMAT_VERSION, cls, CheckpointError)

    def require_unchanged(self, folder: Path) -> None:
        """Refuse a file that is damaged or comes from another model. CTranslate2 checks neither."""
        for name, checksum in self.checksums.items():
            if (file := folder / name).exists() and crc32(file) != checksum:
                refuse(
                    folder, f"its {name} is not the one that was exported; copy or export it again"
                )

    def save(self, folder: Path) -> None:
        write_json(folder / DESCRIPTION, {"format": FORMAT_VERSION, **asdict(self)})
