"""Which batches a trainer takes: fairseq's, or those that fill a GPU's packed rows."""

import logging
from typing import Any

import numpy as np

from ..training.packed.filling import fill, has_sizes

logger = logging.getLogger(__name__)

_KEY = "fills_rows"


class Batching:
    """`rows` are those that the present filled batches need, and None for fairseq's batches."""

    def __init__(self, cfg: Any) -> None:
        self._cfg = cfg
        self.fills_rows = False
        self.rows: tuple[int, int] | None = None

    def save_in(self, extra_state: dict[str, Any]) -> None:
        if self.fills_rows:
            extra_state[_KEY] = True

    def resume(self, extra_state: dict[str, Any], filename: str) -> None:
        """The place in an epoch counts batches, so a run keeps the kind that it began with."""
        saving = self._cfg.checkpoint
        if not (saving.reset_dataloader or filename == saving.finetune_from_model):
            self.fills_rows = extra_state.get(_KEY, False)

    def apply_to(self, dataset: Any) -> None:
        """For good, as some tasks make their batches only when an epoch begins."""
        if self.fills_rows and has_sizes(dataset):
            dataset.batch_by_size = _Filler(self, dataset, self._cfg.common.seed)


class _Filler:
    """Stands for a dataset's `batch_by_size`. Packed rows need no round number of sentences."""

    def __init__(self, batching: Batching, dataset: Any, seed: int) -> None:
        self._batching, self._dataset, self._seed = batching, dataset, seed

    def __call__(
        self, indices: np.ndarray, max_tokens: int | None, max_sentences: int | None, **options: Any
    ) -> Any:
        dataset = self._dataset
        if max_tokens is None:
            return type(dataset).batch_by_size(dataset, indices, None, max_sentences, **options)
        filling = fill(dataset.sizes, indices, max_tokens, max_sentences, self._seed)
        self._batching.rows = filling.rows
        logger.info(
            f"--max-tokens counts no padding in this run: {len(filling.batches)} batches fill "
            f"{filling.share:.1%} of the encoder's {filling.rows[0]} rows and the decoder's "
            f"{filling.rows[1]}"
        )
        return filling.batches
