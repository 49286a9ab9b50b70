"""Methods of a user's own, also under names that the package has taken since."""

import json
import re

import pytest
from support.commands import (
    ROOT,
    TRAINING,
    generate,
    load,
    refusal,
    run,
    run_stock,
    tagged,
    train,
)

LAST = "checkpoint_last.pt"
# Trained by the first release, which had no ReZero, with the user's code beside it.
RELEASED = ROOT / "tests/formats/v1/own_method"


def plugin(folder, code):
    (folder / "mine").mkdir()
    (folder / "mine/__init__.py").write_text(code)
    return "--user-dir", folder / "mine"


def test_the_example_in_the_manual_trains_and_generates(data, tmp_path):
    page = (ROOT / "docs/adding_a_method.md").read_text()
    mine = plugin(tmp_path, re.search(r"```python\n(.*?)```", page, re.S)[1])
    flags = "--arch transformer_rezero --layer-combination dlcl --monitor-health --steady"
    assert "WARNING" not in train(data, tmp_path, *mine, flags).stdout
    weights = load(tmp_path / LAST)["model"]
    gates = [value for key, value in weights.items() if key.endswith("_join.gate")]
    assert len(gates) == 2 * 2 + 2 * 3 and all(0 < gate.abs() < 0.01 for gate in gates)
    assert len(tagged(generate(data, tmp_path / LAST, *mine), "D")) == 20


SCALED = """from pathlib import Path
from deepnet_fairseq.models.architectures import register
from deepnet_fairseq.nn.schemes import SCHEMES, PostNorm
Path(__file__).parent.with_name("loaded").touch()
class Scaled(PostNorm):
    @property
    def alpha(self):
        return 1.0 + self.spec.depth
SCHEMES["scaled"] = Scaled
register("transformer_scaled", {"residual_scheme": "scaled"})
"""


def test_every_command_takes_a_users_method_and_none_loads_it_unasked(data, tmp_path):
    mine, path = plugin(tmp_path, SCALED), tmp_path / LAST
    train(data, tmp_path, *mine, "--arch transformer_scaled")
    assert load(path)["cfg"]["common"]["user_dir"] == str(mine[1])
    short = "--beam 1 --max-len-b 2"
    commands = [
        ("check", "--data", data),
        ("translate", "--data", data, short),
        ("distill", "--data", data, short, "--out distilled"),
        ("grow", "--encoder-layers 3 --out grown.pt"),
        ("export", "--data", data, "--format fairseq --out stock.pt"),
    ]
    (tmp_path / "loaded").unlink()
    for name, *flags in commands:
        assert "--user-dir" in refusal("deepnet", name, path, *flags, cwd=tmp_path)
    assert not (tmp_path / "loaded").exists()
    for name, *flags in commands:
        run("deepnet", name, path, *flags, *mine, cwd=tmp_path)

    sizes = "--encoder-embed-dim 16 --encoder-ffn-embed-dim 16"
    grid = f"--methods scaled --depths 1 {sizes} {short} --optimizer adam --lr 1e-3"
    flags = "--max-tokens 200 --max-update 1 --num-workers 0 --out grid"
    assert "| scaled" in run("deepnet compare", data, grid, flags, *mine, cwd=tmp_path).stdout
    recipe = f"deepnet run multi30k_distill PREPARED_DATA={data} --dry-run --"
    planned = run(recipe, *mine, cwd=tmp_path).stdout.splitlines()
    users = {line.split()[1] for line in planned if f"--user-dir {mine[1]}" in line}
    assert {"distill", "grow", "translate"} <= users


def test_a_users_rezero_from_the_first_release_scores_as_it_did_and_is_not_taken_for_ours(tmp_path):
    data, path = RELEASED.parent / "sentencepiece", RELEASED / "rezero.pt"
    mine = plugin(tmp_path, (RELEASED / "rezero.py").read_text())
    scored = tagged(generate(data, path, *mine, "--gen-subset valid --score-reference"), "P")
    then = json.loads((RELEASED / "rezero.json").read_text())["scores"]
    assert list(map(float, " ".join(scored).split())) == pytest.approx(then, abs=2e-4)
    reason = "named rezero, the built-in one in the model and your own in the weights"
    assert reason in refusal("deepnet translate", path, "--data", data)
    own = run("deepnet translate", path, "--data", data, *mine, stdin="two six.")
    assert own.stdout.count("\n") == 1
    assert reason in refusal("deepnet grow --encoder-layers 9", path, "--output", tmp_path / "x.pt")


def test_a_users_scheme_with_our_name_and_our_keys_is_told_from_ours(data, tmp_path):
    code = "from deepnet_fairseq.nn import schemes\n"
    code += "class Mine(schemes.TFixup): pass\nschemes.SCHEMES['tfixup'] = Mine\n"
    mine, ours, theirs = plugin(tmp_path, code), tmp_path / "ours", tmp_path / "theirs"
    train(data, ours, "--arch transformer_tfixup")
    train(data, theirs, *mine, "--arch transformer_tfixup")
    assert "built-in one in the weights" in generate(data, ours / LAST, *mine, ok=False).stderr
    average = "deepnet average --inputs", ours / LAST, theirs / LAST, "--output", tmp_path / "x.pt"
    assert "your own here" in refusal(*average)


IMPORTS = "from fairseq.models import register_model, register_model_architecture, transformer\n"
OURS = "import deepnet_fairseq\n"
AS_ARCHITECTURE = """register_model_architecture("transformer", "transformer_normformer")(
    transformer.base_architecture)\n"""
AS_MODEL = """@register_model("transformer_normformer")
class Mine(transformer.TransformerModel): pass
register_model_architecture("transformer_normformer", "transformer_normformer")(
    transformer.base_architecture)\n"""


@pytest.mark.parametrize(
    "code",
    [IMPORTS + OURS + AS_ARCHITECTURE, OURS + IMPORTS + AS_MODEL, IMPORTS + AS_ARCHITECTURE + OURS],
    ids=["imported before us", "imported after us", "registered before us"],
)
def test_a_name_that_a_user_gives_to_fairseq_itself_wins_too(code, data, tmp_path):
    flags = TRAINING, *plugin(tmp_path, code), "--arch transformer_normformer --save-dir ."
    # Without the plugin loaded, as the order of the imports matters.
    run_stock("fairseq-train", data, *flags, "--max-update 1 --disable-validation", cwd=tmp_path)
    assert "encoder.version_stamp" not in load(tmp_path / LAST)["model"]
