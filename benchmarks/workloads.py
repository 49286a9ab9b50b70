"""Training and decoding, set up from command-line flags as fairseq's commands set them up."""

import logging
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from fairseq import options, tasks, utils
from fairseq.dataclass.configs import GenerationConfig
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

from deepnet_fairseq.corpus.folder import DataFolder
from deepnet_fairseq.export.exporter import Exporter
from deepnet_fairseq.inference import engines
from deepnet_fairseq.inference.search import Sentence

from . import peers  # noqa: F401 (registers them)

# Importing fairseq turns on INFO logging, also in spawned processes.
logging.disable(logging.INFO)
warnings.filterwarnings("ignore", module="torch|fairseq")

_TRAINING = """--share-all-embeddings --dropout 0.1 --optimizer adam --adam-betas (0.9,0.98)
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --clip-norm 1 --lr 5e-4
    --lr-scheduler inverse_sqrt --warmup-updates 4000 --warmup-init-lr 1e-7 --num-workers 0"""
_SEARCH: dict[str, Any] = {"beam": 4, "lenpen": 0.6, "max_len_a": 2, "max_len_b": 10}


@dataclass(frozen=True)
class Setting:
    """What all workloads of a benchmark share."""

    data: Path
    device: str
    max_tokens: int


def shape(encoder: int, decoder: int, width: int) -> str:
    """The flags for a model with these depths and this width."""
    ffn, heads = (128, 2) if width == 64 else (4 * width, width // 64)
    return (
        f"--encoder-layers {encoder} --decoder-layers {decoder} --encoder-embed-dim {width} "
        f"--encoder-ffn-embed-dim {ffn} --encoder-attention-heads {heads} "
        f"--decoder-attention-heads {heads}"
    )


class Workload:
    """A task and a freshly seeded model, built from `fairseq-train` flags."""

    def __init__(self, setting: Setting, flags: str) -> None:
        flags += f" --max-tokens {setting.max_tokens} {'--cpu' if setting.device == 'cpu' else ''}"
        argv = [str(setting.data), *f"{_TRAINING} {flags} --distributed-world-size 1".split()]
        args = options.parse_args_and_arch(options.get_training_parser(), argv)
        self.cfg = convert_namespace_to_omegaconf(args)
        self.device = setting.device
        self.task = tasks.setup_task(self.cfg.task)
        torch.manual_seed(1)
        self.model = self.task.build_model(self.cfg.model)

    def batches(self, split: str, count: int | None, shuffle: bool, **limit: int) -> list[Any]:
        """The same batches for every workload."""
        self.task.load_dataset(split)
        epochs = self.task.get_batch_iterator(self.task.dataset(split), seed=1, **limit)
        return list(islice(epochs.next_epoch_itr(shuffle=shuffle), count))


class Training(Workload):
    """fairseq's own Trainer, on `steps` batches that are loaded beforehand."""

    def __init__(self, setting: Setting, flags: str, steps: int) -> None:
        super().__init__(setting, flags)
        criterion = self.task.build_criterion(self.cfg.criterion)
        self.trainer = Trainer(self.cfg, self.task, self.model, criterion)
        self.samples = self.batches("train", steps, True, max_tokens=setting.max_tokens)
        self.trainer.reset_dummy_batch(self.samples[0])

    def __call__(self, step: int) -> int:
        """One whole update. Returns its target tokens."""
        if self.trainer.train_step([self.samples[step]], raise_oom=True) is None:
            raise RuntimeError("fairseq skipped an update that overflowed, so it can't be timed")
        return self.samples[step]["ntokens"]

    def matrix_flops(self, step: int) -> int:
        """Of the projections alone, forward and backward. Padding doesn't count."""
        sizes, sample = self.cfg.model, self.samples[step]
        source, target = int(sample["net_input"]["src_lengths"].sum()), sample["ntokens"]
        square = sizes.encoder_embed_dim**2
        ffn = 2 * sizes.encoder_embed_dim * sizes.encoder_ffn_embed_dim
        products = sizes.encoder_layers * source * (4 * square + ffn)
        products += sizes.decoder_layers * (target * (6 * square + ffn) + source * 2 * square)
        products += target * sizes.encoder_embed_dim * len(self.task.target_dictionary)
        return 6 * products


class Decoding(Workload):
    """What `fairseq-generate` times: beam 4 on batches of 64 validation sentences.

    With trained `weights` a round is every fourth batch. Without, it is one at a fixed length.
    """

    def __init__(self, setting: Setting, flags: str, weights: dict[str, Any] | None = None) -> None:
        super().__init__(setting, flags)
        search = GenerationConfig(**_SEARCH)
        self.samples = self.batches("valid", None, False, max_sentences=64)
        if weights is None:
            search = GenerationConfig(beam=4, min_len=20, max_len_b=20)
            self.samples = [self.samples[len(self.samples) // 2]]
        else:
            self.samples = self.samples[1::4] or self.samples
            # A stock model has extra keys, for its fast path, and lacks our version_stamp.
            own = self.model.state_dict()
            self.model.load_state_dict(own | {key: weights[key] for key in own.keys() & weights})
        if self.device == "cuda":
            # Each one's fastest: stock in float16, and ours as under `translate --precision`.
            getattr(self.model, "lower_matrices", self.model.to)(torch.float16)
        self.model.to(self.device).prepare_for_inference_(self.cfg)
        self.generator = self.task.build_generator([self.model], search)
        self.translations: list[list[int]] = []

    def __call__(self, _: int) -> int:
        """Returns the number of sentences."""
        self.translations = []
        for sample in self.samples:
            sample = sample if self.device == "cpu" else utils.move_to_cuda(sample)
            results = self.task.inference_step(self.generator, [self.model], sample)
            self.translations += [hypotheses[0]["tokens"].tolist() for hypotheses in results]
        return len(self.translations)


class ExportedDecoding:
    """The batches of `like`, through an export of `checkpoint` to CTranslate2.

    It runs in a process of its own. In ours, its threads would halve the speed of torch's.
    """

    def __init__(
        self, setting: Setting, checkpoint: Path, precision: str | None, like: Decoding
    ) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._opening = setting, checkpoint, precision
        self._dictionary = like.task.target_dictionary
        pad = like.task.source_dictionary.pad()
        self._batches = [
            [row[row.ne(pad)][:-1].tolist() for row in sample["net_input"]["src_tokens"]]
            for sample in like.samples
        ]
        self._texts: list[str] = []

    def __call__(self, _: int) -> int:
        self._texts = self._process.submit(_translate, self._opening, self._batches).result()
        return len(self._texts)

    @property
    def translations(self) -> list[list[int]]:
        encode = self._dictionary.encode_line
        return [encode(text, add_if_not_exist=False).tolist() for text in self._texts]


def _translate(opening: tuple[Any, ...], batches: list[list[list[int]]]) -> list[str]:
    beams = (_exported(*opening).translate(list(map(Sentence, batch))) for batch in batches)
    return [hypotheses[0].pieces for batch in beams for hypotheses in batch]


@cache
def _exported(setting: Setting, checkpoint: Path, precision: str | None) -> engines.Engine:
    on_cpu = setting.device == "cpu"
    precision = precision or ("float32" if on_cpu else "float16")
    search = engines.Decoding(**_SEARCH, cpu=on_cpu, precision=precision)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "exported")
        # CTranslate2 quantises as it loads. On some CPUs our export would refuse int8 as inexact.
        Exporter(checkpoint, setting.data, "valid").to_ctranslate2(folder, None)
        return engines.CTranslate2Engine(DataFolder.open(folder), (None, None), search)
