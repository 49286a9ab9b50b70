"""The fuller batches of --packed on a GPU."""

import numpy as np
import pytest
import torch
from fairseq import checkpoint_utils
from hypothesis import given
from hypothesis import strategies as st
from support.packed import attend_by_mask, trainer_for

from deepnet_fairseq.errors import ConfigError
from deepnet_fairseq.kernels import spans
from deepnet_fairseq.training.packed.filling import fill

PAIRS = st.lists(st.tuples(st.integers(1, 90), st.integers(1, 200)), min_size=2, max_size=60)


@pytest.mark.quick
@given(PAIRS, st.integers(200, 700), st.none() | st.integers(1, 9))
def test_each_pair_comes_once_and_every_batch_fits(pairs, max_tokens, max_sentences):
    sizes, indices = np.array(pairs), np.arange(1, len(pairs))
    batches, rows, _ = fill(sizes, indices, max_tokens, max_sentences, seed=1)
    assert sorted(np.concatenate(batches)) == list(indices)
    for batch in batches:
        assert (sizes[batch].sum(0) <= np.minimum(rows, max_tokens)).all()
        assert len(batch) <= (max_sentences or len(pairs))


@pytest.mark.quick
@pytest.mark.parametrize("ratio", [0.7, 1, 1.3])
def test_most_rows_hold_a_token_though_one_language_is_longer(ratio):
    draws = np.random.default_rng(1)
    lengths = draws.lognormal(2.9, 0.5, (30_000, 1)) * draws.uniform(0.8, 1.2, (30_000, 2))
    sizes = (lengths * [ratio, 1]).astype(int) + 2
    batches, rows, share = fill(sizes, np.arange(len(sizes)), 4096, None, seed=1)
    assert share == sizes.sum() / len(batches) / sum(rows) > 0.95 and max(rows) == 4096


@pytest.mark.parametrize(
    ("first", "then", "keeps"),
    [
        ("--packed", "--packed", True),
        ("--packed", "", True),
        ("", "--packed", True),
        ("", "--packed --reset-dataloader", False),
        ("--packed --count-padding", "--packed", True),
        ("--packed", "--count-padding", None),
    ],
)
def test_a_resumed_run_keeps_its_batches(first, then, keeps, data, gpu, tmp_path, monkeypatch):
    if gpu == "cpu":
        monkeypatch.setattr(spans.RowSpans, "attend", attend_by_mask)
    sizes = f"--encoder-layers 1 --decoder-layers 1 --max-tokens 128 --save-dir {tmp_path}"

    def begin(way):
        trainer = trainer_for(data, f"{sizes} {way}", gpu)
        epochs = checkpoint_utils.load_checkpoint(trainer.cfg.checkpoint, trainer)[1]
        batches = epochs.next_epoch_itr()
        with torch.compiler.set_stance("force_eager"):
            trainer.train_step([sample := next(batches)])
        return trainer, epochs, sample, batches

    trainer, epochs, _, batches = begin(first)
    extra = {"train_iterator": epochs.state_dict()}
    trainer.consolidate_optimizer()
    trainer.save_checkpoint(str(tmp_path / "checkpoint_last.pt"), extra)
    if keeps is None:
        with pytest.raises(ConfigError, match="drop --count-padding"):
            begin(then)
        return
    _, resumed, sample, _ = begin(then)
    assert (len(resumed) == len(epochs)) == keeps == torch.equal(sample["id"], next(batches)["id"])
    assert (trainer._batching.rows == (128, 128)) == (first == "--packed")
