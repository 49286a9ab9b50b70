"""A folder from `deepnet export`, and how engines open it. It is also a data folder."""

from dataclasses import asdict, dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from fairseq.data import Dictionary

from ..checkpoints.matching import refuse
from ..corpus.folder import DataFolder
from ..errors import CheckpointError, ConfigError
from ..files import crc32, read_versioned, write_json
from .search import Decoding, Engine, Languages, direction

FORMAT_VERSION = 4
DESCRIPTION = "deepnet_export.json"
CTRANSLATE2_PADDING = "<blank>"
# For each engine, the files that a user may edit.
_UNCHECKED = {
    "ctranslate2": ("config.json",),
    "huggingface": ("README.md", "generation_config.json", "tokenizer_config.json"),
}

# For each "source-target", the language tags that begin a source and a translation.
Directions = dict[str, tuple[list[str], list[str]]]


def import_ctranslate2() -> Any:
    """The optional package, or an error that says how to install it."""
    try:
        import ctranslate2
    except ImportError:
        raise ConfigError("this needs CTranslate2; run `pip install ctranslate2`") from None
    return ctranslate2


def require_transformers(*others: str) -> None:
    """Say how to install the optional package, or the modules `others`, if one is missing."""
    try:
        for name in ("transformers", *others):
            import_module(name)
    except ImportError:
        raise ConfigError(
            'this needs Hugging Face\'s packages; run `pip install "transformers>=5.27" protobuf`'
        ) from None


def token_names(dictionary: Dictionary, padding: str = "<pad>") -> list[str]:
    """A name for each id. Under #fairseq:overwrite, several ids share a symbol.

    The name then goes to the special id or the one that text is given, and the others add theirs.
    """
    symbols = list(dictionary.symbols)
    symbols[dictionary.pad()] = padding
    owners = dictionary.indices | {s: i for i, s in enumerate(symbols[: dictionary.nspecial])}
    return [s if owners[s] == i else f"{s}#{i}" for i, s in enumerate(symbols)]


def checksums_of(folder: Path, engine: str = "ctranslate2") -> dict[str, str]:
    """Of the weights, vocabularies, dictionaries, subword models and manifest of a new export."""
    files = sorted(folder.iterdir())
    return {file.name: crc32(file) for file in files if file.name not in _UNCHECKED[engine]}


@dataclass(frozen=True)
class ExportedModel:
    """What translating needs to know beyond the engine's own files."""

    directions: Directions
    max_source_positions: int
    max_target_positions: int
    # By file name. Format 1 has none.
    checksums: dict[str, str] = field(default_factory=dict)
    # "ctranslate2" or "huggingface".
    engine: str = "ctranslate2"

    @classmethod
    def open(cls, folder: Path) -> "ExportedModel":
        file = folder / DESCRIPTION
        if not file.is_file():
            raise CheckpointError(f"{folder} is a folder, and not one from `deepnet export`")
        return read_versioned(file, FORMAT_VERSION, cls, CheckpointError)

    def save(self, folder: Path) -> None:
        # Only our own class for Hugging Face has changed, so earlier releases may serve the rest.
        version = FORMAT_VERSION if "modeling_deepnet.py" in self.checksums else 2
        write_json(folder / DESCRIPTION, {"format": version, **asdict(self)})


class ExportEngine(Engine):
    """Opens an export for one direction. `tags` is that direction's pair from `Directions`."""

    def __init__(self, folder: DataFolder, asked: Languages, decoding: Decoding) -> None:
        path, exported = folder.path, ExportedModel.open(folder.path)
        # No engine notices a file that is damaged or comes from another model.
        for name, checksum in exported.checksums.items():
            if (file := path / name).exists() and crc32(file) != checksum:
                refuse(
                    path, f"its {name} is not the one that was exported; copy or export it again"
                )
        self.decoding, self.directions = decoding, exported.directions
        self.languages = direction(path, list(self.directions), asked)
        # Unlike a checkpoint, an export has the tags of no unseen pair.
        if (pair := "-".join(self.languages)) not in self.directions:
            raise ConfigError(f"an export translates only the trained directions, and not {pair}")
        self.tags = self.directions[pair]
        self.source_dictionary, self.target_dictionary = (
            Dictionary.load(str(folder.dictionary_path(language))) for language in self.languages
        )
        self.max_source_positions = exported.max_source_positions
        self.max_target_positions = exported.max_target_positions
