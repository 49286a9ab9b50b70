import re
from operator import attrgetter

import pytest
import torch
from fairseq.models import MODEL_DATACLASS_REGISTRY
from support.commands import ROOT
from support.models import METHODS, SMALL, build, configure, from_config, parse

from deepnet_fairseq.errors import ConfigError
from deepnet_fairseq.models.architectures import ARCHITECTURES
from deepnet_fairseq.models.arguments import flat_arguments


@pytest.mark.parametrize(
    ("arch", "expected"),
    [
        ("deepnorm", ("deepnorm", "none", 6, 6, 512, 2048, 8)),
        ("dlcl", ("prenorm", "dlcl", 6, 6, 512, 2048, 8)),
        ("dlcl_prenorm_30_6", ("prenorm", "dlcl", 30, 6, 512, 2048, 8)),
        ("dlcl_postnorm_25_6", ("postnorm", "dlcl", 25, 6, 512, 2048, 8)),
        ("prenorm_20_6", ("prenorm", "none", 20, 6, 512, 2048, 8)),
        ("deepnorm_18_18", ("deepnorm", "none", 18, 18, 512, 2048, 8)),
        ("deepnorm_100_100", ("deepnorm", "none", 100, 100, 512, 2048, 8)),
        ("deepnorm_500_500", ("deepnorm", "none", 500, 500, 512, 2048, 8)),
        ("postnorm_big", ("postnorm", "none", 6, 6, 1024, 4096, 16)),
        ("prenorm_big", ("prenorm", "none", 6, 6, 1024, 4096, 16)),
        ("dlcl_postnorm_tiny", ("postnorm", "dlcl", 6, 6, 64, 128, 2)),
    ],
)
def test_presets(arch, expected):
    cfg = MODEL_DATACLASS_REGISTRY[f"transformer_{arch}"]()
    found = (cfg.residual_scheme, cfg.layer_combination, cfg.encoder_layers, cfg.decoder_layers)
    found += (cfg.encoder_embed_dim, cfg.encoder_ffn_embed_dim, cfg.decoder_attention_heads)
    assert found == expected


@pytest.mark.parametrize(
    ("size", "stock"), [("iwslt_de_en", "iwslt_de_en"), ("big", "wmt_en_de_big")]
)
def test_the_main_methods_come_in_fairseqs_sizes(size, stock):
    sizes = ("layers", "embed_dim", "ffn_embed_dim", "attention_heads")
    names = ["dropout", *(f"{side}_{name}" for side in ("encoder", "decoder") for name in sizes)]
    wanted = vars(parse(f"transformer_{stock}"))
    for method in ("postnorm", "prenorm", "deepnorm", "dlcl", "dlcl_prenorm", "dlcl_postnorm"):
        found = vars(flat_arguments(MODEL_DATACLASS_REGISTRY[f"transformer_{method}_{size}"]()))
        assert [found[name] for name in names] == [wanted[name] for name in names]
        kind = METHODS.get(method, METHODS["dlcl_prenorm"])[:2]
        assert (found["residual_scheme"], found["layer_combination"]) == kind


def test_args_agree_with_those_of_fairseqs_model():
    flags = f"{SMALL} --max-tokens 99 --optimizer adam --lr 0.5 -s en --seed 7"
    flags += " --criterion label_smoothed_cross_entropy --label-smoothing 0.2"
    ours = from_config(configure("transformer_prenorm", flags).model).args
    flags += " --encoder-normalize-before --decoder-normalize-before"
    stock = from_config(configure("transformer", flags).model).args
    names = """task criterion optimizer data source_lang max_tokens lr seed label_smoothing dropout
        encoder_layers decoder_embed_dim decoder_ffn_embed_dim decoder_output_dim
        encoder_normalize_before max_target_positions share_all_embeddings decoder.embed_dim"""
    read = attrgetter(*names.split())
    assert read(ours) == read(stock)
    assert ours.arch == "transformer_prenorm"


