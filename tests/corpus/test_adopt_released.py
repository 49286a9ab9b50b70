"""Folders as published models come: with whole words, or with nothing but dictionaries."""

import shutil

import pytest
from support.commands import generate, refusal, run, tagged, train
from support.corpus import lines, pairs
from support.huggingface import assert_same_search, card_code, export
from support.own_data import (
    ROWS,
    SENTENCES,
    contents,
    learn_codes,
    learn_sentencepiece,
    moses,
    preprocess,
)

from deepnet_fairseq import Translator
from deepnet_fairseq.corpus.folder import DataFolder
from deepnet_fairseq.inference.search import Decoding

LAST = "checkpoint_last.pt"


def only_dictionaries(data):
    (folder := data.with_name("released")).mkdir()
    for file in data.glob("dict.*"):
        shutil.copy(file, folder)
    return folder


def test_a_stock_model_of_whole_words_translates_imports_and_exports(tmp_path):
    rows = pairs(620)
    data = preprocess(tmp_path, moses(), sets={"train": rows[:600], "valid": rows[600:]})
    flags = """--arch transformer --encoder-embed-dim 32 --decoder-embed-dim 32 --dropout 0
        --decoder-ffn-embed-dim 24 --encoder-normalize-before --decoder-normalize-before
        --lr 1e-2 --max-update 120 --save-interval 99 --validate-interval 99"""
    train(data, tmp_path, flags)
    released = only_dictionaries(data)
    assert "deepnet adopt" in refusal("deepnet translate", tmp_path / LAST, "--data", released)
    assert "en: tokenised with Moses, lower-cased, whole_words" in run("deepnet adopt", data).stdout
    run("deepnet adopt", released)
    run(
        "deepnet import", tmp_path / LAST, "--data released -s en -t de --out ours.pt", cwd=tmp_path
    )
    sources = [source for source, _ in rows[600:]]
    wanted = tagged(generate(data, tmp_path / "ours.pt", "--gen-subset valid"), "H")
    wanted = [text.replace(" ", "") for text in wanted]
    assert len(set(wanted)) > 10
    for model, folder in ((LAST, data), (LAST, released), ("ours.pt", released)):
        found = Translator(tmp_path / model, folder, source_lang="en", max_len_b=12).translate(
            sources
        )
        assert [text.replace(" ", "") for text in found] == wanted and " ." not in lines(found)
    with pytest.raises(ValueError, match="en-de; choose one direction"):
        Translator(tmp_path / LAST, released)
    for command in (
        "distill ours.pt --data released --out out",
        "export ours.pt --data released --format fairseq --out out",
        "run multi30k PREPARED_DATA=released",
    ):
        assert "has only dictionaries" in refusal("deepnet", command, cwd=tmp_path)
    served = export(tmp_path / "ours.pt", data, tmp_path / "served")
    assert_same_search(tmp_path / "ours.pt", data, served, Decoding(beam=1))
    assert '" sacremoses\n' in (served / "README.md").read_text() and card_code(served)


@pytest.mark.parametrize("kind", ["codes", "lower-cased codes", "raw pieces", "tokenised pieces"])
def test_dictionaries_alone_tell_what_the_text_would(kind, tmp_path):
    words, model, other = moses(aggressive_dash_splits=True), tmp_path / "model", tmp_path / "other"
    split = (lambda text: words(text).lower()) if "lower" in kind else words
    backwards = [sentence[::-1] for sentence in SENTENCES]
    if "codes" in kind:
        segment = learn_codes(model, split)
        learn_codes(other, split, backwards)
    else:
        split = split if "tokenised" in kind else str
        pieces = learn_sentencepiece(model, map(split, SENTENCES), model_type="bpe", vocab_size=90)
        learn_sentencepiece(other, backwards)

        def segment(text):
            return pieces(split(text))

    data = preprocess(tmp_path, segment)
    released = only_dictionaries(data)
    before = contents(tmp_path)
    for folder in (data, released):
        assert "not whole words" in refusal("deepnet adopt", folder)
    assert "not pieces of the" in refusal("deepnet adopt", released, "--subword-model", other)
    assert contents(tmp_path) == before
    assert run("deepnet adopt", released, "--subword-model", model).stderr == ""
    encode = DataFolder.open(released).segmenter("de").encode
    assert [encode(text) for _, text in ROWS] == [segment(text) for _, text in ROWS]
    run("deepnet prepare -s en -t de --reuse released --valid valid --out more", cwd=tmp_path)
    assert contents(tmp_path / "more")["valid.en-de.de.bin"] == before["bin/valid.en-de.de.bin"]


def test_a_dictionary_without_a_language_needs_one(tmp_path):
    (tmp_path / "dict.txt").write_text("one 2\n. 1\n")
    assert "give it with --source-lang" in refusal("deepnet adopt", tmp_path)
    run("deepnet adopt", tmp_path, "-s en")
    assert DataFolder.open(tmp_path).segmenter("en").encode("One.") == "one ."
