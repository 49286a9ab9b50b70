"""The manual's way from a Hugging Face model to a deeper one, with the page's own commands."""

import ast
import re
import shlex
import shutil
import sys
from pathlib import Path

from support import hub_models
from support.commands import ROOT, WITHOUT_FAIRSEQ, load, page_commands, run, run_fresh

PAGE = ROOT / "docs/huggingface.md"
SMALL = "LR=1e-2 WARMUP=20 MAX_EPOCH=16 AVERAGE=1 TOKENS_PER_UPDATE=600"
SMALL += " -- --dropout 0 --save-interval 16 --validate-interval 16"


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


def test_a_marian_model_is_imported_grown_tuned_exported_and_served(text, tmp_path):
    shutil.copytree(text, tmp_path, dirs_exist_ok=True)
    sizes = {"d_model": 32, "decoder_layers": 1, "init_std": 0.1}
    hub_models.marian(tmp_path / "opus", **sizes)
    (tmp_path / "tune.yaml").write_text(block("yaml"))
    download, *steps = page_commands(PAGE)
    assert download.startswith("hf download ") and download.endswith(" opus")
    steps = [f"{step} {SMALL}" if step.startswith("deepnet run") else step for step in steps]
    steps = [step.replace("18 --decoder-layers 18", "3 --decoder-layers 2") for step in steps]
    steps.append("deepnet translate grown.pt --data vocabulary < test.en > grown.de")
    own_cache = {"HF_HOME": str(tmp_path / "hf")}
    run("bash -e -c", shlex.quote("\n".join(steps)), cwd=tmp_path, env=own_cache)
    before, grown, tuned = (
        (tmp_path / name).read_text().splitlines()
        for name in ("before.de", "grown.de", "runs/tune/deep/test.en-de.hyp")
    )
    assert before == grown != tuned
    start, end = (load(tmp_path / n)["model"] for n in ("grown.pt", "runs/tune/deep/average.pt"))
    (new,) = (
        key for key in start if re.fullmatch(r"dec.*fc2.weight", key) and not start[key].any()
    )
    assert end[new].any()

    sources = (text / "test.en").read_text().splitlines()
    code = block("python").replace('["A dog runs."]', repr(sources))
    (tmp_path / "serve.py").write_text(WITHOUT_FAIRSEQ + code)
    served = run_fresh(Path(sys.executable), "serve.py", cwd=tmp_path, env=own_cache).stdout
    assert ast.literal_eval(served) == tuned and len(set(tuned)) > 10
