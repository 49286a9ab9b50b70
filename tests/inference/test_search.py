"""The length cap, n-best lists, sampling, pipes and shards, in both engines."""

import math
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from fairseq.data import Dictionary
from hypothesis import given
from hypothesis import strategies as st
from support.commands import generate, refusal, run, warm_path, words
from support.corpus import lines, pairs
from support.formats import WRITERS, compressed, content_of

from deepnet_fairseq.corpus.reading.reader import Reader
from deepnet_fairseq.corpus.reading.records import ColumnRole, Request
from deepnet_fairseq.inference.strategies import RepeatBlocker, SeededSampling

SOURCE = lines(en for en, _ in pairs(11))
SAMPLING = "--sampling --temperature 3 --beam 2 --nbest 2 --max-len-a 2 --max-len-b 1"


@pytest.fixture(scope="module")
def engines(data, trained, tmp_path_factory):
    checkpoint = trained / "checkpoint_last.pt", "--data", data
    served = tmp_path_factory.mktemp("export") / "served"
    run("deepnet export", *checkpoint, "--format ctranslate2 --out", served)
    return {"fairseq": ("deepnet translate", *checkpoint), "export": ("deepnet translate", served)}


@pytest.fixture(params=["fairseq", "export"])
def translate(request, engines):
    return engines[request.param]


def rows(result):
    return [line.split("\t") for line in result.stdout.splitlines()]


