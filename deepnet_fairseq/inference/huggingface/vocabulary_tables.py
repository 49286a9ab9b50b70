"""Resizing the three tables that have a row for each token. Exports carry a copy of this file."""

from typing import Any

from torch import nn


class ResizesEachTable:
    """For a `transformers` model, whose `config.joint_vocabulary` says if both sides have one.

    The stock method has one vocabulary in mind. It cuts a larger target table down to the
    source's size, and in BART's family it puts the encoder's table in place of the decoder's.
    """

    def _stacks(self: Any) -> tuple[Any, Any]:
        return self.get_encoder(), self.get_decoder()

    def get_input_embeddings(self) -> nn.Module:
        return self._stacks()[0].embed_tokens

    def resize_token_embeddings(
        self: Any,
        new_num_tokens: int | None = None,
        pad_to_multiple_of: int | None = None,
        mean_resizing: bool = True,
    ) -> Any:
        """A tokeniser adds its tokens to the source's, so a separate target table stays."""
        source, target = (stack.embed_tokens for stack in self._stacks())
        rows = new_num_tokens or len(source.weight)
        rows += -rows % (pad_to_multiple_of or 1)
        sizes = self._table_sizes(rows, len(target.weight))
        # Each keeps its parameter, so those that are tied stay so.
        for table, size in zip((source, target), sizes, strict=True):
            self._get_resized_embeddings(table, size, mean_resizing=mean_resizing)
        output = self.get_output_embeddings()
        resized = self._get_resized_lm_head(output, sizes[1], mean_resizing=mean_resizing)
        self.set_output_embeddings(resized.requires_grad_(output.weight.requires_grad))
        self._note_sizes(*sizes)
        return source

    def _table_sizes(self: Any, wanted: int, targets: int) -> tuple[int, int]:
        return wanted, wanted if self.config.joint_vocabulary else targets

    def _note_sizes(self, sources: int, targets: int) -> None:
        """Bring up to date all else that depends on them, such as the configuration."""
        raise NotImplementedError
