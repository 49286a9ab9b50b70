"""`deepnet distill`: a data folder with a teacher's translations as its training targets."""

import json
import shutil

import pytest
from fairseq.data import Dictionary, data_utils
from support.commands import refusal, run

from deepnet_fairseq import Translator
from deepnet_fairseq.corpus.folder import DataFolder
from deepnet_fairseq.inference import distilling


def sentences(folder, language):
    data = DataFolder.open(folder)
    words, segmenter = (
        Dictionary.load(str(data.dictionary_path(language))),
        data.segmenter(language),
    )
    rows = data_utils.load_indexed_dataset(str(folder / f"train.en-de.{language}"), words)
    return [segmenter.decode(words.string(rows[row])) for row in range(len(rows))]


@pytest.fixture(scope="module")
def teacher(trained):
    """One that still makes mistakes, so that its translations are not the references."""
    return trained / "checkpoint5.pt"


def test_only_the_training_targets_change_and_capped_ones_stay(data, teacher, tmp_path):
    out, flags = tmp_path / "student", "--beam 1 --max-len-b 5"
    result = run("deepnet distill", teacher, "--data", data, "--out", out, flags)
    sources, references, found = sentences(data, "en"), sentences(data, "de"), sentences(out, "de")
    free = Translator(teacher, data, beam=1, max_len_b=30).translate(sources)
    is_long = [len(DataFolder.open(data).segmenter("de").encode(t).split()) >= 5 for t in free]
    assert found == [r if cut else t for r, t, cut in zip(references, free, is_long, strict=True)]
    assert 0 < sum(is_long) < len(sources) and found != references
    assert f"{sum(is_long)} of {len(sources)} pairs keep their own target" in result.stderr
    assert "will learn little" in result.stderr
    changed = {
        path.name
        for path in data.rglob("*.*")
        if path.read_bytes() != (out / path.relative_to(data)).read_bytes()
    }
    assert changed == {"train.en-de.de.bin", "train.en-de.de.idx", "deepnet.json"}
    sizes = json.loads((out / "deepnet.json").read_text())["pairs"]["en-de"]["splits"]["train"]
    assert sizes["tokens"][1] == (out / "train.en-de.de.bin").stat().st_size // 2
    assert list(tmp_path.iterdir()) == [out]
    assert "already exists" in refusal("deepnet distill", teacher, "--data", data, "--out", out)


def test_only_the_same_job_resumes_from_what_a_killed_one_translated(
    data, teacher, tmp_path, monkeypatch
):
    monkeypatch.setattr(distilling, "WINDOW_LINES", 200)
    folder, windows = DataFolder.open(data), []

    def distill(name, lives=9, **options):
        pipeline = Translator(teacher, data, beam=1, max_len_b=20, **options)._pipeline
        search = pipeline.search

        def mortal(*arguments):
            if len(windows) == lives:
                raise KeyboardInterrupt
            windows.append(name)
            return search(*arguments)

        windows.clear()
        pipeline.search = mortal
        distilling.distill(pipeline, folder, tmp_path / name)
        return len(windows)

    whole = distill("whole")
    for name in ("same", "other"):
        with pytest.raises(KeyboardInterrupt):
            distill(name, lives=2)
        assert not (tmp_path / name).exists()
    assert distill("same") == whole - 2 > 0 and distill("other", min_len=3) == whole
    assert sentences(tmp_path / "same", "de") == sentences(tmp_path / "whole", "de")


def test_an_export_teaches_only_data_of_its_own_vocabulary_and_pair(data, trained, tmp_path):
    served, other = tmp_path / "served", shutil.copytree(data, tmp_path / "other")
    model = trained / "checkpoint_last.pt"
    run("deepnet export", model, "--data", data, "--format ctranslate2 --out", served)
    command = "deepnet distill", served, "--beam 1 --out", tmp_path / "out", "--data"
    lines = (other / "dict.de.txt").read_text().splitlines(keepends=True)
    (other / "dict.de.txt").write_text("".join(lines[::-1]))
    assert "is not the teacher's dictionary" in refusal(*command, other)
    manifest = other / "deepnet.json"
    manifest.write_text(manifest.read_text().replace("en-de", "en-fr"))
    assert "translates en-de, and" in refusal(*command, other)
    assert "warning" not in run(*command, data, "--keep-references").stderr
    found, references = sentences(tmp_path / "out", "de"), sentences(data, "de")
    assert found[len(references) :] == references
    assert sentences(tmp_path / "out", "en") == sentences(data, "en") * 2
    assert sum(ours == theirs for ours, theirs in zip(found, references, strict=False)) > 300


def test_the_output_may_not_lie_in_what_is_copied_into_it(data, trained, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    line = refusal("deepnet distill", trained, "--data", copy, "--out", copy / "raw/x")
    assert "may not lie in" in line and not list(copy.glob("raw/*x*"))
