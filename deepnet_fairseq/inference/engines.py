"""The two ways of searching for a translation: fairseq's generator, and CTranslate2."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from fairseq import utils
from fairseq.data import Dictionary
from fairseq.dataclass.configs import GenerationConfig

from ..checkpoints.opening import build_model, load_state, setup_task, trained_pairs
from ..corpus.folder import DataFolder
from ..errors import CheckpointError, ConfigError
from ..models import DeepModel
from ..models.config import flag
from .exported_model import ExportedModel, import_ctranslate2

Languages = tuple[str | None, str | None]


@dataclass(frozen=True)
class Decoding:
    """How to search, and in what batches."""

    beam: int = 5
    lenpen: float = 1.0
    batch_size: int = 64
    cpu: bool = False
    tokenized: bool = False
    max_tokens: int | None = None
    max_len_a: float | None = None
    max_len_b: int | None = None
    # The type of the layers' matrices, by its name in torch and CTranslate2.
    precision: str | None = None
    # Further options of fairseq-generate, by their names in its configuration.
    fairseq_options: dict[str, Any] = field(default_factory=dict)

    def length_cap(self, source_length: int) -> int:
        """fairseq's cap of 200, which by default grows so that a very long line is not cut."""
        fixed = GenerationConfig.max_len_b if self.max_len_b is None else self.max_len_b
        if self.max_len_a is None and self.max_len_b is None:
            return max(fixed, 2 * source_length + 10)
        return max(1, int((self.max_len_a or 0) * source_length + fixed))


class Engine:
    """A model with a search, for one direction."""

    languages: tuple[str, str]
    source_dictionary: Dictionary
    max_source_positions: int

    def translate(self, sentences: list[list[int]]) -> list[str]:
        """One batch of source ids, without the end of sentence, to pieces between spaces."""
        raise NotImplementedError

    def free_memory(self) -> None:
        """Drop what was kept from earlier batches."""


class FairseqEngine(Engine):
    """fairseq's generator, on a checkpoint or an ensemble."""

    def __init__(
        self, checkpoints: Sequence[Path], data: DataFolder, asked: Languages, decoding: Decoding
    ) -> None:
        self._on_gpu = torch.cuda.is_available() and not decoding.cpu
        self._decoding, options = decoding, dict(decoding.fairseq_options)
        overrides, is_half = options.pop("model_overrides", None), options.pop("fp16", False)
        if is_half and decoding.precision:
            raise ConfigError("--fp16 contradicts --precision; --precision float16 is more exact")
        seed = options.pop("seed", 1)
        if (
            self._on_gpu
            and decoding.precision == "bfloat16"
            and not torch.cuda.is_bf16_supported(False)
        ):
            raise ConfigError("this GPU has no bfloat16; use --precision float16")
        self._models: list[Any] = []
        for path in checkpoints:
            state = load_state(path, overrides)
            if "encoder.embed_tokens.weight" not in state["model"] or (
                "decoder.embed_tokens.weight" not in state["model"]
            ):
                raise CheckpointError(f"cannot use {path}: it is not an encoder-decoder")
            trained = trained_pairs(state, data.path) or list(data.manifest.pairs)
            asked = self.languages = source, target = _direction(path, trained, asked)
            self._task = setup_task(state, data.path, source_lang=source, target_lang=target)
            model = build_model(state, self._task, path, **options)
            model = model.half() if is_half else model
            if decoding.precision not in (None, "float32"):
                if not isinstance(model, DeepModel):
                    raise ConfigError(f"--precision is for our models, unlike {path}; use --fp16")
                model.lower_matrices(getattr(torch, str(decoding.precision)))
            self._models.append(model.cuda() if self._on_gpu else model)
        search = GenerationConfig(beam=decoding.beam, lenpen=decoding.lenpen, **options)
        try:
            self._generator = self._task.build_generator(self._models, search)
        except (AssertionError, ValueError) as error:
            raise ConfigError(f"fairseq refuses this search: {error}") from None
        torch.manual_seed(seed)
        self.source_dictionary = self._task.source_dictionary
        self.max_source_positions = min(model.max_positions()[0] for model in self._models)

    def translate(self, sentences: list[list[int]]) -> list[str]:
        tokens = [torch.tensor([*ids, self.source_dictionary.eos()]) for ids in sentences]
        dataset = self._task.build_dataset_for_inference(tokens, [len(t) for t in tokens])
        sample = dataset.collater([dataset[index] for index in range(len(tokens))])
        sample = utils.move_to_cuda(sample) if self._on_gpu else sample
        self._generator.max_len_b = self._decoding.length_cap(max(map(len, tokens)))
        if self._generator.min_len > self._generator.max_len_b:
            raise ConfigError("--min-len is above the length cap; raise --max-len-b")
        results = self._task.inference_step(self._generator, self._models, sample)
        return [
            self._task.target_dictionary.string(
                results[row][0]["tokens"].cpu(),
                extra_symbols_to_ignore=self._generator.symbols_to_strip_from_output,
            )
            for row in sample["id"].argsort().tolist()
        ]

    def free_memory(self) -> None:
        for model in self._models:
            if isinstance(model, DeepModel):
                model.decoder.release_workspaces()
        torch.cuda.empty_cache()


