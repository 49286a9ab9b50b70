"""Comparing a written folder, as the Auto classes load it, with the model that it came from."""

import math
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import AutoTokenizer

from ...corpus.binarize import piece_ids
from ...corpus.folder import DataFolder
from ...corpus.workers import batched
from ...errors import MismatchError
from ...inference.exported_model import Directions
from ...inference.fairseq_engine import FairseqEngine
from ...inference.huggingface.labels import IGNORED
from ...inference.sample import Sample
from ...inference.search import Decoding, Sentence

# The mean difference in a logit, and that in a batch's loss.
_TOLERANCE = 1e-3
# Rounding can turn a near tie, so this share of translations may differ.
_MAY_DIFFER = 0.1
_TRANSLATED = 32
_PIECES_A_TEXT = 20
_GREEDY = {"num_beams": 1, "early_stopping": False}
# What users' text has and a validation set may lack.
_AWKWARD = (
    "",
    " Two\u00a0 SPACES\t,\u3000a\x07bell\ufeff and \u00c9 \u2026 \ufb01 \uff21 ",
    "\u2603\u2603 isn't <pad> & </s>.",
)


@dataclass(frozen=True)
class Direction:
    """One direction of an export, with the sample's sentences in it."""

    languages: tuple[str, str]
    # The ids of the tags that begin a source and a translation.
    tags: tuple[list[int], list[int]]
    sources: list[str]
    targets: list[str]


