"""`deepnet_fairseq.Translator`, as a user's program meets it."""

import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from support.commands import ROOT, TRAINING, load, refusal, run, run_fresh

from deepnet_fairseq import Translator

SOURCES, TARGETS = ["two six.", "", "three one five."], ["zwei sechs.", "", "drei eins fünf."]


@pytest.fixture(scope="module")
def last(trained):
    return trained / "checkpoint_last.pt"


def test_a_checkpoint_an_ensemble_and_a_save_dir_translate_raw_text(data, trained, last):
    for path in (str(last), [last, trained / "checkpoint20.pt"], trained):
        translator = Translator(path, data=str(data))
        assert translator.languages == ("en", "de")
        assert translator.translate(iter(SOURCES)) == TARGETS
    assert translator.translate([]) == [] and translator.translate(["two\nsix."]) == TARGETS[:1]


def test_the_command_prints_what_the_class_returns(data, last):
    flags = "--beam 3 --nbest 2 --lenpen 0.5 --min-len 5"
    printed = run("deepnet translate", last, "--data", data, flags, stdin="\n".join(SOURCES)).stdout
    found = Translator(last, data, beam=3, lenpen=0.5, min_len=5, sampling=False).nbest(SOURCES, 2)
    rows = [f"{n}\t{t.score:.4f}\t{t.text}" for n, best in enumerate(found, 1) for t in best]
    assert printed.splitlines() == rows and len(rows) == 6


def test_an_export_needs_no_data_and_gives_as_many_greedy_samples_as_asked(data, last, tmp_path):
    run("deepnet export", last, "--data", data, "--format ctranslate2 --out", tmp_path / "served")
    assert Translator(tmp_path / "served").translate(SOURCES) == TARGETS
    greedy = Translator(tmp_path / "served", sampling=True, sampling_topk=1)
    assert [each.text for each in greedy.nbest(SOURCES[:1], 3)[0]] == TARGETS[:1] * 3


def test_a_run_folder_knows_its_model_and_data(data, last, tmp_path):
    shutil.copytree(data, tmp_path / "data")
    (model := tmp_path / "deep").mkdir()
    (model / "train.data").touch()
    shutil.copy(last, model / "average.pt")
    for path in (tmp_path, model, model / "average.pt"):
        assert Translator(path).translate(SOURCES) == TARGETS
    shutil.copytree(model, tmp_path / "wide")
    assert "one of deep, wide" in refusal("deepnet translate", tmp_path)
    assert "with a trained model" in refusal("deepnet translate", tmp_path / "data")


def test_a_stock_post_norm_checkpoint_translates_padded_batches_as_it_is(data, tmp_path):
    flags = TRAINING.replace("--user-dir deepnet_fairseq", "").replace("_deepnorm", "")
    run("fairseq-train", data, flags, "--save-dir", tmp_path)
    assert "encoder.layers.0.in_proj_weight" in load(tmp_path / "checkpoint_last.pt")["model"]
    together = Translator(tmp_path, data, max_len_b=8).nbest(SOURCES, 1)
    alone = Translator(tmp_path, data, max_len_b=8, batch_size=1).nbest(SOURCES, 1)
    assert [(t.text, pytest.approx(t.score, abs=1e-4)) for (t,) in together] == [
        t for (t,) in alone
    ]


def test_it_leaves_the_programs_random_numbers_alone(data, last):
    draws = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        Translator(last, data).translate(SOURCES)
        draws.append(torch.rand(1))
    assert draws[0] != draws[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"beam": 0}, "beam must be a whole number"),
        ({"batch_size": "8"}, "batch_size must be a whole number"),
        ({"max_len_b": -1}, "max_len_b must be"),
        ({"precision": "int4"}, "precision must be one of"),
        ({"beam_size": 4}, "there is no option beam_size"),
        ({"min_len": "3"}, "min_len must be of the type int"),
        ({"user_dir": "absent"}, "there is no absent"),
        ({"data": None}, "needs --data"),
        ({"target_lang": "fr"}, "translates en-de"),
    ],
)
def test_a_mistaken_argument_is_named(options, cause, data, last):
    with pytest.raises(ValueError, match=cause):
        Translator(last, **{"data": data} | options)


