import random
import shutil
import signal
import zipfile

import pytest
import torch
from support.commands import TRAINING, load, refusal, run

from deepnet_fairseq.checkpoints import archive
from deepnet_fairseq.checkpoints.storage import read_checkpoint
from deepnet_fairseq.errors import CheckpointError, DamagedCheckpointError

LAST = "checkpoint_last.pt"
KEY = "decoder.layers.0.fc1.weight"


@pytest.fixture(params=["checksum", "NaN or infinity"])
def spoiled(request, trained, tmp_path):
    """A checkpoint with one flipped bit or one NaN, and what its refusal must say."""
    state, path = load(trained / LAST), tmp_path / LAST
    if request.param == "checksum":
        content = bytearray((trained / LAST).read_bytes())
        content[content.index(state["model"][KEY].numpy().tobytes())] ^= 1
        path.write_bytes(content)
    else:
        state["model"][KEY][0, 0] = torch.nan
        torch.save(state, path)
    return path, request.param


def test_no_command_uses_a_spoiled_checkpoint(spoiled, data, tmp_path):
    path, cause = spoiled
    out = tmp_path / "out"
    for command in [
        ("fairseq-generate", data, "--user-dir deepnet_fairseq --path", path),
        ("fairseq-train", data, TRAINING, "--save-dir", tmp_path),
        ("fairseq-train", data, TRAINING, "--save-dir", tmp_path / "new", "--restore-file", path),
        ("deepnet translate", path, "--data", data),
        ("deepnet average --inputs", path, "--output", out),
        ("deepnet grow", path, "--encoder-layers 3 --output", out),
    ]:
        line = refusal(*command, stdin="a line\n")
        assert cause in line and line.count(str(path)) == 1, command
    assert not out.exists()


def test_a_flipped_bit_is_refused_or_changes_nothing(tmp_path):
    weights = {"weight": torch.randn(40), "bias": torch.randn(8)}
    torch.save({"model": weights, "update": 7}, tmp_path / "whole.pt")
    whole, draw, refused = (tmp_path / "whole.pt").read_bytes(), random.Random(0), 0
    for position in range(0, len(whole), 3):
        content = bytearray(whole)
        content[position] ^= 1 << draw.randrange(8)
        (path := tmp_path / f"{position}.pt").write_bytes(content)
        try:
            state = read_checkpoint(path)
        except CheckpointError:
            refused += 1
        else:
            torch.testing.assert_close(state, {"model": weights, "update": 7}, rtol=0, atol=0)
    assert refused > 200


def test_files_without_checksums_open_and_are_damaged_only_when_cut(tmp_path):
    state, old, bare = {"model": {"weight": torch.ones(500)}}, tmp_path / "old", tmp_path / "bare"
    torch.save(state, old, _use_new_zipfile_serialization=False)
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        torch.save(state, bare)
    assert not any(member.CRC for member in zipfile.ZipFile(bare).infolist())
    for path in (old, bare):
        torch.testing.assert_close(read_checkpoint(path), state)
        path.write_bytes(path.read_bytes()[:-900])
        with pytest.raises(DamagedCheckpointError):
            read_checkpoint(path)


def test_a_host_that_asks_for_unsafe_loading_does_not_get_it(tmp_path):
    from fairseq import checkpoint_utils

    torch.save({"model": {}, "call": shutil.which}, tmp_path / LAST)
    with (tmp_path / LAST).open("rb") as file, pytest.raises(CheckpointError, match="run code"):
        checkpoint_utils.torch.load(file, map_location="cpu", weights_only=False)


def test_a_kill_while_copying_leaves_the_earlier_last_and_best(data, tmp_path):
    (tmp_path / "killer").mkdir()
    (tmp_path / "killer" / "__init__.py").write_text(
        "import os, pathlib, shutil, deepnet_fairseq\n"
        "def copy_a_part(source, target):\n"
        "    pathlib.Path(target).write_bytes(b'PK')\n"
        "    os._exit(9)\n"
        "shutil.copyfile = copy_a_part\n"
    )
    command = "fairseq-train", data, TRAINING, "--save-interval-updates 4 --save-dir", tmp_path
    run(*command)
    before = {name: (tmp_path / name).read_bytes() for name in (LAST, "checkpoint_best.pt")}
    run(*command, "--max-update 8 --user-dir", tmp_path / "killer", ok=False)
    assert before == {name: (tmp_path / name).read_bytes() for name in before}
    run("deepnet checkpoints --repair", tmp_path)
    for name in before:
        assert load(tmp_path / name)["optimizer_history"][-1]["num_updates"] == 8


def test_a_tensor_marked_as_a_folder_is_damage(tmp_path):
    path = tmp_path / LAST
    torch.save({"model": {"weight": torch.ones(8)}}, path)
    content = bytearray(path.read_bytes())
    entry = content.rindex(b"PK\x01\x02", 0, content.rindex(b"/data/0"))
    content[entry + 38] ^= 0x10
    path.write_bytes(content)
    with pytest.raises(DamagedCheckpointError):
        read_checkpoint(path)


def test_a_large_file_is_checked_by_other_processes_with_the_same_verdicts(tmp_path, monkeypatch):
    path, weight = tmp_path / LAST, torch.randn(17 << 20)
    torch.save({"model": {"weight": weight}}, path)
    with monkeypatch.context() as patched:
        patched.delattr(archive, "first_bad_member")
        assert torch.equal(read_checkpoint(path)["model"]["weight"], weight)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(DamagedCheckpointError, match="fails its checksum"):
        read_checkpoint(path)
    # Neither an exit status that is lost nor a process that can't start changes the verdict.
    usual = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        pytest.raises(DamagedCheckpointError, read_checkpoint, path)
    finally:
        signal.signal(signal.SIGCHLD, usual)
    monkeypatch.setattr("sys.executable", "absent")
    pytest.raises(DamagedCheckpointError, read_checkpoint, path)


def test_a_mask_of_minus_infinity_is_no_divergence(tmp_path):
    weights = {"encoder.version_stamp": torch.ones(1), "mask": torch.tensor([0, -torch.inf])}
    torch.save({"model": weights}, tmp_path / LAST)
    torch.testing.assert_close(read_checkpoint(tmp_path / LAST)["model"], weights)
    torch.save({"model": weights | {"gate": torch.tensor(torch.nan)}}, tmp_path / LAST)
    with pytest.raises(CheckpointError, match="its gate holds NaN"):
        read_checkpoint(tmp_path / LAST)
