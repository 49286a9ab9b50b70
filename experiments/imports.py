"""Prints how far the logits of imported models are from those of the projects that saved them.

Each project builds, perturbs, saves and runs its models with its own code, in its own process.
"""

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import torch
from tabulate import tabulate

from deepnet_fairseq.checkpoints.opening import Checkpoint
from deepnet_fairseq.cli.main import main as deepnet

PAD, FIRST_WORD = 1, 4
TOLERANCE = 1e-4
PRE_NORM = "--encoder-normalize-before --decoder-normalize-before"
LEARNED = "--encoder-learned-pos --decoder-learned-pos"
TIED, TIED_OUTPUT = "--share-all-embeddings", "--share-decoder-input-output-embed"
EMBEDDINGS = "--layernorm-embedding --no-scale-embedding --activation-fn gelu"
VARIANTS = {
    "fairseq": {
        "postnorm": "--arch transformer",
        "prenorm_tied": f"--arch transformer_wmt_en_de_big_t2t {TIED}",
        "learned_gelu": f"--arch transformer_iwslt_de_en {LEARNED} {EMBEDDINGS} {TIED_OUTPUT}",
    },
    "old_fairseq": {
        "postnorm_tied": f"--arch transformer_wmt_en_de {TIED}",
        "prenorm_learned": f"--arch transformer {PRE_NORM} {LEARNED}",
    },
    "torchscale": {
        "deepnorm": f"--arch mt_base --deepnorm {TIED}",
        "subln": f"--arch mt_base --subln {PRE_NORM}",
        "prenorm_learned_gelu": f"--arch mt_base {PRE_NORM} {LEARNED} {EMBEDDINGS}",
        "postnorm": f"--arch mt_base {TIED_OUTPUT}",
    },
    "dlcl": {
        "prenorm": f"--arch dlcl_transformer_prenorm_wmt_en_de {TIED}",
        "postnorm": "--arch dlcl_transformer_postnorm_wmt_en_de",
        "frozen_ones": "--arch dlcl_transformer --init-value one --encoder-learnable False",
        "window_learned": f"--arch dlcl_transformer --history-window-size 2 {LEARNED}",
        "simple_prenorm": "--arch simple_dlcl_transformer_prenorm_wmt_en_de",
        "simple_postnorm": f"--arch simple_dlcl_transformer_postnorm_wmt_en_de {TIED}",
        "plain_prenorm": f"--arch transformer_prenorm_wmt_en_de {TIED_OUTPUT}",
        "plain_postnorm": "--arch transformer_wmt_en_de",
    },
}
SIZES = {
    "figures": {"layers": (12, 6), "width": 64, "heads": 4, "words": 200, "batch": (8, 20)},
    "samples": {"layers": (2, 1), "width": 8, "heads": 2, "words": 8, "batch": (3, 5)},
}


def size_flags(size: dict) -> list[str]:
    width = size["width"]
    return [
        f"--{side}-{name}={value}"
        for side, layers in zip(("encoder", "decoder"), size["layers"], strict=True)
        for name, value in {
            "layers": layers,
            "embed-dim": width,
            "ffn-embed-dim": 2 * width,
            "attention-heads": size["heads"],
        }.items()
    ]


def write_inputs(work: Path, size: dict) -> None:
    """Dictionaries, and a batch padded as in fairseq: sources on the left, targets on the right."""
    (work / "data").mkdir(parents=True)
    for language in ("en", "de"):
        lines = [f"w{index} 1\n" for index in range(size["words"])]
        (work / f"data/dict.{language}.txt").write_text("".join(lines))
    torch.manual_seed(0)
    rows, length = size["batch"]
    source, previous = FIRST_WORD + torch.randint(size["words"], (2, rows, length))
    for row in range(rows):
        source[row, :row] = PAD
        previous[row, length - (rows - 1 - row) :] = PAD
    (work / "batch.json").write_text(json.dumps([source.tolist(), previous.tolist()]))


def compare(work: Path, name: str) -> tuple[float, float]:
    """The largest logit of the original, and the largest difference of the import from it."""
    data, imported = work / "data", work / f"{name}.imported.pt"
    with contextlib.redirect_stdout(io.StringIO()):
        if deepnet(["import", f"{work / name}.pt", f"--data={data}", f"--output={imported}"]):
            sys.exit(1)
    saved = Checkpoint(imported)
    model = saved.model(saved.task(data))
    source, previous = map(torch.tensor, json.loads((work / "batch.json").read_text()))
    with torch.no_grad():
        logits = model(source, source.ne(PAD).sum(dim=1), previous)[0][previous.ne(PAD)]
    expected = torch.tensor(json.loads((work / f"{name}.json").read_text()))
    return float(expected.abs().max()), float((logits - expected).abs().max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new folder for the checkpoints and logits")
    parser.add_argument("--torchscale", type=Path, help="a clone of microsoft/torchscale")
    parser.add_argument("--dlcl", type=Path, help="a clone of wangqiangneu/dlcl")
    parser.add_argument("--old-fairseq", type=Path, help="the source of fairseq 0.8")
    parser.add_argument("--size", choices=SIZES, default="figures", help="samples: for the tests")
    args = parser.parse_args()
    size, rows = SIZES[args.size], []
    write_inputs(args.work, size)
    for project, variants in VARIANTS.items():
        # The installed fairseq needs no clone.
        if (clone := getattr(args, project, Path())) is None:
            continue
        flags = {
            f"{project}_{n}": words.split() + size_flags(size) for n, words in variants.items()
        }
        script = Path(__file__).resolve().with_name("imports_original.py")
        is_old = project in ("dlcl", "old_fairseq")
        subprocess.run(
            [sys.executable, script, project, clone.resolve(), json.dumps(flags)],
            cwd=args.work,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "DEEPNET_NO_HOOK": str(int(is_old))},
            stdout=sys.stderr,
            check=True,
        )
        rows += [(name, *compare(args.work, name)) for name in flags]
    headers = "variant", "largest logit", "largest difference"
    print(tabulate(rows, headers, "github", floatfmt=("", ".1f", ".1e")))
    if not all(difference < TOLERANCE for _, _, difference in rows):
        sys.exit(f"a difference is not below {TOLERANCE}")


if __name__ == "__main__":
    main()
