import json

import pytest
import sacrebleu
from support.commands import ROOT, refusal, run
from support.corpus import lines, pairs, sgml
from support.formats import ROWS, WRITERS, content_of, delimited, wmt_xml

from deepnet_fairseq.inference.score import paper_tokens

SAMPLE = ROOT / "tests/formats/v1/sentencepiece"


@pytest.fixture
def score(tmp_path):
    def scores(arguments, stdin="", **files):
        for name, content in files.items():
            (tmp_path / name).write_text(content)
        result = run("deepnet score --json", arguments, cwd=tmp_path, stdin=stdin)
        return [system["scores"] for system in json.loads(result.stdout)["systems"]]

    return scores


@pytest.mark.quick
def test_bleu_worked_out_by_hand(score):
    (found,) = score("hyp --ref ref", hyp="a b c d x, f\n", ref="a b c d e, f g\n")
    # 6 of 7 words, 4 of 6 bigrams, 2 of 5 trigrams, 1 of 4 four-grams; 7 tokens against 8.
    expected = 100 * (6 / 7 * 4 / 6 * 2 / 5 * 1 / 4) ** 0.25 * 2.718281828 ** (1 - 8 / 7)
    assert found["BLEU"]["score"] == pytest.approx(expected)
    assert "nrefs:1|case:mixed|eff:no|tok:13a" in found["BLEU"]["signature"]
    assert 0 < found["chrF"]["score"] < 100 and "nc:6" in found["chrF"]["signature"]


def test_several_references_sgml_and_lower_casing(score):
    files = {"hyp": "A b c d e\r\n\r\n", "one": "v w x y z", "two": sgml(["a b c d e"])}
    assert score("hyp --ref one two", **files)[0]["BLEU"]["score"] < 99
    (lowered,) = score("hyp --ref one --ref two --lowercase")
    assert [lowered[name]["score"] for name in ("BLEU", "chrF")] == pytest.approx([100, 100])
    assert "nrefs:2|case:lc" in lowered["BLEU"]["signature"]


@pytest.mark.parametrize("flags", ["", "--target-lang zh_CN"])
def test_a_chinese_target_gets_its_tokeniser(flags, score):
    (found,) = score(f"hyp --ref ref {flags}", hyp="我们今天去上海。\n", ref="我们今天去北京。\n")
    assert "tok:zh" in found["BLEU"]["signature"] and found["BLEU"]["score"] > 40


THAI = {
    "hyp": "วันนี้อากาศดีมากผมจึงไปตลาด\nแมวของผมชอบนอนบนเก้าอี้\n",
    "ref": "วันนี้อากาศดีมากฉันจึงไปตลาด\nแมวของฉันชอบนอนบนเก้าอี้\n",
}
JAPANESE = {
    "hyp": "今日は天気がいいので公園へ行きました。",
    "ref": "今日は天気がいいので市場へ行きました。",
}


@pytest.mark.parametrize(
    ("files", "bleu", "spellings"),
    [(THAI, 81.35, "tha_Thai Thai tgt"), (JAPANESE, 79.13, "jpn_Jpan JA-jp japanese")],
)
def test_scripts_without_spaces_in_any_spelling_or_none(files, bleu, spellings, score):
    for flags in ("", *(f"-t {spelling}" for spelling in spellings.split())):
        (found,) = score(f"hyp --ref ref {flags}", **files)
        assert round(found["BLEU"]["score"], 2) == bleu and "tok:char" in found["BLEU"]["signature"]


def test_a_language_that_contradicts_the_script_gives_a_warning(score, tmp_path):
    assert score("hyp --ref ref -t de", **THAI)[0]["BLEU"]["score"] == 0
    assert "without spaces" in run("deepnet score hyp --ref ref -t de", cwd=tmp_path).stderr


