"""From a Hugging Face folder to a checkpoint and a data folder, which are checked against it."""

import logging
from pathlib import Path
from typing import Any

import transformers
from fairseq.data import Dictionary

from ...checkpoints.composing import setup_task
from ...checkpoints.flags import as_flags, model_flags
from ...checkpoints.storage import naming_failures, write_checkpoint
from ...checkpoints.vetting import EMBEDDING, OUTPUT_BIAS
from ...errors import ConfigError
from ...files import require_literal, require_unused, staged
from ..languages import Direction
from ..tensors import Weights, fill
from ..writing import Imported, imported_configuration, imported_state, require_new
from .checks import check_logits, check_token_ids
from .loading import load_model
from .options import architecture
from .tokenizers import Tokenizer, load_tokenizer
from .vocabulary import Vocabulary
from .weights import SOURCE_EMBEDDING, Rows, named_weights, renumber, tying

logger = logging.getLogger(__name__)


def import_folder(folder: Path, data: Path, output: Path, directions: list[Direction]) -> Imported:
    """Write the model in `folder` as ours, and its tokeniser as the new folder `data`."""
    require_new(output)
    require_unused(data, "--data")
    require_literal(data.resolve())
    if data.resolve().is_relative_to(output.resolve()):
        raise ConfigError("--data is the folder to make, so --out needs another name")
    logger.info(f"reading {folder}")
    transformers.logging.disable_progress_bar()
    with staged(data) as partial, naming_failures(folder):
        original = load_model(folder)
        arch, options = architecture(original)
        weights = named_weights(original, options)
        sizes = [len(weights[key]) for key in (SOURCE_EMBEDDING, EMBEDDING)]
        vocabulary = Vocabulary(load_tokenizer(folder, original.config), sizes, directions)
        _warn_of_added_tokens(vocabulary.tokenizer)
        written, task_flags = vocabulary.write(partial), as_flags(vocabulary.task_options())
        # Only fairseq's task knows the dictionaries, to which it may add language tags.
        task = setup_task(imported_configuration(["--arch", arch, *task_flags], partial))
        dictionaries = task.source_dictionary, task.target_dictionary
        rows = list(map(_rows, dictionaries, vocabulary.ids))
        renumber(weights, rows, original.config, options)
        options |= tying(weights, original.config, dictionaries[0] == dictionaries[1])
        flags = model_flags(arch, options | {"output_bias": OUTPUT_BIAS in weights}) + task_flags
        cfg = imported_configuration(flags, data.resolve())
        model = task.build_model(cfg.model)
        _fill(model, weights)
        logger.info("checking the token ids and the logits")
        checks = (
            check_token_ids(vocabulary, written, model, rows),
            check_logits(original, model, rows),
        )
        state = imported_state(cfg, task, model)
    write_checkpoint(state, output)
    pairs = ", ".join(map("-".join, vocabulary.directions))
    summary = f"{folder} is a {type(original).__name__} for {pairs}. Compared with it, ours has"
    lines = [summary, *(f"  {check}" for check in checks), f"wrote the data folder {data}"]
    return Imported(lines, flags)


def _warn_of_added_tokens(tokenizer: Tokenizer) -> None:
    usual = {*tokenizer.stock.all_special_tokens, *tokenizer.tags().values()}
    if added := sorted(tokenizer.stock.get_added_vocab().keys() - usual):
        logger.warning(
            f"{len(added):,} added token(s), such as {added[0]!r}, keep their rows, but we segment "
            "text by the subword model alone"
        )


def _rows(dictionary: Dictionary, ids: dict[str, int]) -> Rows:
    return [ids.get(symbol) for symbol in dictionary.symbols]


def _fill(model: Any, weights: Weights) -> None:
    """Our own class also saves the constants that a checkpoint leaves out."""
    constants = dict(model.named_buffers()).keys() - model.state_dict().keys()
    fill(model, {key: tensor for key, tensor in weights.items() if key not in constants})
