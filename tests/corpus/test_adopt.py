import json
import shutil

import pytest
from support.commands import TRAINING, assert_same_weights, generate, refusal, run, tagged, train
from support.corpus import lines, pairs, write_pair
from support.own_data import (
    ROWS,
    SENTENCES,
    SETS,
    contents,
    learn_codes,
    learn_sentencepiece,
    moses,
    preprocess,
)

from deepnet_fairseq.corpus.folder import DataFolder

ADOPT = "deepnet adopt bin --subword-model"
TRUE_TEXT = "--valid valid --test test test1=test1"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A unigram model with separate dictionaries, and a character that only valid has."""
    folder = tmp_path_factory.mktemp("own")
    valid = [("One ж two.", "Eins zwei."), *SETS["valid"][1:]]
    preprocess(folder, learn_sentencepiece(folder / "model"), sets=SETS | {"valid": valid})
    learn_sentencepiece(folder / "other", model_type="bpe", vocab_size=45)
    learn_codes(folder / "codes", moses())
    return folder


@pytest.fixture
def own(made, tmp_path):
    return shutil.copytree(made, tmp_path / "own")


def raw(folder, name):
    return (folder / "bin/raw" / name).read_text()


def test_adopting_only_adds_files_and_says_what_restoring_loses(own):
    before = contents(own / "bin")
    assert "run `deepnet adopt" in refusal("deepnet translate x.pt --data bin", cwd=own)
    result = run(ADOPT, "model", cwd=own)
    after = contents(own / "bin")
    assert before.items() < after.items()
    assert after["sentencepiece.bpe.model"] == (own / "model").read_bytes()
    assert raw(own, "test1.en-de.ref0") == lines(de for _, de in SETS["test1"])
    assert raw(own, "valid.en-de.src").startswith("One \ufffd two.\n")
    assert "valid.en-de is restored from its ids, with \ufffd for 1 <unk>" in result.stderr
    assert "differ" not in result.stderr
    manifest = DataFolder.open(own / "bin").manifest
    tokens = [len((own / f"train.bpe.{code}").read_text().split()) + 120 for code in ("en", "de")]
    sizes = {"pairs": 120, "tokens": tokens, "unknown": [0, 0]}
    assert manifest.pairs["en-de"]["splits"]["train"] == sizes
    assert manifest.train_tokens == max(tokens) and not manifest.lowercase
    run(ADOPT, "bin/sentencepiece.bpe.model", cwd=own)
    assert contents(own / "bin") == after


def test_true_text_replaces_restored_text_and_then_stays(own):
    run(ADOPT, "model", cwd=own)
    assert run(ADOPT, "model", TRUE_TEXT, cwd=own).stderr == ""
    assert raw(own, "valid.en-de.src") == (own / "valid.en").read_text()
    after = contents(own / "bin")
    assert run(ADOPT, "model", cwd=own).stderr == ""
    assert contents(own / "bin") == after


def test_a_wrong_adoption_can_be_redone(own):
    clean = shutil.copytree(own, own.parent / "clean")
    run(ADOPT, "model", cwd=clean)
    assert "translations will be worse" in run(ADOPT, "codes --force", cwd=own).stderr
    assert (own / "bin/bpecodes").exists()
    run(ADOPT, "model", cwd=own)
    assert contents(own / "bin") == contents(clean / "bin")


def test_every_command_takes_an_adopted_folder(own):
    run(ADOPT, "model", TRUE_TEXT, cwd=own)
    data, model = own / "bin", own / "checkpoints/checkpoint_last.pt"
    train(data, model.parent, "--max-update 30 --lr 1e-2 --no-epoch-checkpoints")
    search, source = "--beam 1 --max-len-b 12", (own / "test.en").read_text()
    ours = run("deepnet translate", model, "--data", data, search, stdin=source).stdout
    assert ours.strip() and ours.splitlines() == tagged(generate(data, model, "--beam 1"), "D")
    run("deepnet export --format ctranslate2 --out served", model, "--data", data, cwd=own)
    assert run("deepnet translate served", search, stdin=source, cwd=own).stdout == ours
    run("deepnet prepare -s en -t de --reuse bin --test test --out more", cwd=own)
    assert contents(own / "more")["test.en-de.de.bin"] == contents(data)["test.en-de.de.bin"]
    assert json.loads((own / "more/deepnet.json").read_text())["format"] == 1
    assert json.loads(run("deepnet check --json", model, "--data", data).stdout)["nll"] > 0
    flags = TRAINING[TRAINING.index("--encoder-embed-dim") :]
    grid = "deepnet compare bin --out grid --methods deepnorm --depths 1 --split test1"
    run(grid, search, flags, cwd=own)
    assert (own / "grid/deepnorm.1-1.default.1/translations.txt").read_text().count("\n") == 10


def test_a_recipe_trains_on_an_adopted_folder_and_scores_its_test_sets(own):
    run(ADOPT, "model", cwd=own)
    before = contents(own / "bin")
    model = "--encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 16"
    settings = f"MAX_UPDATE=2 AVERAGE=1 BEAM=1 'MODEL_FLAGS={model}'"
    scores = run("deepnet run multi30k PREPARED_DATA=bin", settings, "--dir run", cwd=own).stdout
    assert "test.en-de.hyp" in scores and "test1.en-de.hyp" in scores and "valid" not in scores
    assert contents(own / "bin") == before
    # True references, given later, are no reason to train again.
    run(ADOPT, "model", TRUE_TEXT, cwd=own)
    again = run("deepnet run multi30k PREPARED_DATA=bin train", settings, "--dir run", cwd=own)
    assert "is up to date" in again.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("other", "the subword model does not give the en text's pieces"),
        ("codes", "the subword model does not give the en text's pieces"),
        ("bin/dict.en.txt", "neither a SentencePiece model nor BPE codes"),
        ("en=model", "or else en=FILE de=FILE"),
        ("en=model de=codes", "not both"),
        ("model --test train", "test.en-de has 10 sentences, and its raw text 120"),
        ("model --test test1", "en text of test.en-de is not what was binarised"),
        ("model --test test.de,test.en", "is not what was binarised"),
        ("model --test news=test", "no set news to translate; it has test, test1, valid"),
        ("model --test test.bpe", "is in subword pieces"),
        ("model -s en", "--source-lang is for files that name no language"),
        ("model --encoding cp1252", "--encoding is for"),
    ],
)
def test_a_mistake_is_one_line_and_adds_nothing(flags, cause, made):
    before = contents(made)
    assert cause in refusal(ADOPT, flags, cwd=made)
    assert contents(made) == before


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("dict.de.txt", lambda old: b"".join(old.splitlines(True)[:9]), "its dictionary only 13"),
        ("dict.de.txt", lambda old: b"".join(old.splitlines(True)[::-1]), "de text"),
        ("dict.de.txt", lambda old: old + b"\n", "blank lines"),
        ("train.en-de.de.bin", lambda old: old[:-2], "damaged"),
        ("train.en-de.de.idx", lambda old: old[:20], "damaged"),
        ("raw/test.en-de.src", lambda _: b"mine\n", "is there already"),
        ("sentencepiece.bpe.model", lambda _: b"#version: 0.2\na b\n", "is there already"),
    ],
)
def test_a_damaged_or_crowded_folder_is_refused_as_it_is(name, change, cause, own):
    file = own / "bin" / name
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(change(file.read_bytes() if file.exists() else b""))
    before = contents(own)
    assert cause in refusal(ADOPT, "model", cwd=own)
    assert contents(own) == before


def test_a_prepared_folder_and_a_folder_of_text_are_refused(data, text, made):
    flags = "--subword-model", made / "model"
    assert "is from `deepnet prepare`" in refusal("deepnet adopt", data, *flags)
    assert "has no binarised set" in refusal("deepnet adopt", text, *flags)


def lowered(split):
    return lambda sentence: split(sentence).lower()


@pytest.mark.parametrize(
    ("split", "description"),
    [
        (lowered(moses()), "tokenised with Moses, lower-cased,"),
        (moses(aggressive_dash_splits=True, escape=False), "tokenised with Moses -a -no-escape,"),
        (str, "not tokenised,"),
    ],
    ids=["lower-cased", "options", "none"],
)
def test_the_tokeniser_and_casing_are_found_and_reused(split, description, tmp_path):
    segment = learn_codes(tmp_path / "codes", split)
    data = preprocess(tmp_path, segment, "-s en -t de --joined-dictionary")
    result = run(ADOPT, "codes", TRUE_TEXT, cwd=tmp_path)
    assert f"de: {description} bpecodes" in result.stdout and result.stderr == ""
    run("deepnet prepare -s en -t de --reuse bin --test train --out again", cwd=tmp_path)
    assert contents(tmp_path / "again")["test.en-de.de.bin"] == contents(data)["train.en-de.de.bin"]


def test_a_model_for_each_language_on_tokenised_text_in_the_older_binary_format(tmp_path):
    split, sides = moses(), zip(("en", "de"), zip(*ROWS, strict=True), strict=True)
    en, de = (learn_sentencepiece(tmp_path / code, map(split, side)) for code, side in sides)
    segments = (lambda s: en(split(s))), (lambda s: de(split(s)))
    sets = SETS | {"valid1": SETS["test"]}
    data = preprocess(tmp_path, segments, "-s en -t de --dataset-impl lazy", sets)
    assert "does not give" in refusal(ADOPT, "en=de de=en", cwd=tmp_path)
    assert "--combine-valid-subsets" in run(ADOPT, "en=en de=de", cwd=tmp_path).stderr
    assert raw(tmp_path, "valid1.en-de.ref0") == lines(de for _, de in SETS["test"])
    assert DataFolder.open(data).segmenter("de").encode(ROWS[0][1]) == segments[1](ROWS[0][1])
    # fairseq reads that older format in another way.
    model, flags = tmp_path / "checkpoint_last.pt", "--ignore-unused-valid-subsets --monitor-health"
    train(data, tmp_path, flags)
    run("deepnet check", model, "--data", data)
    run("deepnet distill", model, "--data bin --beam 1 --max-len-b 2 --out taught", cwd=tmp_path)
    for student, way in (("cached", ""), ("lazy", "--dataset-impl lazy")):
        train(tmp_path / "taught", tmp_path / student, flags, way)
    assert_same_weights(*(tmp_path / student / model.name for student in ("cached", "lazy")))


def test_a_vocabulary_threshold_another_tokeniser_and_truecasing_draw_warnings(tmp_path):
    def warnings(name, segment, *flags):
        (folder := tmp_path / name).mkdir()
        preprocess(folder, segment)
        return run(ADOPT, tmp_path / "codes", *flags, cwd=folder).stderr

    split = moses()
    segment = learn_codes(tmp_path / "codes", split)
    frequent = {piece for sentence in SENTENCES for piece in segment(sentence).split()} - {"x-ray"}
    limited = learn_codes(tmp_path / "codes", split, vocabulary=frequent)
    assert "or a vocabulary threshold" in warnings("threshold", limited)
    apart = learn_codes(tmp_path / "codes", lambda s: split(s).replace(" ,", ","))
    assert "en text had another tokeniser" in warnings("tokeniser", apart)
    truecased = learn_codes(tmp_path / "codes", lambda s: split(s[0].lower() + s[1:]))
    messages = warnings("truecased", truecased, "--test test")
    assert "if the text was truecased" in messages
    assert "raw en text of test.en-de had another tokeniser, casing" in messages


def test_several_pairs_and_a_set_with_only_a_source(own):
    segment = learn_sentencepiece(own / "model")
    shutil.rmtree(own / "bin")
    preprocess(own, segment, "-s en -t de --joined-dictionary")
    shutil.copyfile(own / "bin/dict.en.txt", own / "dict")
    french = {"train": SETS["train"], "valid": SETS["test"]}
    preprocess(own, segment, "-s en -t fr --joined-dictionary --srcdict dict", french, ("en", "fr"))
    flags = "-s de -t en --only-source --srcdict dict"
    preprocess(own, segment, flags, {"test": SETS["test1"]})
    write_pair(own / "en-de", SETS["valid"])
    write_pair(own / "en-fr", SETS["test"], ("en", "fr"))
    run(ADOPT, "model --valid {pair}", cwd=own)
    manifest = DataFolder.open(own / "bin").manifest
    assert set(manifest.pairs) == {"en-de", "en-fr", "de-en"}
    trained = [manifest.pairs[pair]["splits"]["train"]["tokens"] for pair in ("en-de", "en-fr")]
    assert manifest.train_tokens == sum(map(max, trained))
    assert raw(own, "valid.en-fr.ref0") == lines(de for _, de in SETS["test"])
    assert raw(own, "test.de-en.src") == lines(de for _, de in SETS["test1"])
    assert not (own / "bin/raw/test.de-en.ref0").exists()


def test_a_language_models_folder_lends_its_vocabulary(tmp_path):
    data = preprocess(tmp_path, learn_sentencepiece(tmp_path / "model"), "--only-source")
    assert "give it with --source-lang" in refusal(ADOPT, "model", cwd=tmp_path)
    assert "en train: 120 lines" in run(ADOPT, "model -s en", cwd=tmp_path).stdout
    run("deepnet prepare --only-source -s en --reuse bin --valid valid --out lm", cwd=tmp_path)
    for name in ("dict.txt", "valid.bin", "valid.idx"):
        assert contents(tmp_path / "lm")[name] == contents(data)[name]


def test_separate_dictionaries_are_not_lent_to_a_third_language(own):
    run(ADOPT, "model", cwd=own)
    write_pair(own / "new", pairs(5, ("en", "zh")), ("en", "zh"))
    command = "deepnet prepare -s en -t zh --reuse bin --test new --out out"
    assert "none for zh" in refusal(command, cwd=own)