def test_chrf_plus_plus_and_ter_are_sacrebleus_and_can_come_from_standard_input(score):
    output = [f"{en} {de}" for en, de in pairs(150)]
    refs = [[f"{de} {en}" for en, de in pairs(150)], [f"{en} und" for en, _ in pairs(150)]]
    files = {"a": lines(refs[0]), "b": lines(refs[1])}
    (found,) = score("- --ref a b --metrics TER chrf++", stdin=lines(output), **files)
    assert list(found) == ["chrF++", "TER"]
    for name, metric in {"chrF++": sacrebleu.CHRF(word_order=2), "TER": sacrebleu.TER()}.items():
        assert found[name]["score"] == metric.corpus_score(output, refs).score
        assert found[name]["signature"] == str(metric.get_signature())


def test_ter_without_spaces(score):
    # Two substitutions and an insertion in each line, for 52 characters.
    (found,) = score("hyp --ref ref -m ter", **THAI)
    assert found["TER"]["score"] == pytest.approx(100 * 6 / 52)
    assert found["TER"]["note"] == "on characters"
    (found,) = score("hyp --ref ref -m ter", hyp="我们今天去上海。", ref="我们今天去北京。")
    assert found["TER"]["score"] == 25 and "asian:yes" in found["TER"]["signature"]


def test_references_in_any_format(score, tmp_path):
    for name in WRITERS:
        (tmp_path / name).write_bytes(content_of(name, ROWS))
    output = lines(de for _, de in ROWS)
    (found,) = score(f"hyp -t German --ref {' '.join(WRITERS)}", hyp=output)
    assert f"nrefs:{len(WRITERS)}|" in found["BLEU"]["signature"]
    # One right reference would be enough for BLEU, but TER divides by the length of all.
    (found,) = score(f"short -m ter -t de --ref {' '.join(WRITERS)}", short=output[5:])
    assert found["TER"]["score"] == pytest.approx(100 / 9)
    message = refusal("deepnet score hyp --ref pairs.csv", cwd=tmp_path)
    assert "among 'en', 'de' with --columns" in message
    assert score("hyp --ref pairs.csv --columns de")[0]["chrF"]["score"] == 100


def test_one_file_can_hold_the_systems_and_the_references(score, tmp_path):
    table = delimited([(en, de, de, "Nein.") for en, de in ROWS], ["src", "ref", "hyp1", "hyp2"])
    (tmp_path / "t.csv").write_text(table)
    (tmp_path / "t.xml").write_text(wmt_xml(ROWS))
    (tmp_path / "none.csv").write_text(delimited(ROWS))
    good, bad = score("t.csv --ref t.csv")
    assert good["chrF"]["score"] == 100 and bad["chrF"]["score"] < 20
    assert "t.csv:hyp2" in run("deepnet score t.csv --ref t.csv", cwd=tmp_path).stdout
    for arguments in ("t.xml --ref t.xml", "t.csv --hyp-columns hyp2 --ref t.xml"):
        assert score(arguments)[0]["chrF"]["score"] == bad["chrF"]["score"]
    (tmp_path / "two.csv").write_text(delimited(ROWS, ["reference", "de"]))
    assert "2 columns could be" in refusal("deepnet score t.xml --ref two.csv -t de", cwd=tmp_path)
    assert "--hyp-columns" in refusal("deepnet score none.csv --ref none.csv -t de", cwd=tmp_path)


def test_paired_significance(score, tmp_path):
    reference = [f"{en} {de}" for en, de in pairs(100)]
    base, worse = (lines(f"{line} {extra}" for line in reference) for extra in ("x", "x y z"))
    found = score(
        "base worse same --ref ref", base=base, worse=worse, same=base, ref=lines(reference)
    )
    p_values = [system["BLEU"]["p_value"] for system in found]
    assert p_values[0] is None and p_values[1] < 0.01 and p_values[2] == 1
    text = run("deepnet score base worse --ref ref", cwd=tmp_path).stdout
    assert "(baseline)" in text and "(p = 0.001)" in text and "bs:1000" in text


