"""The two ways of searching for a translation: fairseq's generator, and CTranslate2."""

import math
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from fairseq import utils
from fairseq.dataclass.configs import GenerationConfig

from ..checkpoints.opening import Checkpoint
from ..corpus.folder import DataFolder
from ..errors import CheckpointError, ConfigError
from ..kernels import logits
from ..kernels.cpu import library
from ..kernels.cpu import logits as cpu_logits
from ..models import DeepModel
from ..models.config import flag
from ..nn.spec import Side
from .exported_model import CTRANSLATE2_PADDING, ExportEngine, import_ctranslate2, token_names
from .precision import require_precision, set_precision
from .search import Decoding, Engine, Hypothesis, Languages, Sentence, direction
from .shortlist import shorten
from .strategies import RepeatBlocker, SeededSampling


class FairseqEngine(Engine):
    """fairseq's generator, on a checkpoint or an ensemble."""

    def __init__(
        self, checkpoints: Sequence[Path], data: DataFolder, asked: Languages, decoding: Decoding
    ) -> None:
        self._on_gpu = torch.cuda.is_available() and not decoding.cpu
        self.decoding, options = decoding, dict(decoding.fairseq_options)
        overrides, is_half = options.pop("model_overrides", None), options.pop("fp16", False)
        if is_half and decoding.precision:
            raise ConfigError("--fp16 contradicts --precision; give only the latter")
        seed = options.pop("seed", 1)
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
            model = saved.model(self._task, **options)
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
        search = GenerationConfig(beam=decoding.beam, lenpen=decoding.lenpen, **options)
        try:
            self._generator = self._task.build_generator(self._models, search)
        except (AssertionError, ValueError) as error:
            raise ConfigError(f"fairseq refuses this search: {error}") from None
        self.draws_by_batch = search.retain_dropout
        if search.retain_dropout:
            torch.manual_seed(seed)
        if search.sampling:
            self._generator.search = SeededSampling(
                self._task.target_dictionary, search.sampling_topk, search.sampling_topp, seed
            )
        if search.no_repeat_ngram_size > 0:
            self._generator.repeat_ngram_blocker = RepeatBlocker(search.no_repeat_ngram_size)
        has_kernel = not self._on_gpu and library.can_build()
        self._shortlist = (cpu_logits if has_kernel else logits).shortlist
        self.source_dictionary = self._task.source_dictionary
        self.max_source_positions = min(model.max_positions()[0] for model in self._models)
        self.max_target_positions = self._generator.max_len

    def length_cap(self, sentence: Sentence) -> int:
        # That search sets the lengths itself.
        is_free = self._generator.match_source_len
        return self.max_target_positions if is_free else super().length_cap(sentence)

    def _search(self, sentences: list[Sentence], cap: int) -> list[list[Hypothesis]]:
        tokens = [torch.tensor([*s.ids, self.source_dictionary.eos()]) for s in sentences]
        dataset = self._task.build_dataset_for_inference(tokens, [len(t) for t in tokens])
        sample = dataset.collater([dataset[index] for index in range(len(tokens))])
        longest = sample["net_input"]["src_lengths"].max()
        if self._generator.match_source_len and self._generator.min_len > longest:
            raise ConfigError("--min-len contradicts --match-source-len, as a source is shorter")
        sample = utils.move_to_cuda(sample) if self._on_gpu else sample
        self._generator.max_len_b = cap
        if isinstance(self._generator.search, SeededSampling):
            places = [sentence.place for sentence in sentences]
            self._generator.search.draw(places, cap + 1, self._generator.beam_size)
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


def _avoid_fast_path(model: Any) -> None:
    """That of a stock post-norm encoder in fairseq 0.12.2 crashes on padding with torch 2."""
    for module in model.modules():
        if hasattr(module, "can_use_fastpath"):
            module.can_use_fastpath = False


