"""The manual's way from a stock fairseq model to `transformers`, with the page's own commands."""

import ast
import re
import shlex
import sys
from pathlib import Path

from support.commands import ROOT, WITHOUT_FAIRSEQ, load, page_commands, run, run_fresh
from support.corpus import pairs
from support.own_data import learn_sentencepiece, preprocess

PAGE = ROOT / "docs/own_work.md"
SMALL = """--encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --decoder-layers 1
    --encoder-attention-heads 2 --decoder-attention-heads 2 --dropout 0 --max-tokens 400
    --num-workers 0 --cpu --no-epoch-checkpoints"""
STOCK = """--arch transformer --encoder-layers 2 --share-all-embeddings --optimizer adam --lr 5e-3
    --lr-scheduler inverse_sqrt --warmup-updates 40 --max-epoch 16 --save-interval 16
    --validate-interval 16 --save-dir stock"""


def test_a_stock_model_is_adopted_imported_grown_trained_exported_and_served(tmp_path):
    rows = pairs(640)
    sets = {"train": rows[:600], "valid": rows[600:620], "test": rows[620:]}
    segment = learn_sentencepiece(tmp_path / "spm.model", [s for row in rows for s in row])
    preprocess(tmp_path, segment, "-s en -t de --joined-dictionary", sets).rename(
        tmp_path / "data-bin"
    )
    run("fairseq-train data-bin", STOCK, SMALL, cwd=tmp_path)
    (tmp_path / "stock/checkpoint_last.pt").rename(tmp_path / "stock.pt")

    steps = page_commands(PAGE)
    small = " ".join(SMALL.split()) + " --warmup-updates 10 --max-epoch 2"
    steps = [f"{step} {small}" if step.startswith("fairseq-train") else step for step in steps]
    steps = [step.replace("--encoder-layers 18", "--encoder-layers 3") for step in steps]
    steps.append("deepnet translate imported.pt --data data-bin < test.en > imported.de")
    steps.append("deepnet translate grown.pt --data data-bin < test.en > grown.de")
    own_cache = {"HF_HOME": str(tmp_path / "hf")}
    run("bash -e -c", shlex.quote("\n".join(steps)), cwd=tmp_path, env=own_cache)
    stock, imported, grown, deeper = (
        (tmp_path / f"{name}.de").read_text().splitlines()
        for name in ("stock", "imported", "grown", "deeper")
    )
    assert stock == imported == grown and len(set(stock)) > 10
    assert (
        "encoder.layers.2.fc1.weight" in load(tmp_path / "checkpoints/checkpoint_best.pt")["model"]
    )

    code = re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    sources = [source for source, _ in sets["test"]]
    (tmp_path / "serve.py").write_text(
        WITHOUT_FAIRSEQ + code.replace('["A dog runs."]', repr(sources))
    )
    served = run_fresh(Path(sys.executable), "serve.py", cwd=tmp_path, env=own_cache).stdout
    assert ast.literal_eval(served) == deeper and len(set(deeper)) > 10
