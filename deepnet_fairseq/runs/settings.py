"""The schema of a recipe: every setting, with its kind and its default."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any

from ..errors import ConfigError

RECIPES = Path(__file__).with_name("recipes")
DOWNLOAD_LIST = RECIPES / "downloads.txt"


def _one(pattern: str, wanted: str, convert: Callable[[str], Any] = str) -> Any:
    def parse(name: str, values: list[str]) -> Any:
        if len(set(values)) > 1:
            raise ConfigError(f"{name} takes one value, and has {' and '.join(values)}")
        if not re.fullmatch(pattern, text := "".join(values[:1])):
            raise ConfigError(f"{name} must be {wanted}, not {text!r}")
        return convert(text)

    return parse


Text = Annotated[str, _one(".*", "one line")]
Count = Annotated[int, _one("[0-9]+", "a whole number", int)]
Positive = Annotated[int, _one("0*[1-9][0-9]*", "a whole number above 0", int)]
# As written, because a run's records hold the words of its commands.
Number = Annotated[str, _one(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", "a number")]
Subword = Annotated[str, _one("sentencepiece|subword-nmt", "sentencepiece or subword-nmt")]
Monitoring = Annotated[str, _one("warn|stop|off", "warn, stop or off")]
Schedule = Annotated[str, _one("inverse_sqrt|linear", "inverse_sqrt or linear")]
CpuPath = Annotated[str, _one("fastest|plain", "fastest or plain")]
Folder = Annotated[str, _one(r"(?!(data|downloads)$)\w[\w.-]*", "a new folder's name")]
Address = Annotated[str, _one("(.+:[0-9]+)?", "HOST:PORT")]
Items = Annotated[tuple[str, ...], lambda name, values: tuple(map(os.path.expanduser, values))]


def is_words(name: str) -> bool:
    """Whether a setting is a list that users give as one string of words."""
    return name in KINDS and (name.endswith("_FLAGS") or name == "MAKE_CORPUS")


def visible_gpus() -> list[str]:
    """The GPUs' names for CUDA_VISIBLE_DEVICES, found without loading torch."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in chosen.split(",") if name and not name.startswith("-")]
    return re.findall(r"^GPU (\d+)", _nvidia_smi("-L"), re.MULTILINE)


def gpus_have_bfloat16() -> bool:
    """False if this machine has a GPU from before compute capability 8.0."""
    listing = _nvidia_smi("--query-gpu=compute_cap", "--format=csv,noheader")
    return all(int(major) >= 8 for major in re.findall(r"^(\d+)\.", listing, re.MULTILINE))


def _nvidia_smi(*flags: str) -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    return subprocess.run(["nvidia-smi", *flags], capture_output=True, text=True).stdout


@dataclass(frozen=True)
class Settings:
    """Users write these names in capitals. docs/reference/recipes.md explains each."""

    download_list: Text = str(DOWNLOAD_LIST)
    downloads: Items = ()
    make_corpus: Items = ()
    source: Text = ""
    target: Text = ""
    pairs: Items = ()
    train_only: Items = ()
    train: Items = ()
    valid: Items = ()
    test: Items = ()
    tokenized: Items = ()
    subword: Subword = "sentencepiece"
    vocab_size: Positive = 8000
    prepare_flags: Items = ()
    prepared_data: Text = ""

    distill_from: Text = ""
    distill_flags: Items = ()
    grow_from: Text = ""
    finetune_from: Text = ""

    model: Folder = "default"
    arch: Text = "transformer_deepnorm"
    model_flags: Items = ()
    lr: Number = "5e-4"
    warmup: Count = 4000
    schedule: Schedule = "inverse_sqrt"
    beta2: Number = "0.98"
    weight_decay: Number = "0"
    clip_norm: Number = "0"
    optimizer: Text = "deepnet_adam"
    criterion: Text = "deepnet_cross_entropy"
    seed: Count = 1
    tokens_per_update: Positive = 4096
    max_tokens: Positive = 4096
    max_update: Count = 0
    max_epoch: Count = 0
    patience: Count = 0
    save_every: Positive = 2000
    average: Positive = 5
    monitor: Monitoring = "warn"
    train_flags: Items = ()

    beam: Positive = 4
    lenpen: Number = "0.6"
    generate_flags: Items = ()
    score_flags: Items = ()

    gpus: Count = field(default_factory=lambda: len(visible_gpus()))
    cpu_processes: Positive = 1
    cpu_path: CpuPath = "fastest"
    nodes: Positive = 1
    node_rank: Count = 0
    master: Address = ""

    @classmethod
    def parse(cls, values: dict[str, list[str]]) -> "Settings":
        """From texts by name. Names outside the schema are a recipe's own parameters."""
        given = ((name, kind) for name, kind in KINDS.items() if name in values)
        return cls(**{n.lower(): kind.__metadata__[0](n, values[n]) for n, kind in given})

    @property
    def processes_per_node(self) -> int:
        return self.gpus or self.cpu_processes

    def require_consistent(self) -> None:
        """Refuse settings that are each well formed, and don't go together."""
        is_linear, falls = self.schedule == "linear", "SCHEDULE=linear reaches 0 at MAX_UPDATE"
        for is_broken, message in (
            (not (self.max_update or self.max_epoch), "set MAX_UPDATE or MAX_EPOCH"),
            (is_linear and self.max_epoch, f"{falls}, so set MAX_EPOCH=0, not {self.max_epoch}"),
            (
                is_linear and self.max_update <= self.warmup,
                f"{falls}, which is {self.max_update}, so raise that or lower WARMUP={self.warmup}",
            ),
            (not (self.pairs or self.source and self.target), "set SOURCE and TARGET, or PAIRS"),
            (
                any(p.count("-") != 1 for p in self.pairs),
                "each of PAIRS is a pair such as de-en; for several, repeat PAIRS=, or in a recipe "
                "write [de-en, fr-en]",
            ),
            (self.train_only and not self.pairs, "TRAIN_ONLY names some of PAIRS"),
            (self.distill_flags and not self.distill_from, "DISTILL_FLAGS needs DISTILL_FROM"),
            (self.distill_from and self.pairs, "DISTILL_FROM takes SOURCE and TARGET, not PAIRS"),
            (self.model in (self.distill_from, self.grow_from), "a MODEL can't be its own teacher"),
            (self.finetune_from and self.grow_from, "give FINETUNE_FROM or GROW_FROM, not both"),
            (self.gpus and self.cpu_processes > 1, "CPU_PROCESSES needs GPUS=0"),
            (self.gpus and self.cpu_path == "plain", "CPU_PATH needs GPUS=0"),
            (self.node_rank >= self.nodes, "NODE_RANK must be below NODES"),
            (self.nodes > 1 and not self.master, "NODES needs MASTER=HOST:PORT, the first node"),
            (self.nodes == 1 and self.master, "MASTER needs NODES above 1"),
        ):
            if is_broken:
                raise ConfigError(message)


KINDS: dict[str, Any] = {setting.name.upper(): setting.type for setting in fields(Settings)}
# Recipes that are older than these settings may have parameters of the same names.
LATER_SETTINGS = {"PREPARED_DATA", "DISTILL_FROM", "DISTILL_FLAGS", "GROW_FROM", "CPU_PATH"}
LATER_SETTINGS |= {"SCHEDULE", "PATIENCE", "FINETUNE_FROM"}
