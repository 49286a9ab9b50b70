import pytest
import torch
from support.commands import load, refusal, run, train
from support.in_process import call, refused
from support.models import VARIANTS, batch, build, perturbed

from deepnet_fairseq import Translator
from deepnet_fairseq.checkpoints.grow import grow, sources
from deepnet_fairseq.nn.attention import Context
from deepnet_fairseq.nn.backends import Padded
from deepnet_fairseq.nn.spec import Side

DEEPER = "--encoder-layers 5 --decoder-layers 5"


def save(model, path):
    state = {"model": model.state_dict(), "cfg": {"model": vars(model.cfg)}, "extra_state": {}}
    torch.save(state, path)


def grown(variant, tmp_path):
    """A 3-2 model, and the 5-5 one made from it."""
    shallow, deep = perturbed(build(variant)), build(variant, DEEPER)
    save(shallow, tmp_path / "shallow.pt")
    grow(tmp_path / "shallow.pt", dict.fromkeys(Side, 5), tmp_path / "deep.pt")
    deep.load_state_dict(load(tmp_path / "deep.pt")["model"])
    return shallow, deep


def test_the_top_layers_are_copied():
    assert sources(4, 6) == [0, 1, 2, 3, 2, 3]
    assert sources(2, 5) == [0, 1, 0, 1, 1]


# test_resizing.py has KEEL's alpha, and the next test has attnres.
@pytest.mark.parametrize("variant", [name for name in VARIANTS if name not in ("keel", "attnres")])
def test_each_layer_computes_what_its_original_did_whatever_alpha_has_become(variant, tmp_path):
    shallow, deep = grown(variant, tmp_path)
    x = torch.randn(2, 4, *filter(None, [deep.encoder.scheme.streams]), 16)
    context = Context(Padded(), Padded(), torch.randn(2, 3, 16))
    for side, origins in (("encoder", [0, 1, 2, 1, 2]), ("decoder", [0, 1, 0, 1, 1])):
        for layer, origin in zip(getattr(deep, side).layers, origins, strict=True):
            expected = getattr(shallow, side).layers[origin].compute(x, context)
            torch.testing.assert_close(layer.compute(x, context), expected, rtol=0, atol=1e-4)
    assert deep(*batch())[0].isfinite().all()


def test_attnres_copies_a_layers_queries_with_it(tmp_path):
    shallow, deep = (model.encoder.history for model in grown("attnres", tmp_path))
    assert torch.equal(deep.queries[3](), shallow.queries[1]())
    assert torch.equal(deep.last_query(), shallow.last_query())


def test_dlcl_keeps_its_rows_and_norms_and_averages_new_layers_in(tmp_path):
    shallow, deep = (model.encoder.history for model in grown("dlcl", tmp_path))
    assert torch.equal(deep.weight[:4, :4], shallow.weight)
    torch.testing.assert_close(deep.weight[5, :4], shallow.weight[3] * 4 / 6)
    assert deep.weight[5, 4:].tolist() == pytest.approx([1 / 6, 1 / 6])
    assert torch.equal(deep.layer_norms[3].bias, shallow.layer_norms[1].bias)


def test_a_grown_checkpoint_is_ready_for_fine_tuning(data, trained, tmp_path):
    command = ("deepnet grow", trained / "checkpoint_last.pt", "--output")
    deep = tmp_path / "deep.pt"
    assert "the layers are 0 to 1" in refusal(*command, deep, "--encoder-layers-to-keep 0,2")
    assert "other than the model's" in refusal(*command, deep)
    assert "would replace" in refusal(*command, command[1], "--encoder-layers 3")
    run(*command, deep, "--encoder-layers 4")
    size = "--encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --encoder-layers 4 --max-update 1"
    train(data, tmp_path / "grown", size, "--finetune-from-model", deep)
    train(data, tmp_path / "new", size)
    losses = [
        load(tmp_path / f"{n}/checkpoint_last.pt")["extra_state"]["val_loss"]
        for n in ("grown", "new")
    ]
    assert losses[0] < losses[1] - 2


