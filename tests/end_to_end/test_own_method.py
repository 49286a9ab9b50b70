import re

from support.commands import ROOT, generate, load, tagged, train


def test_the_example_in_the_manual_trains_and_generates(data, tmp_path):
    page = (ROOT / "docs/adding_a_method.md").read_text()
    (tmp_path / "rezero").mkdir()
    (tmp_path / "rezero/__init__.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    plugin, last = ("--user-dir", tmp_path / "rezero"), tmp_path / "checkpoint_last.pt"
    train(
        data,
        tmp_path,
        *plugin,
        "--arch transformer_rezero --layer-combination dlcl --monitor-health",
    )
    gates = [value for key, value in load(last)["model"].items() if key.endswith("_join.gate")]
    assert len(gates) == 2 * 2 + 2 * 3 and all(0 < gate.abs() < 0.01 for gate in gates)
    assert len(tagged(generate(data, last, *plugin), "D")) == 20
