"""The README's figure and table, which repeat the scores of docs/results.md."""

from experiments.draw_scores import DOCS, draw, read_scores

PAGE = """# Results

| `MODEL` | Layers | Parameters | Seed | test2016 BLEU |
|---|---|---|---|---|
| theirs | 4-4 | 1M | | 10.5 |
| `small`, their recipe | 4-4 | 1M | 1 | 11 |
| the same elsewhere | 4-4 | 1M | 1 | 12 |
| | | | 2 | 13 |
| `large` | 18-6 | 2M | 1 | **14** |
| | | | 2 | **15.25** |

| Another table |
"""


def test_each_model_has_its_own_seeds_and_is_drawn(tmp_path):
    published, scores = read_scores(PAGE)
    assert published == 10.5
    assert scores == {"small, 4-4, 1M": [11], "large, 18-6, 2M": [14, 15.25]}
    draw(published, scores, tmp_path / "scores.svg")
    assert "large, 18-6" in (tmp_path / "scores.svg").read_text("utf-8")


def test_the_readme_repeats_the_scores_of_the_results():
    readme = (DOCS.parent / "README.md").read_text("utf-8").splitlines()

    def repeated(start):
        (row,) = (line for line in readme if line.startswith(f"| {start}"))
        cell = row.split("|")[-2].partition("(")[0]
        return [float(score.strip(" *")) for score in cell.split(",")]

    published, scores = read_scores((DOCS / "results.md").read_text("utf-8"))
    assert repeated("Transformer-Tiny") == [published]
    assert len(scores) == 5
    for name, seeds in scores.items():
        assert repeated(f"`MODEL={name.split(',')[0]}`") == seeds
