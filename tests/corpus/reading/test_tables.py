"""Headers, columns and quoting in TSV, CSV and JSON Lines."""

import csv
import json
import logging
import re
import sys

import pytest
from support.corpus import lines, pairs
from support.formats import ROWS, delimited, parquet, read, read_content

from deepnet_fairseq.errors import ConfigError, DataError

pytestmark = pytest.mark.quick


def table(header, template="{en}\t{de}", rows=ROWS):
    body = [template.format(en=en, de=de, n=n) for n, (en, de) in enumerate(rows)]
    return lines([header, *body] if header else body)


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("English\tGerman", "{en}\t{de}"),
        ("de_DE\ten_US", "{de}\t{en}"),
        (" DEUTSCH \tenglisch", "{de}\t{en}"),
        ("deu_Latn\teng_Latn", "{de}\t{en}"),
        ("German (Germany)\tEnglish text", "{de}\t{en}"),
        ("en\tde", "{en}\t{de}\t0.{n}"),
        ("id\ten\tde", "{n}\t{en}\t{de}"),
        ("\ten\tde", "{n}\t{en}\t{de}"),
        ("en\tde", "{n}\t{en}\t{de}"),
        ("en_id\tde_score\ten_url\tde\ten", "{n}\t0.{n}\thttp://x/{n}\t{de}\t{en}"),
        ("source\tfr\tde\ten", "a book\tBonne nuit.\t{de}\t{en}"),
        ("Target\tSource", "{de}\t{en}"),
        ("source_id\tsourceString\ttarget_id\ttargetString", "{n}\t{en}\t{n}\t{de}"),
        ("src_lang\ttgt_lang\tsrc\ttgt", "de\ten\t{de}\t{en}"),
        ("\t0\t1", "{n}\t{en}\t{de}"),
        ("lp\tsrc\tmt\tref", "de-en\t{de}\tNo.\t{en}"),
        ("sourceLang\ttargetlang\tsourceString\ttargetString", "de\ten\t{de}\t{en}"),
        ("instruction\tinput\toutput", "Translate.\t{en}\t{de}"),
        ("idx\tsentence1\tsentence2", "{n}\t{en}\t{de}"),
        ("text\ttranslation\tlicense", "{en}\t{de}\tCC BY"),
        ("My corpus\n\nExported:\tyesterday\nen\tde", "{en}\t{de}"),
        ("My corpus\t\t\n\t\t\nen\tde\t", "{en}\t{de}\t"),
        ("", "{en}\t{de}\tCC-BY 2.0 Attribution: #{n}"),
    ],
)
def test_the_header_finds_the_columns(header, template):
    assert read_content("t.tsv", table(header, template)) == ROWS


@pytest.mark.parametrize(
    ("header", "template", "cause"),
    [
        ("", "1.0{n}\t{en}\t{de}", "column 1 holds numbers"),
        ("text\ttranslation\tsource", "{en}\t{de}\tEuroparl", "2 columns could be the source"),
        ("lp\tsrc\tref", "en-zh\t{en}\t{de}", "as the target, de; .*'ref' .in zh"),
        ("", "{en}\t{n}\t{de}", "column 2 holds numbers"),
        ("", "doc7-{n}\t{en}\t{de}", "column 1 holds ids"),
        ("", "http://a/x\thttp://b/y\t{en}\t{de}", "column 1 holds ids or addresses"),
        ("", "news\t{en}\t{de}", "column 1 holds labels"),
        ("en\tde_DE\tde_CH", "{en}\t{de}\t{de}", "2 columns could be the target"),
        ("en\ten\tde", "{en}\t{en}\t{de}", "2 columns could be the source"),
        ("English sentence (from the web page)\tGerman", "{en}\t{de}", "as the source"),
        ("en\tSatz", "{en}\t{de}", "nothing is marked as the target, de"),
        ("fr\tes", "{en}\t{de}", "nothing is marked as the source, en"),
        ("nummer\tvorher\tnachher", "{n}\t{en}\t{de}", "among 'nummer', 'vorher', 'nachher'"),
        ("en\tde", "{en}\t0.{n}", "column de holds numbers"),
    ],
)
def test_a_doubtful_choice_is_refused(header, template, cause):
    with pytest.raises(DataError, match=f"t.tsv.*{cause}.*--columns"):
        read_content("t.tsv", table(header, template), strict=False)


@pytest.mark.parametrize(
    "first",
    [("Hi", "Hallo"), ("No", "Nein"), ("one", "eins"), ("English.", "Deutsch."), ("Run", "Lauf")]
    + [("German", "Deutsch"), ('<seg id="1">Hi</seg>', "Hallo")]
    + [("Source", "Die Quelle ist versiegt."), ("German shepherd", "Deutscher Schäferhund")],
)
def test_a_first_pair_is_not_taken_for_a_header(first):
    assert read_content("t.tsv", table("", rows=[first, *ROWS])) == [first, *ROWS]


