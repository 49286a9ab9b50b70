"""fairseq's beam search, on the few tokens of each hypothesis that can make it into the beam.

Its generator passes over the whole vocabulary five times at each step. But a step keeps at most
twice the beam, so no more of one hypothesis's tokens can matter. Here the generator sees a
vocabulary of just those, behind the special tokens to which it applies its rules.
"""

from collections.abc import Callable
from typing import Any

from fairseq.search import BeamSearch
from fairseq.sequence_generator import EnsembleModel, SequenceGenerator
from torch import Tensor

from ..models import DeepModel

Shortlist = Callable[[Tensor, int, int], tuple[Tensor, Tensor]]


def shorten(generator: Any, shortlist: Shortlist) -> Any:
    """A generator for one batch with the same results, or this one if it needs every token.

    `shortlist` is as `kernels.logits.shortlist`.
    """
    special = max(generator.pad, generator.unk, generator.eos) + 1
    is_plain = (
        type(generator) is SequenceGenerator
        and type(generator.search) is BeamSearch
        and generator.model.models_size == 1
        and isinstance(generator.model.single_model, DeepModel)
        and generator.repeat_ngram_blocker is None
        and generator.lm_model is None
        and getattr(generator, "token_indices_to_suppress", None) is None
        and special + 2 * generator.beam_size < generator.vocab_size
    )
    return _Generator(generator, shortlist, special) if is_plain else generator


class _Generator(SequenceGenerator):
    def __init__(self, plain: SequenceGenerator, shortlist: Shortlist, special: int) -> None:
        # The task has chosen the settings, and builds no other class.
        self.__dict__ = vars(plain) | {"_modules": dict(plain._modules)}
        self._shortlist, self._special = shortlist, special
        self.model = _Model(list(plain.model.models), self._log_probs)
        self.search = _Search(plain.tgt_dict)

    def _generate(self, sample: Any, prefix_tokens: Tensor | None = None, **options: Any) -> Any:
        self._forced_steps = 0 if prefix_tokens is None else prefix_tokens.size(1)
        return super()._generate(sample, prefix_tokens, **options)

    def _log_probs(self, logits: Tensor, step: int) -> Tensor:
        """(rows, vocabulary) to (rows, candidates). A forced token may be any token."""
        if step < self._forced_steps:
            log_probs, self.search.tokens = logits.float().log_softmax(1), None
        else:
            log_probs, self.search.tokens = self._shortlist(
                logits, self._special, 2 * self.beam_size
            )
        self.vocab_size = log_probs.size(1)
        return log_probs


class _Model(EnsembleModel):
    def __init__(self, models: list[DeepModel], log_probs: Callable[[Tensor, int], Tensor]) -> None:
        super().__init__(models)
        self._log_probs, self._has_memory = log_probs, False

    def reorder_encoder_out(self, encoder_outs: Any, new_order: Tensor) -> Any:
        """After the first step, the decoder's cache has all that it needs of the encoder."""
        if self._has_memory:
            return encoder_outs
        return super().reorder_encoder_out(encoder_outs, new_order)

    def forward_decoder(
        self, tokens: Tensor, encoder_outs: Any, incremental_states: Any, temperature: float = 1.0
    ) -> tuple[Tensor, None]:
        logits = self.single_model.decoder(tokens, encoder_outs[0], incremental_states[0])[0][:, -1]
        self._has_memory = True
        logits = logits if temperature == 1 else logits.div_(temperature)
        return self._log_probs(logits, tokens.size(1) - 1), None


class _Search(BeamSearch):
    # The token behind each column of this step, (rows, candidates), or None if they are the same.
    tokens: Tensor | None

    def step(self, step: int, log_probs: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
        scores, columns, beams = super().step(step, log_probs, *rest)
        if self.tokens is None:
            return scores, columns, beams
        places = beams * log_probs.size(2) + columns
        return scores, self.tokens.view(len(log_probs), -1).gather(1, places), beams