class CTranslate2Engine(ExportEngine):
    """CTranslate2, on a folder from `deepnet export`."""

    def __init__(self, folder: DataFolder, asked: Languages, decoding: Decoding) -> None:
        ctranslate2 = import_ctranslate2()
        super().__init__(folder, asked, decoding)
        self._all_tags = {tag for tags in self.directions.values() for tag in chain(*tags)}
        self._sources = token_names(self.source_dictionary, CTRANSLATE2_PADDING)
        targets = self.target_dictionary
        self._symbols = dict(
            zip(token_names(targets, CTRANSLATE2_PADDING), targets.symbols, strict=True)
        )
        self._options = _ctranslate2_options(decoding, len(targets))
        self.draws_by_batch = "sampling" in decoding.fairseq_options
        ctranslate2.set_random_seed(decoding.fairseq_options.get("seed", 1) % 2**32)
        try:
            self._translator = ctranslate2.Translator(
                str(folder.path),
                device="cpu" if decoding.cpu else "auto",
                compute_type=decoding.precision or "default",
                intra_threads=torch.get_num_threads(),
            )
        except (RuntimeError, ValueError) as error:
            # Its parser names no file, and this one has no checksum, as users may edit it.
            culprit = folder.path / "config.json" if "json.exception" in str(error) else folder.path
            raise CheckpointError(f"cannot use {culprit}: {error}") from None

    def _search(self, sentences: list[Sentence], cap: int) -> list[list[Hypothesis]]:
        source_tags, target_tags = self.tags
        try:
            results = self._translator.translate_batch(
                [source_tags + [self._sources[i] for i in s.ids] for s in sentences],
                [target_tags] * len(sentences) if target_tags else None,
                max_input_length=0,
                max_decoding_length=cap,
                return_scores=True,
                **self._options,
            )
        except RuntimeError as error:
            # It loads cuBLAS only now, and of a CUDA that need not be torch's.
            if not (missing := re.search(r"libcublas\.so\.(\d+)", str(error))):
                raise
            raise ConfigError(
                f"CTranslate2 needs {missing[0]} for the GPU; add --cpu, or install "
                f"nvidia-cublas-cu{missing[1]} and put its lib folder on LD_LIBRARY_PATH"
            ) from None
        beams = (list(map(self._hypothesis, each.hypotheses, each.scores)) for each in results)
        # Samples from the one likeliest token are all alike, and CTranslate2 draws only one.
        is_greedy = self._options["num_hypotheses"] == 1
        return [beam * self.decoding.beam if is_greedy else beam for beam in beams]

    def _hypothesis(self, tokens: list[str], score: float) -> Hypothesis:
        pieces = " ".join(self._symbols.get(t, t) for t in tokens if t not in self._all_tags)
        return Hypothesis(pieces, score, len(tokens))


def _ctranslate2_options(decoding: Decoding, vocabulary_size: int) -> dict[str, Any]:
    """fairseq's options under CTranslate2's names. One that it lacks is refused."""
    given = dict(decoding.fairseq_options)
    options = {
        "beam_size": decoding.beam,
        "num_hypotheses": decoding.beam,
        "length_penalty": 0 if given.pop("unnormalized", False) else decoding.lenpen,
        "min_decoding_length": max(0, given.pop("min_len", 1)),
        "no_repeat_ngram_size": max(0, given.pop("no_repeat_ngram_size", 0)),
    }
    if given.get("unkpen") in (0, math.inf):
        options["disable_unk"] = given.pop("unkpen") > 0
    if given.pop("sampling", False):
        given.pop("seed", None)
        share, count = given.pop("sampling_topp", -1), given.pop("sampling_topk", -1)
        # CTranslate2 fails on a count above the number of tokens, which is no limit at all.
        is_limit = 0 < count < vocabulary_size
        options |= {
            # As in fairseq, the beam is then the number of samples.
            "beam_size": 1,
            "num_hypotheses": 1 if count == 1 else decoding.beam,
            "sampling_topk": count if is_limit else 0,
            "sampling_topp": share if 0 < share < 1 else 1,
            "sampling_temperature": given.pop("temperature", 1),
        }
    for name in given:
        limit = dict.fromkeys(("temperature", "seed"), ", except with --sampling")
        limit["unkpen"] = ", except as --unkpen inf"
        raise ConfigError(
            f"{flag(name)} is for checkpoints, and not for a CTranslate2 export"
            + limit.get(name, "")
        )
    return options
