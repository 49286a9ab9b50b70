"""Draws the README's figure from the first table of docs/results.md, where the scores stand."""

from itertools import dropwhile, takewhile
from pathlib import Path

from deepnet_fairseq.diagnostics import plots

DOCS = Path(__file__).parents[1] / "docs"


def read_scores(page: str) -> tuple[float, dict[str, list[float]]]:
    """The published BLEU, and that of each seed of each `MODEL`, which is named with its size."""
    lines = dropwhile(lambda line: not line.startswith("|"), page.splitlines())
    header, _, published, *rows = (
        [cell.strip(" *") for cell in line.split("|")[1:-1]] for line in takewhile(bool, lines)
    )
    bleu, layers, parameters = map(header.index, ("test2016 BLEU", "Layers", "Parameters"))
    scores: dict[str, list[float]] = {}
    seeds: list[float] = []
    for row in rows:
        # A row without a name is another seed of the model above it.
        if row[0]:
            seeds = []
        if row[0].startswith("`"):
            scores[f"{row[0].split('`')[1]}, {row[layers]}, {row[parameters]}"] = seeds
        seeds.append(float(row[bleu]))
    return float(published[bleu]), scores


def draw(published: float, scores: dict[str, list[float]], path: Path) -> None:
    figure, ((axis,),) = plots.panels(1, 1, size=(6, 2.2))
    axis.axvline(published, color="gray", linestyle="--", label="as Wu et al. (2021) report it")
    for name, seeds in sorted(scores.items(), key=lambda item: sum(item[1]) / len(item[1])):
        axis.plot(seeds, [name] * len(seeds), "C0o", alpha=0.7, label="one run of ours")
    axis.set(xlabel="Lower-cased, tokenised BLEU on Multi30k En-De, test2016")
    axis.margins(y=0.12)
    axis.grid(axis="y", alpha=0.3)
    plots.legend(figure)
    plots.save(figure, path)


if __name__ == "__main__":
    draw(*read_scores((DOCS / "results.md").read_text("utf-8")), DOCS / "figures" / "scores.png")
