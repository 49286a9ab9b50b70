"""The engines of `deepnet translate`, on untrained weights and translations of one length."""

from pathlib import Path

import torch

from deepnet_fairseq.corpus.folder import DataFolder
from deepnet_fairseq.export.exporter import Exporter
from deepnet_fairseq.inference.ctranslate2_engine import CTranslate2Engine
from deepnet_fairseq.inference.fairseq_engine import FairseqEngine
from deepnet_fairseq.inference.search import Decoding, Engine, Sentence

from .workloads import Setting, Training

Batches = list[list[Sentence]]
# The decoder's steps for each batch, of which fairseq's last gives the end of sentence.
STEPS = 21


def untrained(setting: Setting, flags: str, checkpoint: Path) -> Batches:
    """Save a model of these flags. Returns the validation set in batches of 64, shortest first."""
    training = Training(setting, f"{flags} --no-save-optimizer-state", 1)
    training.trainer.save_checkpoint(str(checkpoint), {"train_iterator": {"epoch": 1}})
    training.task.load_dataset("valid")
    sources = sorted(
        (pair["source"][:-1].tolist() for pair in training.task.dataset("valid")), key=len
    )
    return [list(map(Sentence, sources[i : i + 64])) for i in range(0, len(sources), 64)]


def exported(setting: Setting, checkpoint: Path) -> Path:
    """In float32. CTranslate2 rounds it to any other precision as it loads."""
    threads = torch.get_num_threads()
    Exporter(checkpoint, setting.data, "valid").to_ctranslate2(checkpoint.with_suffix(""), None)
    # The export's check has let CTranslate2 choose this process's number.
    torch.set_num_threads(threads)
    return checkpoint.with_suffix("")


class Translating:
    """Beam 4. `model` is a checkpoint or an export, and `precision` may be fairseq's fp16 too."""

    def __init__(self, setting: Setting, model: Path, precision: str, batches: Batches) -> None:
        length, is_half = STEPS if model.is_dir() else STEPS - 1, precision == "fp16"
        search = Decoding(
            beam=4,
            cpu=setting.device == "cpu",
            precision=None if is_half else precision,
            max_len_b=length,
            fairseq_options={"min_len": length} | ({"fp16": True} if is_half else {}),
        )
        self._batches = batches
        self._engine: Engine = (
            CTranslate2Engine(DataFolder.open(model), (None, None), search)
            if model.is_dir()
            else FairseqEngine([model], DataFolder.open(setting.data), (None, None), search)
        )

    def __call__(self, _: int) -> int:
        """Returns the number of sentences."""
        return sum(len(self._engine.translate(batch)) for batch in self._batches)
