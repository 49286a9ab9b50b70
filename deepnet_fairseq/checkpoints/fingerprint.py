"""The record of the data that a model was trained on, and whether other data fits it.

Another dictionary of the same size loads without complaint, and only translates worse. The record
is kept in fairseq's `task_state`, so the weights' keys stay those of format 1.
"""

import hashlib
import json
import logging
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fairseq import utils
from fairseq.tasks import LegacyFairseqTask

from ..corpus.folder import MANIFEST, DataFolder
from ..corpus.text import base_language
from ..errors import CheckpointError, DataError

logger = logging.getLogger(__name__)

KEY = "deepnet_fingerprint"
OVERRIDE = "DEEPNET_ALLOW_OTHER_DATA"
SAME_DATA = "use the folder that it was trained on, or one prepared from that with --reuse"

_SIDES = ("source", "target")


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
    def of_task(cls, task: Any) -> "Fingerprint":
        options = task.args if isinstance(task, LegacyFairseqTask) else task.cfg
        directions, vocabularies = _directions(options), {}
        for index, side in enumerate(_SIDES):
            if (dictionary := _dictionary(task, side)) is None:
                continue
            symbols = [dictionary[i] for i in range(len(dictionary))]
            vocabularies[side] = {"tokens": len(symbols), "dictionary": _digest(symbols)}
            if directions and (subwords := _subwords(options, directions[0][index])):
                vocabularies[side]["subwords"] = subwords
        return cls(vocabularies, directions, _tags(options))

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


def require_for_inference(state: dict[str, Any], task: Any, name: Path | str) -> None:
    """Refuse the checkpoint `state`, called `name`, if it would misread the data of `task`."""
    if (trained := Fingerprint.saved_in(state)) is None:
        return
    asked = Fingerprint.of_task(task)
    _require_vocabularies(trained, asked, name)
    if tags := _other_tags(trained, asked):
        refuse(name, f"{tags}; give the flags of its training")
    if _shares_direction(trained, asked):
        return
    sources, targets = map(set, zip(*_languages(trained), strict=True))
    source, target = _languages(asked)[0]
    is_multilingual = len(trained.directions) > 1
    if is_multilingual and source in sources and target in targets:
        return
    problem = f"it was trained on {trained.direction_names}, and not on {asked.direction_names}"
    # Languages may go by other names, and a model may understand a related source language.
    is_renamed = not {source, target} & (sources | targets)
    if is_multilingual or is_renamed or target in targets:
        logger.warning(f"{name}: {problem}")
    else:
        refuse(name, f"{problem}; {_direction_flags(trained)}")


def require_for_training(
    state: dict[str, Any], asked: Fingerprint, name: str, resumes: bool
) -> None:
    """As `require_for_inference`, but fine-tuning may teach a model new directions and tags."""
    if (trained := Fingerprint.saved_in(state)) is None:
        return
    _require_vocabularies(trained, asked, name)
    problems = [_other_tags(trained, asked)]
    if not _shares_direction(trained, asked):
        problems.append(
            f"it was trained on {trained.direction_names}, and this run is on "
            f"{asked.direction_names}"
        )
    for problem in filter(None, problems):
        if resumes:
            refuse(name, f"{problem}; resume as it was trained, or use --finetune-from-model")
        else:
            logger.warning(f"{name}: {problem}")


def require_alike(found: Fingerprint, name: Path, other: Fingerprint, other_name: Path) -> None:
    """Refuse to average two models that were trained on different things."""
    if part := _other_vocabulary(found, other):
        refuse(name, f"it and {other_name} were trained with different {part[0]} {part[1]}")
    if not _shares_direction(found, other):
        refuse(
            name,
            f"it was trained on {found.direction_names}, and {other_name} on "
            f"{other.direction_names}",
        )
    if _other_tags(found, other):
        refuse(name, f"it was trained with {found.tags}, and {other_name} with {other.tags}")


