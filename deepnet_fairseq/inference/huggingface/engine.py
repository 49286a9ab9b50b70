"""Searching with `transformers`, on a folder from `deepnet export`."""

import json
import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...corpus.folder import DataFolder
from ...errors import CheckpointError, ConfigError
from ...models.config import flag
from ..exported_model import ExportEngine, require_transformers
from ..search import Decoding, Hypothesis, Languages, Sentence
from ..strategies import RepeatBlocker

_OPTIONS = {"min_len": 1, "no_repeat_ngram_size": 0, "unkpen": 0, "unnormalized": False}


class TransformersEngine(ExportEngine):
    """The beam search of `transformers`, under fairseq's rules. It runs no code from the folder."""

    def __init__(self, folder: DataFolder, asked: Languages, decoding: Decoding) -> None:
        super().__init__(folder, asked, decoding)
        self._set_search(decoding)
        if decoding.precision not in (None, "float32"):
            raise ConfigError(f"--precision {decoding.precision} is not for a Hugging Face export")
        require_transformers()
        from safetensors import SafetensorError

        try:
            self._model, vocabularies = _load(folder)
        except (OSError, ValueError, SafetensorError) as error:
            raise CheckpointError(
                f"cannot use {folder.path}: {str(error).splitlines()[0]}"
            ) from None
        self._model.to("cuda" if torch.cuda.is_available() and not decoding.cpu else "cpu")
        self._source_tags, self._target_tags = (
            [ids[tag] for tag in tags] for ids, tags in zip(vocabularies, self.tags, strict=True)
        )

    def _set_search(self, decoding: Decoding) -> None:
        for name in sorted(decoding.fairseq_options.keys() - _OPTIONS.keys()):
            raise ConfigError(f"{flag(name)} is for checkpoints, and not for a Hugging Face export")
        self.decoding, self._options = decoding, _OPTIONS | decoding.fairseq_options

    def _padded(self, rows: list[list[int]]) -> Tensor:
        """Each ended as a sentence is, to (rows, length)."""
        symbols = self.target_dictionary
        ended = [torch.tensor([*row, symbols.eos()]) for row in rows]
        return pad_sequence(ended, True, symbols.pad()).to(self._model.device)

    def _token_scores(self, sources: Tensor, targets: Tensor) -> Tensor:
        """(rows, source) and (rows, 1 + target) tokens to log probabilities, (rows, target)."""
        mask = sources.ne(self.target_dictionary.pad()).long()
        logits = self._model(sources, mask, targets[:, :-1], use_cache=False).logits
        return logits.log_softmax(2).gather(2, targets[:, 1:, None]).squeeze(2)

    @torch.no_grad()
    def _log_probabilities(
        self, sentences: list[Sentence], targets: list[list[int]]
    ) -> list[list[float]]:
        start = [self.target_dictionary.eos(), *self._target_tags]
        sources = self._padded([self._source_tags + sentence.ids for sentence in sentences])
        scores = self._token_scores(sources, self._padded([start + ids for ids in targets]))
        pairs = zip(scores.tolist(), targets, strict=True)
        return [row[: len(start) + len(ids)] for row, ids in pairs]

    @torch.no_grad()
    def _search(self, sentences: list[Sentence], cap: int) -> list[list[Hypothesis]]:
        pad, beam = self.target_dictionary.pad(), self.decoding.beam
        sources = self._padded([self._source_tags + sentence.ids for sentence in sentences])
        options = (
            {"early_stopping": True, "length_penalty": self.decoding.penalty} if beam > 1 else {}
        )
        found = self._model.generate(
            sources,
            attention_mask=sources.ne(pad).long(),
            logits_processor=[partial(self._constrained, cap)],
            num_beams=beam,
            num_return_sequences=beam,
            max_length=cap + 2,
            **options,
        )
        return list(map(self._hypotheses, sources, found.split(beam)))

    def _constrained(self, cap: int, tokens: Tensor, scores: Tensor) -> Tensor:
        """Log probabilities, (rows, vocabulary), after the (rows, 1 + step) `tokens`.

        A token that is forced keeps its own, as in fairseq. `transformers` would give it 0.
        """
        step, symbols = tokens.size(1) - 1, self.target_dictionary
        scores = scores.log_softmax(1)
        scores[:, symbols.pad()] = -math.inf
        scores[:, symbols.unk()] -= self._options["unkpen"]
        if forced := [symbols.eos()] if step >= cap else self._target_tags[step : step + 1]:
            only = torch.full_like(scores, -math.inf)
            only[:, forced] = scores[:, forced]
            return only
        if step < self._options["min_len"]:
            scores[:, symbols.eos()] = -math.inf
        if (size := int(self._options["no_repeat_ngram_size"])) > 0:
            scores = RepeatBlocker(size)(tokens, scores, 0, 0, step)
        return scores

    def _hypotheses(self, source: Tensor, beam: Tensor) -> list[Hypothesis]:
        """Scored in one more pass, as `generate` gives scores only with those of every step."""
        symbols = self.target_dictionary
        sources = source[source.ne(symbols.pad())].expand(len(beam), -1)
        beam = beam[:, beam.ne(symbols.pad()).any(0)]
        written = beam[:, 1:]
        scores = self._token_scores(sources, beam)
        scores[written.eq(symbols.unk())] -= self._options["unkpen"]
        hypotheses = []
        for row, own in zip(written, scores, strict=True):
            is_real = row.ne(symbols.pad())
            tokens = row[is_real].tolist()
            # A vocabulary that is too small to fill the beam leaves rows empty.
            if tokens:
                # A task adds those tags that the dictionary's file lacks after its symbols.
                known = [token for token in tokens if token < len(symbols)]
                pieces = symbols.string(known, extra_symbols_to_ignore=self._target_tags)
                score = own[is_real].sum().item() / len(tokens) ** self.decoding.penalty
                hypotheses.append(Hypothesis(pieces, score, len(tokens) - 1))
        return hypotheses


def _load(folder: DataFolder) -> tuple[Any, list[dict[str, int]]]:
    """The model without the folder's generation settings, and the two vocabularies."""
    from transformers import GenerationConfig
    from transformers.utils.logging import disable_progress_bar

    from .modeling_deepnet import DeepnetConfig, DeepnetForConditionalGeneration
    from .modeling_mended import MENDED
    from .tokenization_deepnet import VOCABULARIES

    disable_progress_bar()
    config = json.loads((folder.path / "config.json").read_bytes())
    kinds = MENDED | {DeepnetConfig.model_type: DeepnetForConditionalGeneration}
    if (kind := kinds.get(config.get("model_type"))) is None:
        raise ValueError("its config.json is not that of an export")
    # A configuration could also name code for its attention, or a pickle for its weights.
    model = kind.from_pretrained(
        folder.path, trust_remote_code=False, attn_implementation="eager", use_safetensors=True
    )
    ids = {
        f"{name}_token_id": config[f"{name}_token_id"] for name in ("decoder_start", "eos", "pad")
    }
    model.generation_config = GenerationConfig(**ids, use_cache=True)
    return model, [json.loads((folder.path / name).read_bytes()) for name in VOCABULARIES]
