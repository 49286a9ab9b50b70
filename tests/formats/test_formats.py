"""Files written by released versions. The samples are never regenerated.

Each folder holds what one format stores, made from the toy corpus, and what it computed when saved.
"""

import json
import shutil
from pathlib import Path

import pytest
from support.commands import generate, load, refusal, run, tagged, train

from deepnet_fairseq import Translator
from deepnet_fairseq.corpus import folder
from deepnet_fairseq.errors import CheckpointError
from deepnet_fairseq.inference import exported_model
from deepnet_fairseq.models import stamp
from deepnet_fairseq.nn.schemes import SCHEMES, DeepNorm

HERE = Path(__file__).parent
# With the length cap under which the samples' translations were saved.
TRANSLATE = "deepnet translate --beam 1 --max-len-a 2 --max-len-b 10"
SAMPLES = sorted(HERE.glob("*/*.pt"))
SINGLE_STACKS = sorted(HERE.glob("*/single_stacks/*.pt"))
EXPORTS = sorted(HERE.glob(f"*/*/{exported_model.DESCRIPTION}"))


def test_the_current_formats_have_samples():
    found = {
        stamp.decode(load(path)["model"]["encoder.version_stamp"])["format"] for path in SAMPLES
    }
    assert stamp.FORMAT_VERSION in found
    found = {json.loads(path.read_text())["format"] for path in HERE.glob("*/*/deepnet.json")}
    assert folder.FORMAT_VERSION in found
    assert exported_model.FORMAT_VERSION in {
        json.loads(path.read_text())["format"] for path in EXPORTS
    }


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_sample_scores_translates_and_resumes_as_it_did(path, tmp_path):
    then = json.loads(path.with_suffix(".json").read_text())
    data = path.parent / then["data"]
    scored = tagged(generate(data, path, "--gen-subset valid --score-reference"), "P")
    assert list(map(float, " ".join(scored).split())) == pytest.approx(then["scores"], abs=2e-4)
    translation = run(TRANSLATE, path, "--data", data, stdin="two six.").stdout
    assert translation == then["translation"]

    train(data, tmp_path, then["flags"], "--max-update 33 --restore-file", path)
    resumed = load(tmp_path / "checkpoint_last.pt")["extra_state"]["val_loss"]
    assert resumed == pytest.approx(then["loss_after_33"], abs=0.002)


def test_a_subclass_whose_alpha_was_ignored_opens_its_checkpoint_without_that_line(monkeypatch):
    """Releases trained such a class as plain DeepNorm, so that sample is what they stored."""
    path = HERE / "v2/deepnorm.pt"
    then = json.loads(path.with_suffix(".json").read_text())
    opening = path, path.parent / then["data"]
    monkeypatch.setitem(SCHEMES, "deepnorm", type("Own", (DeepNorm,), {"alpha": 3.0}))
    with pytest.raises(CheckpointError, match=r"alpha is 0\.81 in the weights and 3\.0"):
        Translator(*opening)
    monkeypatch.delattr(SCHEMES["deepnorm"], "alpha")
    translator = Translator(*opening, beam=1, max_len_a=2, max_len_b=10)
    assert translator.translate(["two six."]) == then["translation"].splitlines()


def test_a_newer_data_folder_asks_for_an_upgrade(tmp_path):
    data = shutil.copytree(HERE / "v1/sentencepiece", tmp_path / "data")
    (data / "deepnet.json").write_text(json.dumps({"format": folder.FORMAT_VERSION + 1}))
    assert "upgrade" in refusal("deepnet translate", HERE / "v1/deepnorm.pt", "--data", data)


@pytest.mark.parametrize("path", SINGLE_STACKS, ids=lambda path: path.stem)
def test_a_single_stack_has_the_loss_that_it_had(path):
    data = path.parent / "text"
    found = json.loads(run("deepnet check --json", path, "--data", data).stdout)
    then = json.loads(path.with_suffix(".json").read_text())
    assert found["nll"] == pytest.approx(then["nll"], abs=0.002)


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.parent.parent.name)
def test_an_export_translates_as_its_checkpoint_did(path):
    # Each was made from the newest checkpoint among the samples of its time.
    then = json.loads(max(p for p in HERE.glob("*/deepnorm.json") if p.parent < path).read_text())
    translation = run(TRANSLATE, path.parent, stdin="two six.").stdout
    assert translation == then["translation"]
