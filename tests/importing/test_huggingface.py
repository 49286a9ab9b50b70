"""`deepnet import` on Hugging Face folders, with `transformers` as the judge."""

import json
import math
import shutil
from functools import partial

import pytest
import safetensors.torch
import torch
import transformers
from fairseq.data import Dictionary
from support import hub_models
from support.commands import load
from support.hub_models import SOURCES, TARGETS
from support.huggingface import FORMATS, LEARNED, SHORT, TEXTS, export, sample, translations
from support.in_process import call, refused
from support.own_data import learn_codes, moses

from deepnet_fairseq import Translator
from deepnet_fairseq.checkpoints.fingerprint import Fingerprint
from deepnet_fairseq.corpus.folder import DataFolder

IMPORT = "deepnet import hub --data data --out ours.pt"
TAGGED = partial(hub_models.marian, tags=(">>deu<<", ">>fra<<", ">>cmn_Hans<<", ">>cmn_Hant<<"))
# FSMT turns these marks into ASCII, and SentencePiece has rules of its own for them.
AWKWARD = "\u201cThe dog\u201d \u2013 isn\u2019t  caf\u00e9\u2026"


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture(scope="module")
def opus(tmp_path_factory):
    torch.manual_seed(0)
    return hub_models.marian(tmp_path_factory.mktemp("opus") / "hub")


@pytest.fixture
def hub(opus, tmp_path):
    return shutil.copytree(opus, tmp_path / "hub")


@pytest.mark.parametrize(
    "make, flags, prefix, languages",
    [
        (hub_models.marian, "", "", {}),
        (partial(hub_models.marian, is_separate=True, scale_embedding=False), "", "", {}),
        (TAGGED, "--lang-pairs en-de,en-fr", ">>deu<<", {}),
        (hub_models.m2m_100, "-s en -t de", "", {"src_lang": "en", "tgt_lang": "de"}),
        (hub_models.nllb, "-s en -t de", "", {"src_lang": "eng_Latn", "tgt_lang": "deu_Latn"}),
        (hub_models.fsmt, "", "", {}),
    ],
    ids=["marian", "separate", "tagged", "m2m_100", "nllb", "fsmt"],
)
def test_raw_text_gets_the_scores_of_transformers(make, flags, prefix, languages, tmp_path):
    hub = make(tmp_path / "hub")
    result = call(IMPORT, flags, cwd=tmp_path)
    assert "the same token ids for all " in result.stdout
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub, **languages)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(hub)
    sources, targets = [*SOURCES[:5], AWKWARD], TARGETS[:6]
    batch = tokenizer([prefix + text for text in sources], padding=True, return_tensors="pt")
    if make is hub_models.fsmt:
        # Its tokeniser has only one direction, so a second one reads the targets.
        files = (str(hub / name) for name in ("vocab-tgt.json", "vocab-src.json", "merges.txt"))
        labels = transformers.FSMTTokenizer(["de", "en"], *files)(targets).input_ids
    else:
        labels = tokenizer(text_target=targets).input_ids
    wanted = []
    for row, own in enumerate(labels):
        previous = torch.tensor([[model.config.decoder_start_token_id, *own[:-1]]])
        inputs = {name: value[row : row + 1] for name, value in batch.items()}
        logits = model(**inputs, decoder_input_ids=previous, use_cache=False).logits[0]
        wanted.append(logits.log_softmax(1)[range(len(own)), own].mean().item() / math.log(2))
    ours = Translator(tmp_path / "ours.pt", tmp_path / "data", source_lang="en", target_lang="de")
    assert ours.score(sources, targets) == pytest.approx(wanted, abs=1e-4)


