import json
import os
import re
import signal
import subprocess
import time

import pytest
from fairseq.data import Dictionary, data_utils
from support.commands import ENVIRONMENT, refusal, run, words
from support.corpus import lines, pairs, write_pair
from support.formats import ROWS, compressed, delimited, tmx

from deepnet_fairseq.corpus.folder import DataFolder
from deepnet_fairseq.corpus.subwords import SentencePiece

PREPARE = "deepnet prepare -s en -t de"
BPE = "--subword subword-nmt --vocab-size 60"


def pieces(folder, stem, language):
    dictionary = Dictionary.load(str(folder / f"dict.{language}.txt"))
    dataset = data_utils.load_indexed_dataset(str(folder / f"{stem}.{language}"), dictionary)
    return [dictionary.string(dataset[index]) for index in range(len(dataset))]


def stored(folder, split, pair=("en", "de")):
    """The binarised split as text again."""
    sides = (
        map(
            DataFolder.open(folder).segmenter(code).decode,
            pieces(folder, f"{split}.{'-'.join(pair)}", code),
        )
        for code in pair
    )
    return list(zip(*sides, strict=True))


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_each_rule_drops_its_training_pairs_and_test_sets_lose_nothing(tmp_path):
    good = pairs(40)
    held = [("Held out.", "Zurück\u00a0gehalten."), ("", "leer"), ("x " * 30, "y")]
    bad = [("", "a"), ("a", " \t"), ("a " * 21, "b " * 21), ("a", "b b b b"), good[0]]
    bad += [("held out .", "etwas anderes"), ("something else", "zurück gehalten.")]
    write_pair(tmp_path / "one", good[:20] + bad[:3])
    (tmp_path / "two.tsv").write_text(lines(map("\t".join, [*bad[3:], *good[20:], "xyz"])))
    result = run(
        *(PREPARE, "--max-length 20 --train", tmp_path / "one", tmp_path / "two.tsv"),
        *("--test", f"'news={write_pair(tmp_path / 'held', held)}'", "--out", tmp_path / "out"),
    )
    assert stored(tmp_path / "out", "train") == good
    report = json.loads((tmp_path / "out/deepnet.json").read_text())["pairs"]["en-de"]["cleaning"]
    dropped = {"stray_tab": 1, "empty": 2, "too_long": 1, "ratio": 1, "duplicate": 1, "overlap": 2}
    assert report == {"read": 48, **dropped, "held_out": 0, "kept": 40}
    assert ["overlap", "2"] in [line.split() for line in result.stdout.splitlines()]
    assert len(stored(tmp_path / "out", "news")) == 3
    assert "news.en-de has 1 pair(s) with one side empty" in result.stderr
    assert (tmp_path / "out/raw/news.en-de.ref0").read_text() == lines(de for _, de in held)


@pytest.mark.parametrize("subword", ["--vocab-size 100", BPE])
def test_saved_forms_and_worker_counts_give_identical_folders(subword, tmp_path):
    rows = [(f"{en} {n}", f"{de} {n}") for en, de in pairs(1500) for n in range(3)]
    write_pair(tmp_path / "clean", rows)
    english = "\r\n".join(en.replace(" ", "\r", 1) for en, _ in rows)
    german = lines(de.replace(" ", "\u2028", 1).replace(" ", "\f\t", 1) for _, de in rows)
    (tmp_path / "saved.en").write_bytes(english.encode("utf-16"))
    (tmp_path / "saved.de").write_bytes(f"{german}\n\n".encode("utf-8-sig"))
    for name, workers in (("clean", 1), ("saved", 2)):
        out = tmp_path / f"{name}-out"
        run(PREPARE, subword, f"--workers {workers} --train", tmp_path / name, "--out", out)
    clean, saved = (contents(tmp_path / f"{name}-out") for name in ("clean", "saved"))
    assert clean == saved
    assert stored(tmp_path / "saved-out", "train") == rows