def test_mistaken_sentences_are_named_and_capped_ones_counted(data, last, caplog):
    translator = Translator(last, data, beam=2, max_len_b=2)
    with pytest.raises(TypeError, match="give a list"):
        translator.translate("two six.")
    with pytest.raises(TypeError, match="sentence 2 is a float"):
        translator.translate(["two", float("nan")])
    with pytest.raises(ValueError, match="--nbest 3 needs a --beam"):
        translator.nbest(SOURCES, 3)
    translator.translate(SOURCES[1:])
    assert "1 of 2 translations reached the length cap, first line 2" in caplog.text


def test_options_that_have_no_effect_alone_warn(data, last, caplog):
    alone = {"diverse_beam_strength": 2, "retain_dropout_modules": ["TransformerEncoder"]}
    assert Translator(last, data, **alone).translate(SOURCES) == TARGETS
    assert caplog.text.count("has no effect without") == 2


def test_the_manuals_example_runs_from_a_cold_start(data, last, tmp_path):
    (tmp_path / "DATA").symlink_to(data)
    (tmp_path / "average.pt").symlink_to(last)
    page = (ROOT / "docs/translating.md").read_text()
    code = re.search(r"```python\n(from deepnet_fairseq import Translator.*?)```", page, re.S)[1]
    (tmp_path / "example.py").write_text(
        code.replace("A dog runs.", SOURCES[0]).replace("Hund", "acht")
    )
    assert TARGETS[0] in run_fresh(Path(sys.executable), "example.py", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lenpen": float("nan")}, "lenpen must be a finite number, not nan"),
        ({"lenpen": "0.6"}, "lenpen must be a finite number, not '0.6'"),
        ({"max_len_a": "2"}, "max_len_a must be a number"),
        ({"beam": True}, "beam must be a whole number"),
        ({"unkpen": float("nan")}, "unkpen must be a finite number"),
        ({"temperature": float("inf")}, "temperature must be a finite number"),
        ({"diverse_beam_groups": 3}, "--diverse-beam-groups 3 does not divide --beam 5"),
        ({"match_source_len": True, "min_len": 5}, "--min-len contradicts --match-source-len"),
    ],
)
def test_a_search_that_cannot_run_is_named(options, cause, data, last):
    with pytest.raises(ValueError, match=cause):
        Translator(last, data, **options).translate(["two six."])


def test_a_matched_length_beats_the_least_one_beside_a_longer_source(data, last):
    translator = Translator(last, data, match_source_len=True, min_len=3)
    assert all(translator.translate(["two", "one two three four."]))


def test_half_a_character_is_named(data, last):
    with pytest.raises(ValueError, match=r"sentence 2 has '\\udc80'"):
        Translator(last, data).translate(["two six.", "one \udc80"])


def test_each_call_draws_new_samples_as_the_lines_of_one_file_do(data, last):
    def sampler():
        return Translator(last, data, sampling=True, beam=1, temperature=3, max_len_b=9)

    translator = sampler()
    calls = [text for _ in range(4) for text in translator.translate(["two six."] * 2)]
    assert calls == sampler().translate(["two six."] * 8) and len(set(calls)) > 4


def test_a_path_that_fairseq_would_take_for_a_variable_is_refused(data, last, tmp_path):
    odd = shutil.copytree(data, tmp_path / "a${x}")
    for command in (
        ("translate", last, "--data", odd),
        ("export", last, "--format fairseq --out out --data", odd),
        ("import", last, "--out out --data", odd),
        ("check", last, "--data", odd),
        ("probe", odd, "--out out --arch transformer_deepnorm"),
        ("compare", odd, "--out out --methods dlcl --depths 1"),
        ("run multi30k --dir", odd / "run"),
    ):
        assert "for a variable; rename it" in refusal("deepnet", *command, cwd=tmp_path)
    assert "for a variable; rename it" in refusal("fairseq-train", odd, TRAINING, cwd=tmp_path)
