"""Data folders of formats 2 and 3, and the format 1 that the others keep."""

import json
import shutil
from pathlib import Path

import pytest
from support.commands import run
from support.own_data import contents

from deepnet_fairseq.corpus.folder import DataFolder

HERE = Path(__file__).parent
ADOPTED = HERE / "v2/adopted"


@pytest.mark.quick
@pytest.mark.parametrize("name", ["v1/sentencepiece", "v1/subword-nmt", "v2/adopted", "v3/words"])
def test_a_manifest_is_saved_as_it_was_read(name, tmp_path):
    manifest = DataFolder.open(HERE / name).manifest
    DataFolder(tmp_path, manifest).save_manifest()
    saved = (HERE / name / "deepnet.json").read_bytes()
    assert (tmp_path / "deepnet.json").read_bytes() == saved
    # A comparison's settings hold these.
    assert {*manifest.stored(), "format"} == set(json.loads(saved))


@pytest.mark.parametrize("name", ["adopted", "monolingual"])
def test_a_sample_segments_text_as_it_did(name, tmp_path):
    sample, source = HERE / "v2" / name, ADOPTED / "raw/valid.en-de.src"
    run("deepnet prepare --only-source -s en --reuse", sample, "--valid", source, "--out", tmp_path)
    assert (tmp_path / "valid.bin").read_bytes() == (ADOPTED / "valid.en-de.en.bin").read_bytes()


def test_an_adopted_sample_can_be_adopted_again(tmp_path):
    data = shutil.copytree(ADOPTED, tmp_path / "data")
    run("deepnet adopt", data, "--subword-model", data / "bpecodes")
    assert contents(data) == contents(ADOPTED)


@pytest.mark.quick
def test_a_sample_of_whole_words_splits_text_as_it_did():
    assert (
        DataFolder.open(HERE / "v3/words").segmenter("de").encode("Zwei, sechs.")
        == "zwei , sechs ."
    )
