import numpy as np
import pytest
from fairseq.data import Dictionary
from hypothesis import given
from hypothesis import strategies as st

from deepnet_fairseq.training.splitting import Splits, Text

pytestmark = pytest.mark.quick

PIECES = {
    "subword-nmt": ["a@@", "b@@", "a", "b", "ab", "ab@@", "bab", "abab", "aa@@"],
    "sentencepiece": ["▁", "a", "b", "▁a", "▁ab", "ab", "▁abab", "ba"],
}


def dictionary_of(pieces):
    dictionary = Dictionary()
    for piece in pieces:
        dictionary.add_symbol(piece)
    return dictionary


def text_of(sentences, dictionary):
    rows = [dictionary.encode_line(" ".join(own), add_if_not_exist=False) for own in sentences]
    return Text.read(rows, np.array([len(row) for row in rows]))


@pytest.mark.parametrize("kind", PIECES)
@given(data=st.data(), rate=st.floats(0, 1), seed=st.integers(0, 9))
def test_each_sentence_keeps_its_words(kind, data, rate, seed):
    pieces = st.sampled_from([*PIECES[kind], "unknown"])
    sentences = data.draw(st.lists(st.lists(pieces, max_size=6), min_size=1, max_size=5))
    text = text_of(sentences, dictionary := dictionary_of(PIECES[kind]))
    split = Splits(dictionary).apply(text, rate, np.random.default_rng(seed))
    assert len(split) == len(sentences)
    for index in range(len(split)):
        joint = "subword_nmt" if kind == "subword-nmt" else kind
        assert dictionary.string(split[index], joint) == dictionary.string(text[index], joint)
        assert split[index][-1] == dictionary.eos() and len(split[index]) == split.sizes[index]


def test_a_token_is_split_at_the_rate_and_its_halves_again():
    dictionary = dictionary_of(["a@@", "b@@", "c", "ab@@", "bc", "abc"])
    split = Splits(dictionary).apply(
        text_of([["abc"]] * 4000, dictionary), 0.4, np.random.default_rng(0)
    )
    found = [dictionary.string(split[index]) for index in range(len(split))]
    shares = {"abc": 0.6, "a@@ bc": 0.12, "ab@@ c": 0.12, "a@@ b@@ c": 0.16}
    assert {way: found.count(way) / 4000 for way in found} == pytest.approx(shares, abs=0.02)


def test_tags_bytes_and_whole_words_are_never_split():
    marked = ["▁", "__de__", "__d", "e__", "<0x41>", "<0x", "41>", "<unk", ">"]
    for pieces in (marked, ["some", "thing", "something"]):
        assert len(Splits(dictionary_of(pieces)).halves) == 0
