import copy
import json

import pytest
import torch
from support.commands import refusal, run, train
from support.huggingface import card_code

from deepnet_fairseq import Translator
from deepnet_fairseq.errors import CheckpointError, ConfigError
from deepnet_fairseq.export.exporter import Exporter

LAST = "checkpoint_last.pt"
# A large step moves every gain and bias, and a short limit ends an untrained model's searches.
QUICK = "--lr 1 --max-target-positions 16"


@pytest.fixture(scope="module")
def modern(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("modern")
    sizes = "--encoder-embed-dim 32 --encoder-attention-heads 4 --decoder-attention-heads 4"
    schedule = (
        "--lr 1e-2 --dropout 0 --max-update 0 --max-epoch 8 --save-interval 8 --validate-interval 8"
    )
    train(
        data,
        folder,
        "--arch transformer_deepnorm_modern --kv-heads 2 --steady --monitor-health",
        sizes,
        schedule,
    )
    return folder / LAST


@pytest.mark.parametrize("kind", ["ctranslate2", "huggingface"])
def test_an_export_translates_as_its_checkpoint_does(kind, modern, data, text, tmp_path):
    run("deepnet export", modern, "--data", data, f"--format {kind} --out", tmp_path / "out")
    lines = (text / "test.en").read_text().splitlines()
    expected = Translator(modern, data=data).translate(lines)
    assert len(set(expected)) > 15
    assert Translator(tmp_path / "out").translate(lines) == expected


def test_quantising_leaves_the_model_that_it_is_checked_against_alone(modern, data, tmp_path):
    exporter = Exporter(modern, data, "valid")
    before = copy.deepcopy(exporter.model.state_dict())
    assert 0 < exporter.to_ctranslate2(tmp_path / "served", "int16").mean < 0.1
    torch.testing.assert_close(exporter.model.state_dict(), before, rtol=0, atol=0)


def test_stock_fairseq_is_refused_by_name(modern, data, tmp_path):
    line = refusal(
        "deepnet export", modern, "--data", data, "--format fairseq --out", tmp_path / "x"
    )
    flags = (
        "--activation-fn swiglu, --norm-type rms, --position-type rotary, --qk-norm, --kv-heads 2"
    )
    assert f"stock fairseq has no {flags}" in line and not list(tmp_path.iterdir())


def test_an_older_ctranslate2_is_refused_by_name(modern, data, tmp_path, monkeypatch):
    monkeypatch.setattr("ctranslate2.__version__", "4.6.2")
    with pytest.raises(ConfigError, match="needs CTranslate2 4.6.3"):
        Exporter(modern, data, "valid").to_ctranslate2(tmp_path / "served", None)


def test_it_grows_and_is_not_resumed_as_another_block(modern, data, tmp_path):
    run(
        "deepnet grow", modern, "--encoder-layers 4 --decoder-layers 1 --out", tmp_path / "grown.pt"
    )
    sizes = "--encoder-embed-dim 32 --encoder-attention-heads 4 --decoder-attention-heads 4"
    flags = (
        f"{sizes} --encoder-layers 4 --decoder-layers 1 --kv-heads 2 --finetune-from-model",
        tmp_path / "grown.pt",
    )
    other = "--norm-type rms --activation-fn swiglu --qk-norm"
    line = train(data, tmp_path, *flags, other, ok=False).stderr.splitlines()[-1]
    assert "--position-type is rotary in the weights and absolute in the model" in line
    train(data, tmp_path, *flags, "--arch transformer_deepnorm_modern")


@pytest.mark.parametrize(
    "flags",
    [
        "--arch transformer_prenorm_modern --kv-heads 1 --layernorm-embedding",
        "--arch transformer_periln --activation-fn swish --output-bias",
        "--arch transformer_periln --norm-type rms --position-type rotary --kv-heads 1",
        "--qk-norm --activation-fn swiglu --no-token-positional-embeddings",
        "--position-type rotary --kv-heads 2 --decoder-attention-heads 4 --decoder-embed-dim 32",
    ],
)
def test_its_parts_export_alone_and_in_other_schemes(flags, data, tmp_path):
    train(data, tmp_path, flags, QUICK)
    exporter = Exporter(tmp_path / LAST, data, "valid")
    assert exporter.to_ctranslate2(tmp_path / "served", None).largest < 1e-3
    exporter.to_huggingface(tmp_path / "hub")
    assert json.loads((tmp_path / "hub/config.json").read_text())["model_type"] == "deepnet"
    # Without it, even a stock tokeniser stops to ask about the model's class.
    assert card_code(tmp_path / "hub").count("trust_remote_code=True") == 2


def test_where_the_scheme_does_not_fold_only_hugging_face_takes_it(data, tmp_path):
    train(data, tmp_path, "--arch transformer_dlcl_modern --kv-heads 1", QUICK)
    exporter = Exporter(tmp_path / LAST, data, "valid")
    with pytest.raises(CheckpointError, match="mixes the outputs of several layers"):
        exporter.to_ctranslate2(tmp_path / "served", None)
    assert any("logits differ by" in line for line in exporter.to_huggingface(tmp_path / "hub"))
