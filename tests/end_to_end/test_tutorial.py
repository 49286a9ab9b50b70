"""The tutorial's own commands at a small size, after which its model is grown."""

import gzip
import re
import shlex

from support.commands import ROOT, page_commands, run

from deepnet_fairseq.corpus.download import read_list
from deepnet_fairseq.runs.settings import DOWNLOAD_LIST

SMALL = {"layers 12": "layers 2", "updates 200": "updates 30", "1600": "160", "2048": "600"}
SETS = {"train": "train", "val": "valid", "test_2016_flickr": "test"}


def test_the_tutorial_goes_from_text_to_a_model_that_translates(text, tmp_path):
    activate, *steps = page_commands(ROOT / "docs/tutorial.md")
    assert activate == "source .venv/bin/activate"
    (tmp_path / "copies").mkdir()
    listed = read_list(DOWNLOAD_LIST)
    entries = []
    for theirs, ours in SETS.items():
        for language in ("en", "de"):
            name = f"{theirs}.{language}.gz"
            packed = gzip.compress((text / f"{ours}.{language}").read_bytes())
            (tmp_path / "copies" / name).write_bytes(packed)
            entries.append(f"multi30k/{name} {listed[f'multi30k/{name}'].url} -\n")
    # Only files that our toy text stands in for, so nothing is fetched. They have no checksums.
    (tmp_path / "list").write_text("".join(entries))
    script = "\n".join(steps).replace("deepnet download", "deepnet download --list ../../list")
    for size, small in SMALL.items():
        assert size in script
        script = script.replace(size, small)
    copies = {"DEEPNET_DOWNLOADS": str(tmp_path / "copies")}
    printed = run("bash -e -o pipefail -c", shlex.quote(script), cwd=tmp_path, env=copies).stdout
    assert "healthy" in printed.splitlines()
    assert float(re.search(r"BLEU = ([\d.]+)", printed)[1]) > 7

    folder = tmp_path / "runs/tutorial"
    (folder / "shallow.pt").symlink_to("checkpoints/checkpoint_last.pt")
    grow, train, _ = page_commands(ROOT / "docs/deepening.md")
    run(grow, cwd=folder)
    planned = run(train.replace("run ", "run --dry-run ", 1), cwd=folder).stdout
    assert "--encoder-layers 18" in planned
    assert re.search(r"--finetune-from-model \S*deep.pt", planned)
