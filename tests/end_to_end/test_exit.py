"""A command ends cleanly, whatever fairseq's thread for batches is doing."""

import time

from fairseq.data.iterators import BufferedIterator
from support.commands import TRAINING, run_fresh

from deepnet_fairseq.compat import patches

SLOW_BATCHES = """
import time, torch, deepnet_fairseq
from fairseq.data import LanguagePairDataset

def collater(*args, stock=LanguagePairDataset.collater):
    start = time.monotonic()
    while time.monotonic() < start + 0.1:
        torch.ones(100_000).sum()
    return stock(*args)

LanguagePairDataset.collater = collater
"""


def test_a_run_that_ends_while_batches_are_prefetched_does_not_abort(data, tmp_path):
    (tmp_path / "slow").mkdir()
    (tmp_path / "slow/__init__.py").write_text(SLOW_BATCHES)
    own = "--no-save --disable-validation --max-update 1 --data-buffer-size 50 --user-dir slow"
    # A warm command would skip Python's own way out.
    result = run_fresh("fairseq-train", data, TRAINING, own, cwd=tmp_path)
    assert "done training" in result.stdout


def test_a_thread_that_waits_with_a_full_buffer_is_stopped_too():
    batches = BufferedIterator(1, range(100))
    next(batches)
    deadline = time.monotonic() + 60
    while not batches._queue.not_full._waiters:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    patches._stop_prefetching()
    assert not batches._consumer.is_alive() and batches._consumer.count < 100
