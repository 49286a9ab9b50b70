"""A user's own subword models and dictionaries, in `deepnet prepare` and in their readers."""

import io
import json

import pytest
from hypothesis import given, strategies
from subword_nmt.apply_bpe import BPE
from support.commands import refusal, run
from support.own_data import ROWS, contents, learn_codes, learn_sentencepiece, moses, preprocess

from deepnet_fairseq.corpus.given import read_model
from deepnet_fairseq.corpus.subwords import SentencePiece, SubwordNmt
from deepnet_fairseq.corpus.text import normalize
from deepnet_fairseq.errors import DataError

PREPARE = "deepnet prepare -s en -t de"
DICTIONARIES = "--dictionary en=bin/dict.en.txt de=bin/dict.de.txt"


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    preprocess(folder, learn_codes(folder / "codes", moses(aggressive_dash_splits=True), merges=90))
    learn_sentencepiece(folder / "model", vocab_size=90)
    learn_sentencepiece(folder / "other", model_type="bpe")
    (folder / "model.vocab").write_text("<unk>\t0\n<s>\t0\n")
    (folder / "twice").write_text("a 2\n<unk> 1\n")
    (folder / "foreign").write_text("я 2\n")
    return folder


def test_own_codes_and_dictionaries_give_fairseqs_own_files(own, tmp_path):
    saved = (own / "bin/dict.de.txt").read_text().replace("\n", "\r\n") + "\r\n"
    (tmp_path / "de").write_bytes(saved.encode("utf-8-sig"))
    flags = f"--subword-model codes --dictionary en=bin/dict.en.txt de={tmp_path}/de"
    run(PREPARE, flags, "--train train --valid valid --out", tmp_path / "out", cwd=own)
    ours, theirs = contents(tmp_path / "out"), contents(own / "bin")
    shared = ours.keys() & theirs.keys()
    assert len(shared) == 10 and all(ours[name] == theirs[name] for name in shared)
    assert ours["bpecodes"] == (own / "codes").read_bytes()


@pytest.mark.parametrize(
    ("flags", "models", "is_joined"),
    [
        ("model", {"bpe": "model"}, True),
        ("model --separate-vocabularies", {"bpe": "model"}, False),
        ("en=model de=other", {"en": "model", "de": "other"}, False),
    ],
)
def test_a_dictionary_is_learned_for_own_models(flags, models, is_joined, own, tmp_path):
    run(PREPARE, "--train train --subword-model", flags, "--out", tmp_path / "out", cwd=own)
    out = contents(tmp_path / "out")
    for name, file in models.items():
        assert out[f"sentencepiece.{name}.model"] == (own / file).read_bytes()
    assert (out["dict.en.txt"] == out["dict.de.txt"]) == is_joined
    assert json.loads(out["deepnet.json"])["format"] == 1


def test_a_dictionary_needs_no_training_text_and_warns_of_what_it_lacks(own, tmp_path):
    entries = (own / "bin/dict.en.txt").read_text() + (own / "bin/dict.de.txt").read_text()
    pieces = dict.fromkeys(line.split()[0] for line in entries.splitlines())
    (tmp_path / "joint").write_text("".join(f"{piece} 1\n" for piece in pieces if piece != "."))
    flags = "--test test --subword-model codes --dictionary", tmp_path / "joint"
    assert "of the de text's" in run(PREPARE, *flags, "--out", tmp_path / "out", cwd=own).stderr
    assert contents(tmp_path / "out")["dict.de.txt"] == (tmp_path / "joint").read_bytes()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("model --vocab-size 50", "--vocab-size contradicts --subword-model"),
        ("model --subword sentencepiece", "--subword contradicts --subword-model"),
        ("model --reuse bin", "--subword-model contradicts --reuse"),
        (f"codes {DICTIONARIES} --thresholdsrc 2", "--thresholdsrc contradicts --dictionary"),
        ("model other", "or LANG=FILE once for each"),
        ("codes --dictionary fr=twice", "or else en=FILE de=FILE"),
        ("model.vocab", "neither a SentencePiece model nor BPE codes: line 1"),
        ("model --dictionary model.vocab", "model.vocab, line 1"),
        ("model --dictionary twice", "line 2: '<unk>' has an id already"),
        ("model --dictionary foreign", "--dictionary lacks 100% of the en text's pieces"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(flags, cause, own):
    assert cause in refusal(PREPARE, "--train train --out out --subword-model", flags, cwd=own)
    assert not (own / "out").exists()


@pytest.mark.quick
@pytest.mark.parametrize(
    "save",
    [
        lambda merges: "\ufeff#version: 0.2\r\n" + "\r\n".join(merges) + "\r\n\r\n",
        lambda merges: "".join(f"{merge} {99 - n}\n" for n, merge in enumerate(merges)),
    ],
    ids=["windows", "fastBPE"],
)
def test_codes_in_other_forms_are_the_same_rules(save, tmp_path):
    segment = learn_codes(codes := tmp_path / "codes", str)
    (saved := tmp_path / "saved").write_bytes(save(codes.read_text().splitlines()[1:]).encode())
    assert read_model(saved) == ("subword-nmt", codes.read_bytes())
    assert SubwordNmt.rules(saved) == codes.read_text().splitlines()
    assert SubwordNmt(saved).encode(ROWS[0][1]) == segment(ROWS[0][1])


@pytest.mark.quick
def test_codes_without_a_header_are_of_the_first_version(tmp_path):
    (codes := tmp_path / "codes").write_text(text := "e </w>\nn e</w>\no ne</w>\n")
    assert read_model(codes) == ("subword-nmt", text.encode())
    pieces = SubwordNmt(codes).encode("one ones")
    assert pieces == BPE(io.StringIO(text)).segment("one ones") == "one o@@ n@@ e@@ s"


@pytest.mark.quick
@pytest.mark.parametrize(
    "content", [b"", b"#version: 0.2\n", b"a b</w>\n\nc d\n", b"a b</w> c\n", b"\n\0", b"\xff\xfe"]
)
def test_a_file_that_is_no_model_is_refused_by_name(content, tmp_path):
    (tmp_path / "mine").write_bytes(content)
    with pytest.raises(DataError, match="mine is n"):
        read_model(tmp_path / "mine")


@pytest.fixture(scope="module")
def with_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("bytes") / "model"
    options = {"byte_fallback": True, "user_defined_symbols": ["<sep>"], "vocab_size": 320}
    learn_sentencepiece(path, normalization_rule_name="identity", **options)
    return SentencePiece(path)


@pytest.mark.quick
@given(strategies.lists(strategies.sampled_from(["<sep>", "<0x41>", "one", " ", "猫", "é", "😀"])))
def test_byte_fallback_and_a_users_symbols_come_back_as_text(with_bytes, parts):
    sentence = normalize("".join(parts))
    assert with_bytes.decode(with_bytes.encode(sentence)) == sentence


@pytest.mark.quick
def test_a_model_cannot_break_a_line_or_utf8_with_bytes(with_bytes):
    assert with_bytes.decode("\u2581a <0x0A> b <0xE7> <0x8C>") == "a b\ufffd"
