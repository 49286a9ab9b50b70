"""The tokenisers of Hugging Face exports."""

import json
import random
import re

import pytest
import sentencepiece
from fairseq.data import Dictionary
from support.commands import run, train
from support.corpus import pairs, write_pair
from support.huggingface import (
    LAST,
    SHORT,
    assert_same_search,
    card_code,
    classes,
    export,
    translations,
)
from support.own_data import SENTENCES, learn_sentencepiece, moses, preprocess

from deepnet_fairseq.corpus.binarize import piece_ids
from deepnet_fairseq.corpus.folder import DataFolder, Manifest
from deepnet_fairseq.inference.search import Decoding


def test_adopted_data_that_was_tokenised_before_sentencepiece_brings_our_tokeniser(tmp_path):
    split = moses()
    pieces = learn_sentencepiece(tmp_path / "spm", list(map(split, SENTENCES)))
    data = preprocess(tmp_path, lambda sentence: pieces(split(sentence)))
    run("deepnet adopt", data, "--subword-model", tmp_path / "spm")
    train(data, tmp_path, "--max-target-positions 64 --encoder-layerdrop 0.5")
    assert classes(export(tmp_path / LAST, data, tmp_path / "out")) == ("fsmt", "DeepnetTokenizer")


@pytest.mark.parametrize(
    ("prepared", "tokenizer"),
    [("", "MarianTokenizer"), ("--subword subword-nmt", "DeepnetTokenizer")],
)
def test_a_multilingual_model_keeps_its_tags(prepared, tokenizer, tmp_path):
    for pair in (("en", "de"), ("en", "zh")):
        write_pair(tmp_path / "-".join(pair), pairs(300, pair), pair)
    # No subword model joins these letters to the languages' codes, which become pieces.
    with (tmp_path / "en-de.en").open("a") as source, (tmp_path / "en-de.de").open("a") as target:
        source.write("бde гde дde жzh лzh пzh\n")
        target.write("фde цde чde шzh щzh яzh\n")
    data, flags = tmp_path / "data", "--lang-pairs en-de en-zh --hold-out-valid 3 --lowercase"
    run("deepnet prepare", flags, prepared, "--train", tmp_path / "{pair}", "--out", data)
    train(
        *(data, tmp_path, "--task translation_multi_simple_epoch --lang-pairs en-de,en-zh", SHORT),
        "--encoder-langtok tgt --decoder-langtok --lr 1e-2 --max-update 100 --save-interval 9",
    )
    folder = export(tmp_path / LAST, data, tmp_path / "out")
    assert classes(folder) == ("fsmt", tokenizer)
    vocabulary = json.loads((folder / "vocab.json").read_text())
    assert {"de", "zh", ">>de<<", ">>zh<<"} <= vocabulary.keys()
    for target in ("de", "zh"):
        code = re.sub(r"\bde\b", target, card_code(folder)).replace("Your text.", "Two six.")
        exec(code.replace("print(", "found = ("), names := {})
        assert names["found"] == translations(tmp_path / LAST, data, ["Two six."], ("en", target))
        assert_same_search(tmp_path / LAST, data, folder, Decoding(), ("en", target))


@pytest.mark.parametrize(
    ("options", "lowercase"),
    [
        ({"model_type": "bpe", "normalization_rule_name": "identity"}, True),
        ({"model_type": "unigram", "normalization_rule_name": "nmt_nfkc"}, False),
        ({"normalization_rule_name": "identity", "byte_fallback": True}, False),
    ],
)
def test_the_stock_tokeniser_gives_our_ids_for_any_text(options, lowercase, tmp_path):
    from transformers import AutoTokenizer

    from deepnet_fairseq.export.huggingface.tokenizing import TokenizerWriter

    parts = [
        *"abcsAB .,'éÉßİ…ﬁ１中한\u00a0\u3000\t\x07\ufeff",
        "e\u0301",
        "ê\u0301",
        "\u1112\u1161",
    ]
    rng = random.Random(0)
    texts = ["".join(rng.choices([*parts, "</s>"], k=rng.randrange(12))) for _ in range(600)]
    folder = DataFolder(tmp_path, Manifest("sentencepiece", False, lowercase, ["en", "de"]))
    dictionaries = []
    for language, own in (("en", texts[:60]), ("de", texts[60:120])):
        with folder.model_path(language).open("wb") as file:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(own),
                model_writer=file,
                vocab_size=400,
                hard_vocab_limit=False,
                minloglevel=2,
                **options,
            )
        dictionaries.append(Dictionary())
        for text in own[:30]:
            dictionaries[-1].encode_line(folder.segmenter(language).encode(text))
    writer = TokenizerWriter(folder, dictionaries, {"en-de": ([], [])}, 64)
    assert writer.fits_stock
    writer.write_stock()
    found = AutoTokenizer.from_pretrained(tmp_path)(texts, text_target=texts)
    for key, language, symbols in zip(
        ("input_ids", "labels"), ("en", "de"), dictionaries, strict=True
    ):
        encode = folder.segmenter(language).encode
        assert found[key] == [[*piece_ids(symbols, encode(text)), symbols.eos()] for text in texts]


def test_our_tokeniser_is_shipped_if_the_stock_one_differs(data, trained, tmp_path, monkeypatch):
    from deepnet_fairseq.export.huggingface import tokenizing

    monkeypatch.setattr(tokenizing, "_with_our_normalization", lambda model, _: model)
    folder = export(trained / LAST, data, tmp_path / "out")
    assert classes(folder) == ("fsmt", "DeepnetTokenizer") and not list(folder.glob("*.spm"))
