"""Subword dropout, token dropout and the clean finish."""

import random

import pytest
import torch
from support import commands
from support.models import PAD, build
from support.packed import attend_by_mask, trainer_for

from deepnet_fairseq.errors import ConfigError
from deepnet_fairseq.kernels import spans
from deepnet_fairseq.models.token_stack import is_text

TOKENS = "--encoder-token-dropout 0.2 --decoder-token-dropout 0.4"
NOISE = f"{TOKENS} --subword-dropout 0.3"


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    """A data folder whose words are made of other words, which the toy language's are not."""
    folder, words = tmp_path_factory.mktemp("pieces"), ["a", "b", "ab", "ba", "abba", "bab", "baab"]
    draws = random.Random(0)
    for language in ("en", "de"):
        lines = (" ".join(draws.choices(words, k=6)) for _ in range(320))
        (folder / f"text.{language}").write_text("\n".join(lines))
    flags = "-s en -t de --train text --hold-out-valid 20 --subword subword-nmt --vocab-size 4"
    commands.run("deepnet prepare", flags, "--out data", cwd=folder)
    return folder / "data"


@pytest.mark.quick
def test_each_stack_hides_its_share_of_the_text_and_only_in_training():
    model = build("deepnorm", f"{TOKENS} --dropout 0")
    tokens = torch.tensor([PAD, 2, 7, 8]).repeat(1000, 1)
    for stack, rate in ((model.encoder, 0.2), (model.decoder, 0.4)):
        unknown = stack.embed(torch.tensor([[PAD, 2, 3, 3]]))
        clean, noisy = stack.embed(tokens), stack.train().embed(tokens)
        is_hidden = (noisy != clean).any(2)
        assert is_hidden.float().mean(0).tolist() == pytest.approx([0, 0, rate, rate], abs=0.04)
        assert torch.equal(noisy[is_hidden], unknown.expand_as(noisy)[is_hidden])
    assert model.state_dict().keys() == build("deepnorm").state_dict().keys()


@pytest.mark.quick
def test_language_tags_are_no_text():
    dictionary = build("deepnorm").encoder.dictionary
    tokens = [dictionary.add_symbol(symbol) for symbol in ("__de__", "[zh_CN]", "<mask>", "_", "[")]
    assert [is_text(dictionary, token) for token in tokens] == [False] * 3 + [True] * 2


@pytest.mark.parametrize("path", ["cpu", "gpu"])
def test_the_clean_finish_ends_token_dropout_in_a_packed_step(path, data, request, monkeypatch):
    device = request.getfixturevalue("gpu") if path == "gpu" else "cpu"
    if device == "cpu":
        monkeypatch.setattr(spans.RowSpans, "attend", attend_by_mask)
    flags = f"--packed {TOKENS} --dropout 0 --lr 0 --warmup-init-lr 0 --clean-finish 0.5"
    with torch.compiler.set_stance("force_eager"):
        trainer = trainer_for(data, flags, device)
        sample = next(trainer.get_train_iterator(1).next_epoch_itr())
        losses = []
        for _ in range(4):
            trainer.train_step([sample])
            losses.append(float(trainer._step(sample)[0]))
    assert len(set(losses[:3])) == 3 and losses[2] == losses[3]


def test_each_epoch_has_new_subwords_in_batches_that_fit(pieces):
    trainer, epochs = trainer_for(pieces, "--subword-dropout 0.3 --clean-finish 0.5"), []
    for epoch, updates in ((1, 0), (1, 0), (2, 1), (3, 2)):
        trainer.set_num_updates(updates)
        batches = list(trainer.get_train_iterator(epoch, load_dataset=not epochs).next_epoch_itr())
        assert max(batch["target"].numel() for batch in batches) <= 200
        epochs.append(sum(batch["ntokens"] for batch in batches))
    clean = trainer.task.dataset("train").tgt_sizes.sum()
    assert epochs[0] == epochs[1] != epochs[2] > 1.05 * clean and epochs[3] == clean
    assert len(trainer.task.dataset_to_epoch_iter) == 1


