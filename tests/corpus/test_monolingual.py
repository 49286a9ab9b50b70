"""`deepnet prepare --only-source`, for the single stacks and for back-translation."""

import json
import re
import shlex
import shutil

import pytest
from support.commands import ROOT, generate, logged, refusal, run, tagged, train
from support.corpus import lines, pairs
from support.own_data import contents

from deepnet_fairseq.corpus.folder import DataFolder

PREPARE = "deepnet prepare --only-source"
TRAIN = """--user-dir deepnet_fairseq --tokens-per-sample 32 --max-tokens 128 --max-update 2
    --optimizer adam --lr 1e-3 --num-workers 0 --log-format json --no-save --cpu"""


def test_both_single_stacks_train_on_a_new_vocabulary(tmp_path):
    english = [en for en, _ in pairs(100)]
    (tmp_path / "a.txt").write_text(lines([*english[:50], "", english[0], "x " * 300]))
    (tmp_path / "b.jsonl").write_text(lines(json.dumps({"text": en}) for en in english[50:]))
    flags = "-s en --train a.txt b.jsonl --hold-out-valid 10 --vocab-size 60 --out text"
    assert "en train: 90 lines" in run(PREPARE, flags, cwd=tmp_path).stdout
    cleaning = DataFolder.open(tmp_path / "text").manifest.pairs["en"]["cleaning"]
    assert [cleaning[rule] for rule in ("empty", "duplicate", "too_long")] == [1, 1, 1]
    for shape in (
        "language_modeling --arch transformer_lm_deepnorm_tiny --decoder-layers 1",
        "masked_lm --criterion masked_lm --arch roberta_deepnorm_tiny --encoder-layers 1",
    ):
        result = run("fairseq-train text", TRAIN, "--task", shape, cwd=tmp_path)
        assert 0 < logged(result, "valid", "valid_loss")[-1] < 20


def test_a_reused_vocabulary_gives_one_side_of_the_parallel_folder(data, text, tmp_path):
    sets = "--train train --valid valid.de --out"
    run(PREPARE, "-s de --reuse", data, sets, tmp_path / "text", cwd=text)
    ours, parallel = contents(tmp_path / "text"), contents(data)
    assert ours["dict.txt"] == parallel["dict.de.txt"]
    for name in ("train.bin", "train.idx", "valid.bin", "valid.idx"):
        assert ours[name] == parallel[name.replace(".", ".en-de.de.")]


def test_fairseq_generate_translates_text_without_a_target(data, text, trained, tmp_path):
    english = (text / "test.en").read_text().splitlines()
    (tmp_path / "news").write_text(lines(["", *english, english[0]]))
    result = run(PREPARE, "-s en -t de --train news --out mono --reuse", data, cwd=tmp_path)
    assert "validation" not in result.stderr
    assert (tmp_path / "mono/raw/train.en-de.src").read_text() == lines(english)
    model = trained / "checkpoint_last.pt"
    alone = generate(tmp_path / "mono", model, "--gen-subset train -s en -t de")
    assert (
        tagged(alone, "D") == tagged(generate(data, model), "D") and len(tagged(alone, "D")) == 20
    )


def test_the_manuals_back_translation_adds_synthetic_pairs(data, text, tmp_path):
    shutil.copytree(text, tmp_path, dirs_exist_ok=True)
    shutil.copytree(data, tmp_path / "DATA")
    train(data, tmp_path, "-s de -t en --max-update 120 --lr 1e-2 --no-epoch-checkpoints")
    (tmp_path / "checkpoint_last.pt").rename(tmp_path / "de-en.pt")
    german = [de for _, de in pairs(670)[640:]]
    (tmp_path / "news.de").write_text(lines(german))
    page = (ROOT / "docs/reference/data.md").read_text()
    section = page.split("### Back-translation")[1].split("\n## ")[0]
    steps = re.findall(r"^    (\S.*)", section.replace("\\\n", ""), re.MULTILINE)
    run("bash -e -o pipefail -c", shlex.quote("\n".join(steps)), cwd=tmp_path)
    facts = DataFolder.open(tmp_path / "BOTH").manifest.pairs["en-de"]
    assert facts["cleaning"]["read"] == 630 and facts["splits"]["train"]["pairs"] > 610
    assert contents(tmp_path / "BOTH")["dict.en.txt"] == contents(data)["dict.en.txt"]
    assert (tmp_path / "generated.en").read_text().count("\n") == 30


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--train train.en", "--only-source needs --source-lang"),
        ("-s en -t de --train train", "needs the model's vocabulary"),
        ("-s en --train train --max-ratio 2", "--max-ratio contradicts --only-source"),
        ("-s en --train train --columns 1,2", "--columns takes one column"),
        ("-s fr --train train", "there is no file train"),
        ("-s en --train train --dictionary train.en", "--dictionary needs the --subword-model"),
    ],
)
def test_a_mistake_is_one_line(flags, cause, text, tmp_path):
    assert cause in refusal(PREPARE, flags, "--out", tmp_path / "out", cwd=text)