def test_compound_splitting_is_the_papers_and_is_labelled(score):
    tokens = "Die US ##AT##-##AT## Wahl , sagt er , sei &quot; knapp &quot; ."
    assert paper_tokens(["Die US-Wahl, sagt er, sei “knapp”."], "de", True) == [tokens]
    files = {"hyp": "Die US-Wahl war knapp.", "ref": "Die US-Wahl ist knapp."}
    (found,) = score("hyp --ref ref -t de --paper-bleu compound-split", **files)
    split = found["compound-split tokenised BLEU"]
    assert split["score"] == pytest.approx(100 * (6 / 7 * 4 / 6 * 2 / 5 * 1 / 4) ** 0.25)
    assert split["note"] == "not comparable with sacreBLEU"


def test_tokenised_text_gives_a_warning_unless_it_is_meant(tmp_path):
    (tmp_path / "hyp").write_text("ein hund rennt .\n" * 100)
    for flags, warns in (("", True), ("--tokenize none", False)):
        result = run("deepnet score hyp --ref hyp", flags, cwd=tmp_path)
        assert ("tokenised period" in result.stderr) == warns


def test_mixed_unicode_forms_give_a_warning(tmp_path):
    (tmp_path / "composed").write_text("f\u00fcnf\n")
    (tmp_path / "decomposed").write_text("fu\u0308nf\n")
    assert "NFD" in run("deepnet score composed --ref decomposed", cwd=tmp_path).stderr
    assert run("deepnet score composed --ref composed", cwd=tmp_path).stderr == ""


def test_mistakes(tmp_path):
    for name, content in {"two": "a\nb\n", "three": "a\nb\nc\n", "none": ""}.items():
        (tmp_path / name).write_text(content)
    for arguments, cause in {
        "two --ref three": "two has 2, three has 3",
        "none --ref none": "no text in none",
        "two --ref absent": "no file absent",
        "two --ref two --paper-bleu tokenized": "needs --target-lang",
        "- --ref -": "only one of the files can be -",
        "two --ref two -m ter --tokenize zh": "--tokenize is for BLEU",
        "two --ref two --columns 2": "has 1 column(s), and --columns asks for column 2",
    }.items():
        assert cause in refusal("deepnet score", arguments, cwd=tmp_path)


def test_lists_of_references_may_be_uneven_or_hold_objects(tmp_path):
    outputs = ["Die Brücke ist heute zu.", "Wir haben frisches Brot gekauft.", "Ja."]
    references = [
        ["Die Brücke ist heute gesperrt."],
        ["Wir kauften Brot.", outputs[1]],
        ["Ja, gut."],
    ]
    rows = [
        {"source": "A text.", "references": texts, "targets": [{"text": t} for t in texts[::-1]]}
        for texts in references
    ]
    (tmp_path / "ref.jsonl").write_text(lines(map(json.dumps, rows)))
    (tmp_path / "hyp").write_text(lines(outputs))

    def bleu(*flags, metric="BLEU"):
        printed = run("deepnet score hyp --json --ref ref.jsonl", *flags, cwd=tmp_path).stdout
        return json.loads(printed)["systems"][0]["scores"][metric]["score"]

    first, last = ([texts[place] for texts in references] for place in (0, -1))
    uneven = [first, [None, outputs[1], None]]
    assert bleu() == sacrebleu.corpus_bleu(outputs, uneven).score
    assert bleu("-m ter", metric="TER") == sacrebleu.corpus_ter(outputs, uneven).score
    assert bleu("--columns targets.1.text") == sacrebleu.corpus_bleu(outputs, [last]).score
    run("deepnet prepare -s en -t de --valid ref.jsonl --reuse", SAMPLE, "--out data", cwd=tmp_path)
    assert (tmp_path / "data/raw/valid.en-de.ref1").read_text() == lines(last)
