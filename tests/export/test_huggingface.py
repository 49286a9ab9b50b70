"""The models of Hugging Face exports, their checks, and the engine that serves them."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from support.commands import ROOT, refusal, run, run_fresh, train
from support.huggingface import (
    FORMATS,
    LAST,
    LEARNED,
    SHORT,
    TEXTS,
    assert_same_search,
    beams,
    card_code,
    classes,
    export,
    sample,
    translations,
)

from deepnet_fairseq import Translator
from deepnet_fairseq.corpus.folder import DataFolder
from deepnet_fairseq.errors import CheckpointError, ConfigError
from deepnet_fairseq.export import folding
from deepnet_fairseq.inference.huggingface.engine import TransformersEngine
from deepnet_fairseq.inference.search import Decoding

# Runs each card's code on TEXTS, where the packages that an export must not need are missing.
ELSEWHERE = """
import json, re, sys
for name in ("fairseq", "deepnet_fairseq", "omegaconf", "portalocker", "triton"):
    sys.modules[name] = None
for folder in sys.argv[2:]:
    card = open(f"{folder}/README.md", encoding="utf-8").read()
    code = re.search("```python(.*?)```", card, re.S)[1]
    exec(code.replace('["Your text."]', sys.argv[1]).replace("print(", "found = ("))
    print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


@pytest.fixture(scope="module")
def stock(data, trained, exports):
    return export(trained / LAST, data, exports / "stock")


@pytest.fixture(scope="module")
def shipped(exports):
    return export(*sample("v1/dlcl"), exports / "shipped")


def test_the_cards_code_translates_without_fairseq(data, trained, stock, shipped, exports):
    assert classes(stock) == ("fsmt", "MarianTokenizer")
    assert classes(shipped) == ("deepnet", "DeepnetTokenizer")
    assert "trust_remote_code" not in card_code(stock)
    mends = {"labels.py", "modeling_mended.py", "vocabulary_tables.py"}
    assert {file.name for file in stock.glob("*.py")} == mends
    (exports / "elsewhere.py").write_text(ELSEWHERE)
    arguments = Path(sys.executable), "elsewhere.py", repr(json.dumps(TEXTS)), "stock shipped"
    first, second = map(json.loads, run_fresh(*arguments, cwd=exports).stdout.splitlines())
    assert first == translations(trained / LAST, data, TEXTS)
    assert second == translations(*sample("v1/dlcl"), TEXTS)
    card = (shipped / "README.md").read_text()
    assert "with the layer combination dlcl" in card and "logits differ by" in card


def test_translator_and_the_command_take_both_kinds_of_folder(data, trained, stock, shipped):
    assert Translator(stock).translate(TEXTS) == translations(trained / LAST, data, TEXTS)
    printed = run("deepnet translate", shipped, stdin="\n".join(TEXTS[:3])).stdout
    assert printed.splitlines() == translations(*sample("v1/dlcl"), TEXTS[:3])