def test_a_flag_beats_a_preset_even_at_the_base_value():
    flags = "--encoder-layers 6 --relu-dropout 0 --encoder-embed-dim 32 --share-all-embeddings"
    model = from_config(configure("transformer_dlcl_prenorm_30_6", flags).model)
    spec = model.decoder.spec
    assert (spec.encoder_depth, spec.width, spec.ffn_width) == (6, 32, 2048)
    assert (spec.activation_dropout, spec.attention_dropout) == (0, 0.1)
    assert model.decoder.output_projection.weight is model.encoder.embed_tokens.weight


def test_all_architectures_are_documented():
    manual = (ROOT / "docs/reference/training.md").read_text()
    for name in ARCHITECTURES:
        assert f"`{re.sub('_(tiny|big|iwslt_de_en|modern)$', '', name)}`" in manual


def test_the_dlcl_papers_model_has_its_published_size():
    cfg = configure("transformer_dlcl_prenorm_30_6", "--share-decoder-input-output-embed").model
    with torch.device("meta"):
        model = from_config(cfg, target_size=34_000)
    assert round(sum(p.numel() for p in model.parameters()) / 1e6) == 137


@pytest.mark.parametrize(
    "flags",
    [
        "--encoder-normalize-before",
        "--decoder-normalize-before",
        "--encoder-attention-heads 3",
        "--decoder-attention-heads 0",
        "--encoder-layers 0",
        "--decoder-layers -1",
        "--decoder-embed-dim 0",
        "--dropout 1",
        "--encoder-layerdrop 1",
        "--decoder-layerdrop -0.1",
        "--encoder-layers-to-keep 0,0",
        "--encoder-layers-to-keep 0-2",
        "--decoder-layers-to-keep 0,-1",
        "--attention-dropout -0.1",
        "--activation-fn tanh",
        "--norm-type batch",
        "--position-type alibi",
        "--position-type rotary --decoder-learned-pos",
        "--position-type rotary --no-token-positional-embeddings",
        "--position-type rotary --decoder-attention-heads 16",
        "--kv-heads 0",
        "--kv-heads 4",
        "--residual-scheme sandwich",
        "--decoder-layer-combination transparent",
        "--decoder-layer-combination all",
        "--monitor-health quietly",
        "--monitor-every 5",
        "--monitor-every 0 --monitor-health",
        "--max-source-positions 0",
        "--share-all-embeddings --decoder-embed-dim 8",
        "--encoder-learned-pos --no-token-positional-embeddings",
    ],
)
def test_a_contradiction_names_its_flag(flags):
    with pytest.raises(ConfigError, match=flags.split()[0]):
        build("deepnorm", flags)


@pytest.mark.parametrize(
    "flags", ["--pipeline-model-parallel", "--quantization-config-path q.yaml"]
)
def test_a_training_option_that_we_lack_is_named(flags):
    with pytest.raises(ConfigError, match=f"{flags.split()[0]} is not implemented"):
        from_config(configure("transformer_deepnorm_tiny", flags).model)


@pytest.mark.parametrize("flags", ["--min-params-to-wrap 5", "--compile-layers magic"])
def test_a_speed_option_that_could_not_act_is_named(flags):
    with pytest.raises(ConfigError, match=flags.split()[0]):
        from_config(configure("transformer_deepnorm_tiny", flags).model)


def test_sharing_needs_a_joint_dictionary():
    cfg = configure("transformer_deepnorm_tiny", "--share-all-embeddings").model
    with pytest.raises(ConfigError, match="--share-all-embeddings needs one dictionary"):
        from_config(cfg, target_size=30)


@pytest.mark.parametrize(
    "flags",
    [
        "--adaptive-softmax-cutoff 10",
        "--quant-noise-pq 0.1",
        "--cross-self-attention",
        "--no-cross-attention",
        "--decoder-output-dim 8",
        "--encoder-embed-path vectors",
        "--offload-activations",
    ],
)
def test_a_stock_flag_that_we_lack_is_named(flags, capsys):
    with pytest.raises(SystemExit):
        configure("transformer_deepnorm", flags)
    assert f"unrecognized arguments: {flags}" in capsys.readouterr().err