class CTranslate2Engine(Engine):
    """CTranslate2, on a folder from `deepnet export`."""

    def __init__(self, folder: DataFolder, asked: Languages, decoding: Decoding) -> None:
        if given := decoding.fairseq_options:
            raise ConfigError(
                f"{flag(min(given))} is for checkpoints, and not for a CTranslate2 export"
            )
        ctranslate2, exported = import_ctranslate2(), ExportedModel.open(folder.path)
        exported.require_unchanged(folder.path)
        self.languages = _direction(folder.path, list(exported.directions), asked)
        if (pair := "-".join(self.languages)) not in exported.directions:
            raise ConfigError(f"an export translates only the trained directions, and not {pair}")
        self._source_tags, self._target_tags = exported.directions[pair]
        self.source_dictionary = Dictionary.load(str(folder.dictionary_path(self.languages[0])))
        self.max_source_positions = exported.max_source_positions
        self._longest_output, self._decoding = exported.max_target_positions - 1, decoding
        try:
            self._translator = ctranslate2.Translator(
                str(folder.path),
                device="cpu" if decoding.cpu else "auto",
                compute_type=decoding.precision or "default",
                intra_threads=torch.get_num_threads(),
            )
        except (RuntimeError, ValueError) as error:
            raise CheckpointError(f"cannot use {folder.path}: {error}") from None

    def translate(self, sentences: list[list[int]]) -> list[str]:
        sources = [
            self._source_tags + [self.source_dictionary[i] for i in ids] for ids in sentences
        ]
        limit = self._decoding.length_cap(max(map(len, sentences)) + 1)
        results = self._translator.translate_batch(
            sources,
            [self._target_tags] * len(sources) if self._target_tags else None,
            beam_size=self._decoding.beam,
            length_penalty=self._decoding.lenpen,
            max_input_length=0,
            max_decoding_length=min(limit, self._longest_output),
        )
        return [" ".join(result.hypotheses[0][len(self._target_tags) :]) for result in results]


def _direction(model: Path, trained: list[str], asked: Languages) -> tuple[str, str]:
    """The one direction of the model that fits the languages asked for."""
    pairs = [(source, target) for source, target in (name.split("-") for name in trained)]
    source, target = asked
    sources, targets = zip(*pairs, strict=True)
    if source and target and source in sources and target in targets:
        return source, target  # A multilingual model may be asked for an unseen pair.
    fitting = [pair for pair in pairs if source in (None, pair[0]) and target in (None, pair[1])]
    if source and target and not fitting:
        raise ConfigError(f"{model} translates {', '.join(trained)}, and not {source}-{target}")
    if len(fitting) != 1:
        raise ConfigError(
            f"{model} translates {', '.join(trained)}; "
            "choose one direction with --source-lang and --target-lang"
        )
    return fitting[0]
