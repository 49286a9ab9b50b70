"""The table of `deepnet compare` for a paper, on runs that are finished already."""

import csv
import json
import random
import shutil
import statistics

import pytest
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest
from support.commands import refusal, run
from support.corpus import lines

FLAGS = "--optimizer adam --max-tokens 200 --max-update 4 --methods prenorm --depths 1"
# Each run's share of wrong words. Without one it has diverged.
NOISE = {
    "prenorm.1-1.default": [0.3],
    "prenorm.2-2.default": [0.3, 0.4],
    "dlcl_prenorm.1-1.default": [0.25],
    "dlcl_prenorm.2-2.default": [0.0, 0.05, None],
    "deepnorm.3-3.default": [None],
}


@pytest.fixture(scope="module")
def grid(data, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("grid"), random.Random(1)
    references, outputs = (data / "raw/valid.en-de.ref0").read_text().splitlines(), {}
    for name, shares in NOISE.items():
        for seed, share in enumerate(shares, 1):
            (cell := folder / f"{name}.{seed}").mkdir()
            result = dict(zip(("method", "depth", "recipe"), name.split("."), strict=True))
            result |= {"seed": seed, "state": "diverged"}
            if share is not None:
                words = (
                    [w if rng.random() >= share else "x" for w in r.split()] for r in references
                )
                text = outputs[cell.name] = list(map(" ".join, words))
                (cell / "translations.txt").write_text(lines(text))
                result["state"] = "failed" if share > 0.35 else "healthy"
                for key, metric in {"bleu": BLEU(), "chrf": CHRF()}.items():
                    result[key] = metric.corpus_score(text, [references]).score
            (cell / "result.json").write_text(json.dumps(result))
    return folder, references, outputs


def table(data, folder, flags=""):
    printed = run("deepnet compare", data, "--out", folder, FLAGS, "--table csv", flags).stdout
    assert printed == (folder / "summary.csv").read_text()
    return {f"{r['method']} {r['depth']}": r for r in csv.DictReader(printed.splitlines())}


def test_means_spreads_and_p_values_in_each_format(data, grid):
    folder, references, outputs = grid
    rows = table(data, folder)
    systems = [(name, outputs[f"{name}.1-1.default.1"]) for name in ("prenorm", "dlcl_prenorm")]
    for key, metric in {"bleu": BLEU(), "chrf": CHRF()}.items():
        signatures, found = PairedTest(systems, {key: metric}, [references], "bs")()
        assert (
            rows["dlcl_prenorm 1-1"][f"{key}_p"]
            == f"{found[next(iter(signatures))][1].p_value:.3f}"
        )
        texts = (outputs[f"dlcl_prenorm.2-2.default.{seed}"] for seed in (1, 2))
        scores = [metric.corpus_score(text, [references]).score for text in texts]
        deep = rows["dlcl_prenorm 2-2"]
        assert deep[f"{key}_mean"] == f"{statistics.mean(scores):.3f}"
        assert (
            deep[f"{key}_sd"] == f"{statistics.stdev(scores):.3f}" and deep[f"{key}_p"] == "0.001"
        )
    assert (deep["seeds"], deep["diverged"], rows["prenorm 2-2"]["failed"]) == ("3", "1", "1")
    assert rows["prenorm 1-1"]["bleu_sd"] == rows["deepnorm 3-3"]["bleu_mean"] == ""
    spread = f"{float(deep['chrf_mean']):.1f} ± {float(deep['chrf_sd']):.1f}"
    markdown, latex = ((folder / f"summary.{end}").read_text() for end in ("md", "tex"))
    for text in (markdown, latex):
        assert all(part in text for part in (spread, "2 of 3", "diverged", "†", "baseline"))
    assert r"dlcl\_prenorm" in latex and r"\toprule" in latex and "\n% Mean" in latex


def test_other_references_are_refused(data, grid, tmp_path):
    table(data, folder := shutil.copytree(grid[0], tmp_path / "grid"))
    other = shutil.copytree(data, tmp_path / "data")
    (other / "raw/valid.en-de.ref0").write_text(lines(grid[1][::-1]))
    assert "differ in their raw text" in refusal("deepnet compare", other, "--out", folder, FLAGS)


def test_one_system_can_be_the_baseline_of_all(data, grid):
    rows = table(data, grid[0], "--baseline prenorm.1-1")
    assert [name for name, row in rows.items() if row["is_baseline"] == "1"] == ["prenorm 1-1"]
    assert 0 < float(rows["prenorm 2-2"]["bleu_p"]) < 1
    command = "deepnet compare", data, "--out", grid[0], FLAGS
    assert "prenorm.1 is not among the runs" in refusal(*command, "--baseline prenorm.1")