@pytest.mark.parametrize(
    ("pair", "header"),
    [
        (("en", "id"), "id\tid\ten"),
        (("en", "id"), "ID\tIndonesian\tEnglish"),
        (("en", "nob_Latn"), "No\tno\ten"),
        (("en", "yo"), "n\tYorùbá\tEnglish"),
        (("en_GB", "en_US"), "n\ten-us\ten-gb"),
        (("zh_TW", "zh_CN"), "n\tChinese (Simplified)\tzho_Hant"),
        (("noisy", "clean"), "n\tClean\tNoisy"),
        (("src", "tgt"), "n\ttarget\tsource"),
    ],
)
def test_languages_that_are_easily_confused(pair, header):
    assert read_content("t.tsv", table(header, "{n}\t{de}\t{en}"), pair=pair) == ROWS


def test_a_number_in_the_first_row_does_not_hide_indonesian():
    rows = [("2020", "2020"), *ROWS]
    assert read_content("t.tsv", table("id\ten", rows=rows), pair=("id", "en")) == rows


def test_pairs_above_a_row_like_a_header_are_kept(caplog):
    rows = [*ROWS, ("English", "German"), *ROWS]
    assert read_content("t.tsv", table("", rows=rows)) == rows
    assert "['English', 'German'] is read as text" in caplog.text


def test_numbers_are_text_only_if_named_and_the_table_has_no_other_columns():
    assert read_content("t.tsv", "1\tone\n2\ttwo", columns=(1, 2)) == [("1", "one"), ("2", "two")]
    with pytest.raises(DataError, match="column 1 holds ids"):
        read_content("t.tsv", table("", "doc-{n}\t{en}\t{de}"), columns=(1, 2))


def test_columns_by_name_or_number():
    content = table("nummer\tnachher\tvorher", "{n}\t{de}\t{en}")
    for columns in (("Vorher", "nachher"), (3, 2), ("vorher", 2)):
        assert read_content("t.tsv", content, columns=columns) == ROWS
    content = table("id\tde\ten", "{n}\t{de}\t{en}")
    assert read_content("t.tsv", content, columns=("English", "German")) == ROWS
    for columns, cause in {
        (2, 3): "takes 'de' for en and 'en' for de; swap them",
        (1, 2): "column id holds numbers",
        (3, 4): "has 3 column.*column 4",
        ("en", "es"): "no column 'es'; choose among 'id', 'de', 'en'",
        ("en", 3): "would serve twice",
    }.items():
        with pytest.raises(DataError, match=cause):
            read_content("t.tsv", content, columns=columns)


def test_numbered_targets_are_references_and_a_system_is_not():
    content = table("src\tmt\tref1\tref2", "{en}\tNein.\t{de}\t{de}!")
    assert read_content("t.tsv", content) == [(en, de, f"{de}!") for en, de in ROWS]


def test_the_choice_is_told_with_a_sample(caplog):
    caplog.set_level(logging.INFO)
    read_content("t.tsv", table("de\tid\ten", "{de}\t{n}\t{en}"))
    assert "source from 'en'  such as 'Good night.'" in caplog.text
    assert "target from 'de'  such as 'Gute Nacht.'" in caplog.text


@pytest.mark.parametrize("header", [("EN", "DE"), None])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;|\t")
def test_any_separator_under_either_suffix(delimiter, quoting, header):
    content = delimited(ROWS, header, delimiter=delimiter, quoting=quoting)
    assert read_content("t.csv", content) == read_content("t.tsv", content) == ROWS
    if header:
        assert read_content("t.csv", f"sep={delimiter}\n{content}{content}") == ROWS * 2


@pytest.mark.parametrize(
    "rows",
    [
        [('"Tea?" "Yes, please."', '"Tee?""Ja, bitte."')],
        [('"Go."', '"Geh."'), ('"Now, please."', "Jetzt, bitte.")],
        [('"It begins', "Es beginnt"), ('and it ends."', "und es endet.")],
        [('"It never ends', '"Es endet nie')],
    ],
)
def test_quotation_marks_in_prose_are_text(rows):
    rows = [ROWS[0], *rows, ROWS[2]]
    assert read_content("t.tsv", table("", rows=rows)) == rows


@pytest.mark.parametrize("first", [("Stray", "TAB\there"), ('"Say ""no"""', "Sag nein")])
def test_a_quotation_over_two_rows_is_never_one_cell(first):
    dialogue = [('"I will go.', "„Ich gehe."), ('And stay."', "Und bleibe.“"), ('"Open', 'zu"')]
    for gap in (3, 1200):
        content = table("", rows=[*ROWS[::2], first, *pairs(gap), *dialogue])
        assert read_content("t.tsv", content, strict=False)[3:] == [*pairs(gap), *dialogue]


