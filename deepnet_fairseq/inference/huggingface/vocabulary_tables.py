"""Resizing the three tables that have a row for each token. Exports carry a copy of this file."""

from typing import Any

from torch import nn


class ResizesEachTable:
    """For a `transformers` model, whose two sides may have vocabularies of their own.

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
        """The tokeniser's length is the larger table's, and its added tokens serve both sides."""
        source, target = (stack.embed_tokens for stack in self._stacks())
        sizes = len(source.weight), len(target.weight)
        rows = new_num_tokens or max(sizes)
        rows += -rows % (pad_to_multiple_of or 1)
        if rows == max(sizes):
            return source
        if rows < max(sizes) and sizes[0] != sizes[1]:
            raise ValueError(f"the two sides have {sizes} tokens, so they can't shrink to one size")
        # Each keeps its parameter, so those that are tied stay so.
        for table in (source, target):
            self._get_resized_embeddings(table, rows, mean_resizing=mean_resizing)
        output = self.get_output_embeddings()
        resized = self._get_resized_lm_head(output, rows, mean_resizing=mean_resizing)
        self.set_output_embeddings(resized.requires_grad_(output.weight.requires_grad))
        self._note_size(rows)
        return source

    def _note_size(self, rows: int) -> None:
        """Bring up to date all else that depends on it, such as the configuration."""
        raise NotImplementedError