def test_the_files_are_those_of_fairseq_preprocess(tmp_path):
    rows = [*pairs(100), ("Qq (rare).", "Xx (selten).")]
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    run(PREPARE, BPE, "--thresholdsrc 5 --train", write_pair(tmp_path / "raw", rows), "--out", ours)
    encode = {code: DataFolder.open(ours).segmenter(code).encode for code in ("en", "de")}
    write_pair(tmp_path / "bpe", [(encode["en"](en), encode["de"](de)) for en, de in rows])
    run(
        "fairseq-preprocess -s en -t de --joined-dictionary --thresholdsrc 5 --trainpref",
        *(tmp_path / "bpe", "--destdir", theirs),
    )
    (theirs / "preprocess.log").unlink()
    assert len(contents(theirs)) == 6 and contents(theirs).items() <= contents(ours).items()
    assert "<unk>" in pieces(ours, "train.en-de", "en")[-1]


def test_held_out_sets_share_no_sentence_with_any_split(tmp_path):
    rows = pairs(120)
    rows += [(en, f"{de} ja") for en, de in rows] + [(f"{en} yes", de) for en, de in rows]
    out = tmp_path / "out"
    flags = "--hold-out-valid 20 --hold-out-test 30 --train"
    run(PREPARE, flags, write_pair(tmp_path / "all", rows), "--out", out)
    splits = [stored(out, name) for name in ("valid", "test", "train")]
    assert [len(split) for split in splits[:2]] == [20, 30] and len(splits[2]) > 200
    sentences = [{sentence for row in split for sentence in row} for split in splits]
    assert len(set.union(*sentences)) == sum(map(len, sentences))


@pytest.mark.parametrize("subword", ["--vocab-size 100", BPE])
def test_chinese_in_gb18030_with_separate_vocabularies(subword, tmp_path):
    rows = [*pairs(50, ("zh", "en")), ("我们今天去北京，好吗？", "Shall we go to Beijing today?")]
    write_pair(tmp_path / "c", rows, ("zh", "en"))
    (tmp_path / "c.zh").write_bytes(lines(zh for zh, _ in rows).encode("gb18030"))
    out = tmp_path / "out"
    command = (
        "deepnet prepare -s zh -t en --separate-vocabularies",
        subword,
        "--train",
        tmp_path / "c",
        "--out",
        out,
    )
    assert "c.zh, line 1: not valid utf-8" in refusal(*command)
    run(*command, "--encoding gb18030")
    assert stored(out, "train", ("zh", "en")) == rows
    assert "一" not in (out / "dict.en.txt").read_text()
    if subword == BPE:
        assert (
            pieces(out, "train.zh-en", "zh")[-1].replace("@@ ", "").startswith("我们 今天 去 北京")
        )


def test_tokenised_training_text_is_not_escaped_twice(tmp_path):
    write_pair(tmp_path / "tok", [*pairs(30), ("&quot; Hi , you &quot;", "&quot; He , du &quot;")])
    write_pair(tmp_path / "raw", [('"you, Hi"', '"du, He"')])
    out = tmp_path / "out"
    flags = "--already-tokenized train --lowercase --train"
    run(PREPARE, BPE, flags, tmp_path / "tok", "--test", tmp_path / "raw", "--out", out)
    assert pieces(out, "train.en-de", "en")[-1].replace("@@ ", "") == "&quot; hi , you &quot;"
    assert pieces(out, "test.en-de", "de")[0].replace("@@ ", "").startswith("&quot; du , h")


def test_reuse_keeps_the_vocabulary_in_either_direction(data, text, tmp_path):
    out = tmp_path / "out"
    run("deepnet prepare -s de -t en --reuse", data, "--test", text / "test", "--out", out)
    for name in ("dict.en.txt", "dict.de.txt", "sentencepiece.bpe.model"):
        assert (out / name).read_bytes() == (data / name).read_bytes()
    assert pieces(out, "test.de-en", "de") == pieces(data, "test.en-de", "de")