def test_quoted_cells_are_found_however_late():
    early = pairs(1500)
    content = delimited([*early, ("Good\nnight.", "Gute\tNacht."), *ROWS], None, delimiter="\t")
    assert read_content("t.tsv", content) == [*early, ROWS[0], *ROWS]


def test_excel_quotes_commas_in_a_tsv():
    rows = [("Yes, yes.", "Ja, ja."), ("No.", "Nein, nie."), ROWS[0]]
    content = lines("\t".join(f'"{c}"' if "," in c else c for c in row) for row in rows)
    assert read_content("t.tsv", content) == rows


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.tsv", "one\thalf\teins\ntwo\tzwei\nthree\tdrei\n", "line 1: 3 columns, not 2"),
        ("t.tsv", "en\tde\none\ntwo\tzwei\nthree\tdrei\n", "line 2: 1 column"),
        ("t.tsv", "en\tde\tnote\no\tne\teins\ntwo\tzwei\nthree\tdrei\nfour\tvier", "line 2: 3 col"),
        ("t.jsonl", '{"en": "a", "de": ["b", "c"]}\n["two", "zwei"]', "line 1: .* not a sentence"),
        ("t.csv", 'en,de\n"one,eins\ntwo,zwei\nthree,drei\n', "line 2: a quotation mark"),
        ("t.csv", "en,de\none, two,eins\ntwo,zwei\nthree,drei\n", "line 2: 3 columns"),
        ("t.jsonl", '{"en": "one\n["two", "zwei"]\n["three", "drei"]\n', "line 1: not JSON"),
        ("t.jsonl", '{"en": "one"}\n["two", "zwei"]', "nothing is marked as the target"),
        ("t.jsonl", '["\\ud83d", "x"]\n["two", "zwei"]\n["three", "drei"]\n', "line 1: half of"),
    ],
)
def test_a_broken_row_never_makes_a_wrong_pair(name, content, cause, caplog):
    assert read_content(name, content, strict=False)[:2] == [None, ("two", "zwei")]
    assert re.search(cause, caplog.text)
    with pytest.raises(DataError, match=f"{name}[,:] {cause}"):
        read_content(name, content)


def test_json_fields():
    def found(*objects, **options):
        return read_content("t.jsonl", lines(map(json.dumps, objects)), **options)

    assert found({"en": "Five", "de": 5}, {"de": None, "en": "None"}, {"en": "a", "de": "😀"}) == [
        ("Five", "5"),
        ("None", ""),
        ("a", "😀"),
    ]
    assert found({"source": "a", "references": ["b", "c"]}) == [("a", "b", "c")]
    indonesian = {"id": "7", "translation": {"id": "Selamat malam.", "en": "Good night."}}
    assert found(indonesian, pair=("en", "id")) == [("Good night.", "Selamat malam.")]
    shuffled = {"q": "a", "r": "b"}, {"r": "d", "q": "c"}
    assert found(*shuffled, columns=(1, 2)) == [("a", "b"), ("c", "d")]
    with pytest.raises(DataError, match="among 'q', 'r' with --columns"):
        found(*shuffled, strict=False)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.json", '[{"en": "a", "de": "b"}]', "one JSON document"),
        ("t.json", '{\n "en": "a"\n}', "one JSON document"),
        ("t.xlsx", b"PK\x03\x04 and so on", "save it as CSV"),
        ("t.txt", "Yes, yes.\nNo, no.\n", "one column, .* a pair of files"),
    ],
)
def test_what_is_no_table_is_named(name, content, cause):
    with pytest.raises(DataError, match=cause):
        read_content(name, content)


def test_parquet_names_its_extra(monkeypatch):
    content = parquet(ROWS)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ConfigError, match="pip install pyarrow"):
        read_content("t.parquet", content)


@pytest.mark.usefixtures("in_empty_folder")
def test_each_side_may_be_a_table_or_text_that_looks_like_one(tmp_path):
    (tmp_path / "a.csv").write_text(delimited([[en] for en, _ in ROWS], ["text"]))
    (tmp_path / "b.csv").write_text(delimited([[n, de] for n, (_, de) in enumerate(ROWS)], "  "))
    with pytest.raises(DataError, match="b.csv has no header"):
        read("a.csv,b.csv")
    (tmp_path / "b.csv").write_text(delimited(ROWS))
    assert read("a.csv,b.csv") == ROWS
    rows = [*pairs(1100), ("Late, comma.", "Spät.")]
    for names in (("d.csv", "d.tsv"), ("e.json", "e.txt")):
        for name, side in zip(names, zip(*rows, strict=True), strict=True):
            (tmp_path / name).write_text(lines(side))
        assert read(",".join(names)) == rows
    rows = [("English, please.", '{"intent": "switch"}'), ("PAR1 binds.\tYes", "{}")]
    for name, side in zip(("c.en", "c.de"), zip(*rows, strict=True), strict=True):
        (tmp_path / name).write_text(lines(side))
    assert read("c") == rows
