"""`deepnet score` against sacreBLEU's own entry points, on more lines than one chunk."""

import json
import random
import tracemalloc

import pytest
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest
from support.commands import refusal, run
from support.corpus import WORDS, lines

from deepnet_fairseq.inference.measuring import _CHUNK_LINES, measure, p_values

# An odd number, with one line in the last chunk.
LINES = 2 * _CHUNK_LINES + 1


def versions(count, length=LINES):
    """Equally noisy copies of one text, so that the p-values are not at their limit."""
    rng, words = random.Random(0), WORDS["de"] + WORDS["en"]
    text = [rng.choices(words, k=rng.randrange(12)) for _ in range(length)]
    return [
        [" ".join(w if rng.random() < 0.8 else rng.choice(words) for w in line) for line in text]
        for _ in range(count)
    ]


def write(folder, **files):
    for name, sentences in files.items():
        (folder / name).write_text(lines(sentences))


def scores(arguments, folder, **options):
    result = run("deepnet score --json", arguments, cwd=folder, **options)
    return [system["scores"] for system in json.loads(result.stdout)["systems"]]


@pytest.mark.parametrize("length", [1, _CHUNK_LINES, LINES])
def test_one_system_scores_as_in_sacrebleu(length, tmp_path):
    hyp, one, two = versions(3, length)
    write(tmp_path, hyp=hyp, one=one, two=two)
    (found,) = scores("hyp --ref one two", tmp_path)
    for name, metric in {"BLEU": BLEU(), "chrF": CHRF()}.items():
        score = metric.corpus_score(hyp, [one, two]).score
        assert found[name] == {"score": score, "signature": str(metric.get_signature())}


@pytest.mark.parametrize("seed", [None, "7"])
def test_the_paired_test_is_sacrebleus(seed, tmp_path, monkeypatch):
    monkeypatch.delenv("SACREBLEU_SEED", raising=False)
    if seed:
        monkeypatch.setenv("SACREBLEU_SEED", seed)
    a, b, c, one, two = versions(5)
    write(tmp_path, a=a, b=b, c=c, one=one, two=two)
    found = scores("a b c --ref one two", tmp_path)
    for name, metric in {"BLEU": BLEU(), "chrF": CHRF()}.items():
        test = PairedTest([("a", a), ("b", b), ("c", c)], {name: metric}, [one, two], "bs")
        signatures, table = test()
        ((key, signature),) = signatures.items()
        assert [system[name] for system in found] == [
            {"score": r.score, "signature": str(signature), "ci95": r.ci, "p_value": r.p_value}
            for r in table[key]
        ]
        assert 0.01 < found[1][name]["p_value"] < 0.99


def test_equal_scores_are_never_called_different(tmp_path):
    hyp, ref = versions(2)
    spaced = [line.replace(" ", "  ") for line in hyp]
    write(tmp_path, hyp=hyp, spaced=spaced, ref=ref, x=["€"] * LINES, y=["£"] * LINES)
    for systems in ("hyp spaced", "x y"):
        first, second = scores(f"{systems} --ref ref", tmp_path)
        for name in ("BLEU", "chrF"):
            assert second[name]["score"] == first[name]["score"] and second[name]["p_value"] == 1


def test_repeating_a_seed_adds_no_evidence():
    a, b, ref = versions(3)
    once = measure(BLEU(), [a, b], [ref])[1]["p_value"]
    assert p_values(BLEU(), [[a, a], [b, b]], [ref]) == [once]
    assert p_values(BLEU(), [[a, b], [b, a]], [ref]) == [1]


def test_other_seeds(tmp_path):
    hyp, ref = versions(2)
    write(tmp_path, hyp=hyp, ref=ref)
    for seed in ("None", "0"):
        first, copy = scores("hyp hyp --ref ref", tmp_path, env={"SACREBLEU_SEED": seed})
        assert f"|bs:1000|seed:{seed.lower()}|" in first["BLEU"]["signature"]
        assert first["BLEU"]["ci95"] == copy["BLEU"]["ci95"]
    line = refusal("deepnet score hyp hyp --ref ref", cwd=tmp_path, env={"SACREBLEU_SEED": "x"})
    assert "SACREBLEU_SEED must be a whole number" in line


def test_a_number_of_references_that_changes_between_chunks():
    # No file gives None, which is sacreBLEU's mark for a missing reference.
    hyp, one, two = versions(3)
    refs, metric = [one, [None] * _CHUNK_LINES + two[_CHUNK_LINES:]], BLEU()
    score, signature = metric.corpus_score(hyp, refs).score, str(metric.get_signature())
    assert measure(BLEU(), [hyp], refs) == [{"score": score, "signature": signature}]
    assert "nrefs:var" in signature


@pytest.mark.parametrize("count", [99, 100, LINES])
def test_tokenised_periods_are_counted_over_the_whole_file(count, tmp_path):
    # They start in the middle of a chunk.
    write(tmp_path, hyp=["a b."] * (_CHUNK_LINES // 2) + ["a b ."] * count)
    warnings = run("deepnet score hyp --ref hyp", cwd=tmp_path).stderr.splitlines()
    assert len(warnings) == (count >= 100)
    assert all(f"{count} lines of hyp end in a tokenised period" in line for line in warnings)


@pytest.mark.parametrize(
    ("text", "tokenizer"),
    [("のの abcdefg 123", "char"), ("の一 abcdefghi", "13a"), ("一一一 abcd 123", "zh")],
)
def test_the_script_is_judged_by_every_letter_and_nothing_else(text, tokenizer, tmp_path):
    write(tmp_path, ref=text.split())
    assert f"|tok:{tokenizer}|" in scores("ref --ref ref", tmp_path)[0]["BLEU"]["signature"]


def test_memory_grows_by_little_more_than_a_row_of_counts_a_line():
    def peak(length):
        a, b, ref = versions(3, length)
        tracemalloc.start()
        try:
            measure(CHRF(), [a, b], [ref])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # All resamples at once would take 80 kB a line, and these references' n-grams several.
    small = peak(200)
    assert peak(1200) - small < 1000 * 1000
