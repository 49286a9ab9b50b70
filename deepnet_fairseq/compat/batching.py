"""Which batches a trainer takes: fairseq's, or those that fill a GPU's packed rows."""

import logging
from functools import partial
from typing import Any

import numpy as np
from fairseq.dataclass.configs import DatasetConfig

from ..errors import ConfigError
from ..training.packed.filling import fill, has_sizes

logger = logging.getLogger(__name__)

_KEY = "fills_rows"


class Batching:
    """`rows` hold any filled batch so far, and are None for fairseq's batches."""

    def __init__(self, cfg: Any, must_count_padding: bool) -> None:
        self._cfg, self._must_count_padding = cfg, must_count_padding
        self.fills_rows = False
        self.rows: tuple[int, int] | None = None

    def save_in(self, extra_state: dict[str, Any]) -> None:
        if self.fills_rows:
            extra_state[_KEY] = True

    def resume(self, extra_state: dict[str, Any], filename: str) -> None:
        """The place in an epoch counts batches, so a run keeps the kind that it began with."""
        self.fills_rows = extra_state.get(_KEY, False)
        if self.fills_rows and self._must_count_padding:
            raise ConfigError(
                f"{filename} is of a run that counts no padding; drop --count-padding, or begin "
                "its epochs again with --reset-dataloader"
            )

    def apply_to(self, dataset: Any) -> None:
        """For good, as some tasks make their batches only when an epoch begins."""
        if self.fills_rows and has_sizes(dataset):
            dataset.batch_by_size = partial(self._batches, dataset)

    def _batches(
        self,
        dataset: Any,
        indices: np.ndarray,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        required_batch_size_multiple: int = 1,
    ) -> Any:
        """Stands for the dataset's `batch_by_size`, and leaves to that all but the training's."""
        if max_tokens is None or max_tokens != self._cfg.dataset.max_tokens:
            limits = max_tokens, max_sentences, required_batch_size_multiple
            return type(dataset).batch_by_size(dataset, indices, *limits)
        if required_batch_size_multiple not in (1, DatasetConfig.required_batch_size_multiple):
            logger.warning("--required-batch-size-multiple has no effect on this run's batches")
        seed = self._cfg.common.seed
        batches, rows, share = fill(dataset.sizes, indices, max_tokens, max_sentences, seed)
        # They only grow, as resampled epochs differ a little, and a change costs a compilation.
        before = self.rows or rows
        self.rows = max(before[0], rows[0]), max(before[1], rows[1])
        logger.info(
            f"--max-tokens counts no padding in this run: {len(batches)} batches fill {share:.1%} "
            f"of the encoder's {rows[0]} rows and the decoder's {rows[1]}"
        )
        return batches