def test_language_pairs_share_a_vocabulary_and_each_others_test_sentences(tmp_path):
    for pair, first_test in ((("de", "en"), 0), (("en", "zh"), 5)):
        rows = pairs(40, pair)
        write_pair(tmp_path / f"train.{'-'.join(pair)}", rows, pair)
        write_pair(tmp_path / f"test.{'-'.join(pair)}", rows[first_test : first_test + 5], pair)
    out = tmp_path / "out"
    run(
        *("deepnet prepare --lang-pairs de-en en-zh --train", tmp_path / "train.{pair}"),
        *("--test", tmp_path / "test.{pair}", "--out", out),
    )
    assert len({(out / f"dict.{code}.txt").read_bytes() for code in ("de", "en", "zh")}) == 1
    assert stored(out, "train", ("en", "zh")) == pairs(40, ("en", "zh"))[10:]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--train uneven", "uneven.en has 3, uneven.de has 2"),
        ("--train blank", "no text in blank.en or blank.de"),
        ("--train absent", "absent is no file or prefix"),
        ("--train good --test good", "left no training pair of en-de: overlap 30"),
        ("--train good --vocab-size 5", "--vocab-size 5 is too small"),
        ("--train good --hold-out-test 31", "only 30"),
        ("--train good --hold-out-valid 3 --valid good", "--hold-out-valid contradicts --valid"),
        ("--train good --columns 2,1", "--columns is for tables"),
        ("--train good --thresholdtgt 2", "--thresholdtgt needs --separate-vocabularies"),
        ("--train good --already-tokenized", "goes with subword-nmt"),
        ("--train good --test train1=good", "train1"),
        ("--train good --encoding klingon", "klingon is not an encoding"),
        ("--train good --max-ratio 0.5", "below 1"),
        ("--train good --reuse . --vocab-size 9", "--vocab-size contradicts --reuse"),
        ("--train good --reuse .", "has no deepnet.json"),
        ("--train good --out .", "already exists"),
        ("--train good -t en", "both languages are en"),
        ("--test good", "give --train"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(flags, cause, tmp_path):
    write_pair(tmp_path / "good", pairs(30))
    write_pair(tmp_path / "blank", [("", "")])
    (tmp_path / "uneven.en").write_text("a\nb\nc\n")
    (tmp_path / "uneven.de").write_text("a\nb\n")
    before = set(tmp_path.iterdir())
    assert cause in refusal(PREPARE, "--out out", flags, cwd=tmp_path)
    assert set(tmp_path.iterdir()) == before


def test_a_missing_validation_set_is_the_first_thing_said(data, text, tmp_path):
    def messages(name, *flags):
        return run(PREPARE, *flags, "--out", tmp_path / name).stderr

    first = messages("none", "--train", text / "train").splitlines()[0]
    assert "no validation set" in first and "--hold-out-valid" in first
    assert "validation" not in messages("held", "--hold-out-valid 5 --train", text / "train")
    assert "validation" not in messages("test", "--reuse", data, "--test", text / "test")


def test_lines_too_long_for_fairseq_are_named(data, tmp_path):
    # Each word is one piece, and the end of the sentence is one more.
    rows = [("one " * 1023, "eins"), ("one", "eins " * 1024), ("one " * 2000, "eins " * 2000)]
    write_pair(tmp_path / "long", rows)
    write_pair(tmp_path / "fits", rows[:1])
    sets = "--valid long --test fits news=long --out out"
    messages = run(PREPARE, sets, "--reuse", data, cwd=tmp_path).stderr
    for name in ("valid", "news"):
        assert f"{name}.en-de has 2 line(s) of over 1,024 tokens, first line 2," in messages
    assert "test.en-de has" not in messages


def test_a_killed_run_leaves_nothing_that_looks_finished(tmp_path):
    # A pipe that nobody writes to holds the run in the middle of its work.
    os.mkfifo(tmp_path / "stuck.tsv")
    command = (PREPARE, "--out", tmp_path / "out", "--train")
    process = subprocess.Popen(
        words([*command, tmp_path / "stuck.tsv"]), env=os.environ | ENVIRONMENT
    )
    while not list(tmp_path.glob(".out.*/scratch/*")):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert not (tmp_path / "out").exists()
    run(*command, write_pair(tmp_path / "good", pairs(30)))
    assert (tmp_path / "out/deepnet.json").exists() and not list(tmp_path.glob(".out.*"))


def test_a_table_and_a_memory_through_the_command(tmp_path):
    rows = pairs(30)
    table = delimited([(n, de, en) for n, (en, de) in enumerate(rows)], ["ID", "German", "en_US"])
    (tmp_path / "train.csv.xz").write_bytes(compressed(table.encode(), ".xz"))
    (tmp_path / "valid.tmx").write_text(tmx(ROWS))
    result = run(PREPARE, "--train train.csv.xz --valid valid.tmx --out out", cwd=tmp_path)
    assert stored(tmp_path / "out", "train") == rows
    assert (tmp_path / "out/raw/valid.en-de.ref0").read_text() == lines(de for _, de in ROWS)
    assert f"source from 'en_US'   such as {rows[0][0]!r}" in result.stderr
    assert "segmenting changes" not in result.stderr and "swapped" not in result.stderr


def test_text_that_moses_damages_is_shown(tmp_path):
    rows = [*pairs(28), ("I want to.", "من می\u200cخواهم بروم"), ("Either.", "und/oder")]
    write_pair(tmp_path / "c", rows)
    command = PREPARE, "--train c --out"
    (warning,) = re.findall("segmenting changes .*", run(*command, "a", BPE, cwd=tmp_path).stderr)
    assert "2 of 30 sampled de sentences" in warning and "--subword sentencepiece" in warning
    assert f"{rows[28][1]!r} comes back as 'من می \\u200c خواهم بروم'" in warning
    assert "segmenting changes" not in run(*command, "b --lowercase", cwd=tmp_path).stderr


def test_swapped_scripts_are_pointed_out(tmp_path):
    (tmp_path / "c.tsv").write_text(lines(map("\t".join, pairs(30, ("en", "zh")))))
    command = "deepnet prepare -s zh -t en --train c.tsv --out"
    assert "sides swapped" in run(command, "a", cwd=tmp_path).stderr
    assert "swapped" not in run(command, "b --columns 2,1", cwd=tmp_path).stderr


def test_sentencepiece_learns_from_every_line_and_keeps_its_own_symbols_as_text(tmp_path):
    long = " ".join(["длинноепредложение"] * 240)
    rows = [("a <unk> b</s>", "好<unk>好 <s> <pad>"), (long, f"{long}."), ("Ωψ \u2585", "x")]
    write_pair(tmp_path / "c", rows)
    flags = "--separate-vocabularies --vocab-size 80 --train c --out out"
    run(PREPARE, flags, cwd=tmp_path)
    assert len(long.encode()) > 4192 and stored(tmp_path / "out", "train") == rows
    sizes = json.loads((tmp_path / "out/deepnet.json").read_text())["pairs"]["en-de"]["splits"]
    assert sizes["train"]["unknown"] == [0, 0]
    learned = SentencePiece.rules(tmp_path / "out/sentencepiece.en.model")
    assert {"д", "<", "Ω"} <= {rule.split()[0] for rule in learned}


def test_short_japanese_pairs_are_kept_and_lopsided_ones_are_not(tmp_path):
    kept = [
        ("Thanks.", "ありがとうございます。"),
        ("Bookmarks", "ブックマーク"),
        ("Sorry.", "申し訳ありません。"),
    ]
    kept += [("It is up to you.", "任せる。")]
    lopsided = [
        ("Yes.", "今日は電車が遅れているので、会議には間に合いません。"),
        ("a b c d e f g", "はい"),
    ]
    write_pair(tmp_path / "train", kept + lopsided, ("en", "ja"))
    run("deepnet prepare -s en -t ja --train train --vocab-size 80 --out data", cwd=tmp_path)
    counts = json.loads((tmp_path / "data/deepnet.json").read_text())["pairs"]["en-ja"]["cleaning"]
    assert (counts["kept"], counts["ratio"]) == (4, 2)


@pytest.mark.parametrize(("size", "is_too_large"), [(7, False), (500, True)])
def test_a_vocabulary_too_large_for_its_text_is_pointed_out(size, is_too_large, tmp_path):
    for name, text in (("train", "abc cab\ncab abc\n"), ("valid", "bca acb\n")):
        for language in ("en", "de"):
            (tmp_path / f"{name}.{language}").write_text(text)
    flags = f"--train train --valid valid --vocab-size {size} --out out"
    assert ("lower --vocab-size" in run(PREPARE, flags, cwd=tmp_path).stderr) == is_too_large
