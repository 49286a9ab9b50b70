"""Whether data fits a model's fingerprint: what is refused, and what draws a warning."""

import logging
import os
from pathlib import Path
from typing import Any

from ..corpus.subwords import SentencePiece, SubwordModel, SubwordNmt
from ..corpus.text import base_language
from ..errors import CheckpointError
from .fingerprint import SIDES, Fingerprint, subwords_digest
from .storage import naming_failures

logger = logging.getLogger(__name__)

OVERRIDE = "DEEPNET_ALLOW_OTHER_DATA"
_SAME_DATA = "use the folder that it was trained on, or one prepared from that with --reuse"

_BPE_OPTIONS: dict[str, tuple[str, type[SubwordModel]]] = {
    "sentencepiece": ("sentencepiece_model", SentencePiece),
    "subword_nmt": ("bpe_codes", SubwordNmt),
}


def require_for_inference(state: dict[str, Any], task: Any, name: Path | str) -> None:
    """Refuse the checkpoint `state`, called `name`, if it would misread the data of `task`."""
    if (trained := Fingerprint.saved_in(state)) is None:
        return
    asked = Fingerprint.of_task(task, trained.vocabularies)
    if not type(task).__module__.startswith("fairseq."):
        # A user's task may yet add tokens as it builds the model. If not, the shapes will differ.
        for side, given in list(asked.vocabularies.items()):
            if given["tokens"] < trained.vocabularies[side]["tokens"]:
                del given["dictionary"]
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
    """As `require_for_inference`, but fine-tuning may teach a model new directions and tags.

    `asked` gains what only the checkpoint knows of their common vocabularies.
    """
    if (trained := Fingerprint.saved_in(state)) is None:
        return
    _require_vocabularies(trained, asked, name)
    for side, given in asked.vocabularies.items():
        # A copy of the folder with only fairseq's files doesn't show the subword model.
        if (known := trained.vocabularies.get(side, {})).get("dictionary") == given["dictionary"]:
            asked.vocabularies[side] = known | given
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


def require_subword_model(trained: Fingerprint, bpe: Any, name: str) -> None:
    """Refuse fairseq's options `bpe` if they name a subword model that neither side had."""
    known = {part["subwords"] for part in trained.vocabularies.values() if "subwords" in part}
    if known and (kind := _BPE_OPTIONS.get(getattr(bpe, "_name", ""))):
        option, model_type = kind
        if (path := Path(getattr(bpe, option, None) or "")).is_file():
            rules = model_type.rules(path)
            if not known & {subwords_digest(rules, lowercase) for lowercase in (False, True)}:
                refuse(name, f"it was trained with another subword model than {path}")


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


def require_size(side: str, known: int, given: int, remedy: str = _SAME_DATA) -> None:
    """Of a "source" or "target" dictionary. The weights can't load if this differs."""
    if known != given:
        raise CheckpointError(
            f"its {side} dictionary has {known} tokens and the data has {given}; {remedy}"
        )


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
    # Language tags are part of a dictionary.
    remedy = _SAME_DATA + (", and the same --langs and --lang-pairs" if trained.tags else "")
    swapped = dict(zip(SIDES[::-1], asked.vocabularies.values(), strict=False))
    if swapped == trained.vocabularies and trained.directions:
        refuse(name, f"it was trained on the opposite direction; {_direction_flags(trained)}")
    else:
        with naming_failures(name):
            require_size(side, known, given, remedy)
        refuse(name, f"it and the data have different {side} {kind}; {remedy}")


def _other_vocabulary(one: Fingerprint, other: Fingerprint) -> tuple[str, str] | None:
    """The side and the kind of the first part that both know, and that differs."""
    for key, kind in (("dictionary", "dictionaries"), ("subwords", "subword models")):
        for side in SIDES:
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
    """Without regions, unless only those tell a direction's two languages apart."""
    both = [(tuple(map(base_language, pair)), tuple(pair)) for pair in fingerprint.directions]
    return [bases if bases[0] != bases[1] else names for bases, names in both]


def _shares_direction(one: Fingerprint, other: Fingerprint) -> bool:
    """Also if either has no languages, as a language model hasn't."""
    ours, theirs = set(_languages(one)), set(_languages(other))
    return not (ours and theirs) or bool(ours & theirs)
