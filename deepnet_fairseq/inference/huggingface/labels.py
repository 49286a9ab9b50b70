"""From the labels of `transformers` to a decoder's input. Exports carry a copy of this file."""

from typing import Any

from torch import Tensor
from torch.nn.functional import pad

# The label that a loss leaves out.
IGNORED = -100


class ShiftsLabels:
    """For a `transformers` model whose loss is the mean over the labels of one batch."""

    # Otherwise a Trainer that accumulates gradients would add those means up.
    accepts_loss_kwargs = False

    def prepare_decoder_input_ids_from_labels(self: Any, labels: Tensor) -> Tensor:
        """(batch, target) to the same shape. The labels stay as they are."""
        shifted = pad(labels, (1, -1), value=self.config.decoder_start_token_id)
        return shifted.masked_fill(shifted == IGNORED, self.config.pad_token_id)
