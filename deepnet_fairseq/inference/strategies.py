"""Two parts of fairseq's generator that `deepnet translate` replaces in its own instance."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from fairseq.data import Dictionary
from fairseq.search import Search
from torch import Tensor


class SeededSampling(Search):
    """Sampling in which a line's draws come from the seed and its number alone.

    fairseq's draws depend on the batch, and so on shards and on how fast a pipe delivers.
    """

    def __init__(self, dictionary: Dictionary, top_k: int, top_p: float, seed: int) -> None:
        super().__init__(dictionary)
        self._top_k, self._top_p, self._seed = top_k, top_p, seed % 2**64
        self._uniform = torch.empty(0)

    def draw(self, places: Sequence[tuple[int, int]], steps: int, beam: int) -> None:
        """Before each batch. More `steps` leave the earlier ones' draws as they were."""
        draws = [np.random.default_rng([self._seed, *at]).random((steps, beam)) for at in places]
        self._uniform = torch.from_numpy(np.stack(draws)).float()

    def step(
        self, step: int, lprobs: Tensor, scores: Tensor, _tokens: Tensor, sentences: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`lprobs` is (batch, beam, vocabulary). Gives (batch, beam) scores, tokens, beams."""
        self._uniform = self._uniform.to(lprobs.device)
        cumulative = self._kept(lprobs.float().softmax(-1).nan_to_num()).cumsum(-1)
        # In (0, total], so that the first token that reaches it has some probability.
        point = (1 - self._uniform[sentences, step, :, None]).clamp(min=1e-8) * cumulative[..., -1:]
        tokens = torch.searchsorted(cumulative, point)
        chosen = lprobs.gather(-1, tokens).squeeze(-1)
        beams = torch.arange(lprobs.size(1), device=lprobs.device).repeat(len(lprobs), 1)
        return chosen + scores[:, :, -1] if step else chosen, tokens.squeeze(-1), beams

    def _kept(self, probabilities: Tensor) -> Tensor:
        """Zero outside the top k, and outside the fewest that hold a share of top p."""
        if self._top_k <= 0 and self._top_p <= 0:
            return probabilities
        size = probabilities.size(-1)
        best, tokens = probabilities.topk(min(self._top_k, size) if self._top_k > 0 else size)
        if self._top_p > 0:
            best = best * (best.cumsum(-1) - best < self._top_p)
        return torch.zeros_like(probabilities).scatter_(-1, tokens, best)


class RepeatBlocker(torch.nn.Module):
    """Without its CUDA extension, fairseq 0.12.2's compares padding, and so blocks nothing."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size

    def forward(self, tokens: Tensor, lprobs: Tensor, _batch: int, _beam: int, step: int) -> Tensor:
        """`tokens` is (hypotheses, cap) from a start symbol, `lprobs` (hypotheses, vocabulary)."""
        if step >= self._size:
            written = tokens[:, 1 : step + 1]
            ngrams = written.unfold(1, self._size, 1)
            repeats = (ngrams[..., :-1] == written[:, None, step - self._size + 1 :]).all(-1)
            rows, starts = repeats.nonzero(as_tuple=True)
            lprobs[rows, ngrams[rows, starts, -1]] = -math.inf
        return lprobs
