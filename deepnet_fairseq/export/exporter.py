"""Writing an export, and checking it against the original before it gets its name."""

import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from ..checkpoints.opening import Checkpoint
from ..checkpoints.storage import write_checkpoint
from ..checkpoints.vetting import require_ours
from ..corpus.folder import DataFolder, require_sets_if_known
from ..errors import CheckpointError, ConfigError, MismatchError
from ..files import require_unused, staged
from ..inference.exported_model import (
    CTRANSLATE2_PADDING,
    Directions,
    ExportedModel,
    checksums_of,
    import_ctranslate2,
    require_transformers,
    token_names,
)
from ..inference.sample import Batch, Sample
from ..models import DeepTransformerModel
from ..nn.schemes import PeriLN
from . import folding

# The mean difference in a reference token's log probability, in nats.
_EXACT, _QUANTIZED = 1e-3, 0.1
_CAUSES = {
    _EXACT: "a scheme of your own that a stock Transformer can't compute causes this",
    _QUANTIZED: "export it without --quantization, or with a wider type",
}

# A batch to the log probabilities of its real target tokens, (tokens,).
Scorer = Callable[[Batch], Tensor]


@dataclass(frozen=True)
class Agreement:
    """How far an export is from its original, in nats of a reference token's log probability."""

    sentences: int
    mean: float
    largest: float

    def __str__(self) -> str:
        return (
            f"on {self.sentences} sentences: log probabilities differ by "
            f"{self.mean:.1e} on average, and by {self.largest:.1e} at most"
        )


def _copy_vocabularies(data: DataFolder, folder: Path) -> DataFolder:
    """Make `folder` open as a data folder with no text."""
    copy = DataFolder(folder, data.manifest)
    copy.save_manifest()
    for language in data.manifest.languages:
        for file in (data.model_path(language), data.dictionary_path(language)):
            shutil.copyfile(file, folder / file.name)
    return copy