def test_a_greedy_search_gives_the_text_of_transformers(hub, tmp_path):
    printed = call(IMPORT, cwd=tmp_path).stdout
    assert "--arch transformer_postnorm --activation-fn swish" in printed
    assert "--share-all-embeddings --output-bias --source-lang en --target-lang de" in printed
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub)
    batch = tokenizer(SOURCES[:12], padding=True, return_tensors="pt")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(hub)
    found = model.generate(**batch, max_length=10, min_length=2, suppress_tokens=[1])
    wanted = tokenizer.batch_decode(found, skip_special_tokens=True)
    ours = Translator(tmp_path / "ours.pt", tmp_path / "data", beam=1, max_len_b=8, unkpen=1e9)
    assert ours.translate(SOURCES[:12]) == wanted and len(set(wanted)) > 1


def test_the_output_bias_follows_its_tokens_to_another_vocabulary(hub, data, tmp_path):
    call(IMPORT, cwd=tmp_path)
    call("deepnet grow ours.pt --data data --out moved.pt --new-data", data, cwd=tmp_path)
    biases = []
    for name, folder in (("ours.pt", tmp_path / "data"), ("moved.pt", data)):
        bias = load(tmp_path / name)["model"]["decoder.output_projection.bias"]
        biases.append(bias[Dictionary.load(str(folder / "dict.de.txt")).index(".")])
    assert biases[0] == biases[1] != 0
    assert "only dictionaries" in refused("deepnet check ours.pt --data data", cwd=tmp_path)
    assert "`deepnet import`" in refused("deepnet translate hub", cwd=tmp_path)
    line = refused("deepnet export moved.pt --format fairseq --out x --data", data, cwd=tmp_path)
    assert "stock fairseq has no --activation-fn swish, --output-bias" in line


def test_older_folders_have_a_pickle_in_half_precision_and_name_no_tokeniser(hub, tmp_path):
    weights = safetensors.torch.load_file(hub / "model.safetensors")
    torch.save({key: w.half() for key, w in weights.items()}, hub / "pytorch_model.bin")
    (hub / "model.safetensors").unlink()
    edit(hub / "config.json", dtype="float16")
    (hub / "tokenizer_config.json").write_text('{"source_lang": "en", "target_lang": "de"}')
    call(IMPORT, cwd=tmp_path)
    ours = load(tmp_path / "ours.pt")["model"]["encoder.layers.1.fc1.weight"]
    assert torch.equal(ours, weights["model.encoder.layers.1.fc1.weight"].half().float())


@pytest.mark.parametrize("engine", ["huggingface", "ctranslate2"])
def test_tags_that_stand_in_the_dictionary_stay_out_of_translations(engine, text, tmp_path):
    hub_models.m2m_100(tmp_path / "hub")
    call(IMPORT, "-s en -t de", cwd=tmp_path)
    sets = "--valid", text / "valid"
    call("deepnet prepare --reuse data -s en -t de --out mine", *sets, cwd=tmp_path)
    call(f"deepnet export ours.pt --data mine --format {engine} --out served", cwd=tmp_path)
    options = {"beam": 1, "max_len_b": 4}
    wanted = Translator(tmp_path / "ours.pt", tmp_path / "data", **options).translate(TEXTS[:4])
    found = Translator(tmp_path / "served", **options).translate(TEXTS[:4])
    assert [line[:6] for line in found] == [line[:6] for line in wanted]
    assert not any(line.startswith("__de__") for line in found)


