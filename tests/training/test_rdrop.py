import copy
from types import SimpleNamespace

import pytest
import torch
from fairseq import criterions
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from support.models import PAD, batch, build, dictionary, parse, perturbed
from support.packed import attend_by_mask, trainer_for

from deepnet_fairseq.errors import ConfigError
from deepnet_fairseq.kernels import spans
from deepnet_fairseq.nn.dropout import Dropout
from deepnet_fairseq.training import criterion as ours
from deepnet_fairseq.training.packed import step as packed

RDROP = "--criterion deepnet_cross_entropy --rdrop-alpha 5 --label-smoothing 0.1"


def criterion_for(flags=""):
    cfg = parse("transformer_deepnorm", f"{RDROP} {flags}")
    return criterions.build_criterion(cfg, SimpleNamespace(target_dictionary=dictionary()))


def sample():
    source, lengths, previous = batch((5, 2, 7, 3), (4, 6, 1, 6))
    inputs = {"src_tokens": source, "src_lengths": lengths, "prev_output_tokens": previous}
    target = (27 - previous).masked_fill(previous.eq(PAD), PAD)
    return {"net_input": inputs, "target": target, "ntokens": 17}


def authors_loss(logits, target):
    """CE(P) + CE(Q) + alpha * (KL(P, Q) + KL(Q, P)) / 2, for two (tokens, vocabulary)."""
    p, q = (each.log_softmax(1) for each in logits)
    smoothed = sum(label_smoothed_nll_loss(each, target, 0.1)[0] for each in (p, q))
    return smoothed + 5 * ((p.exp() - q.exp()) * (p - q)).sum() / 2


def flat_gradient(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("skipped, flags", [(0, ""), (1, "--output-bias")])
def test_the_plain_loss_and_gradient_are_half_of_the_authors(skipped, flags, monkeypatch):
    model, own = perturbed(build("deepnorm", f"--dropout 0.3 {flags}")).train(), sample()
    twin, rows, whole = copy.deepcopy(model), [], ours.loss_and_gradient
    monkeypatch.setattr(ours, "_ROWS_ON_A_CPU", 8)
    monkeypatch.setattr(
        ours, "loss_and_gradient", lambda x, *a, **k: rows.append(len(x)) or whole(x, *a, **k)
    )
    torch.manual_seed(1)
    loss, size, logs = criterion_for(f"--ignore-prefix-size {skipped}")(model, own)
    (3 * loss).backward()
    torch.manual_seed(1)
    is_counted = own["target"].ne(PAD) & (torch.arange(6) >= skipped)
    logits = [half[is_counted] for half in twin(**ours.twice(own["net_input"]))[0].chunk(2)]
    (3 * (expected := authors_loss(logits, own["target"][is_counted]) / 2)).backward()
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(flat_gradient(model), flat_gradient(twin), rtol=1e-4, atol=1e-3)
    assert size == logs["sample_size"] == 17 and logs["nll_loss"] < loss and max(rows) == 8


@pytest.mark.parametrize("way", ["kernels", "graph"])
def test_the_packed_step_pairs_each_token_with_its_copy(way, request, monkeypatch):
    """Both ways get the same masks here: a fixed factor for each copy and channel."""
    device = request.getfixturevalue("gpu") if way == "graph" else "cpu"
    monkeypatch.setattr(spans.RowSpans, "attend", attend_by_mask)
    plain, own, masks = (
        perturbed(build("deepnorm", "--output-bias")).train(),
        sample(),
        torch.rand(2, 16) + 0.5,
    )
    step = packed.PackedStep(copy.deepcopy(plain).to(device), criterion_for(), 60)

    on_device = masks.to(device)

    def on_rows(_, __, x):
        return x * torch.where(torch.arange(x.size(1), device=device)[:, None] < 17, *on_device)

    step._model.decoder.embed_tokens.register_forward_hook(on_rows)
    plain.decoder.embed_tokens.register_forward_hook(
        lambda _, __, x: x * masks.repeat_interleave(4, 0)[:, None]
    )
    loss = criterion_for()(plain, own)[0]
    loss.backward()
    assert loss > 1.02 * criterion_for("--rdrop-alpha 1e-9")(plain, own)[0]
    with torch.compiler.set_stance("force_eager"):
        step.prepare(own)
        step.weights.begin_update()
        torch.testing.assert_close(step(own)[0].cpu(), loss, rtol=1e-4, atol=0)
    gradient = torch.cat([g.flatten() for g in step.weights.views(step.weights.gradient)]).cpu()
    assert (gradient - flat_gradient(plain)).norm() < 1e-3 * gradient.norm()


def test_the_packed_copies_get_different_masks():
    losses = []
    for alpha in (1e-9, 5):
        torch.manual_seed(0)
        model = perturbed(build("deepnorm", "--dropout 0.3"))
        losses.append(
            packed.PackedStep(model, criterion_for(f"--rdrop-alpha {alpha}"), 60)(sample())
        )
    assert losses[1][0] > 1.1 * losses[0][0] and losses[1][1] == losses[0][1]


def test_validation_takes_one_pass_without_the_divergence():
    model, own = build("deepnorm", "--dropout 0.3"), sample()
    for module in model.modules():
        if isinstance(module, Dropout):
            module.apply_during_inference = True
    losses = []
    for flags in ("", "--rdrop-alpha 0"):
        torch.manual_seed(0)
        losses.append(criterion_for(flags)(model, own)[0])
    assert losses[0] == losses[1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--dropout 0", "needs dropout"),
        ("--rdrop-alpha -1", "must be at least 0"),
        ("--report-accuracy", "cannot go with --report-accuracy"),
        ("--arch transformer", "needs an --arch of deepnet_fairseq's"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(flags, cause, data, tmp_path):
    with pytest.raises(ConfigError, match=f"--rdrop-alpha {cause}"):
        trainer = trainer_for(data, f"--dropout 0.1 {RDROP} {flags} --save-dir {tmp_path}")
        trainer.train_step([next(trainer.get_train_iterator(1).next_epoch_itr())])
