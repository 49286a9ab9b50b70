"""`deepnet grow --new-data`."""

import pytest
import torch
from fairseq.data import Dictionary
from support import corpus
from support.commands import load, run, train
from support.in_process import call, refused

from deepnet_fairseq import Translator
from deepnet_fairseq.checkpoints.extending import spelling

SOURCE, TARGET = (f"{side}.embed_tokens.weight" for side in ("encoder", "decoder"))
OUTPUT = "decoder.output_projection.weight"
SIZE = "--encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --max-update 1"


def prepared(out, flags, languages=("en", "de"), change=str):
    rows = [tuple(map(change, row)) for row in corpus.pairs(120, languages)]
    sets = {"train": rows[:100], "valid": rows[100:]}
    for name in sets:
        corpus.write_pair(out.parent / name, sets[name], languages)
    run("deepnet prepare --train train --valid valid --out", out, flags, cwd=out.parent)
    return out


def rows_of(checkpoint, key, folder, tags=()):
    symbols = [*Dictionary.load(str(folder / "dict.en.txt")).symbols, *tags]
    return dict(zip(symbols, load(checkpoint)["model"][key], strict=True))


def assert_near(row, start):
    torch.testing.assert_close(row, start, rtol=0, atol=0.015)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("piece", "known", "expected"),
    [
        ("▁unkind", "▁un ▁u kind kin d", "▁un kind"),
        ("kind", "▁kind ki nd", "ki nd"),
        ("unkind", "un un@@ kind kind@@", "un@@ kind"),
        ("unkind@@", "un un@@ kind kind@@", "un@@ kind@@"),
        ("aßb", "a b", "a ß b"),
        ("好", "a b", "好"),
    ],
)
def test_a_piece_is_spelt_with_the_longest_known_ones(piece, known, expected):
    dictionary = Dictionary()
    for symbol in known.split():
        dictionary.add_symbol(symbol)
    assert list(spelling(piece, dictionary)) == expected.split()


def test_known_tokens_keep_their_rows_and_new_ones_start_from_their_pieces(data, trained, tmp_path):
    new = prepared(tmp_path / "new", "-s en -t de", change=lambda s: s.replace("six", "sixß"))
    old, out = trained / "checkpoint_last.pt", tmp_path / "out.pt"
    run("deepnet grow", old, "--data", data, "--new-data", new, "--out", out)
    for key in (SOURCE, TARGET, OUTPUT):
        before, after = rows_of(old, key, data), rows_of(out, key, new)
        assert list(before)[:20] != list(after)[:20]
        assert all(torch.equal(after[s], before[s]) for s in before.keys() & after.keys())
        mean = torch.stack([*before.values()]).mean(0)
        assert_near(after["▁sixß"], (before["▁six"] + mean) / 2)
        assert len({row.sum().item() for row in after.values()}) == len(after)
    sources = ["one two three.", "four five."]
    assert Translator(out, new).translate(sources) == Translator(old, data).translate(sources)
    train(new, tmp_path / "tuned", SIZE, "--finetune-from-model", out)


def test_a_model_gains_languages_and_then_more(data, model_with, tmp_path):
    old, two, three = model_with("--share-all-embeddings"), tmp_path / "2.pt", tmp_path / "3.pt"
    command = "deepnet grow --preserve --encoder-layers 3 --lang-pairs en-de,de-en"
    result = run(command, old, "--data", data, "--new-data", data, "--out", two)
    flags = result.stderr.partition(f"{data} are ")[2].splitlines()[0]
    assert flags.endswith("--lang-pairs en-de,de-en --encoder-langtok tgt --decoder-langtok")
    mean = load(old)["model"][SOURCE].mean(0)
    assert_near(rows_of(two, OUTPUT, data, ["__de__", "__en__"])["__en__"], mean)
    tuned = tmp_path / "tuned/checkpoint_last.pt"
    start = "--share-all-embeddings --encoder-layers 3 --max-update 1 --finetune-from-model", two
    train(data, tuned.parent, flags, *start, "--max-source-positions 99")

    new = prepared(tmp_path / "new", "--lang-pairs en-de en-zh", ("en", "de", "zh"))
    command = "deepnet grow", tuned, "--lang-pairs zh-en,en-de --data", data, "--new-data", new
    run(*command, "--out", three)
    before = rows_of(tuned, TARGET, data, ["__de__", "__en__"])
    after = rows_of(three, TARGET, new, ["__de__", "__en__", "__zh__"])
    assert torch.equal(after["__de__"], before["__de__"])
    assert load(three)["cfg"]["task"].max_source_positions == 99
    assert_near(after["__zh__"], (before["__de__"] + before["__en__"]) / 2)
    assert Translator(three, new, source_lang="zh").languages == ("zh", "en")


@pytest.mark.parametrize("arch", ["transformer_lm_deepnorm_tiny", "roberta_deepnorm_tiny"])
def test_a_single_stack_moves_too(arch, text, tmp_path):
    task = "language_modeling --decoder-layers" if "_lm_" in arch else "masked_lm --encoder-layers"
    flags = f"""--user-dir deepnet_fairseq --arch {arch} --task {task} 1 --tokens-per-sample 16
        --criterion {"cross_entropy" if "_lm_" in arch else "masked_lm"} --optimizer adam
        --max-tokens 200 --max-update 1 --num-workers 0 --cpu"""
    for name, size in (("old", 30), ("new", 50)):
        sets = "--train", text / "train", "--valid", text / "valid"
        call(
            f"deepnet prepare --only-source -s en --vocab-size {size} --out {name}",
            *sets,
            cwd=tmp_path,
        )
    run("fairseq-train old", flags, cwd=tmp_path)
    command = "deepnet grow checkpoints/checkpoint_last.pt --data old --new-data new --out out.pt"
    assert "for a translation model" in refused(command, "--lang-pairs en-de", cwd=tmp_path)
    call(command, cwd=tmp_path)
    run("fairseq-train new --save-dir tuned --finetune-from-model out.pt", flags, cwd=tmp_path)
    key = TARGET if "_lm_" in arch else "lm_head.bias"
    sizes = [
        len(load(tmp_path / f"{n}/checkpoint_last.pt")["model"][key])
        for n in ("checkpoints", "tuned")
    ]
    assert sizes[0] != sizes[1]


def test_folders_that_dont_fit_are_refused(data, model_with, tmp_path):
    apart = prepared(tmp_path / "apart", "-s en -t de --separate-vocabularies")
    codes = prepared(tmp_path / "codes", "-s en -t de --subword subword-nmt")
    command = "deepnet grow", model_with("--share-all-embeddings"), "--out out.pt --data"
    for flags, cause in (
        ((data,), "needs both --data and --new-data"),
        ((apart, "--new-data", data), "use the folder that it was trained on"),
        ((data, "--new-data", apart), "has --share-all-embeddings, so"),
        ((data, "--new-data", codes), "their pieces mean different things"),
        ((data, "--new-data", data, "--lang-pairs en-fr"), "no direction en-fr"),
        ((data, "--new-data", apart, "--out apart/dict.en.txt"), "would replace the input"),
    ):
        assert cause in refused(*command, *flags, cwd=tmp_path)
    assert not (tmp_path / "out.pt").exists()
