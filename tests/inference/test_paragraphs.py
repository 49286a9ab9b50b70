"""Lines that hold several sentences."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.commands import run
from support.corpus import lines, pairs

from deepnet_fairseq import Translator
from deepnet_fairseq.corpus.folder import Manifest
from deepnet_fairseq.inference.paragraphs import Paragraphs

SOURCES = [source for source, _ in pairs(12)]
PARAGRAPHS = [" ".join(SOURCES[:5]), "", SOURCES[5], "  ".join(SOURCES[6:])]
WARNING = "2 of 4 translations are far too short for their lines of several sentences, first line 1"


@pytest.fixture(scope="module")
def model(data, trained):
    return trained / "checkpoint_last.pt", data


def test_a_line_is_answered_by_its_sentences_translations(model, caplog):
    each = Translator(*model).translate(SOURCES)
    wanted = [" ".join(each[:5]), "", each[5], " ".join(each[6:])]
    assert Translator(*model, split_sentences=True).translate(PARAGRAPHS) == wanted
    command = "deepnet translate", model[0], "--data", model[1], "--split-sentences"
    result = run(*command, stdin=lines(PARAGRAPHS))
    assert result.stdout == lines(wanted) and "too short" not in result.stderr + caplog.text
    rows = run(*command, "--nbest 2", stdin=lines(PARAGRAPHS)).stdout.splitlines()
    assert [row.split("\t")[::2] for row in rows[::2]] == [
        [str(number), text] for number, text in enumerate(wanted, 1)
    ]


def test_without_the_flag_lost_sentences_are_counted_once_for_each_input(model, caplog):
    result = run("deepnet translate", model[0], "--data", model[1], stdin=lines(PARAGRAPHS))
    assert result.stderr.count(WARNING) == 1 and "--split-sentences" in result.stderr
    translator = Translator(*model)
    for texts in (PARAGRAPHS, SOURCES, PARAGRAPHS):
        translator.translate(texts)
    assert caplog.text.count(WARNING) == caplog.text.count("too short") == 2


def paragraphs(source, target, tokenized=False):
    sets = {"en-zh": {"splits": {"train": {"tokens": [1000, 500]}}}}
    return Paragraphs((source, target), Manifest("", True, False, [], sets), tokenized)


@pytest.mark.quick
def test_sentences_are_found_and_joined_by_the_languages_rules():
    german = "Am 3. Mai kam z.B. Dr. Roth. Er ging."
    assert len(paragraphs("deu_Latn", "en").split(german)) == 2
    assert paragraphs("zh", "en").split("下雨了。我不去！") == ["下雨了。", "我不去！"]
    assert paragraphs("src", "tgt").split("One.\n\nTwo.") == ["One.", "Two."]
    assert paragraphs("en", "zh").join(["下雨了。", "", "我不去！"]) == "下雨了。我不去！"
    assert paragraphs("en", "zh", tokenized=True).join(["下雨 。", "不 去"]) == "下雨 。 不 去"
    assert paragraphs("en", "ko").join(["비가 온다.", "안 간다."]) == "비가 온다. 안 간다."


@pytest.mark.quick
@pytest.mark.parametrize(
    "sentences",
    [
        ['"A dog runs. ', "Two girls sing. ", 'A boy rides." ', "Then it rains."],
        ["(A dog runs. ", "Two girls sing.)"],
        ['He has a 12" pizza. ', "A dog runs. ", 'She has a 9" cake.'],
        ['"Really?" she asked (for approx. 5 days). ', '"Yes," he said.'],
    ],
)
def test_a_long_quotation_is_split_too(sentences):
    assert paragraphs("en", "de").split("".join(sentences)) == sentences


@pytest.mark.quick
@example("La vitamine C\xa0. Annexe B\u202f. Fin", "fr")
@given(
    st.text("AЯaé5中 .!?。…\"'(«»)「」\n\xa0\u202f\u2028"),
    st.sampled_from(["en", "de", "fr", "ja"]),
)
def test_splitting_loses_only_spaces(line, language):
    assert "".join(" ".join(paragraphs(language, "en").split(line)).split()) == "".join(
        line.split()
    )


@pytest.mark.quick
def test_too_short_is_judged_by_the_training_datas_lengths():
    two = "It rains. I stay."
    assert not paragraphs("en", "zh").has_lost_sentences(two, 20, 10)
    assert paragraphs("en", "zh").has_lost_sentences(two, 20, 5)
    assert paragraphs("zh", "en").has_lost_sentences("下雨了。我不去！", 20, 20)
    assert not paragraphs("en", "de").has_lost_sentences("Dr. Roth stays.", 20, 5)
