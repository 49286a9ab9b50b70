"""Filling a folder with a model, its tokeniser and its card, and checking it."""

import logging
import shutil
from typing import Any

from fairseq.dataclass.configs import GenerationConfig as FairseqDefaults
from safetensors import SafetensorError
from transformers import AutoModelForSeq2SeqLM, GenerationConfig
from transformers.utils.logging import disable_progress_bar

from ...corpus.folder import DataFolder
from ...errors import CheckpointError, DataError, MismatchError
from ...inference.exported_model import Directions
from ...inference.huggingface import modeling_deepnet, modeling_mended
from ...inference.search import Decoding
from .card import model_card
from .checks import Checker, Direction
from .converting import convert
from .shipping import ship
from .tokenizing import TokenizerWriter, spelled_directions

logger = logging.getLogger(__name__)

# Of a multilingual model. Each one loads the original again.
_CHECKED_DIRECTIONS = 2


class Writer:
    """Fills `folder`, which already opens as a data folder, with `model`."""

    def __init__(self, folder: DataFolder, model: Any, directions: Directions) -> None:
        self._folder, self._model, self._fairseq_directions = folder, model, directions
        self.directions = spelled_directions(directions)

    def write(self, checker: Checker, name: str, updates: int) -> list[str]:
        """Returns what the checks found."""
        path = self._folder.path
        found = [checker.direction(*entry) for entry in self._fairseq_directions.items()]
        fullest = sorted(found, key=lambda direction: -len(direction.sources))
        checked = [direction for direction in fullest[:_CHECKED_DIRECTIONS] if direction.sources]
        if not checked:
            raise DataError("no sentence of --split begins with the model's language tags")
        disable_progress_bar()
        self._write_model(found)
        has_stock_tokenizer, findings = self._write_tokenizer(checker, checked)
        logger.info("checking the logits and the translations")
        exported = AutoModelForSeq2SeqLM.from_pretrained(path, trust_remote_code=True)
        findings += [checker.logits(exported), checker.loss(exported)]
        findings += [checker.translations(path, exported, direction) for direction in checked]
        facts = self._folder, self.directions, has_stock_tokenizer, findings
        card = model_card(name, self._model, updates, exported, *facts)
        (path / "README.md").write_text(card, encoding="utf-8")
        return findings

    def _write_model(self, directions: list[Direction]) -> None:
        converted, symbols = convert(self._model), self._model.decoder.dictionary
        cap = min(FairseqDefaults.max_len_b, self._model.decoder.max_positions() - 1)
        first_tokens = {tag for direction in directions for tag in direction.tags[1]}
        converted.generation_config = GenerationConfig(
            num_beams=Decoding.beam,
            length_penalty=Decoding.lenpen,
            # fairseq stops once it has a beam of finished translations.
            early_stopping=True,
            # Both count the token that starts a search, and the first also the one that ends it.
            max_length=cap + 2,
            min_length=FairseqDefaults.min_len + 1,
            decoder_start_token_id=symbols.eos(),
            forced_bos_token_id=first_tokens.pop() if len(first_tokens) == 1 else None,
            eos_token_id=symbols.eos(),
            forced_eos_token_id=symbols.eos(),
            pad_token_id=symbols.pad(),
            suppress_tokens=[symbols.pad()],
            use_cache=True,
        )
        try:
            converted.save_pretrained(self._folder.path)
        except SafetensorError as error:
            raise CheckpointError(f"cannot write the weights: {error}") from None
        # safetensors ignores the umask, so a server's account could not read the weights.
        for weights in self._folder.path.glob("*.safetensors"):
            shutil.copymode(self._folder.path / "config.json", weights)
        if converted.config.model_type == modeling_deepnet.DeepnetConfig.model_type:
            logger.info(
                "no stock class computes this model, so the export brings our layers, for "
                "trust_remote_code=True"
            )
            ship(modeling_deepnet, self._folder.path)
        else:
            ship(modeling_mended, self._folder.path)

    def _write_tokenizer(
        self, checker: Checker, checked: list[Direction]
    ) -> tuple[bool, list[str]]:
        """Returns whether the stock class serves, and what the checks found."""

        def check() -> list[str]:
            return [checker.token_ids(self._folder.path, direction) for direction in checked]

        dictionaries = [stack.dictionary for stack in self._model.stacks]
        limit = self._model.encoder.max_positions()
        writer = TokenizerWriter(self._folder, dictionaries, self._fairseq_directions, limit)
        reason = "no stock class segments text as this model needs"
        if writer.fits_stock:
            writer.write_stock()
            try:
                return True, check()
            except MismatchError as error:
                reason = f"with a stock class, {error}"
        logger.info(f"{reason}, so the export brings our tokeniser, for trust_remote_code=True")
        writer.write_own()
        return False, check()