def test_epochs_count_on_when_a_longer_run_brings_the_noise_back(pieces):
    trainer = trainer_for(pieces, "--subword-dropout 0.3 --clean-finish 0.5")
    for epoch, updates in ((1, 2), (2, 0), (3, 2), (4, 2)):
        trainer.set_num_updates(updates)
        epochs = trainer.get_train_iterator(epoch, load_dataset=epoch == 1)
        list(epochs.next_epoch_itr())
        assert epochs.epoch == epoch


def test_a_clean_finish_within_the_last_epoch_is_pointed_out(tmp_path):
    """In fairseq's older format of data, which has to be fetched before it is read."""
    (cached := tmp_path / "cached").mkdir()
    for language in ("en", "de"):
        (cached / f"text.{language}").write_text("a@@ b ab b\n" * 400)
    text = cached / "text"
    sets = "--trainpref", text, "--validpref", text, "--destdir", cached
    commands.run("fairseq-preprocess -s en -t de --dataset-impl cached", *sets)
    log = commands.train(cached, tmp_path, f"{NOISE} --clean-finish 0.01 --no-save").stdout
    assert log.count("subword dropout went on to the last update") == 1


@pytest.mark.parametrize("limit", ["--max-epoch 1", "--patience 2", ""])
def test_a_limit_that_may_come_before_the_clean_finish_is_pointed_out(limit, data, caplog):
    trainer_for(data, f"{TOKENS} --clean-finish 0.2 --max-update 1000 {limit}")
    assert ("begins after update 800" in caplog.text) == bool(limit)


def test_two_processes_share_an_epochs_subwords_and_validate_without_noise(pieces, tmp_path):
    flags = "--lr 0 --warmup-init-lr 0 --max-update 0 --max-epoch 1 --no-save"
    clean = commands.train(pieces, tmp_path, flags)
    two = "--distributed-backend gloo --ddp-backend legacy_ddp --distributed-world-size 2"
    training = pieces, commands.TRAINING, flags, NOISE, two, "--save-dir", tmp_path
    noisy = commands.run(commands.TORCHRUN, "fairseq-train", *training)
    assert commands.logged(noisy, "valid", "valid_loss") == pytest.approx(
        commands.logged(clean, "valid", "valid_loss"), abs=2e-3
    )
    batches = trainer_for(pieces, NOISE).get_train_iterator(1).next_epoch_itr()
    tokens = sum(batch["ntokens"] for batch in batches)
    assert sum(commands.logged(noisy, "train_inner", "wpb")) == tokens


@pytest.mark.parametrize("path", ["", "--packed"])
def test_a_run_resumes_exactly_before_and_within_the_clean_finish(path, pieces, tmp_path):
    flags = f"""{NOISE} {path} --max-update 30 --clean-finish 0.8
        --save-interval-updates 1 --disable-validation"""
    log = commands.train(pieces, whole := tmp_path / "whole", flags).stdout
    assert "from epoch 2 on, no subword is split" in log
    # The first epoch is still noisy at the tenth update, as it began before the sixth.
    (first_clean, *_) = sorted(whole.glob("checkpoint_2_*.pt"))
    for start in ("checkpoint_1_3.pt", "checkpoint_1_10.pt", "checkpoint1.pt", first_clean.name):
        commands.train(pieces, tmp_path / start, flags, "--restore-file", whole / start)
        commands.assert_same_weights(*(f / "checkpoint_last.pt" for f in (tmp_path / start, whole)))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--subword-dropout 1", "--subword-dropout must be at least 0 and below 1"),
        ("--decoder-token-dropout -0.1", "--decoder-token-dropout must be at least 0"),
        (f"{NOISE} --clean-finish 10", "--clean-finish must be at least 0 and below 1"),
        ("--subword-dropout 0.1 --truncate-source", "would lengthen what --truncate-source"),
        (
            "--subword-dropout 0.1",
            "no token that is two others.* small enough to split.* --subword-dropout 0",
        ),
        ("--clean-finish 0.1", "--clean-finish needs --subword-dropout or a token dropout"),
        (f"{NOISE} --clean-finish 0.1 --max-update 0", "is a share of --max-update"),
        (
            f"{NOISE} --task translation_multi_simple_epoch --lang-pairs en-de",
            "--subword-dropout is for --task translation",
        ),
    ],
)
def test_what_would_have_no_effect_is_refused(flags, cause, data):
    with pytest.raises(ConfigError, match=cause):
        trainer_for(data, flags).get_train_iterator(1)