class Checker:
    """Each check says what it found, or raises a MismatchError."""

    def __init__(
        self, checkpoint: Path, model: Any, data: DataFolder, sample: Sample, directions: Directions
    ) -> None:
        self._tags = {tag for both in directions.values() for side in both for tag in side}
        self._checkpoint, self._model, self._data, self._sample = checkpoint, model, data, sample
        self._dictionaries: list[Dictionary] = [stack.dictionary for stack in model.stacks]

    def direction(self, pair: str, tags: tuple[list[str], list[str]]) -> Direction:
        """`tags` are as fairseq spells them."""
        source, target = pair.split("-")
        first, second = ([*map(d.index, t)] for d, t in zip(self._dictionaries, tags, strict=True))
        rows = [
            (ours[len(first) :], theirs[len(second) :])
            for ours, theirs in self._rows()
            if ours[: len(first)] == first and theirs[: len(second)] == second
        ]
        texts = [
            [segmenter.decode(dictionary.string(row[side])) for row in rows]
            for side, dictionary in enumerate(self._dictionaries)
            for segmenter in [self._data.segmenter((source, target)[side])]
        ]
        return Direction((source, target), (first, second), *texts)

    def _rows(self) -> Iterator[tuple[list[int], list[int]]]:
        for batch in self._sample.batches:
            assert batch.target is not None
            for rows in zip(batch.inputs["src_tokens"], batch.target, strict=True):
                source, target = (row[row.ne(self._sample.pad)].tolist() for row in rows)
                yield source, target

    def token_ids(self, folder: Path, direction: Direction) -> str:
        tokenizer, count = _Tokenizer(folder, direction), 0
        for side, sample in enumerate((direction.sources, direction.targets)):
            dictionary = self._dictionaries[side]
            segmenter = self._data.segmenter(direction.languages[side])
            decomposed = [unicodedata.normalize("NFD", text) for text in sample]
            rows = self._pieces(direction.languages[side])
            # No text need give a piece again, as "de" alone becomes a word, so ids are asked too.
            for ids in rows:
                pieces = [dictionary[i] for i in ids]
                if tokenizer.ids_of(pieces, side) != ids:
                    raise MismatchError(f"its tokeniser gives other ids for the pieces {pieces}")
                if side and tokenizer.decode([ids]) != [self._text(segmenter, ids)]:
                    raise MismatchError(f"its tokeniser decodes the ids of {pieces} differently")
            vocabulary = [segmenter.decode(dictionary.string(ids)) for ids in rows]
            for text in dict.fromkeys([*sample, *_AWKWARD, *decomposed, *vocabulary]):
                count += 1
                ids = piece_ids(dictionary, segmenter.encode(text))
                whole = [*direction.tags[side], *ids, dictionary.eos()]
                if tokenizer.encode([text], side)["input_ids"][0].tolist() != whole:
                    raise MismatchError(f"its tokeniser gives other ids for {text!r}")
                if side and tokenizer.decode([whole]) != [self._text(segmenter, ids)]:
                    raise MismatchError(f"its tokeniser decodes the ids of {text!r} differently")
        pair = "-".join(direction.languages)
        return f"{pair}: the same token ids for the whole vocabulary and all {count:,} texts"

    def _pieces(self, language: str) -> list[list[int]]:
        """The ids of all that text can be segmented into, which no tag is, in short rows."""
        dictionary = Dictionary.load(str(self._data.dictionary_path(language)))
        special = {*dictionary.symbols[: dictionary.nspecial], *self._tags}
        ids = (index for piece, index in dictionary.indices.items() if piece not in special)
        return list(batched(ids, _PIECES_A_TEXT))

    def _text(self, segmenter: Any, ids: list[int]) -> str:
        """`skip_special_tokens` also leaves out <unk>."""
        dictionary = self._dictionaries[1]
        return segmenter.decode(dictionary.string([i for i in ids if i != dictionary.unk()]))

    @torch.no_grad()
    def logits(self, exported: Any) -> str:
        pad, total, count, largest = self._sample.pad, 0.0, 0, 0.0
        for batch in self._sample.batches:
            source = _padded_right(batch.inputs["src_tokens"], pad)
            previous = _padded_right(batch.inputs["prev_output_tokens"], pad)
            wanted = self._model(source, batch.inputs["src_lengths"], previous)[0]
            found = exported(source, source.ne(pad).long(), decoder_input_ids=previous).logits
            gaps = (found - wanted)[previous.ne(pad)].abs()
            total, count = total + gaps.sum().item(), count + gaps.numel()
            largest = max(largest, gaps.max().item())
        if not (mean := total / count) <= _TOLERANCE:
            raise MismatchError(f"its logits differ by {mean:.2g}, over the limit of {_TOLERANCE}")
        sentences = sum(len(batch.inputs["src_tokens"]) for batch in self._sample.batches)
        return (
            f"on {sentences} sentences, logits differ by {mean:.1e} on average, "
            f"and by {largest:.1e} at most"
        )

    @torch.no_grad()
    def loss(self, exported: Any) -> str:
        """From labels alone, as in training."""
        pad, largest = self._sample.pad, 0.0
        for batch in self._sample.batches:
            assert batch.target is not None
            logits = self._model(**batch.inputs)[0]
            wanted = cross_entropy(logits.flatten(0, 1), batch.target.flatten(), ignore_index=pad)
            source, target = (
                _padded_right(t, pad) for t in (batch.inputs["src_tokens"], batch.target)
            )
            labels = target.masked_fill(target.eq(pad), IGNORED)
            gap = (
                (exported(source, source.ne(pad).long(), labels=labels).loss - wanted).abs().item()
            )
            if not gap <= _TOLERANCE:
                raise MismatchError(
                    f"its loss differs by {gap:.2g}, over the limit of {_TOLERANCE}"
                )
            largest = max(largest, gap)
        return f"the loss from labels, which differs by {largest:.1e} at most in a batch"

    def translations(self, folder: Path, exported: Any, direction: Direction) -> str:
        """Greedy, and with the folder's own settings."""
        tokenizer, texts = _Tokenizer(folder, direction), direction.sources
        texts = texts[:: math.ceil(len(texts) / _TRANSLATED)]
        options = {"forced_bos_token_id": tags[0]} if (tags := direction.tags[1]) else {}
        figures = []
        for name, beam, own in (("greedy", 1, _GREEDY), ("beam", Decoding.beam, {})):
            output = exported.generate(**tokenizer.encode(texts, 0), **options, **own)
            pairs = zip(
                self._originals(texts, direction, beam), tokenizer.decode(output), strict=True
            )
            same = [wanted == found for wanted, found in pairs if wanted is not None]
            figure = f"{sum(same)} of {len(same)} {name} translations"
            if same.count(False) > round(_MAY_DIFFER * len(same)):
                raise MismatchError(f"only {figure} are the same")
            figures += [figure] if same else []
        unchecked = "" if len(figures) == 2 else "; no beam was compared, as all reached the cap"
        return f"{'-'.join(direction.languages)}: {' and '.join(figures)} are the same{unchecked}"

    def _originals(self, texts: list[str], direction: Direction, beam: int) -> Iterator[str | None]:
        """None for a beam that reached the length cap, whose end the two searches score apart."""
        decoding = Decoding(beam=beam, cpu=True, max_len_a=0)
        engine = FairseqEngine([self._checkpoint], self._data, direction.languages, decoding)
        source, target = map(self._data.segmenter, direction.languages)
        sentences = [Sentence(piece_ids(self._dictionaries[0], source.encode(t))) for t in texts]
        for sentence, hypotheses in zip(sentences, engine.translate(sentences), strict=True):
            is_capped = any(h.length >= engine.length_cap(sentence) for h in hypotheses)
            ids = piece_ids(self._dictionaries[1], hypotheses[0].pieces)
            yield None if is_capped and beam > 1 else self._text(target, ids)


class _Tokenizer:
    """The folder's tokeniser, used for one direction as the model card says."""

    def __init__(self, folder: Path, direction: Direction) -> None:
        source, target = direction.languages
        self._tokenizer: Any = AutoTokenizer.from_pretrained(
            folder, trust_remote_code=True, source_lang=source, target_lang=target
        )
        is_stock = type(self._tokenizer).__name__ == "MarianTokenizer"
        self._prefixes = [
            "".join(self._tokenizer.convert_ids_to_tokens(tags)) if is_stock else ""
            for tags in direction.tags
        ]

    def encode(self, texts: list[str], side: int) -> Any:
        given = {"text_target" if side else "text": [self._prefixes[side] + t for t in texts]}
        return self._tokenizer(**given, padding=True, return_tensors="pt")

    def ids_of(self, pieces: list[str], side: int) -> list[int]:
        tokenizer = self._tokenizer
        (tokenizer._switch_to_target_mode if side else tokenizer._switch_to_input_mode)()
        return tokenizer.convert_tokens_to_ids(pieces)

    def decode(self, ids: Any) -> list[str]:
        return self._tokenizer.batch_decode(ids, skip_special_tokens=True)


def _padded_right(tokens: Tensor, pad: int) -> Tensor:
    return tokens.gather(1, tokens.eq(pad).byte().argsort(dim=1, stable=True))