def test_a_preserved_model_translates_as_before(data, text, trained, tmp_path):
    shallow, deep = trained / "checkpoint_last.pt", tmp_path / "deep.pt"
    result = run("deepnet grow", shallow, "--preserve --decoder-layers 9 --out", deep)
    assert float(result.stderr.split()[-1]) < 1e-4
    sources = (text / "test.en").read_text().splitlines()
    before, after = (Translator(path, data).translate(sources) for path in (shallow, deep))
    assert before == after and len(set(after)) > 10
    assert "only adds layers, and the decoder has 9" in refused(
        "deepnet grow deep.pt --preserve --decoder-layers 8 --out out", cwd=tmp_path
    )


def test_only_post_norm_becomes_deepnorm(tmp_path):
    for variant in ("postnorm", "b2t"):
        save(perturbed(build(variant)), tmp_path / f"{variant}.pt")
    command = "deepnet grow --residual-scheme deepnorm --out out.pt"
    assert "needs a post-norm model, and b2t.pt is b2t" in refused(command, "b2t.pt", cwd=tmp_path)
    call(command, "postnorm.pt", cwd=tmp_path)
    models, inputs = [build("postnorm"), build("deepnorm")], batch()
    for model, name in zip(models, ("postnorm.pt", "out.pt"), strict=True):
        model.load_state_dict(load(tmp_path / name)["model"])
    torch.testing.assert_close(*(model(*inputs)[0] for model in models), rtol=0, atol=1e-4)


def test_shrinking_spreads_the_layers_from_the_first_to_the_last():
    assert [sources(12, new) for new in (1, 2, 4)] == [[0], [0, 11], [0, 4, 7, 11]]
    for old in range(2, 30):
        assert all(len(set(sources(old, new))) == new for new in range(1, old))


@pytest.mark.parametrize(("flag", "kept"), [("layers 1", 0), ("layers-to-keep 1", 1)])
def test_a_shrunk_model_has_the_chosen_layer_and_translates(flag, kept, data, trained, tmp_path):
    path, small = trained / "checkpoint_last.pt", tmp_path / "small.pt"
    result = run("deepnet grow", path, f"--decoder-{flag} --out", small)
    assert f"--decoder-layers-to-keep: {kept}" in result.stderr
    old, new = load(path)["model"], load(small)["model"]
    assert torch.equal(new["decoder.layers.0.fc1.weight"], old[f"decoder.layers.{kept}.fc1.weight"])
    assert "decoder.layers.1.fc1.weight" not in new
    assert run("deepnet translate", small, "--data", data, stdin="two six.").stdout.strip()


def test_a_link_to_the_checkpoint_is_never_replaced(trained, tmp_path):
    (tmp_path / "in.pt").write_bytes((trained / "checkpoint_last.pt").read_bytes())
    (tmp_path / "soft").symlink_to("in.pt")
    (tmp_path / "hard").hardlink_to(tmp_path / "in.pt")
    for link in ("soft", "hard"):
        line = refusal("deepnet grow in.pt --encoder-layers 3 --out", link, cwd=tmp_path)
        assert "would replace the input in.pt" in line


def test_a_depth_that_no_memory_holds_is_refused_at_once(trained, tmp_path):
    command = "deepnet grow", trained / "checkpoint_last.pt", "--out out --encoder-layers"
    assert "GB, and this machine has" in refusal(*command, "99999999999", cwd=tmp_path)


def test_each_command_that_writes_a_checkpoint_sets_the_earlier_one_aside(data, trained, tmp_path):
    last, out = trained / "checkpoint_last.pt", tmp_path / "out.pt"
    out.write_text("mine")
    written = [out.read_bytes()]
    for command in (
        ("grow", last, "--encoder-layers 3"),
        ("export", last, "--format fairseq --data", data),
        ("average --inputs", last),
    ):
        assert "kept as out.pt.old" in run("deepnet", *command, "--out", out).stderr
        written.append(out.read_bytes())
    # The same again loses nothing, and a refusal moves nothing.
    assert "kept as" not in run("deepnet", *command, "--out", out).stderr
    refusal("deepnet grow", last, "--encoder-layers 2 --out", out)
    assert "is a folder" in refusal("deepnet grow", last, "--encoder-layers 3 --out", tmp_path)
    names = ["out.pt.old.1", "out.pt.old.2", "out.pt.old", "out.pt"]
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == dict(
        zip(names, written, strict=True)
    )
