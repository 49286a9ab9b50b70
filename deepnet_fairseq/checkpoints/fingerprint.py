"""The record of the data that a model was trained on.

Another dictionary of the same size loads without complaint, and only translates worse. The record
is kept in fairseq's `task_state`, so the weights' keys stay those of format 1.
"""

import hashlib
import json
import logging
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fairseq import utils
from fairseq.tasks import LegacyFairseqTask
from fairseq.tasks.translation_multi_simple_epoch import TranslationMultiSimpleEpochTask

from ..corpus.folder import MANIFEST, DataFolder
from ..errors import DataError

logger = logging.getLogger(__name__)

KEY = "deepnet_fingerprint"
SIDES = ("source", "target")
NO_TAGS = "no language tags"


@dataclass(frozen=True)
class Fingerprint:
    """What gives a model's token ids their meaning. Whatever a task can't tell is left out."""

    # For "source" and "target": the "tokens" in the dictionary, and digests of the "dictionary"
    # and of the "subwords" model.
    vocabularies: dict[str, dict[str, Any]]
    # Each is a source and a target language.
    directions: list[list[str]]
    # A multilingual task's flags for language tags.
    tags: str | None

    @classmethod
    def of_task(cls, task: Any, sides: Collection[str] = SIDES) -> "Fingerprint":
        options = task_options(task)
        directions, vocabularies = _directions(options), {}
        for index, side in enumerate(SIDES):
            if side not in sides or (dictionary := _dictionary(task, side)) is None:
                continue
            symbols = [dictionary[i] for i in range(len(dictionary))]
            vocabularies[side] = {"tokens": len(symbols), "dictionary": _digest(symbols)}
            if directions and (subwords := _subwords(options, directions[0][index])):
                vocabularies[side]["subwords"] = subwords
        return cls(vocabularies, directions, _tags(task))

    @classmethod
    def saved_in(cls, state: dict[str, Any]) -> "Fingerprint | None":
        """A checkpoint's own. Format 1 has none, and nor has a model that is not ours."""
        saved = (state.get("task_state") or {}).get(KEY)
        return None if saved is None else cls(**saved)

    def save_in(self, state: dict[str, Any]) -> None:
        state["task_state"] = (state.get("task_state") or {}) | {KEY: asdict(self)}

    @property
    def direction_names(self) -> str:
        return ", ".join(map("-".join, self.directions))


def task_options(task: Any) -> Any:
    """A task of the older kind keeps them under another name."""
    return task.args if isinstance(task, LegacyFairseqTask) else task.cfg


def language_pairs(options: Any) -> list[str]:
    """A multilingual task's --lang-pairs, which fairseq splits only once it is set up."""
    pairs = getattr(options, "lang_pairs", None) or []
    return pairs.split(",") if isinstance(pairs, str) else list(map(str, pairs))


def subwords_digest(rules: list[str], lowercase: bool) -> str:
    """Of a way of segmenting text."""
    return _digest([lowercase, *rules])


def _digest(items: Iterable[Any]) -> str:
    return hashlib.sha256(json.dumps(list(items)).encode()).hexdigest()[:16]


def _dictionary(task: Any, side: str) -> Any:
    try:
        return getattr(task, f"{side}_dictionary")
    except NotImplementedError:
        return None


def _directions(options: Any) -> list[list[str]]:
    pair = [getattr(options, f"{side}_lang", None) for side in SIDES]
    if all(pair):
        return [list(map(str, pair))]
    return [name.split("-", 1) for name in language_pairs(options) if "-" in name]


def _subwords(options: Any, language: str) -> str | None:
    """Only a folder from `deepnet prepare` says how its text was segmented."""
    if not isinstance(paths := getattr(options, "data", None), str):
        return None
    path = Path(utils.split_paths(paths)[0])
    if not (path / MANIFEST).is_file():
        return None
    try:
        data = DataFolder.open(path)
        return subwords_digest(
            data.model_type.rules(data.model_path(language)), data.manifest.lowercase
        )
    except (DataError, OSError, UnicodeError) as error:
        # fairseq itself needs only the dictionaries.
        logger.warning(f"the subword model is left out of the data's fingerprint: {error}")
        return None


def _tags(task: Any) -> str | None:
    if not isinstance(task, TranslationMultiSimpleEpochTask):
        return None
    source, target = task.args.langtoks["main"]
    flags = {
        f"--encoder-langtok {source}": source,
        "--decoder-langtok": target,
        "--lang-tok-replacing-bos-eos": task.args.lang_tok_replacing_bos_eos,
    }
    return " ".join(flag for flag, is_set in flags.items() if is_set) or NO_TAGS
