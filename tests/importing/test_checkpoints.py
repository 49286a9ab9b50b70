"""`samples/` holds what other projects saved and computed under experiments/imports.py."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.models import ARCH_MODEL_NAME_REGISTRY
from omegaconf import OmegaConf
from support.commands import generate, load, refusal, run, tagged

from deepnet_fairseq.errors import DeepnetError
from deepnet_fairseq.importing.convert import import_checkpoint
from deepnet_fairseq.importing.origins import identify
from deepnet_fairseq.importing.reading import Foreign, read_foreign

SAMPLES = Path(__file__).with_name("samples")
WORDS = SAMPLES / "data"
PAD = 1
SCHEDULE = "--optimizer adam --lr 1e-2 --max-tokens 200 --max-update 2 --num-workers 0 --cpu"
STOCK = f"""{SCHEDULE} --encoder-layers 2 --decoder-layers 1 --encoder-embed-dim 16
    --decoder-embed-dim 16 --encoder-ffn-embed-dim 24 --decoder-ffn-embed-dim 24
    --disable-validation"""
TAGS = "--task translation_multi_simple_epoch --lang-pairs en-de --decoder-langtok"
TORCHSCALE, FORK, OLD = "torchscale_deepnorm", "dlcl_prenorm", "old_fairseq_postnorm_tied"


def logits(checkpoint, data):
    """Through fairseq's own loader, at the batch's unpadded target positions."""
    overrides = {"data": str(data)}
    [model], _ = checkpoint_utils.load_model_ensemble([str(checkpoint)], overrides)
    for layer in model.encoder.layers:
        # fairseq 0.12.2's fast path crashes on padded batches.
        layer.can_use_fastpath = False
    source, previous = map(torch.tensor, json.loads((SAMPLES / "batch.json").read_text()))
    with torch.no_grad():
        return model.eval()(source, source.ne(PAD).sum(1), previous)[0][previous.ne(PAD)]


def assert_as_the_original(checkpoint, name):
    expected = torch.tensor(json.loads((SAMPLES / f"{name}.json").read_text()))
    torch.testing.assert_close(logits(checkpoint, WORDS), expected, rtol=0, atol=1e-5)


def edited(name, folder, weights=None, **options):
    """A sample with other options, and with other tensors, where None deletes one."""
    state = read_foreign(SAMPLES / f"{name}.pt").state | {"extra_state": {}}
    vars(state["args"] or state["cfg"]["model"]).update(options)
    state["model"] = {k: v for k, v in (state["model"] | (weights or {})).items() if v is not None}
    torch.save(state, folder / "edited.pt")
    return folder / "edited.pt"


def refused(checkpoint, tmp_path, data=WORDS, direction=None):
    with pytest.raises(DeepnetError) as error:
        import_checkpoint(checkpoint, data, tmp_path / "out.pt", direction)
    assert not (tmp_path / "out.pt").exists()
    return str(error.value)


@pytest.fixture(scope="module")
def stock(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    run("fairseq-train", data, STOCK, "--arch transformer_iwslt_de_en --save-dir", folder)
    return folder / "checkpoint_last.pt"


@pytest.mark.parametrize(
    "name, project, arch",
    [
        (TORCHSCALE, "torchscale", "deepnorm"),
        ("torchscale_subln", "torchscale", "subln"),
        (FORK, "the DLCL fork", "dlcl_prenorm"),
        ("dlcl_frozen_ones", "the DLCL fork", "dlcl_postnorm"),
        ("dlcl_simple_prenorm", "the DLCL fork", "dlcl_prenorm"),
        ("dlcl_plain_prenorm", "the DLCL fork", "prenorm"),
        (OLD, "fairseq", "postnorm"),
    ],
)
def test_an_import_has_the_logits_of_the_project_that_saved_it(
    name, project, arch, tmp_path, caplog
):
    result = import_checkpoint(SAMPLES / f"{name}.pt", WORDS, tmp_path / "out.pt")
    assert (
        f" is from {project}, " in result.findings[0] and result.flags[1] == f"transformer_{arch}"
    )
    assert_as_the_original(tmp_path / "out.pt", name)
    assert ("--encoder-learnable False acts only in training" in caplog.text) == ("frozen" in name)


def test_every_command_takes_an_imported_stock_model(stock, data, text, tmp_path):
    ours = tmp_path / "ours.pt"
    report = run("deepnet import", stock, "--data", data, "--output", ours).stdout
    # 16 in each encoder layer, 26 in the decoder's, and 3 tables.
    assert "from fairseq, and its model has 81 tensors:\n  61 fill all 61 of ours\n" in report
    assert "16 are dropped: untrained copies" in report
    assert "4 are dropped: markers" in report
    torch.testing.assert_close(logits(ours, data), logits(stock, data), rtol=0, atol=1e-5)

    line = (text / "test.en").read_text().splitlines()[0]
    translate = "deepnet translate --max-len-b 4 --data", data
    assert run(*translate, ours, stdin=line).stdout == run(*translate, stock, stdin=line).stdout
    assert len(tagged(generate(data, ours, "--beam 1"), "D")) == 20
    run("deepnet check", ours, "--data", data)
    run("deepnet export", ours, "--data", data, "--format fairseq --out", tmp_path / "back.pt")
    run("deepnet grow", ours, "--encoder-layers 3 --output", tmp_path / "grown.pt")
    flags = report.splitlines()[-1]
    trained = run("fairseq-train", data, SCHEDULE, flags, "--save-dir", tmp_path)
    assert f"Loaded checkpoint {ours}" in trained.stdout
    run("deepnet average --inputs", ours, tmp_path / "checkpoint_last.pt", "--out", tmp_path / "a")

    other = shutil.copytree(data, tmp_path / "other")
    lines = (other / "dict.de.txt").read_text().splitlines(keepends=True)
    (other / "dict.de.txt").write_text("".join(reversed(lines)))
    assert "different target dictionaries" in refusal("deepnet check", ours, "--data", other)
    assert "different target dictionaries" in refused(tmp_path / "back.pt", tmp_path, other)
    assert "one of ours already" in refused(ours, tmp_path, data)


def test_a_multilingual_model_in_half_precision_keeps_its_tags(data, tmp_path):
    (tmp_path / "langs.txt").write_text("fr\nen\nde\n")
    model = "--arch transformer_wmt_en_de_big_t2t --encoder-learned-pos --max-source-positions 90"
    tags = TAGS, "--lang-dict", tmp_path / "langs.txt"
    run("fairseq-train", data, STOCK, model, *tags, "--save-dir", tmp_path)
    state = load(stock := tmp_path / "checkpoint_last.pt")
    torch.save(state | {"model": {k: v.half() for k, v in state["model"].items()}}, stock)

    assert "trained with --lang-dict; copy that" in refused(stock, tmp_path, data)
    folder = shutil.copytree(data, tmp_path / "dätä, 1")
    shutil.copy(tmp_path / "langs.txt", folder)
    assert "names its directions" in refused(stock, tmp_path, folder, ("en", "de"))
    flags = " ".join(import_checkpoint(stock, folder, ours := tmp_path / "ours.pt").flags)
    assert "--max-source-positions 90" in flags
    assert "--langs fr,en,de" in flags
    assert load(ours)["task_state"]["deepnet_fingerprint"]["tags"] == "--decoder-langtok"
    assert load(ours)["model"]["decoder.embed_tokens.weight"].dtype == torch.float32
    torch.testing.assert_close(logits(ours, data), logits(stock, data), rtol=0, atol=1e-5)
    translate = "deepnet translate --max-len-b 4 --data", data
    assert run(*translate, ours, stdin="a").stdout == run(*translate, stock, stdin="a").stdout


def test_each_stock_preset_is_known_by_its_name_alone():
    presets = [name for name, model in ARCH_MODEL_NAME_REGISTRY.items() if model == "transformer"]
    found = {name: identify(Foreign({"model": {}}, {"_name": name}, {}, {})) for name in presets}
    assert found["transformer_iwslt_de_en"].options["decoder_attention_heads"] == 4
    pre_norm = [name for name, origin in found.items() if origin.arch != "transformer_postnorm"]
    assert pre_norm == ["transformer_wmt_en_de_big_t2t"]


def test_a_pickled_configuration_with_nested_options_is_read(tmp_path):
    foreign = read_foreign(SAMPLES / f"{OLD}.pt")
    model = {"_name": "transformer", "share_all_embeddings": True, "encoder": {}, "decoder": {}}
    for side in ("encoder", "decoder"):
        for name in ("layers", "embed_dim", "ffn_embed_dim", "attention_heads"):
            model[side][name] = foreign.model[f"{side}_{name}"]
    task = {"_name": "translation", "source_lang": "en", "target_lang": "de"}
    cfg = OmegaConf.create({"model": model, "task": task, "optimization": {"lr": [0.1]}})
    torch.save({"args": None, "cfg": cfg, "model": foreign.weights}, tmp_path / "hydra.pt")
    import_checkpoint(tmp_path / "hydra.pt", WORDS, tmp_path / "out.pt")
    assert_as_the_original(tmp_path / "out.pt", OLD)


def test_no_code_that_a_checkpoint_names_is_run_or_passed_on(tmp_path):
    (code := tmp_path / "saved_code").mkdir()
    (code / "__init__.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    checkpoint = edited(OLD, tmp_path, user_dir=str(code))
    run("deepnet import", checkpoint, "--data", WORDS, "--out", tmp_path / "ours.pt")
    assert not (tmp_path / "ran").exists()
    assert b"saved_code" not in (tmp_path / "ours.pt").read_bytes()
    again = "deepnet import", checkpoint, "--data", WORDS, "--out", tmp_path / "ours.pt"
    assert "exists already" in refusal(*again)
    (tmp_path / "ours.pt").unlink()
    as_a_flag = edited(OLD, tmp_path, source_lang=f"--user-dir={code}", target_lang="de")
    assert "is no value" in refused(as_a_flag, tmp_path) and not (tmp_path / "ran").exists()

    unknown = edited(OLD, tmp_path, hook=shutil.which)
    assert "holds a shutil.which, and loading that could run code" in refused(unknown, tmp_path)
    assert not any("meters" in str(name) for name in torch.serialization.get_safe_globals())


@pytest.mark.parametrize(
    "name, options, cause",
    [
        (OLD, {"adaptive_softmax_cutoff": "4,8"}, "--adaptive-softmax-cutoff 4,8"),
        (OLD, {"cross_self_attention": True}, "--cross-self-attention, which"),
        (OLD, {"quant_noise_pq": 0.1}, "--quant-noise-pq 0.1"),
        (OLD, {"decoder_output_dim": 4}, "--decoder-output-dim 4"),
        (OLD, {"activation_fn": "tanh"}, "--activation-fn tanh is not implemented"),
        (OLD, {"encoder_normalize_before": True}, "without --decoder-normalize-before"),
        (OLD, {"arch": "lstm"}, "architecture lstm"),
        (OLD, {"task": "translation_lev"}, "--task translation_lev"),
        (OLD, {"decoder_ffn_embed_dim": 4}, "decoder.layers.0.fc1.weight is (16, 8)"),
        (OLD, {"encoder_layers": 1}, "no place for its encoder.layers.1."),
        (TORCHSCALE, {"moe_freq": 2, "xpos_rel_pos": True}, "--moe-freq 2, --xpos-rel-pos,"),
        (TORCHSCALE, {"rel_pos_buckets": 32}, "--rel-pos-buckets 32"),
        (TORCHSCALE, {"layernorm_eps": 1e-6}, "--layernorm-eps 1e-06"),
        ("torchscale_subln", {"deepnorm": True}, "mixes --deepnorm"),
        ("torchscale_subln", {"share_all_embeddings": True}, "differ, so they cannot be tied"),
        (FORK, {"weight_type": "vector"}, "--weight-type vector"),
        (FORK, {"normalize_learned_weight": True}, "--normalize-learned-weight"),
        (FORK, {"normalize_embed": True}, "--normalize-embed"),
    ],
)
def test_what_we_cannot_represent_is_refused_by_name(name, options, cause, tmp_path):
    assert cause in refused(edited(name, tmp_path, **options), tmp_path)


@pytest.mark.parametrize(
    "name, weights, cause",
    [
        (FORK, {"encoder.gate": torch.ones(1)}, "no place for its encoder.gate"),
        (FORK, {"encoder.layer_norm.bias": None}, "nothing for our encoder.layer_norm.bias"),
        (FORK, {"encoder.layers.0.final_layer_norm.bias": torch.ones(8)}, "no place for its"),
        ("torchscale_subln", {"decoder.layer_norm.weight": None}, "--decoder-normalize-before"),
    ],
)
def test_every_tensor_needs_one_counterpart(name, weights, cause, tmp_path):
    assert cause in refused(edited(name, tmp_path, weights), tmp_path)


def test_the_folder_must_fit_and_someone_must_tell_the_direction(data, tmp_path):
    sample = SAMPLES / f"{FORK}.pt"
    assert "dictionary has 12 tokens and the data has" in refused(sample, tmp_path, data)
    assert "not the reverse" in refused(sample, tmp_path, direction=("de", "en"))
    assert "dict.fr.txt; give the folder" in refused(sample, tmp_path, direction=("en", "fr"))

    folder = shutil.copytree(WORDS, tmp_path / "data")
    silent = edited(FORK, tmp_path, source_lang=None, target_lang=None)
    assert "give --source-lang and --target-lang" in refused(silent, tmp_path, folder)
    command = "deepnet import", silent, "--data", folder, "--out"
    assert "or neither" in refusal(*command, tmp_path / "ours.pt", "-s de")
    assert "would replace the input" in refusal(*command, silent)
    assert "would replace the input" in refusal(*command, folder / "dict.en.txt")
    (folder / "train.en-de.en.idx").touch()
    reverse = run(*command, tmp_path / "ours.pt", "-s de -t en")
    assert (
        "--source-lang de" in reverse.stdout and "translates en-de, the reverse" in reverse.stderr
    )

    (folder / "dict.de.txt").write_text("w0 1\n")
    assert "needs one dictionary" in refused(sample, tmp_path, folder)
    (folder / "dict.de.txt").write_text("no count\n")
    assert "cannot use the dictionaries" in refused(sample, tmp_path, folder)