def test_the_manuals_code_translates_and_trains(stock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").symlink_to(stock)
    for page in ("docs/exporting.md", "docs/reference/exporting.md"):
        exec(re.search("```python(.*?)```", (ROOT / page).read_text(), re.S)[1], {})
    weights = [(tmp_path / name / "model.safetensors").read_bytes() for name in ("model", "tuned")]
    assert weights[0] != weights[1] and len(weights[0]) == len(weights[1])


def test_the_command_exports_a_users_scheme_where_it_folds(data, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text(
        "from deepnet_fairseq.nn.schemes import SCHEMES, PostNorm\n"
        "class Heavy(PostNorm):\n    alpha = 3.0\n"
        "SCHEMES['heavy'] = Heavy\n"
    )
    own = "--user-dir", tmp_path / "mine"
    flags = "--residual-scheme heavy --encoder-learned-pos --decoder-learned-pos", SHORT
    train(data, tmp_path, *own, *flags)
    command = "deepnet export", tmp_path / LAST, "--data", data, *own, "--format"
    for kind in ("fairseq", "ctranslate2", "huggingface"):
        result = run(*command, kind, "--output", tmp_path / kind)
        assert "on 20 sentences" in result.stderr and "Warning" not in result.stderr
    assert "20 of 20 greedy translations" in result.stderr
    assert "already exists" in refusal(*command, "huggingface --output", tmp_path / kind)
    assert '"scheme": "postnorm"' in (tmp_path / "huggingface/config.json").read_text()


def test_a_users_scheme_that_does_not_fold_is_refused_by_name(tmp_path, monkeypatch):
    from deepnet_fairseq.nn import schemes

    monkeypatch.setitem(schemes.SCHEMES, "subln", type("Mine", (schemes.SubLN,), {}))
    with pytest.raises(CheckpointError, match="Mine is your own code"):
        export(*sample("v1/subln_transparent"), tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "model_type"),
    [
        ("--arch transformer_lns --activation-fn gelu_accurate", "m2m_100"),
        (f"{LEARNED} --share-decoder-input-output-embed --decoder-attention-heads 4", "bart"),
        (
            f"--arch transformer_prenorm {LEARNED} --no-scale-embedding --share-all-embeddings",
            "mbart",
        ),
        (
            "--layer-combination average --decoder-embed-dim 8 --no-token-positional-embeddings",
            "deepnet",
        ),
    ],
)
def test_a_stock_class_is_used_where_one_fits(flags, model_type, data, tmp_path):
    train(data, tmp_path, flags, SHORT, "--lr 0.3")
    assert classes(export(tmp_path / LAST, data, tmp_path / "out"))[0] == model_type
    assert_same_search(tmp_path / LAST, data, tmp_path / "out", Decoding(beam=1))


@pytest.mark.parametrize(
    "name", ["v1/admin_fusion", "v1/rezero", "v1/rfixup", "v1/subln_transparent", "v3/hyper"]
)
def test_the_shipped_layers_search_as_ours_do(name, tmp_path):
    folder = export(*sample(name), tmp_path / "out")
    assert classes(folder)[0] == "deepnet"
    assert_same_search(*sample(name), folder, Decoding(max_len_b=12))


@pytest.mark.parametrize(
    "method",
    [
        "keel --layer-combination ode",
        "mhc",
        "attnres --attnres-full",
        "gated_residual --residual-streams 2",
    ],
)
def test_the_recent_methods_search_and_recompute_as_ours_do(method, data, model_with, tmp_path):
    checkpoint = model_with(f"--arch transformer_{method}", SHORT, "--lr 0.3 --dropout 0")
    folder, names, gradients = export(checkpoint, data, tmp_path / "out"), {}, []
    assert_same_search(checkpoint, data, folder, Decoding(beam=2))
    exec(card_code(folder), names)
    model = names["model"].train()
    batch = names["tokenizer"](TEXTS[:1], text_target=["eins."], return_tensors="pt")
    for _ in range(2):
        model.zero_grad()
        model(**batch).loss.backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
        model.gradient_checkpointing_enable({"use_reentrant": True})
    torch.testing.assert_close(*gradients)


def test_shipped_code_uses_a_cache_trains_and_is_saved_again(shipped, tmp_path):
    names = {}
    exec(card_code(shipped), names)
    model, tokenizer = names["model"], names["tokenizer"]
    batch = tokenizer(TEXTS[:2], text_target=["eins.", "zwei."], padding=True, return_tensors="pt")
    labels, lengths = batch.pop("labels"), set()
    model.decoder.embed_tokens.register_forward_hook(lambda _, x, y: lengths.add(y.size(1)))
    cached = model.generate(**batch, max_length=9)
    assert lengths == {1}
    assert torch.equal(cached, model.generate(**batch, max_length=9, use_cache=False))
    loss = model(**batch, labels=labels).loss
    loss.backward()
    assert model.encoder.history.weight.grad.abs().sum() > 0

    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    exec(card_code(shipped).replace(str(shipped), str(tmp_path)), again := {})
    assert again["model"](**batch, labels=labels).loss == loss
    assert again["tokenizer"](TEXTS) == tokenizer(TEXTS)


def _lose_alpha(patch):
    patch.setattr(folding, "scale_branches", lambda *_: None)


def _swap_ids(patch):
    from deepnet_fairseq.export.huggingface import tokenizing

    def swapped(path, value, write=tokenizing.write_json, **options):
        write(path, value | ({".": 3} if path.name.endswith("vocab.json") else {}), **options)

    patch.setattr(tokenizing, "write_json", swapped)


def _misplace_a_rare_piece(patch):
    """The dictionary's filler is in no sentence, and no text is segmented into it."""
    from deepnet_fairseq.export.huggingface import tokenizing

    def renamed(dictionary, names=tokenizing.token_names):
        return [name.replace("madeupword0000", "other") for name in names(dictionary)]

    patch.setattr(tokenizing, "token_names", renamed)


def _feed_the_labels_unshifted(patch):
    from deepnet_fairseq.export.huggingface import writing

    def ship(module, folder, ship=writing.ship):
        ship(module, folder)
        code = folder / "labels.py"
        code.write_text(code.read_text().replace("(1, -1)", "(0, 0)"))

    patch.setattr(writing, "ship", ship)


def _join_wrongly(patch):
    from transformers import PreTrainedTokenizer

    patch.setattr(PreTrainedTokenizer, "batch_decode", lambda *_, **__: ["wrong"])


def _search_with(**wrong):
    def spoil(patch):
        from deepnet_fairseq.export.huggingface import writing

        right = writing.GenerationConfig
        patch.setattr(writing, "GenerationConfig", lambda **own: right(**own | wrong))

    return spoil


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (_lose_alpha, "its logits differ"),
        (_swap_ids, "gives other ids"),
        (_misplace_a_rare_piece, "gives other ids for the pieces"),
        (_feed_the_labels_unshifted, "its loss differs"),
        (_join_wrongly, "decodes the ids"),
        (_search_with(max_length=3), "greedy translations are the same"),
        (_search_with(length_penalty=30.0), "beam translations are the same"),
    ],
)
def test_each_check_can_fail_and_then_nothing_is_written(
    spoil, reason, data, trained, tmp_path, monkeypatch
):
    spoil(monkeypatch)
    with pytest.raises(CheckpointError, match=f"nothing was written.*{reason}"):
        export(trained / LAST, data, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_without_transformers_the_export_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ConfigError, match="pip install .transformers"):
        export(*sample("v1/dlcl"), tmp_path / "out")