@pytest.mark.parametrize(
    "flags, arch",
    [
        ("", "postnorm"),
        (f"--arch transformer_prenorm {LEARNED} --share-all-embeddings", "prenorm"),
        ("--arch transformer_dlcl_encoder --decoder-embed-dim 8 --output-bias", "dlcl"),
        ("--arch transformer_average --activation-fn swish", "average"),
        ("--arch transformer_hyper --residual-streams 2 --position-type rotary", "hyper"),
    ],
)
def test_an_export_comes_back_for_its_own_data_folder(flags, arch, model_with, data, tmp_path):
    checkpoint = model_with(flags, SHORT)
    export(checkpoint, data, tmp_path / "hub")
    assert f"--arch transformer_{arch} " in call(IMPORT, cwd=tmp_path).stdout
    assert Fingerprint.saved_in(load(tmp_path / "ours.pt")) == Fingerprint.saved_in(
        load(checkpoint)
    )
    pairs = TEXTS[:4], [text[:12] for text in TARGETS[:4]]
    wanted = Translator(checkpoint, data).score(*pairs)
    assert Translator(tmp_path / "ours.pt", data).score(*pairs) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize(
    "name", ["v2/huggingface/deepnorm", "v2/huggingface/dlcl", "v3/huggingface"]
)
def test_so_do_the_exports_of_earlier_formats(name, tmp_path):
    call("deepnet import", FORMATS / name, "--data data --out ours.pt", cwd=tmp_path)
    wanted = Translator(FORMATS / name, beam=1).translate(TEXTS[:3])
    assert (
        Translator(tmp_path / "ours.pt", tmp_path / "data", beam=1).translate(TEXTS[:3]) == wanted
    )


@pytest.mark.parametrize("name", ["v1/deepnorm", "v1/dlcl"])
def test_so_does_one_that_transformers_has_saved_again(name, tmp_path):
    checkpoint, data = sample(name)
    folder = export(checkpoint, data, tmp_path / "exported")
    for kind in (transformers.AutoModelForSeq2SeqLM, transformers.AutoTokenizer):
        kind.from_pretrained(folder, trust_remote_code=True).save_pretrained(tmp_path / "hub")
    for code in (tmp_path / "hub").glob("*.py"):
        code.write_text("raise SystemExit('the folder has run its code')")
    call(IMPORT, "-s en -t de", cwd=tmp_path)
    wanted = translations(checkpoint, data, TEXTS[:3])
    assert translations(tmp_path / "ours.pt", tmp_path / "data", TEXTS[:3]) == wanted


