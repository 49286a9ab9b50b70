"""Each epoch's subword dropout and token dropout, and the clean finish that ends them."""

import copy
import logging
from typing import Any

import numpy as np
from fairseq.data import LanguagePairDataset

from ..errors import ConfigError
from .splitting import Splits, Text

logger = logging.getLogger(__name__)

_KEY = "subword_dropout"


class TextNoise:
    """For a trainer with the options `cfg`."""

    def __init__(self, cfg: Any, model: Any) -> None:
        self._seed, self._wanted = cfg.common.seed, getattr(model.cfg, "subword_dropout", 0.0)
        self._stacks = [stack for stack in model.stacks if stack.token_dropout is not None]
        share, updates = model.cfg.clean_finish, cfg.optimization.max_update
        if share and not updates:
            raise ConfigError("--clean-finish is a share of --max-update, so give that too")
        if share and not (self._wanted or self._stacks):
            raise ConfigError(
                "--clean-finish needs --subword-dropout or a token dropout to end; "
                "without them, give --clean-finish 0"
            )
        if self._wanted and getattr(cfg.task, "truncate_source", False):
            raise ConfigError("--subword-dropout would lengthen what --truncate-source has cut")
        self._last_update = updates - 1
        first = min(round((1 - share) * updates), self._last_update)
        self._first_clean_update = first if share else float("inf")
        if share and (cfg.optimization.max_epoch or cfg.checkpoint.patience > 0):
            logger.warning(
                f"--clean-finish begins after update {first}, so the run has none if --max-epoch "
                "or --patience ends it sooner"
            )
        self._rate, self._is_rate_resumed = 0.0, False
        self._dataset: Any = None
        self._sides: list[tuple[Splits, Text]] = []

    def save_in(self, extra_state: dict[str, Any]) -> None:
        if self._rate:
            extra_state[_KEY] = self._rate

    def resume(self, extra_state: dict[str, Any]) -> None:
        """The place in an epoch counts batches, so an epoch keeps the rate that it began with."""
        if extra_state.get("train_iterator", {}).get("iterations_in_epoch"):
            self._rate, self._is_rate_resumed = extra_state.get(_KEY, 0.0), True

    def before_update(self, updates: int) -> None:
        if updates >= self._first_clean_update:
            for stack in self._stacks:
                stack.is_droppable.zero_()
            if self._rate and updates == self._last_update:
                logger.warning(
                    "subword dropout went on to the last update, as it can end only between "
                    "epochs; a larger --clean-finish or a longer run would end it in time"
                )

    def of_epoch(self, dataset: Any, epoch: int, updates: int) -> Any:
        """`dataset` itself, or a copy with this epoch's subwords."""
        if not self._is_rate_resumed:
            if self._rate and updates >= self._first_clean_update:
                logger.info(f"--clean-finish: from epoch {epoch} on, no subword is split")
            self._rate = self._wanted if updates < self._first_clean_update else 0.0
        self._is_rate_resumed = False
        if not self._rate:
            return dataset
        if dataset is not self._dataset:
            self._dataset, self._sides = dataset, _read(dataset)
        draws, own = np.random.default_rng([self._seed, epoch]), copy.copy(dataset)
        own.src, own.tgt = (splits.apply(text, self._rate, draws) for splits, text in self._sides)
        own.src_sizes, own.tgt_sizes = own.src.sizes, own.tgt.sizes
        own.sizes = np.stack([own.src_sizes, own.tgt_sizes], 1)
        return own


def _read(pairs: Any) -> list[tuple[Splits, Text]]:
    if type(pairs) is not LanguagePairDataset or pairs.align_dataset or pairs.buckets is not None:
        raise ConfigError(
            "--subword-dropout is for --task translation, without --load-alignments and "
            "--num-batch-buckets"
        )
    splits = Splits(pairs.src_dict), Splits(pairs.tgt_dict)
    if not any(len(side.halves) for side in splits):
        raise ConfigError(
            "--subword-dropout finds no token that is two others; it needs data in the subwords "
            "of SentencePiece or subword-nmt, and a vocabulary small enough to split some words. "
            "Lower --vocab-size or a recipe's VOCAB_SIZE, or give --subword-dropout 0"
        )
    texts = Text.read(pairs.src, pairs.src_sizes), Text.read(pairs.tgt, pairs.tgt_sizes)
    return list(zip(splits, texts, strict=True))
