"""Scores of given translations, words that must appear, and options for one call."""

import math
import re

import pytest
from support.commands import refusal, run

from deepnet_fairseq import Translator

SOURCES = ["three one five two.", "two six.", "eight one."]
TARGETS = ["drei eins fünf zwei.", "zwei sechs.", "acht eins."]


@pytest.fixture(scope="module")
def last(trained):
    return trained / "checkpoint_last.pt"


@pytest.fixture(scope="module")
def translator(last, data):
    return Translator(last, data, lenpen=0.5)


@pytest.fixture(scope="module", params=["ensemble", "ctranslate2", "huggingface"])
def each_kind(request, last, data, tmp_path_factory):
    if request.param == "ensemble":
        return Translator([last, last.with_name("checkpoint20.pt")], data, lenpen=0.5)
    out = tmp_path_factory.mktemp("export") / "served"
    run("deepnet export", last, "--data", data, "--format", request.param, "--out", out)
    return Translator(out, lenpen=0.5)


def test_a_given_translation_has_the_score_that_a_search_gives_it(each_kind):
    # CTranslate2 would share the first step's forbidden end among the other tokens.
    found = [best for (best,) in each_kind.nbest(SOURCES, 1, min_len=0)]
    assert [best.text for best in found] == TARGETS
    scores = each_kind.score(SOURCES, TARGETS)
    assert scores == pytest.approx([best.score for best in found], abs=1e-4)
    assert max(each_kind.score(SOURCES, [TARGETS[1], TARGETS[2], ""])) < min(scores) - 1
    # The second has three tokens and its end.
    assert each_kind.score(SOURCES, TARGETS, lenpen=0)[1] == pytest.approx(2 * scores[1])


def test_options_hold_for_one_call(each_kind):
    assert len(each_kind.nbest(SOURCES, 7, beam=7)[0]) == 7
    assert each_kind.translate(SOURCES[:1], max_len_b=2, beam=1) == ["drei eins"]
    assert each_kind.translate(SOURCES[1:2], min_len=6) != TARGETS[1:2]
    for options, cause in (
        ({"cpu": True}, "can't change for one call"),
        ({"bean": 2}, "no option"),
    ):
        with pytest.raises(ValueError, match=cause):
            each_kind.translate(SOURCES, **options)
    assert each_kind.translate(SOURCES) == TARGETS
    if not each_kind._pipeline.model.checkpoints:
        with pytest.raises(ValueError, match="is for checkpoints"):
            each_kind.translate(SOURCES[:1], constraints=[["acht"]])


def test_a_calls_option_displaces_those_that_went_with_the_old_one(translator, last, data):
    other = Translator(last, data, unnormalized=True, sampling=True, sampling_topk=5)
    assert other.nbest(SOURCES, 2, sampling=False, lenpen=0.5) == translator.nbest(SOURCES, 2)


def test_a_pair_over_the_length_limit_has_no_score_and_stops_no_other(translator, caplog):
    scores = translator.score(
        ["two " * 1100, "two six.", "two."], ["zwei", TARGETS[1], "zwei " * 1100]
    )
    assert [math.isnan(score) for score in scores] == [True, False, True]
    assert "2 of 3 translations or their sources are over" in caplog.text


def test_each_call_that_samples_draws_anew(translator):
    options = {"sampling": True, "beam": 1, "temperature": 3.0}
    assert translator.translate(SOURCES, **options) != translator.translate(SOURCES, **options)


def test_the_command_gives_fairseqs_scores(last, data, text, tmp_path):
    flags = "--user-dir deepnet_fairseq --score-reference --cpu --num-workers 0 --path"
    log = run("fairseq-generate", data, flags, last).stdout
    rows = sorted((int(n), float(s)) for n, s in re.findall(r"^H-(\d+)\t(\S+)", log, re.M))
    sides = ((text / f"test.{code}").read_text().splitlines() for code in ("en", "de"))
    table = "de\ten\n" + "".join(f"{de}\t{en}\n" for en, de in zip(*sides, strict=True))
    (both := tmp_path / "both.tsv").write_text(table)
    command = "deepnet translate", last, "--data", data, "--input", both, "--score-reference", both
    printed = run(*command, "--num-shards 2 --shard-id 1").stdout.split()
    assert list(map(float, printed)) == pytest.approx([score for _, score in rows[10:]], abs=2e-4)
    both.write_text(table.partition("\n")[2])
    columns = "--columns 2 --reference-column 1"
    assert run(*command, columns).stdout.split()[10:] == printed
    assert "with --reference-column" in refusal(*command, "--columns 2")
    for flag in ("--min-len", "--max-len-b"):
        assert f"takes no {flag}" in refusal(*command, flag, "0")
    assert "the numbers of lines differ" in refusal(*command[:-1], text / "train.de", "--columns 2")


@pytest.mark.parametrize("beam", [1, 5])
def test_each_phrase_appears_and_other_lines_stay_as_they_were(translator, beam):
    constraints = [["sieben", "vier sechs"], [], ["drei", " "]]
    first, second, third = translator.translate(SOURCES, constraints=constraints, beam=beam)
    assert "sieben" in first and "vier sechs" in first and "drei" in third
    assert second == TARGETS[1]
    assert translator.translate(SOURCES, constraints=[["zwei.", "drei"], [], []]) == TARGETS


def test_the_command_reads_constraints_as_a_spreadsheet_saves_them(
    translator, last, data, tmp_path
):
    (file := tmp_path / "terms").write_text("sieben\tvier\r\n\t\r\ndrei\t\r\n\r\n", "utf-16")
    result = run(
        "deepnet translate",
        last,
        "--data",
        data,
        "--lenpen 0.5 --constraints",
        file,
        stdin="\n".join(SOURCES),
    )
    expected = translator.translate(SOURCES, constraints=[["sieben", "vier"], [], ["drei"]])
    assert result.stdout.splitlines() == expected != TARGETS


@pytest.mark.parametrize(
    ("source", "constraints", "options", "cause"),
    [
        ("two.", [["好"]], {}, "can't spell '好'"),
        ("two.", [[], []], {}, "1 sentences, and 2 lists"),
        ("two.", ["zwei"], {}, "give a list of constraints for each sentence"),
        ("", [["zwei"]], {}, "line 1 is empty"),
        ("Two. Six.", [["zwei"]], {"split_sentences": True}, "translated in 2 parts"),
        ("two.", [["eins zwei drei"]], {"max_len_b": 2}, "over the length cap"),
        ("two.", [None], {}, "give a list of constraints"),
        ("two.", [["zwei"]], {"no_repeat_ngram_size": 2}, "could forbid"),
        ("two.", [["zwei"]], {"sampling": True}, "only with plain beam search"),
    ],
)
def test_constraints_that_cant_be_met_are_refused(translator, source, constraints, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        translator.translate([source], constraints=constraints, **options)


def test_constraints_can_fill_the_length_cap(translator):
    (found,) = translator.translate(["two."], constraints=[["eins drei", "acht"]], max_len_b=3)
    assert sorted(found.split()) == ["acht", "drei", "eins"]