class Exporter:
    """Converts one checkpoint, and verifies each result on a sample of `split`."""

    def __init__(self, path: Path, data: Path, split: str) -> None:
        self._path, self._data = path, data
        self.saved = Checkpoint(path)
        require_ours(self.saved.weights, path)
        self._task = self.saved.task(data)
        self.model = self.saved.model(self._task)
        if not isinstance(self.model, DeepTransformerModel):
            raise CheckpointError(f"cannot use {path}: only an encoder-decoder can be exported")
        require_sets_if_known(data)
        self._task.load_dataset(split)
        self.sample = Sample(self._task, split, self.model, torch.device("cpu"))

    def to_fairseq(self, out: Path) -> Agreement:
        self._require_foldable()
        if flags := folding.modern_flags(self.model):
            raise CheckpointError(
                f"cannot use {self._path}: stock fairseq has no {flags}; export it with --format "
                "ctranslate2 or huggingface"
            )
        with staged(out, keeps_old=True) as partial, warnings.catch_warnings():
            # fairseq's stock attention gives torch a boolean mask beside an additive one.
            warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")
            write_checkpoint(folding.stock_checkpoint(self.saved.state, self.model), partial)
            stock = Checkpoint(partial).model(self._task)
            return self._verified(self._scorer(stock), _EXACT)

    def to_ctranslate2(self, out: Path, quantization: str | None) -> Agreement:
        self._require_foldable(also_known=PeriLN)
        ctranslate2, data = import_ctranslate2(), DataFolder.open(self._data)
        if TorchVersion(ctranslate2.__version__) < "4.6.3":
            raise ConfigError("this needs CTranslate2 4.6.3; run `pip install -U ctranslate2`")
        require_unused(out)
        directions = self._directions()
        from .ctranslate2 import write

        with staged(out) as partial:
            # Quantisation's own error could hide a wrong conversion, so float32 is checked first.
            for kind in dict.fromkeys([None, quantization]):
                write(self.model, partial, kind)
                scorer = self._ctranslate2_scorer(ctranslate2.Translator(str(partial)))
                agreement = self._verified(scorer, _QUANTIZED if kind else _EXACT)
            _copy_vocabularies(data, partial)
            self._describe(partial, directions, "ctranslate2")
        return agreement

    def to_huggingface(self, out: Path) -> list[str]:
        """Returns what the checks found."""
        data = DataFolder.open(self._data)
        require_unused(out)
        directions = self._directions()
        require_transformers("google.protobuf")
        from .huggingface.checks import Checker
        from .huggingface.writing import Writer

        checker = Checker(self._path, self.model, data, self.sample, directions)
        with staged(out) as partial:
            partial.mkdir()
            writer = Writer(_copy_vocabularies(data, partial), self.model, directions)
            try:
                findings = writer.write(checker, out.resolve().name, self.saved.updates)
            except MismatchError as error:
                raise CheckpointError(
                    f"the export differs from {self._path}, so nothing was written: {error}"
                ) from None
            self._describe(partial, writer.directions, "huggingface")
        return findings

    def _require_foldable(self, also_known: type | None = None) -> None:
        if reason := folding.blocker(self.model, also_known):
            raise CheckpointError(
                f"cannot use {self._path}: it cannot be exported: {reason}; "
                "--format huggingface takes every built-in method"
            )

    def _describe(self, folder: Path, directions: Directions, engine: str) -> None:
        limits = self.model.cfg.max_source_positions, self.model.cfg.max_target_positions
        ExportedModel(directions, *limits, checksums_of(folder, engine), engine).save(folder)

    def _directions(self) -> Directions:
        task = self._task
        if not hasattr(task, "data_manager"):
            return {f"{task.cfg.source_lang}-{task.cfg.target_lang}": ([], [])}
        if task.args.lang_tok_replacing_bos_eos:
            raise ConfigError("only --format fairseq supports --lang-tok-replacing-bos-eos")
        directions = {}
        source_style, target_style = task.args.langtoks["main"]
        for pair in task.lang_pairs:
            source, target = pair.split("-")
            first = task.data_manager.get_encoder_langtok(source, target, source_style)
            second = task.data_manager.get_decoder_langtok(target, target_style)
            directions[pair] = (
                [] if first is None else [task.source_dictionary[first]],
                [] if second is None else [task.target_dictionary[second]],
            )
        return directions

    def _scorer(self, model: Any) -> Scorer:
        @torch.no_grad()
        def score(batch: Batch) -> Tensor:
            assert batch.target is not None
            log_probs = model(**batch.inputs)[0].log_softmax(2).gather(2, batch.target[..., None])
            return log_probs[batch.target.ne(self.sample.pad)].flatten()

        return score

    def _ctranslate2_scorer(self, translator: Any) -> Scorer:
        names = [token_names(stack.dictionary, CTRANSLATE2_PADDING) for stack in self.model.stacks]
        # CTranslate2 adds the end of each sentence itself.
        left_out = self.sample.pad, self.model.decoder.dictionary.eos()

        def score(batch: Batch) -> Tensor:
            sides: list[Any] = [batch.inputs["src_tokens"], batch.target]
            sources, targets = (
                [[own[t] for t in row if t not in left_out] for row in tokens.tolist()]
                for own, tokens in zip(names, sides, strict=True)
            )
            results = translator.score_batch(sources, targets, max_input_length=0)
            return torch.tensor([value for result in results for value in result.log_probs])

        return score

    def _verified(self, exported: Scorer, tolerance: float) -> Agreement:
        original, batches = self._scorer(self.model), self.sample.batches
        gaps = torch.cat([(exported(batch) - original(batch)).abs() for batch in batches])
        if not gaps.mean() <= tolerance:
            raise CheckpointError(
                f"the export differs from {self._path} by {gaps.mean():.3g} nats a token, over "
                f"the limit of {tolerance}, so nothing was written; {_CAUSES[tolerance]}"
            )
        sentences = sum(len(batch.inputs["src_tokens"]) for batch in batches)
        return Agreement(sentences, gaps.mean().item(), gaps.max().item())