def test_each_sentence_has_its_own_cap_and_those_that_reach_it_are_counted(translate):
    flags = "--max-len-a 0.5 --max-len-b 1"
    result = run(*translate, flags, stdin=SOURCE)
    assert result.stdout == run(*translate, flags, "--batch-size 1", stdin=SOURCE).stdout
    # A source has its words, a period and an end.
    caps = [(len(line.split()) + 2) // 2 + 1 for line in SOURCE.splitlines()]
    lengths = [len(line.replace(".", " .").split()) for line in result.stdout.splitlines()]
    assert len(set(caps)) > 1 and lengths == caps
    assert "11 of 11 translations reached the length cap, first line 1" in result.stderr
    result = run(*translate, "--max-len-b 4", stdin="two six.\n\none two three four.")
    assert "1 of 3 translations reached the length cap, first line 3" in result.stderr


def test_nbest_lists_are_fairseq_generates(translate, data, text, trained):
    source = (text / "test.en").read_text()
    found = rows(run(*translate, "--nbest 3 --max-len-b 12", stdin=f"{source}\n"))
    assert [int(row[0]) for row in found] == [n for n in range(1, 22) for _ in range(3)]
    assert found[-1] == ["21", "0.0000", ""]
    printed = rows(generate(data, trained / "checkpoint_last.pt", "--nbest 3"))
    stock = sorted((r for r in printed if r[0].startswith("D-")), key=lambda r: int(r[0][2:]))
    # CTranslate2's beam search has other runners-up.
    step = 1 if "--data" in translate else 3
    for ours, theirs in zip(found[:-3:step], stock[::step], strict=True):
        assert ours[2] == theirs[2] and float(ours[1]) == pytest.approx(float(theirs[1]), abs=2e-3)


@pytest.mark.parametrize("size", [1, 2])
def test_no_ngram_is_repeated(size, translate):
    def repeats(flags):
        output = run(*translate, "--min-len 9 --max-len-b 9", flags, stdin=SOURCE).stdout
        pieces = [line.replace(".", " .").split() for line in output.splitlines()]
        ngrams = [list(zip(*(p[n:] for n in range(size)), strict=False)) for p in pieces]
        return sum(len(found) - len(set(found)) for found in ngrams)

    assert repeats("") > 0 == repeats(f"--no-repeat-ngram-size {size}")


@given(st.lists(st.integers(0, 2), max_size=9), st.integers(1, 4))
def test_exactly_the_tokens_that_would_repeat_are_blocked(written, size):
    def count(tokens):
        return sum(tokens[n : n + size] == tokens[-size:] for n in range(len(tokens) - size + 1))

    tokens = torch.tensor([[2, *written, 1, 1]])
    lprobs = RepeatBlocker(size)(tokens, torch.zeros(1, 3), 1, 1, len(written))
    assert lprobs[0].isinf().tolist() == [count([*written, token]) > 1 for token in range(3)]


@pytest.mark.parametrize(
    ("top_k", "top_p", "kept"),
    [(-1, -1, [0, 1, 1, 1]), (2, -1, [0, 0, 1, 1]), (-1, 0.4, [0, 0, 1, 0])],
)
def test_samples_follow_the_models_distribution(top_k, top_p, kept, device):
    probabilities, count = torch.tensor([0, 0.2, 0.5, 0.3]), 2000
    sampling = SeededSampling(Dictionary(), top_k, top_p, seed=1)
    sampling.draw([(line, 0) for line in range(count)], steps=2, beam=2)
    lprobs, earlier = probabilities.log().expand(count, 2, 4), -torch.ones(count, 2, 1)
    inputs = (tensor.to(device) for tensor in (lprobs, earlier, earlier, torch.arange(count)))
    scores, tokens, _ = (result.cpu() for result in sampling.step(1, *inputs))
    expected = probabilities * torch.tensor(kept)
    shares = tokens.flatten().bincount(minlength=4) / tokens.numel()
    torch.testing.assert_close(shares, expected / expected.sum(), atol=0.025, rtol=0)
    torch.testing.assert_close(scores, probabilities.log()[tokens] - 1)


def test_a_seed_repeats_the_samples(translate):
    one, again, other = (
        rows(run(*translate, SAMPLING, f"--seed {seed}", stdin=SOURCE)) for seed in (1, 1, 2)
    )
    assert [row[2] for row in one] == [row[2] for row in again] != [row[2] for row in other]
    assert all(float(a[1]) >= float(b[1]) for a, b in zip(one[::2], one[1::2], strict=True))
    assert rows(run(*translate, SAMPLING, "--sampling-topk 9999", stdin=SOURCE)) == one
    greedy = run(*translate, "--beam 1", stdin=SOURCE).stdout
    flags = "--sampling --temperature 3 --sampling-topk 1"
    assert run(*translate, flags, stdin=SOURCE).stdout == greedy


def test_shards_join_into_the_whole_even_when_sampling(engines, tmp_path):
    def texts(*flags, **options):
        return [row[::2] for row in rows(run(*engines["fairseq"], SAMPLING, *flags, **options))]

    (packed := tmp_path / "source.gz").write_bytes(compressed(SOURCE.encode(), ".gz"))
    shards = [texts(f"--num-shards 3 --shard-id {n} --input", packed) for n in (0, 1)]
    shards.append(texts("--num-shards 3 --shard-id 2 --batch-size 1", stdin=SOURCE))
    assert [len(shard) for shard in shards] == [6, 8, 8]
    assert sum(shards, []) == texts(stdin=SOURCE)


@pytest.mark.parametrize("template", ["{}\n", '{{"translation": {{"en": "{}", "de": ""}}}}\n'])
def test_a_pipe_is_answered_line_by_line(template, translate):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    command = ["timeout", "300", *words(translate)]
    with subprocess.Popen(command, env=os.environ | {"PATH": warm_path()}, **pipes) as process:
        for source, target in (
            ("two six.", "zwei sechs.\n"),
            ("", "\n"),
            ("one two.", "eins zwei.\n"),
        ):
            process.stdin.write(template.format(source).encode())
            assert process.stdout.readline().decode() == target
    assert process.returncode == 0


@pytest.mark.parametrize("name", WRITERS)
def test_the_source_comes_from_any_format(name, engines, tmp_path):
    content = content_of(name, [("two six.", "x"), ("three one five.", "y")])
    (tmp_path / name).write_bytes(content)
    from_file = run(*engines["export"], "--input", tmp_path / name).stdout
    from_pipe = run(*engines["export"], stdin=compressed(content, ".bz2")).stdout
    assert from_file == from_pipe == "zwei sechs.\ndrei eins fünf.\n"


def test_a_tab_in_standard_input_is_text_unless_a_column_is_asked_for(engines):
    assert run(*engines["export"], stdin="two\tsix.").stdout == "zwei sechs.\n"
    assert run(*engines["export"], "--columns 2", stdin="7\ttwo six.").stdout == "zwei sechs.\n"


def test_what_an_engine_lacks_and_other_mistakes_are_named(engines):
    for flags, cause in {
        "--unkpen 2": "--unkpen is for checkpoints",
        "--temperature 2": "except with --sampling",
        "--seed 2": "--seed is for checkpoints",
        "--diverse-beam-groups 5": "--diverse-beam-groups is for checkpoints",
        "--sampling-topp 0.5": "--sampling-topp needs --sampling",
        "--nbest 6": "--nbest 6 needs a --beam",
        "--num-shards 2": "needs a --shard-id from 0 to 1",
        "--num-shards 2 --shard-id 2": "below --num-shards",
        "--input absent.txt": "there is no file absent.txt",
        "--columns 1,2": "give only one",
    }.items():
        assert cause in refusal(*engines["export"], flags)
    allowed = run(*engines["export"], f"--unkpen {math.inf}", stdin="two six.")
    assert allowed.stdout == "zwei sechs.\n"


@pytest.mark.parametrize(
    "first", [" ", "English, German", "<!-- note -->", "<url>x</url>", "<!DOCTYPE html> is", "BZh."]
)
def test_no_first_line_of_text_holds_up_a_pipe_or_makes_it_a_table(first, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    descriptor = os.open(pipe, os.O_RDWR)
    rows = Reader(pipe, Request((ColumnRole.SOURCE,), "en", "de")).rows()
    with ThreadPoolExecutor(1) as thread, os.fdopen(descriptor, "wb", 0) as writer:
        for line in (first, "two, six."):
            writer.write(f"{line}\n".encode())
            assert thread.submit(next, rows).result(timeout=120) == (line,)
