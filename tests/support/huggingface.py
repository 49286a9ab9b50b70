"""Hugging Face exports, made in this process because importing transformers is slow."""

import json
import re
from pathlib import Path

import pytest

from deepnet_fairseq.corpus.binarize import piece_ids
from deepnet_fairseq.corpus.folder import DataFolder
from deepnet_fairseq.export.exporter import Exporter
from deepnet_fairseq.inference.fairseq_engine import FairseqEngine
from deepnet_fairseq.inference.huggingface.engine import TransformersEngine
from deepnet_fairseq.inference.search import Decoding, Sentence

from .corpus import pairs

LAST = "checkpoint_last.pt"
FORMATS = Path(__file__).parents[1] / "formats"
# An untrained model goes on to its limit.
SHORT = "--max-target-positions 16"
LEARNED = "--encoder-learned-pos --decoder-learned-pos --layernorm-embedding"
TEXTS = [source for source, _ in pairs(640)[620:]]


def export(checkpoint, data, out):
    Exporter(checkpoint, data, "valid").to_huggingface(out)
    return out


def sample(name):
    """A checkpoint among the samples of stored formats, and its data."""
    path = FORMATS / f"{name}.pt"
    return path, path.parent / json.loads(path.with_suffix(".json").read_text())["data"]


def classes(folder):
    model, tokenizer = (
        json.loads((folder / f"{prefix}config.json").read_text()) for prefix in ("", "tokenizer_")
    )
    return model["model_type"], tokenizer["tokenizer_class"]


def beams(engine, data, texts):
    segmenter = data.segmenter(engine.languages[0])
    ids = [piece_ids(engine.source_dictionary, segmenter.encode(text)) for text in texts]
    return engine.translate(list(map(Sentence, ids)))


def translations(checkpoint, data, texts, asked=(None, None)):
    data = DataFolder.open(data)
    engine = FairseqEngine([checkpoint], data, asked, Decoding())
    decode = data.segmenter(engine.languages[1]).decode
    return [decode(beam[0].pieces) for beam in beams(engine, data, texts)]


def assert_same_search(checkpoint, data, folder, decoding, asked=(None, None)):
    data, folder = DataFolder.open(data), DataFolder.open(folder)
    wanted = beams(FairseqEngine([checkpoint], data, asked, decoding), data, TEXTS[:6])
    found = beams(TransformersEngine(folder, asked, decoding), folder, TEXTS[:6])
    for ours, theirs in zip(wanted, found, strict=True):
        # When a beam fills up, the two may keep different ones below the best.
        assert (ours[0].pieces, len(ours)) == (theirs[0].pieces, len(theirs))
        assert ours[0][1:] == pytest.approx(theirs[0][1:], abs=1e-3)


def card_code(folder):
    code = re.search("```python(.*?)```", (folder / "README.md").read_text(), re.S)[1]
    return code.replace(repr(folder.name), repr(str(folder)))
