"""Runs that a released version began, and that were killed half-way through 120 updates."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
from support.commands import ROOT, load, refusal, run

from deepnet_fairseq.runs.planning import plan_recipe
from deepnet_fairseq.runs.recipe import Recipe, find_recipe
from deepnet_fairseq.runs.terms import FORMAT_VERSION

HERE = Path(__file__).parent
UNDISTURBED = json.loads((HERE / "v1/stopped/undisturbed.json").read_text())
RECORDS = json.loads((HERE / "v1/recipe_records.json").read_text())
GRID = """deepnet compare run/data --out grid --depths 1 --methods prenorm deepnorm
    --encoder-embed-dim 16 --encoder-ffn-embed-dim 8 --encoder-attention-heads 2
    --decoder-attention-heads 2 --share-all-embeddings --dropout 0 --optimizer adam --lr 1e-2
    --max-tokens 100 --max-update 120 --save-interval 99 --save-interval-updates 60
    --num-workers 0 --cpu"""


def copy_stopped(folder):
    shutil.copytree(HERE / "v1/stopped", folder, dirs_exist_ok=True)
    # The run recorded its corpus's dates, which git doesn't keep.
    for file in (folder / "text").iterdir():
        os.utime(file, (1_700_000_000, 1_700_000_000))
    return folder


@pytest.fixture
def stopped(tmp_path):
    return copy_stopped(tmp_path / "moved")


@pytest.fixture
def finished(built_once):
    """The stopped run after scripts/recipe.sh has finished it, with what that printed."""

    def build(folder):
        stages = "mine prepare train average generate score --dir run"
        result = run(ROOT / "scripts/recipe.sh", stages, cwd=copy_stopped(folder))
        (folder / "stdout").write_text(result.stdout)
        (folder / "stderr").write_text(result.stderr)

    return built_once("finished_format_1", build)


def test_a_users_shell_recipe_is_finished(finished):
    stdout, stderr = ((finished / name).read_text() for name in ("stdout", "stderr"))
    assert "data is up to date" in stderr and "@ 64 updates" in stderr
    state = load(finished / "run/deepnorm_1_1/checkpoints/checkpoint_last.pt")
    assert state["optimizer_history"][-1]["num_updates"] == 120
    assert state["extra_state"]["val_loss"] == pytest.approx(
        UNDISTURBED["recipe"]["loss"], abs=0.02
    )
    assert f"BLEU = {UNDISTURBED['recipe']['bleu']}" in stdout


def test_a_run_of_format_2_still_knows_its_sentences(stopped):
    shutil.copytree(HERE / "v2/run", stopped / "run", dirs_exist_ok=True)
    resumed = run("deepnet run mine train MAX_UPDATE=65 AVERAGE=1 --dir run", cwd=stopped)
    assert "@ 64 updates" in resumed.stderr
    sentences = stopped / "run/data/train.en-de.en.bin"
    sentences.write_bytes(sentences.read_bytes()[::-1])
    assert "--restart" in run("deepnet run mine train --dir run", cwd=stopped, ok=False).stderr


def test_translations_with_the_first_length_cap_are_kept_aside(finished, tmp_path):
    moved = shutil.copytree(finished, tmp_path / "moved")
    output = moved / "run/deepnorm_1_1/test.en-de.hyp"
    output.write_text("then\n")
    output.with_suffix(".done").write_text("fairseq-generate\n./data\n")
    assert "shorter length cap" in run("deepnet run mine --dir run", cwd=moved).stderr
    assert Path(f"{output}.old").read_text() == "then\n" != output.read_text()


def test_a_comparison_is_finished_under_the_rules_that_it_began_with(stopped):
    assert "differ in their length cap" in refusal(GRID, "--max-len-b 200", cwd=stopped)
    assert "1 of 2 runs are finished" in run(GRID, cwd=stopped).stderr
    cell = stopped / "grid/deepnorm.1-1.default.1"
    assert "@ 60 updates" in (cell / "train.log").read_text()
    assert "--max-len-a\n2.0\n--max-len-b\n10" in (cell / "translations.done").read_text()
    result = json.loads((cell / "result.json").read_text())
    assert result["source_gain"] == pytest.approx(UNDISTURBED["grid"]["source_gain"], abs=0.1)


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_a_comparison_of_a_later_format_opens_and_an_unknown_one_does_not(version, stopped):
    settings = shutil.copy(HERE / f"v{version}/grid/settings.json", stopped / "grid")
    assert "| prenorm | 9.4" in run(GRID, "--methods prenorm", cwd=stopped).stdout
    Path(settings).write_text(json.dumps({"format": FORMAT_VERSION + 1}))
    assert "upgrade" in refusal(GRID, cwd=stopped)


@pytest.mark.quick
@pytest.mark.parametrize(("arguments", "then"), RECORDS.items())
def test_a_built_in_recipe_matches_the_records_that_it_once_wrote(arguments, then):
    name, *overrides = arguments.split()
    recipe = Recipe(find_recipe(name, Path()), Path("/run"), formerly=True)
    recipe.override(overrides)
    plan = plan_recipe(recipe.settings(), Path("/run"), [])
    assert shlex.join(plan.prepare) == then["prepare"]
    assert shlex.join(plan.identity[:-2]) == then["train"]
