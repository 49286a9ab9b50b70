"""Training and decoding, set up from command-line flags as fairseq's commands set them up."""

import logging
import warnings
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch
from fairseq import options, tasks, utils
from fairseq.dataclass.configs import GenerationConfig
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

from . import peers  # noqa: F401 (registers them)

# Importing fairseq turns on INFO logging, also in spawned processes.
logging.disable(logging.INFO)
warnings.filterwarnings("ignore", module="torch|fairseq")

_TRAINING = """--share-all-embeddings --dropout 0.1 --optimizer adam --adam-betas (0.9,0.98)
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --clip-norm 1 --lr 5e-4
    --lr-scheduler inverse_sqrt --warmup-updates 4000 --warmup-init-lr 1e-7 --num-workers 0"""


@dataclass(frozen=True)
class Setting:
    """What all workloads of a benchmark share."""

    data: Path
    device: str
    max_tokens: int


def shape(encoder: int, decoder: int, width: int) -> str:
    """The flags for a model with these depths and this width."""
    ffn, heads = (2 * width, width // 32) if width <= 128 else (4 * width, width // 64)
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


class Training(Workload):
    """fairseq's own Trainer, on its first `steps` batches. On a CPU, all flags give the same."""

    def __init__(self, setting: Setting, flags: str, steps: int) -> None:
        super().__init__(setting, flags)
        criterion = self.task.build_criterion(self.cfg.criterion)
        self.trainer = Trainer(self.cfg, self.task, self.model, criterion)
        self.samples = list(islice(self.trainer.get_train_iterator(1).next_epoch_itr(), steps))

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
    """What `fairseq-generate` times: beam 4 on 64 validation sentences, at a fixed length."""

    def __init__(self, setting: Setting, flags: str) -> None:
        super().__init__(setting, flags)
        self.task.load_dataset("valid")
        epochs = self.task.get_batch_iterator(self.task.dataset("valid"), max_sentences=64)
        samples = list(epochs.next_epoch_itr(shuffle=False))
        self.sample = samples[len(samples) // 2]
        if self.device == "cuda":
            self.sample = utils.move_to_cuda(self.sample)
            # Each one's fastest: stock in float16, and ours as under `translate --precision`.
            getattr(self.model, "lower_matrices", self.model.to)(torch.float16)
        self.model.to(self.device).prepare_for_inference_(self.cfg)
        search = GenerationConfig(beam=4, min_len=20, max_len_b=20)
        self.generator = self.task.build_generator([self.model], search)

    def __call__(self, _: int) -> int:
        """Returns the number of sentences."""
        return len(self.task.inference_step(self.generator, [self.model], self.sample))