def refuse(name: Path | str, problem: str) -> None:
    """Raise, unless the user has said that the difference is meant."""
    if os.environ.get(OVERRIDE) != "1":
        raise CheckpointError(f"cannot use {name}: {problem} ({OVERRIDE}=1 goes on anyway)")
    logger.warning(f"{name}: {problem} (going on, as {OVERRIDE}=1)")


def _require_vocabularies(trained: Fingerprint, asked: Fingerprint, name: Path | str) -> None:
    if (part := _other_vocabulary(trained, asked)) is None:
        return
    side, kind = part
    known, given = (each.vocabularies[side]["tokens"] for each in (trained, asked))
    swapped = dict(zip(_SIDES[::-1], asked.vocabularies.values(), strict=False))
    if swapped == trained.vocabularies and trained.directions:
        refuse(name, f"it was trained on the opposite direction; {_direction_flags(trained)}")
    elif known != given:
        raise CheckpointError(
            f"cannot use {name}: its {side} dictionary has {known} tokens and the data has "
            f"{given}; {SAME_DATA}"
        )
    else:
        refuse(name, f"it and the data have different {side} {kind}; {SAME_DATA}")


def _other_vocabulary(one: Fingerprint, other: Fingerprint) -> tuple[str, str] | None:
    """The side and the kind of the first part that both know, and that differs."""
    for key, kind in (("dictionary", "dictionaries"), ("subwords", "subword models")):
        for side in _SIDES:
            ours, theirs = (each.vocabularies.get(side, {}).get(key) for each in (one, other))
            if ours and theirs and ours != theirs:
                return side, kind
    return None


def _other_tags(trained: Fingerprint, asked: Fingerprint) -> str | None:
    if None in (trained.tags, asked.tags) or trained.tags == asked.tags:
        return None
    return f"it was trained with {trained.tags}, and is run with {asked.tags}"


def _direction_flags(trained: Fingerprint) -> str:
    source, target = trained.directions[0]
    return f"give --source-lang {source} --target-lang {target}"


def _languages(fingerprint: Fingerprint) -> list[tuple[str, ...]]:
    return [tuple(map(base_language, direction)) for direction in fingerprint.directions]


def _shares_direction(one: Fingerprint, other: Fingerprint) -> bool:
    """Also if either has no languages, as a language model hasn't."""
    ours, theirs = set(_languages(one)), set(_languages(other))
    return not (ours and theirs) or bool(ours & theirs)


def _digest(items: Iterable[Any]) -> str:
    return hashlib.sha256(json.dumps(list(items)).encode()).hexdigest()[:16]


def _dictionary(task: Any, side: str) -> Any:
    try:
        return getattr(task, f"{side}_dictionary")
    except NotImplementedError:
        return None


def _directions(options: Any) -> list[list[str]]:
    pair = [getattr(options, f"{side}_lang", None) for side in _SIDES]
    if all(pair):
        return [list(map(str, pair))]
    pairs = getattr(options, "lang_pairs", None) or []
    return [name.split("-", 1) for name in (pairs.split(",") if isinstance(pairs, str) else pairs)]


def _subwords(options: Any, language: str) -> str | None:
    """Only a folder from `deepnet prepare` says how its text was segmented."""
    path = Path(utils.split_paths(getattr(options, "data", None) or "")[0])
    if not (path / MANIFEST).is_file():
        return None
    try:
        data = DataFolder.open(path)
        return _digest([data.manifest.lowercase, *data.model_type.rules(data.model_path(language))])
    except (DataError, OSError, UnicodeError) as error:
        # fairseq itself needs only the dictionaries.
        logger.warning(f"the subword model is left out of the data's fingerprint: {error}")
        return None


def _tags(options: Any) -> str | None:
    if not (styles := getattr(options, "langtoks", None)):
        return None
    source, target = styles["main"]
    flags = {
        f"--encoder-langtok {source}": source,
        "--decoder-langtok": target,
        "--lang-tok-replacing-bos-eos": options.lang_tok_replacing_bos_eos,
    }
    return " ".join(flag for flag, is_set in flags.items() if is_set) or "no language tags"