def test_the_command_and_the_engine_are_imported_without_transformers(tmp_path):
    modules = "deepnet_fairseq.cli.export, deepnet_fairseq.inference.huggingface.engine"
    code = f"import sys, {modules}; print('transformers' in sys.modules)"
    assert run_fresh(Path(sys.executable), "-c", repr(code), cwd=tmp_path).stdout == "False\n"


@pytest.mark.parametrize(
    "decoding",
    [
        Decoding(),
        Decoding(beam=1),
        Decoding(beam=3, lenpen=0.6, max_len_b=2),
        Decoding(fairseq_options={"min_len": 7, "no_repeat_ngram_size": 1, "unnormalized": True}),
        Decoding(max_len_b=9, fairseq_options={"unkpen": -9.0}),
    ],
)
def test_the_engine_searches_and_scores_as_fairseq_does(decoding, data, trained, stock):
    assert_same_search(trained / LAST, data, stock, decoding)


def test_the_engine_refuses_what_it_lacks_and_changed_files(stock, tmp_path, monkeypatch):
    folder, anything = DataFolder.open(shutil.copytree(stock, tmp_path / "copy")), (None, None)
    with pytest.raises(ConfigError, match="--sampling is for checkpoints"):
        TransformersEngine(folder, anything, Decoding(fairseq_options={"sampling": True}))
    with pytest.raises(ConfigError, match="--precision float16"):
        TransformersEngine(folder, anything, Decoding(precision="float16"))
    (folder.path / "README.md").write_text("My own card")
    TransformersEngine(folder, anything, Decoding())
    (folder.path / "model.safetensors").write_bytes(b"")
    with pytest.raises(CheckpointError, match="model.safetensors is not the one"):
        TransformersEngine(folder, anything, Decoding())
    monkeypatch.setenv("DEEPNET_ALLOW_OTHER_DATA", "1")
    with pytest.raises(CheckpointError, match="cannot use"):
        TransformersEngine(folder, anything, Decoding())


def test_whoever_may_read_the_configuration_may_read_the_weights(stock):
    assert (stock / "model.safetensors").stat().st_mode == (stock / "config.json").stat().st_mode


@pytest.mark.parametrize("name", ["v2/deepnorm", "v1/dlcl"])
def test_a_stored_export_translates_as_its_checkpoint_did(name):
    """The samples are kept without their Python files, which the engine must not run."""
    folder = DataFolder.open(FORMATS / "v2/huggingface" / Path(name).name)
    assert not list(folder.path.glob("*.py"))
    engine = TransformersEngine(folder, (None, None), Decoding(beam=1, max_len_a=2, max_len_b=10))
    ((best,),) = beams(engine, folder, ["two six."])
    then = json.loads((FORMATS / f"{name}.json").read_text())
    assert folder.segmenter("de").decode(best.pieces) + "\n" == then["translation"]
