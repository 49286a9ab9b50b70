"""Raw text to raw text, through fairseq's generator."""

import logging
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, tasks, utils
from fairseq.dataclass.configs import GenerationConfig

from ..checkpoints.reading import naming_failures
from ..corpus.binarize import piece_ids
from ..corpus.folder import DataFolder
from ..corpus.workers import progress
from ..errors import ConfigError
from ..models.restoring import require_vocabularies

logger = logging.getLogger(__name__)

# Room for the end-of-sentence token and a language tag.
_RESERVED_POSITIONS = 2


@dataclass(frozen=True)
class Decoding:
    beam: int = 5
    lenpen: float = 1.0
    batch_size: int = 64
    cpu: bool = False
    tokenized: bool = False


class Translator:
    def __init__(
        self,
        checkpoints: Sequence[Path],
        data: DataFolder,
        languages: tuple[str | None, str | None],
        decoding: Decoding,
    ) -> None:
        self._decoding = decoding
        self._on_gpu = torch.cuda.is_available() and not decoding.cpu
        self._models: list[Any] = []
        for path in checkpoints:
            with naming_failures(path):
                state = checkpoint_utils.load_checkpoint_to_cpu(str(path))
            languages = source, target = _direction(state["cfg"].task, data, languages)
            self._task = _setup_task(state["cfg"], data, source, target)
            with naming_failures(path):
                model = _build_model(state, self._task)
            self._models.append(model.cuda() if self._on_gpu else model)
        self._source = data.segmenter(source, decoding.tokenized)
        self._target = data.segmenter(target, decoding.tokenized)
        search = GenerationConfig(
            beam=decoding.beam, lenpen=decoding.lenpen, max_len_a=2.0, max_len_b=10
        )
        self._generator = self._task.build_generator(self._models, search)
        positions = min(model.max_positions()[0] for model in self._models)
        self._longest = max(1, positions - _RESERVED_POSITIONS)

    def translate(self, lines: Iterable[str], window: int) -> Iterator[str]:
        """One translation for each line, in order. Each `window` of lines is sorted by length."""
        numbered = enumerate(lines, 1)
        with progress("translating") as bar:
            bar.disable = window == 1
            while block := list(islice(numbered, window)):
                parts_of_lines = [self._parts(line, number) for number, line in block]
                parts = [part for parts in parts_of_lines for part in parts]
                translated = [""] * len(parts)
                for index, text in self._generate(parts):
                    translated[index] = text
                    bar.update()
                results = iter(translated)
                for parts in parts_of_lines:
                    yield " ".join(filter(None, islice(results, len(parts))))

    def _parts(self, line: str, number: int) -> list[list[int]]:
        """The line's ids, in as many parts as the model's length limit needs: none if empty."""
        ids = piece_ids(self._task.source_dictionary, self._source.encode(line))
        parts = [ids[start : start + self._longest] for start in range(0, len(ids), self._longest)]
        if len(parts) > 1:
            logger.warning(
                f"line {number} has {len(ids)} tokens, over the model's limit of "
                f"{self._longest}, so it is translated in {len(parts)} parts"
            )
        return parts

    def _generate(self, parts: list[list[int]]) -> Iterator[tuple[int, str]]:
        eos = self._task.source_dictionary.eos()
        tokens = [torch.tensor([*part, eos]) for part in parts]
        dataset = self._task.build_dataset_for_inference(tokens, [len(t) for t in tokens])
        for batch in _batches([len(t) for t in tokens], self._decoding.batch_size):
            sample = dataset.collater([dataset[index] for index in batch])
            sample = utils.move_to_cuda(sample) if self._on_gpu else sample
            results = self._task.inference_step(self._generator, self._models, sample)
            for index, hypotheses in zip(sample["id"].tolist(), results, strict=True):
                pieces = self._task.target_dictionary.string(
                    hypotheses[0]["tokens"].cpu(),
                    extra_symbols_to_ignore=self._generator.symbols_to_strip_from_output,
                )
                yield index, self._target.decode(pieces)


def _batches(lengths: list[int], size: int) -> Iterator[list[int]]:
    """Indices by rising length. Past 64 tokens, sentences count as several, to bound memory."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * max(1, lengths[index] / 64) > size:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def _direction(
    task: Any, data: DataFolder, asked: tuple[str | None, str | None]
) -> tuple[str, str]:
    """The one direction of the model that fits the languages asked for."""
    trained = getattr(task, "lang_pairs", None) or list(data.manifest.pairs)
    if getattr(task, "source_lang", None) and not getattr(task, "lang_pairs", None):
        trained = [f"{task.source_lang}-{task.target_lang}"]
    names = trained.split(",") if isinstance(trained, str) else list(trained)
    pairs = [(source, target) for source, target in (name.split("-") for name in names)]
    source, target = asked
    sources, targets = zip(*pairs, strict=True)
    if source and target and source in sources and target in targets:
        return source, target  # A multilingual model may be asked for an unseen pair.
    fitting = [pair for pair in pairs if source in (None, pair[0]) and target in (None, pair[1])]
    if len(fitting) != 1:
        raise ConfigError(
            f"the model translates {', '.join(names)}; "
            "choose one direction with --source-lang and --target-lang"
        )
    return fitting[0]


def _setup_task(cfg: Any, data: DataFolder, source: str, target: str) -> Any:
    settings = {"data": str(data.path), "source_lang": source, "target_lang": target}
    if isinstance(cfg.task, Namespace):
        vars(cfg.task).update(settings)
    else:
        cfg.task.merge_with(settings | {"eval_bleu": False})
    return tasks.setup_task(cfg.task)


def _build_model(state: dict[str, Any], task: Any) -> Any:
    model = task.build_model(state["cfg"].model, from_checkpoint=True)
    require_vocabularies(state["model"], model)
    model.load_state_dict(state["model"])
    model.make_generation_fast_()
    return model
