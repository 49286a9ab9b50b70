"""Moving a trained model to another data folder's dictionaries."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from fairseq.data import Dictionary
from fairseq.data.multilingual.multilingual_utils import get_lang_tok
from torch import Tensor

from ..corpus.folder import DataFolder
from ..corpus.languages import closeness
from ..errors import ConfigError, DataError
from ..files import require_literal
from ..models.config import DeepTransformerConfig
from .composing import as_saved, configuration, setup_task
from .fingerprint import SIDES, Fingerprint, language_pairs, task_options
from .flags import MULTILINGUAL, tag_flags
from .matching import require_for_inference, require_size
from .opening import Checkpoint
from .storage import naming_failures
from .vetting import EMBEDDING, OUTPUT_BIAS, OUTPUT_LAYER

logger = logging.getLogger(__name__)

# The weights with a row for each token. A model has only some of them.
_TABLES = {
    "source": ("encoder.embed_tokens.weight", "lm_head.weight", "lm_head.bias"),
    "target": (EMBEDDING, OUTPUT_LAYER, OUTPUT_BIAS),
}
# Those of the multilingual recipes.
_USUAL_TAGS = "--encoder-langtok tgt --decoder-langtok"
_USUAL_LIMIT = DeepTransformerConfig.max_source_positions
# BPE's mark on a piece that its word goes on after.
_GOES_ON = "@@"
# Of a table's spread. It keeps tokens that are spelt alike from tying in every search.
_NOISE = 0.01

# A token keeps one known row, or starts as the mean of several. _MEAN is that of all rows.
Start = int | list[int]
_MEAN = -1


class Move(NamedTuple):
    """From the folder `old` to `new`. `directions` are like "en-de", or none for the model's."""

    old: Path
    new: Path
    directions: list[str]


def extend(state: dict[str, Any], path: Path, move: Move) -> None:
    """Give `state`, which was read from `path`, a row for each token of the new folder."""
    require_literal(move.new)
    old, new = DataFolder.open(move.old), DataFolder.open(move.new)
    if old.manifest.subword != new.manifest.subword:
        raise DataError(
            f"{move.old} is segmented by {old.manifest.subword} and {move.new} by "
            f"{new.manifest.subword}, so their pieces mean different things"
        )
    saved, weights = Checkpoint(path), state["model"]
    before = saved.task(move.old)
    require_for_inference(saved.state, before, path)
    sides = [side for side, keys in _TABLES.items() if keys[0] in weights]
    if len(sides) == 2:
        directions = move.directions or saved.directions(move.old) or old.manifest.directions
        flags = _task_flags(before, new, directions) + _length_flags(before)
        cfg = configuration(["--arch", "transformer", *flags.split()], move.new)
        after = setup_task(cfg)
        logger.info(f"the task's flags on {move.new} are {flags}")
    elif move.directions:
        raise ConfigError(f"--lang-pairs is for a translation model, unlike {path}")
    else:
        after, cfg = saved.task(move.new), saved.cfg
    is_tied = state["cfg"]["model"].get("share_all_embeddings")
    if is_tied and after.source_dictionary != after.target_dictionary:
        raise DataError(f"{path} has --share-all-embeddings, so {move.new} needs one dictionary")
    # By a table's address, so that tied ones stay one tensor.
    made: dict[int, Tensor] = {}
    for side in sides:
        known, wanted = (getattr(task, f"{side}_dictionary") for task in (before, after))
        with naming_failures(path):
            require_size(side, len(weights[_TABLES[side][0]]), len(known))
        starts = _starts(known, wanted, _tags(before), _tags(after))
        kept = sum(symbol in known for symbol in wanted.symbols)
        logger.info(f"{side} tokens: {kept:,} keep their rows, and {len(wanted) - kept:,} are new")
        for key in weights.keys() & _TABLES[side]:
            table = saved.weights[key]
            if table.data_ptr() not in made:
                made[table.data_ptr()] = _rows(table, starts)
            weights[key] = made[table.data_ptr()]
    state["cfg"]["task"] = as_saved(cfg)["task"]
    Fingerprint.of_task(after, sides).save_in(state)


def _task_flags(before: Any, folder: DataFolder, directions: list[str]) -> str:
    """Those of a multilingual task for several directions, or if the model has had one."""
    known = folder.manifest.languages
    for direction in directions:
        if not set(direction.split("-")) <= set(known):
            raise ConfigError(
                f"{folder.path} has {', '.join(known)}, and so no direction {direction}; "
                "name the directions with --lang-pairs"
            )
    was_multilingual = language_pairs(task_options(before))
    if len(directions) == 1 and not was_multilingual:
        return "--source-lang {} --target-lang {}".format(*directions[0].split("-"))
    tags = tag_flags(before) if was_multilingual else _USUAL_TAGS
    return f"--task {MULTILINGUAL} --lang-pairs {','.join(directions)} {tags}"


def _length_flags(task: Any) -> str:
    limits = zip(SIDES, task.max_positions(), strict=True)
    return "".join(f" --max-{side}-positions {n}" for side, n in limits if n != _USUAL_LIMIT)


def _tags(task: Any) -> list[str]:
    return [get_lang_tok(code, task.args.lang_tok_style) for code in getattr(task, "langs", ())]


def _starts(
    known: Dictionary, wanted: Dictionary, known_tags: list[str], tags: list[str]
) -> list[Start]:
    starts: list[Start] = []
    for index, symbol in enumerate(wanted.symbols):
        # Under #fairseq:overwrite a symbol has several ids, which keep their places.
        if index < len(known) and known[index] == symbol:
            starts.append(index)
        elif symbol in known:
            starts.append(known.index(symbol))
        else:
            is_tag = symbol in tags
            parts = (_synonyms(symbol, known) or known_tags) if is_tag else spelling(symbol, known)
            starts.append([known.index(p) if p in known else _MEAN for p in parts] or [_MEAN])
    return starts


def _synonyms(tag: str, known: Dictionary) -> list[str]:
    """Tags of the same language under other codes, as an imported __fra_Latn__ is of __fr__."""
    others = (
        symbol for symbol in known.symbols if symbol.startswith("__") and symbol.endswith("__")
    )
    return [other for other in others if closeness(tag.strip("_[]"), other.strip("_"))]


def spelling(piece: str, known: Dictionary) -> Iterator[str]:
    """The longest known pieces that make up `piece`, from the left, and its unknown letters."""
    text = piece.removesuffix(_GOES_ON)
    ending = piece[len(text) :]
    while text:
        parts = (
            (text[:end] + mark, end)
            for end in range(len(text), 0, -1)
            for mark in ([ending] if end == len(text) else [_GOES_ON, ""])
        )
        part, end = next(((p, end) for p, end in parts if p in known), (text[0], 1))
        yield part
        text = text[end:]


def _rows(table: Tensor, starts: list[Start]) -> Tensor:
    """A mean's logit is the mean of its tokens' logits, so a new token doesn't outbid them."""
    rows, noise = torch.cat([table, table.mean(0, keepdim=True)]), _NOISE * table.std()
    # The same draws for each table, so that tied ones that were saved apart stay equal.
    draws = torch.Generator().manual_seed(1)

    def new_row(parts: list[int]) -> Tensor:
        return rows[parts].mean(0) + noise * torch.randn(table.shape[1:], generator=draws)

    made = [rows[start] if isinstance(start, int) else new_row(start) for start in starts]
    return torch.stack(made).to(table.dtype)
