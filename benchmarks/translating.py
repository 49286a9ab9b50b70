"""The engines of `deepnet translate`, on untrained weights and translations of one length."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from deepnet_fairseq.corpus.folder import DataFolder
from deepnet_fairseq.export.exporter import Exporter
from deepnet_fairseq.inference.engines import CTranslate2Engine, FairseqEngine
from deepnet_fairseq.inference.search import Decoding, Engine, Sentence

from .workloads import Setting, Training

Batches = list[list[list[int]]]
# The decoder's steps for each batch, of which fairseq's last gives the end of sentence.
STEPS = 21


def untrained(setting: Setting, flags: str, checkpoint: Path) -> Path:
    """Save a model that is built from these flags."""
    trainer = Training(setting, f"{flags} --no-save-optimizer-state", 1).trainer
    trainer.save_checkpoint(str(checkpoint), {"train_iterator": {"epoch": 1}})
    return checkpoint


def exported(setting: Setting, checkpoint: Path) -> Path:
    """In float32. CTranslate2 rounds it to any other precision as it loads."""
    Exporter(checkpoint, setting.data, "valid").to_ctranslate2(checkpoint.with_suffix(""), None)
    return checkpoint.with_suffix("")


@dataclass(frozen=True)
class Opening:
    """`model` is a checkpoint, or an export to CTranslate2."""

    setting: Setting
    model: Path
    precision: str | None


class Translating:
    """Beam 4, in a process of its own. In one process, two engines' threads would slow each other."""

    def __init__(self, opening: Opening) -> None:
        self._opening, context = opening, multiprocessing.get_context("spawn")
        threads = torch.get_num_threads()
        self._process = ProcessPoolExecutor(1, context, torch.set_num_threads, (threads,))

    def __call__(self, batches: Batches, _: int) -> int:
        """Returns the number of sentences."""
        return self._process.submit(_translate, self._opening, batches).result()

    def close(self) -> None:
        self._process.shutdown()


def _translate(opening: Opening, batches: Batches) -> int:
    return sum(len(_engine(opening).translate(list(map(Sentence, batch)))) for batch in batches)


@cache
def _engine(opening: Opening) -> Engine:
    is_export = opening.model.is_dir()
    length = STEPS if is_export else STEPS - 1
    search = Decoding(
        beam=4,
        cpu=opening.setting.device == "cpu",
        precision=opening.precision,
        max_len_b=length,
        fairseq_options={"min_len": length},
    )
    if is_export:
        return CTranslate2Engine(DataFolder.open(opening.model), (None, None), search)
    data = DataFolder.open(opening.setting.data)
    return FairseqEngine([opening.model], data, (None, None), search)
