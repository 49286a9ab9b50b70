import errno
from unittest import mock

import pytest
import torch
from support.commands import load, run

from deepnet_fairseq.checkpoints import run_folder
from deepnet_fairseq.errors import CheckpointError


@pytest.fixture
def killed_run(tmp_path):
    """Killed while copying update 50 to checkpoint_last.pt."""
    updates = {"1": 20, "2": 40, "_1_10": 10, "_2_30": 30, "_3_50": 50, "_best": 40, "_last": 50}
    for name, update in updates.items():
        state = {"model": {}, "optimizer_history": [{"num_updates": update}]}
        torch.save(state, tmp_path / f"checkpoint{name}.pt")
    last = tmp_path / "checkpoint_last.pt"
    last.write_bytes(last.read_bytes()[:200])
    (tmp_path / "checkpoint_3_60.pt.tmp").touch()
    return tmp_path


@pytest.mark.quick
def test_repair_restores_the_newest_whole_checkpoint(killed_run):
    run("deepnet checkpoints --repair", killed_run)
    assert load(killed_run / "checkpoint_last.pt")["optimizer_history"] == [{"num_updates": 50}]
    assert (killed_run / "checkpoint_last.damaged").exists()
    assert not list(killed_run.glob("*.tmp"))


@pytest.mark.quick
def test_newest_orders_both_kinds_by_update_and_deletes_only_older_numbered_ones(killed_run):
    result = run("deepnet checkpoints --newest 3 --delete-older", killed_run)
    kept = ["checkpoint_3_50.pt", "checkpoint2.pt", "checkpoint_2_30.pt"]
    assert result.stdout.splitlines() == [str(killed_run / name) for name in kept]
    assert "checkpoint_last.pt: it is truncated" in result.stderr
    remaining = {path.name for path in killed_run.glob("*.pt")}
    assert remaining == {*kept, "checkpoint_best.pt", "checkpoint_last.pt"}


def save(folder, name, update, score, record, maximize=False):
    state = {
        "model": {"weight": torch.full((64,), 1.5)},
        "optimizer_history": [{"num_updates": update}],
        "extra_state": {"val_loss": score, "best": record},
        "cfg": {"checkpoint": {"maximize_best_checkpoint_metric": maximize}},
    }
    torch.save(state, folder / f"checkpoint{name}.pt")
    return folder / f"checkpoint{name}.pt"


def update_of(folder, name):
    return load(folder / f"checkpoint{name}.pt")["optimizer_history"][-1]["num_updates"]


@pytest.mark.parametrize("fault", ["outdated", "truncated", "missing", "dangling", "linked"])
def test_repair_restores_last_and_best(fault, tmp_path):
    for epoch, score, record in [(1, 5.0, 5.0), (2, 4.0, 4.0), (3, 4.5, 4.0)]:
        save(tmp_path, epoch, 10 * epoch, score, record)
    for name in ("_last", "_best"):
        path = save(tmp_path, name, 10, 5.0, 5.0)
        if fault == "truncated":
            path.write_bytes(path.read_bytes()[:300])
        elif fault != "outdated":
            path.unlink()
        if fault in ("dangling", "linked"):
            path.symlink_to("checkpoint9.pt" if fault == "dangling" else "checkpoint1.pt")
    run("deepnet checkpoints --repair", tmp_path)
    assert [update_of(tmp_path, name) for name in ("_last", "_best", 1)] == [30, 20, 10]
    assert not (tmp_path / "checkpoint9.pt").exists()


@pytest.mark.parametrize(("maximize", "update"), [(False, 10), (True, 20)])
def test_a_lost_best_gives_way_to_the_best_that_remains(maximize, update, tmp_path):
    save(tmp_path, 1, 10, 4.0, 9.9, maximize)
    save(tmp_path, 2, 20, 5.0, 9.9, maximize)
    (tmp_path / "checkpoint_best.pt").touch()
    assert "is lost" in run("deepnet checkpoints --repair", tmp_path).stderr
    assert update_of(tmp_path, "_best") == update


def test_repair_passes_over_a_flipped_weight(tmp_path):
    save(tmp_path, 1, 10, None, None)
    last = save(tmp_path, "_last", 20, None, None)
    last.write_bytes(last.read_bytes().replace(b"\0\0\xc0\x3f", b"\0\0\xc1\x3f", 1))
    assert run("deepnet checkpoints --updates", tmp_path).stdout == "10\n"
    run("deepnet checkpoints --repair", tmp_path)
    assert update_of(tmp_path, "_last") == 10 and (tmp_path / "checkpoint_last.damaged").exists()


@pytest.mark.parametrize("reader", ["torch.load", "zipfile.ZipExtFile.read"])
@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (PermissionError(errno.EACCES, "Permission denied"), "Permission denied"),
        (OSError(errno.ENOSPC, "No space left on device"), "No space left"),
        (OSError(errno.EIO, "Input/output error"), "Input/output error"),
        (MemoryError(), "not enough memory"),
    ],
)
def test_repair_renames_nothing_when_the_system_fails(reader, failure, cause, tmp_path):
    files = {save(tmp_path, 1, 10, 5.0, 5.0), save(tmp_path, "_last", 10, 5.0, 5.0)}
    with mock.patch(reader, side_effect=failure), pytest.raises(CheckpointError, match=cause):
        run_folder.repair(tmp_path)
    assert set(tmp_path.iterdir()) == files


def test_delete_older_keeps_what_best_links_to(tmp_path):
    for epoch in (1, 2, 3):
        save(tmp_path, epoch, 10 * epoch, None, None)
    (tmp_path / "checkpoint_best.pt").symlink_to("checkpoint1.pt")
    run("deepnet checkpoints --newest 1 --delete-older", tmp_path)
    assert update_of(tmp_path, "_best") == 10 and not (tmp_path / "checkpoint2.pt").exists()


def test_the_best_is_restored_from_the_last_before_that_is_replaced(tmp_path):
    save(tmp_path, "_last", 20, 4.0, 4.0)
    save(tmp_path, "_2_30", 30, 5.0, 4.0)
    (tmp_path / "checkpoint_best.pt").touch()
    run("deepnet checkpoints --repair", tmp_path)
    assert [update_of(tmp_path, name) for name in ("_last", "_best")] == [30, 20]


def test_ranked_checkpoints_restore_only_their_own_runs_best(tmp_path):
    save(tmp_path, ".best_loss_3.0000", 900, 3.0, 3.0)
    save(tmp_path, ".best_loss_3.0001-shard1", 25, 3.0, 3.0)
    save(tmp_path, ".best_loss_3.0001", 20, 3.0, 3.0)
    save(tmp_path, "_last", 30, 5.0, 3.0)
    run("deepnet checkpoints --repair", tmp_path)
    assert [update_of(tmp_path, name) for name in ("_last", "_best")] == [30, 20]


def test_a_diverged_checkpoint_replaces_and_outlives_no_other(tmp_path):
    files = {save(tmp_path, name, 10, None, None) for name in (1, "_last")}
    diverged = save(tmp_path, 2, 20, None, None)
    torch.save(load(diverged) | {"model": {"fc.weight": torch.tensor([torch.nan])}}, diverged)
    run("deepnet checkpoints --repair", tmp_path)
    run("deepnet checkpoints --newest 1 --delete-older", tmp_path)
    assert update_of(tmp_path, "_last") == 10 and set(tmp_path.iterdir()) == {*files, diverged}
