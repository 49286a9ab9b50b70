"""Searching with fairseq's generator, on a checkpoint or an ensemble."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq import utils
from fairseq.dataclass.configs import GenerationConfig
from fairseq.search import BeamSearch, LexicallyConstrainedBeamSearch
from fairseq.sequence_scorer import SequenceScorer
from fairseq.token_generation_constraints import pack_constraints
from torch.nn.utils.rnn import pad_sequence

from ..checkpoints.opening import Checkpoint
from ..corpus.folder import DataFolder
from ..errors import CheckpointError, ConfigError
from ..kernels import logits
from ..kernels.cpu import library
from ..kernels.cpu import logits as cpu_logits
from ..models import DeepModel
from ..nn.spec import Side
from .precision import require_precision, set_precision
from .search import Decoding, Engine, Hypothesis, Languages, Sentence, direction
from .shortlist import shorten
from .strategies import RepeatBlocker, SeededSampling


class FairseqEngine(Engine):
    takes_constraints = True

    def __init__(
        self, checkpoints: Sequence[Path], data: DataFolder, asked: Languages, decoding: Decoding
    ) -> None:
        self._on_gpu = torch.cuda.is_available() and not decoding.cpu
        options = decoding.fairseq_options
        overrides, is_half = options.get("model_overrides"), options.get("fp16", False)
        if is_half and decoding.precision:
            raise ConfigError("--fp16 contradicts --precision; give only the latter")
        require_precision(decoding.precision, self._on_gpu)
        self._models: list[Any] = []
        for path in checkpoints:
            saved = Checkpoint(path, overrides)
            if not all(f"{side.value}.embed_tokens.weight" in saved.weights for side in Side):
                raise CheckpointError(f"cannot use {path}: it is not an encoder-decoder")
            trained = saved.directions(data.path) or data.manifest.directions
            if not all("-" in pair for pair in trained):
                raise CheckpointError(f"cannot use {path}: {data.path} is a language model's data")
            asked = self.languages = source, target = direction(path, trained, asked)
            self._task = saved.task(data.path, source_lang=source, target_lang=target)
            model = saved.model(self._task, **_generation_options(decoding))
            _avoid_fast_path(model)
            if is_half:
                model.half()
            elif isinstance(model, DeepModel):
                set_precision(model, decoding.precision, self._on_gpu)
            elif decoding.precision not in (None, "float32"):
                raise ConfigError(
                    f"--precision is for our models, unlike {path}; make it one with "
                    "`deepnet import`, or on a GPU use --fp16"
                )
            self._models.append(model.cuda() if self._on_gpu else model)
        self._set_search(decoding)
        if self.draws_by_batch:
            torch.manual_seed(options.get("seed", 1))
        has_kernel = not self._on_gpu and library.can_build()
        self._shortlist = (cpu_logits if has_kernel else logits).shortlist
        self.source_dictionary = self._task.source_dictionary
        self.target_dictionary = self._task.target_dictionary
        self.max_source_positions = min(model.max_positions()[0] for model in self._models)
        self.max_target_positions = self._generator.max_len

    def _set_search(self, decoding: Decoding) -> None:
        options = _generation_options(decoding)
        search = GenerationConfig(beam=decoding.beam, lenpen=decoding.lenpen, **options)
        try:
            self._generator = self._task.build_generator(self._models, search)
        except (AssertionError, ValueError) as error:
            raise ConfigError(f"fairseq refuses this search: {error}") from None
        self.decoding, self.draws_by_batch = decoding, search.retain_dropout
        if search.sampling:
            limits = search.sampling_topk, search.sampling_topp
            seed = decoding.fairseq_options.get("seed", 1)
            self._generator.search = SeededSampling(self._task.target_dictionary, *limits, seed)
        if search.no_repeat_ngram_size > 0:
            self._generator.repeat_ngram_blocker = RepeatBlocker(search.no_repeat_ngram_size)

    def length_cap(self, sentence: Sentence) -> int:
        # That search sets the lengths itself.
        is_free = self._generator.match_source_len
        return self.max_target_positions if is_free else super().length_cap(sentence)

    def _sample(self, sentences: list[Sentence]) -> dict[str, Any]:
        """A batch in fairseq's order, whose "id" has each row's place among the `sentences`."""
        tokens = [torch.tensor([*s.ids, self.source_dictionary.eos()]) for s in sentences]
        dataset = self._task.build_dataset_for_inference(tokens, [len(t) for t in tokens])
        return dataset.collater([dataset[index] for index in range(len(tokens))])

    def _log_probabilities(
        self, sentences: list[Sentence], targets: list[list[int]]
    ) -> list[list[float]]:
        sample, symbols = self._sample(sentences), self.target_dictionary
        start = self._decoder_start()
        rows = [torch.tensor([*start, *targets[i], symbols.eos()]) for i in sample["id"].tolist()]
        sample["net_input"]["prev_output_tokens"], sample["target"] = (
            pad_sequence([row[part] for row in rows], True, symbols.pad())
            for part in (slice(-1), slice(1, None))
        )
        sample = utils.move_to_cuda(sample) if self._on_gpu else sample
        results = SequenceScorer(symbols).generate(self._models, sample)
        return [results[row][0]["positional_scores"].tolist() for row in sample["id"].argsort()]

    def _decoder_start(self) -> list[int]:
        """The tokens that every search begins with."""
        eos, task = self.target_dictionary.eos(), self._task
        if not hasattr(task, "data_manager") or not (style := task.args.langtoks["main"][1]):
            return [eos]
        tag = task.data_manager.get_decoder_langtok(self.languages[1], style)
        return [tag] if task.args.lang_tok_replacing_bos_eos else [eos, tag]

    def _constrained(self, sample: dict[str, Any], sentences: list[Sentence], cap: int) -> Any:
        """Lexically constrained beam search (Post and Vilar 2018), in any order."""
        if type(plain := self._generator.search) is not BeamSearch:
            raise ConfigError("--constraints goes only with plain beam search")
        if self._generator.repeat_ngram_blocker is not None:
            raise ConfigError("--no-repeat-ngram-size could forbid what --constraints asks for")
        if hasattr(self._task, "data_manager"):
            raise ConfigError("fairseq has no --constraints for a multilingual model")
        phrases = [sentences[row].constraints for row in sample["id"].tolist()]
        if max(sum(map(len, own)) for own in phrases) > cap:
            raise ConfigError("a line's --constraints are over the length cap; raise --max-len-b")
        packed = pack_constraints([list(map(torch.tensor, own)) for own in phrases])
        self._generator.search = LexicallyConstrainedBeamSearch(self.target_dictionary, "unordered")
        try:
            return self._task.inference_step(self._generator, self._models, sample, None, packed)
        finally:
            self._generator.search = plain

    def _search(self, sentences: list[Sentence], cap: int) -> list[list[Hypothesis]]:
        sample = self._sample(sentences)
        longest = sample["net_input"]["src_lengths"].max()
        if self._generator.match_source_len and self._generator.min_len > longest:
            raise ConfigError("--min-len contradicts --match-source-len, as a source is shorter")
        sample = utils.move_to_cuda(sample) if self._on_gpu else sample
        self._generator.max_len_b = cap
        if isinstance(self._generator.search, SeededSampling):
            places = [sentence.place for sentence in sentences]
            self._generator.search.draw(places, cap + 1, self._generator.beam_size)
        if any(sentence.constraints for sentence in sentences):
            results = self._constrained(sample, sentences, cap)
        else:
            generator = shorten(self._generator, self._shortlist)
            results = self._task.inference_step(generator, self._models, sample)
        rows = sample["id"].argsort().tolist()
        return [[self._hypothesis(found) for found in results[row]] for row in rows]

    def _hypothesis(self, found: dict[str, torch.Tensor]) -> Hypothesis:
        ignored = self._generator.symbols_to_strip_from_output
        tokens = found["tokens"].tolist()
        pieces = self._task.target_dictionary.string(tokens, extra_symbols_to_ignore=ignored)
        return Hypothesis(pieces, float(found["score"]), len(tokens) - 1)

    def free_memory(self) -> None:
        for model in self._models:
            if isinstance(model, DeepModel):
                model.decoder.release_workspaces()
        torch.cuda.empty_cache()


def _generation_options(decoding: Decoding) -> dict[str, Any]:
    others = "model_overrides", "fp16", "seed"
    return {name: value for name, value in decoding.fairseq_options.items() if name not in others}


def _avoid_fast_path(model: Any) -> None:
    """That of a stock post-norm encoder in fairseq 0.12.2 crashes on padding with torch 2."""
    for module in model.modules():
        if hasattr(module, "can_use_fastpath"):
            module.can_use_fastpath = False