def test_added_tokens_keep_their_rows_with_a_warning(hub, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(hub)
    tokenizer.add_tokens(["quux", "two words"])
    rows = model.resize_token_embeddings(len(tokenizer)).weight
    for part in (tokenizer, model):
        part.save_pretrained(hub)
    assert "2 added token(s), such as 'quux', keep their rows" in call(IMPORT, cwd=tmp_path).stderr
    last = (tmp_path / "data/dict.en.txt").read_text().splitlines()[-2:]
    assert last == ["quux 1", f"madeupword{len(rows) - 1:07} 1"]
    assert torch.equal(
        load(tmp_path / "ours.pt")["model"]["encoder.embed_tokens.weight"][-2:], rows[-2:]
    )


def change_weights(hub, changes):
    """None removes a tensor."""
    weights = safetensors.torch.load_file(hub / "model.safetensors") | changes
    kept = {key: weight for key, weight in weights.items() if weight is not None}
    safetensors.torch.save_file(kept, hub / "model.safetensors", {"format": "pt"})


def test_an_fsmt_folder_as_converted_from_fairseq_with_only_the_sources_merges(tmp_path):
    hub = hub_models.fsmt(tmp_path / "hub")
    change_weights(hub, {f"model.{s}coder.embed_positions.weight": None for s in ("en", "de")})
    change_weights(hub, {"model.encoder.embed_positions._float_tensor": torch.zeros(1)})
    learn_codes(hub / "merges.txt", moses(), SOURCES)
    assert "de text for training or scoring will be" in call(IMPORT, cwd=tmp_path).stderr
    # Earlier releases would not normalise its punctuation.
    assert DataFolder.open(tmp_path / "data").manifest.format == 3


def test_a_stale_output_layer_and_other_languages_draw_warnings(hub, tmp_path):
    rows = json.loads((hub / "config.json").read_text())["vocab_size"]
    change_weights(hub, {"lm_head.weight": torch.randn(rows, 16)})
    warnings = call(IMPORT, "-s fr -t de", cwd=tmp_path).stderr
    assert "remove lm_head.weight" in warnings
    assert "it says that it translates en into de, and you name fr into de" in warnings


def test_a_language_that_the_import_did_not_name_starts_from_its_trained_tag(text, tmp_path):
    hub_models.nllb(tmp_path / "hub")
    call(IMPORT, "-s en -t de", cwd=tmp_path)
    line = refused("deepnet run multi30k FINETUNE_FROM=ours.pt TARGET=fr --dry-run", cwd=tmp_path)
    assert "has no tag for fr" in line
    files = f"{text}/valid.en,{text}/valid.de"
    call("deepnet prepare --reuse data -s en -t fr --out french --valid", files, cwd=tmp_path)
    moving = "--data data --new-data french --lang-pairs en-fr --out moved.pt"
    call("deepnet grow ours.pt", moving, cwd=tmp_path)
    table = load(tmp_path / "moved.pt")["model"]["encoder.embed_tokens.weight"]
    trained = Dictionary.load(str(tmp_path / "data/dict.en.txt")).index("__fra_Latn__")
    torch.testing.assert_close(table[-1], table[trained], rtol=0, atol=0.02)


def without(key):
    return partial(change_weights, changes={key: None})


def configured(name="config.json", **changes):
    return lambda hub: edit(hub / name, **changes)


@pytest.mark.parametrize(
    "change, flags, message",
    [
        (lambda hub: (hub / "config.json").unlink(), "", "it has no config.json"),
        (lambda hub: (hub / "config.json").write_text("{"), "", "its config.json does not load"),
        (lambda hub: (hub / "model.safetensors").write_text("version"), "", "model does not load"),
        (lambda hub: (hub / "source.spm").unlink(), "", "its tokeniser does not load"),
        (without("model.decoder.layers.0.fc1.bias"), "", "lack model.decoder.layers.0.fc1.bias"),
        (configured(encoder_layers=1), "", "no place for its model.encoder.layers.1."),
        (configured(model_type="t5"), "", "its model_type is t5"),
        (configured(activation_function="tanh"), "", "--activation-fn tanh is not implemented"),
        (configured(quantization_config={"bits": 4}), "", "it is quantised"),
        (configured("tokenizer_config.json", tokenizer_class="T5Tokenizer"), "", "is T5Tokenizer"),
        (configured("tokenizer_config.json", source_lang="tc-big-en"), "", "names no direction"),
        (None, "-s deu -t eng", "it translates en into de, and not the reverse"),
        (None, "-s en -t pt-BR", "is not a pair"),
        (None, "--lang-pairs en-de,en-fr", "only one target language"),
        (None, "--lang-pairs en-de -s en -t de", "and not both"),
        (None, "--data hub", "hub already exists; choose another --data"),
        (None, "--out data", "--out needs another name"),
    ],
)
def test_what_cannot_be_imported_is_named_and_leaves_nothing(change, flags, message, hub, tmp_path):
    if change:
        change(hub)
    assert message in refused(IMPORT, flags, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["hub"]


@pytest.mark.parametrize(
    "make, flags, message",
    [
        (TAGGED, "", "it names no direction"),
        (TAGGED, "-s en -t sv", "sv is none of its 4 language tags: deu, fra"),
        (TAGGED, "-s en -t zh", "zh could be any of these: cmn_Hans, cmn_Hant"),
        (TAGGED, "--lang-pairs en-de,de-fr", "so de can't be on both"),
        (TAGGED, "--lang-pairs en-de,en-deu", "two of de, deu are one language"),
        (partial(hub_models.m2m_100, decoder_start_token_id=0), "-s en -t de", "logits differ"),
        (partial(hub_models.nllb, legacy_behaviour=True), "-s en -t de", "can't segment text as"),
    ],
)
def test_so_are_other_languages_and_results_that_fail_a_check(make, flags, message, tmp_path):
    make(tmp_path / "hub")
    assert message in refused(IMPORT, flags, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["hub"]


def test_a_name_on_the_hub_is_no_folder(tmp_path):
    line = refused("deepnet import Helsinki-NLP/opus-mt-en-de --data data --out x.pt", cwd=tmp_path)
    assert "hf download NAME --local-dir FOLDER" in line
