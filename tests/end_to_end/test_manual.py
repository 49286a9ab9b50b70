"""The manual's own commands, recipe and links."""

import re
import runpy
import shlex
import shutil

import pytest
from support.commands import ROOT, load, page_commands, run

from deepnet_fairseq.corpus.synthetic import write_corpus

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/*.md")]
TINY = "--encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 16 --encoder-ffn-embed-dim 16"


def test_the_readmes_steps_go_from_text_to_a_score(text, tmp_path):
    shutil.copytree(text, tmp_path, dirs_exist_ok=True)
    steps = [
        c for c in page_commands(ROOT / "README.md") if not re.match("scripts/|deepnet run", c)
    ]
    steps = [f"{s} {TINY} --num-workers 0" if s.startswith("fairseq-train") else s for s in steps]
    assert "BLEU = " in run("bash -e -c", shlex.quote("\n".join(steps)), cwd=tmp_path).stdout


def test_ci_runs_the_readmes_scripts():
    scripts = [c.split()[0] for c in page_commands(ROOT / "README.md") if c.startswith("scripts/")]
    assert sorted(scripts) == sorted(
        re.findall(r"^bash (\S+)", (ROOT / ".ci/run").read_text(), re.M)
    )


def test_every_deepnet_run_in_the_manual_can_be_planned(tmp_path):
    (tmp_path / "data-bin").symlink_to(ROOT / "tests/formats/v1/sentencepiece")
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    lines = {c for page in PAGES for c in page_commands(page) if c.startswith("deepnet run ")}
    assert len(lines) > 10
    # These need the steps before them, which test_huggingface_page.py and test_tutorial.py take.
    lines.remove("deepnet run tune.yaml")
    lines.remove(page_commands(ROOT / "docs/deepening.md")[1])
    for line in lines:
        command = line.partition("#")[0].replace("run ", "run --dry-run ", 1)
        assert "deepnet score" in run(command, cwd=tmp_path).stdout


def test_the_manuals_own_recipe_runs(text, tmp_path):
    folder = shutil.copytree(text, tmp_path / "mine")
    recipe = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
    (folder / "recipe.yaml").write_text(recipe[1])
    result = run("deepnet run mine LAYERS=30 MAX_UPDATE=2 AVERAGE=1 --", TINY, cwd=tmp_path)
    assert "--lr 1e-3" in result.stderr and "runs/mine/deep_30/test.en-de.hyp" in result.stdout


def test_the_manuals_recipe_for_a_small_corpus_runs(tmp_path):
    write_corpus(tmp_path)
    recipe = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL)
    (tmp_path / "small.yaml").write_text(recipe[1])
    result = run(
        "deepnet run small.yaml ENCODER_LAYERS=2 DECODER_LAYERS=1 WIDTH=16 FFN=16 GPUS=0",
        "VOCAB_SIZE=100 MAX_UPDATE=3 WARMUP=1 'GENERATE_FLAGS=--max-len-a 0 --max-len-b 2'",
        cwd=tmp_path,
    )
    assert re.search("^  BLEU = .*tok:13a", result.stdout, re.M)
    trained = load(tmp_path / "runs/small/deep/average.pt")["cfg"]
    assert (trained["model"]["encoder_layers"], trained["criterion"]["rdrop_alpha"]) == (2, 2)


def test_the_reference_is_that_of_the_code():
    """`python docs/reference/commands.py` writes it again."""
    script = runpy.run_path(str(ROOT / "docs/reference/commands.py"))
    assert script["PAGE"].read_text() == script["page"]()


@pytest.mark.quick
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
