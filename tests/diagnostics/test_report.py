import base64
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import refusal, run, train

from deepnet_fairseq.diagnostics.run_log import read_run

NAME = "<b>$a_$ 模型"
FLAGS = "--arch transformer_dlcl --save-interval-updates 2 --max-update"


def run_and_resume(data, parent, log_format):
    """A run that was killed after update 5, mid-line, and resumed from its checkpoint at 2."""
    folder = parent / NAME
    checkpoints, log_format = folder / "checkpoints", f"--log-format {log_format}"
    flags = (log_format, "--monitor-health --monitor-every 1 --eval-bleu", FLAGS)
    flags = ("--eval-bleu-args", """'{"beam":1,"max_len_b":3}'""", *flags)
    log = train(data, checkpoints, *flags, "5").stdout
    (checkpoints / "checkpoint_1_2.pt").replace(checkpoints / "checkpoint_last.pt")
    with (checkpoints / "monitor.jsonl").open("a") as file:
        file.write('{"event":"layers","update":6,"lo')
    log += train(data, checkpoints, *flags, "4").stdout
    (folder / "train.log").write_text(log, encoding="utf-8")


@pytest.fixture
def resumed(request, data, built_once):
    log_format = getattr(request, "param", "json")
    return built_once(f"log_{log_format}", lambda to: run_and_resume(data, to, log_format)) / NAME


@pytest.mark.parametrize("resumed", ["json", "simple"], indirect=True)
def test_a_resumed_run_is_one_history_from_the_journal_or_from_the_log(resumed, tmp_path):
    (tmp_path / "train.log").write_bytes((resumed / "train.log").read_bytes())
    journal, log = read_run(resumed), read_run(tmp_path)
    for key, updates in {
        ("layers", "loss"): [1, 2, 3, 4],
        ("validation", "source_gain"): [2, 4],
    }.items():
        assert journal.series(*key)[0] == log.series(*key)[0] == updates
        assert journal.series(*key)[1] == pytest.approx(log.series(*key)[1], abs=1e-3)
    assert journal.series("validation", "bleu")[0] == log.series("validation", "bleu")[0] == [2, 4]

    @given(st.integers(0, 3000), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans())
    def a_cut_log_is_a_beginning_of_the_history(lost, encoding, crlf):
        text = (resumed / "train.log").read_text(encoding="utf-8")
        text = text[: text.rindex("train_inner") + 600 - lost]
        (tmp_path / "train.log").write_text(text, encoding, newline="\r\n" if crlf else "\n")
        updates, losses = read_run(tmp_path).series("layers", "loss")
        assert updates == list(range(1, len(updates) + 1))
        assert losses[:4] == log.series("layers", "loss")[1][: len(losses)]

    a_cut_log_is_a_beginning_of_the_history()


def test_the_page_is_self_contained_and_keeps_names_as_text(resumed, tmp_path):
    page, figures = tmp_path / "report.html", tmp_path / "figures"
    run("deepnet report", resumed, "--out", page, "--figures", figures, "--format svg")
    html = page.read_text(encoding="utf-8")
    assert "<b>" not in html and "&lt;b&gt;$a_$ 模型" in html
    sources = re.findall(r'src="([^"]*)"', html)
    assert len(sources) == 3
    for source in sources:
        assert base64.b64decode(source.removeprefix("data:image/png;base64,"))[1:4] == b"PNG"
    assert {path.name for path in figures.iterdir()} == {"curves.svg", "layers_1.svg", "dlcl_1.svg"}
    assert "Validation BLEU" in (figures / "curves.svg").read_text(encoding="utf-8")


def test_a_thousand_layers_with_gaps_and_warnings_make_a_small_page(tmp_path):
    layers = {side: [None, 0, *range(1, 499)] for side in ("encoder", "decoder")}
    faults = {"vanishing gradients": "<i>"}
    entries = [
        {"event": "layers", "update": update, "loss": None, "gradients": layers, "faults": faults}
        for update in range(100, 10_001, 100)
    ]
    (tmp_path / "monitor.jsonl").write_text("\n".join(map(json.dumps, entries)))
    run("deepnet report . --out report.html --figures . --format pdf", cwd=tmp_path)
    assert (
        "first at update 100 and last at 10000: &lt;i&gt;" in (tmp_path / "report.html").read_text()
    )
    assert (tmp_path / "layers_1.pdf").stat().st_size < 200_000


def test_a_mistake_is_named(tmp_path):
    assert "has no updates" in refusal("deepnet report . --out x.html", cwd=tmp_path)
    assert "not a folder" in refusal("deepnet report absent --out x.html", cwd=tmp_path)
    assert "goes with --figures" in refusal("deepnet report . --out x.html --format pdf")
    assert "unrecognized arguments: --lr" in refusal("deepnet report . --out x.html --lr 1")
    assert not list(tmp_path.iterdir())


def test_no_file_of_a_run_is_replaced(tmp_path):
    (tmp_path / "run/checkpoints").mkdir(parents=True)
    names = ("checkpoints/monitor.jsonl", "train.log", "checkpoints/checkpoint_last.pt")
    files = [tmp_path / "run" / name for name in names]
    entry = json.dumps({"event": "layers", "update": 1, "loss": 9})
    for file in files:
        file.write_text(entry)
    (tmp_path / "curves.png").symlink_to(files[0])
    (tmp_path / "hard").hardlink_to(files[1])
    for output in (*files, "curves.png", "hard", "page.html --figures ."):
        line = refusal("deepnet report run --out", output, cwd=tmp_path)
        assert "would replace the input run/" in line
    for _ in range(2):
        run("deepnet report run --out run/report.html --figures run", cwd=tmp_path)
    assert all(file.read_text() == entry for file in files)
