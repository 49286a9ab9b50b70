"""Every recipe, through its real stages, at tiny size."""

import os
import re
import tarfile

import pytest
from fairseq.models import ARCH_MODEL_REGISTRY
from support.archives import write_downloads
from support.commands import ROOT, run
from support.in_process import call

from deepnet_fairseq.corpus.download import read_list
from deepnet_fairseq.corpus.synthetic import write_corpus
from deepnet_fairseq.models.architectures import ARCHITECTURES, TRANSLATION
from deepnet_fairseq.runs import training_flags
from deepnet_fairseq.runs.recipe import built_in_recipes
from deepnet_fairseq.runs.results import means_over_languages

TINY = """MAX_UPDATE=1 AVERAGE=1 TOKENS_PER_UPDATE=200 VOCAB_SIZE=100 GPUS=0
    'GENERATE_FLAGS=--max-len-a 0 --max-len-b 2' --
    --encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 16 --encoder-ffn-embed-dim 16"""

# Each recipe's own settings here, and the number of lines in each of its outputs.
CASES = {
    "wmt16_en_de": ("", {"newstest2014.en-de": 4}),
    "wmt17_en_de": ("", {"newstest2014.en-de": 4}),
    "wmt18_zh_en": ("'SUPPLIED={}/cwmt/all'", {"newstest2017.zh-en": 4, "newstest2018.zh-en": 4}),
    "nist_zh_en": ("'NIST={}/nist'", {f"mt0{n}.zh-en": 4 for n in (4, 5, 8)}),
    "iwslt14_de_en": ("'PREPARE_FLAGS=--lowercase --hold-out-valid 4'", {"test.de-en": 20}),
    "opus100": (
        "PAIRS=de-en PAIRS=en-zh PAIRS=en-yo",
        {f"test.{pair}": 4 for pair in ("de-en", "en-de", "en-zh", "zh-en")},
    ),
    "multi30k": ("", {"test.en-de": 4}),
    "multi30k_18_18": ("MODEL=dlcl_postnorm", {"test.en-de": 4}),
    "multi30k_deep": ("LAYERS=1", {"test.en-de": 4}),
    "multi30k_distill": ("MODEL=teacher", {"test.en-de": 4}),
    "multi30k_tiny": ("", {"test.en-de": 4}),
    "tatoeba_zh_en": ("BEAM=1", {"test.zh-en": 1000}),
    "synthetic": ("BEAM=1", {"test.en-de": 300}),
}


def test_no_recipe_is_left_out():
    folders = {path.parent for path in ROOT.glob("examples/*/settings.sh")}
    # That recipe is newer than settings.sh.
    assert {folder.name for folder in folders} == set(CASES) - {"multi30k_tiny"}
    assert set(CASES) == set(built_in_recipes())
    assert all(f"`{name}`" in (ROOT / "docs/recipes.md").read_text() for name in CASES)


@pytest.mark.parametrize("name", CASES)
def test_from_raw_files_to_a_score(name, tmp_path):
    local, folder = tmp_path / "my downloads", tmp_path / "my run"
    local.mkdir()
    settings, outputs = CASES[name]
    result = run(
        *("deepnet run", name, "--dir", folder, f"'DOWNLOAD_LIST={write_downloads(local)}'"),
        *(settings.format(local), TINY),
        cwd=tmp_path,
        env={"DEEPNET_DOWNLOADS": str(local)},
    )
    assert {p.stem: p.read_text().count("\n") for p in folder.glob("*/*.hyp")} == outputs
    assert len(re.findall(r"^  BLEU = \d", result.stdout, re.M)) == len(outputs)
    assert ("nrefs:4" in result.stdout) == (name == "nist_zh_en")
    assert "tok:zh" not in result.stdout
    assert ("mean BLEU out of en" in result.stdout) == (name == "opus100")
    assert any(folder.glob("data/train.en-yo.*")) == (name == "opus100")
    assert bool(re.search("^  BLEU = .*tok:none", result.stdout, re.M)) == (name == "multi30k_tiny")
    assert ("compound-split" in result.stdout) == (name == "wmt16_en_de")


def test_the_fast_multi30k_model_trains_with_its_own_flags_and_scores_validation_alone(tmp_path):
    listed = write_downloads(tmp_path)
    run(
        f"deepnet run multi30k_tiny MODEL=fast --dir run TEST= DOWNLOAD_LIST={listed} GPUS=0",
        "VOCAB_SIZE=10 MAX_UPDATE=5 WARMUP=2 'GENERATE_FLAGS=--max-len-a 0 --max-len-b 2'",
        cwd=tmp_path,
        env={"DEEPNET_DOWNLOADS": str(tmp_path)},
    )
    assert [path.name for path in tmp_path.glob("run/fast/*.score")] == ["valid.en-de.score"]
    log = (tmp_path / "run/fast/train.log").read_text()
    assert re.findall(r"\| train \|.* num_updates (\d+) \| lr (\S+)", log)[-1] == ("5", "0")


@pytest.mark.parametrize(
    ("model", "size"),
    [("shallow", ""), ("wide", "WIDTH=192 FFN=264")],
)
def test_the_deep_multi30k_model_differs_from_its_controls_in_size_alone(model, size, tmp_path):
    control = dry_run(f"multi30k_tiny MODEL={model}", tmp_path).replace(f"/{model}/", "/deep/")
    resized = f"multi30k_tiny MODEL=deep ENCODER_LAYERS=4 DECODER_LAYERS=4 {size}"
    assert control == dry_run(resized, tmp_path) != dry_run("multi30k_tiny MODEL=deep", tmp_path)


def test_a_recipe_reads_an_archive_and_writes_no_member_out(tmp_path):
    local, scratch = tmp_path / "downloads", tmp_path / "scratch/temporary"
    local.mkdir()
    scratch.mkdir(parents=True)
    listed = write_downloads(local)
    with tarfile.open(local / "wmt13/training-parallel-commoncrawl.tgz") as archive:
        assert "../escaped" in archive.getnames()
    command = f"deepnet run wmt16_en_de download prepare VOCAB_SIZE=100 DOWNLOAD_LIST={listed}"
    env = {"DEEPNET_DOWNLOADS": str(local), "TMPDIR": str(scratch)}
    # Each of the three training archives has 30 pairs.
    assert re.search(r"read +90\n", run(command, cwd=scratch.parent, env=env).stderr)
    assert not list(tmp_path.rglob("escaped"))


def dry_run(arguments, folder):
    output = call("deepnet run --dry-run", arguments, cwd=folder).stdout
    assert not list(folder.iterdir())
    return output


def value(flag, output):
    return re.search(rf"{flag} (\S+)", output)[1]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            "wmt16_en_de",
            "--arch transformer_dlcl_prenorm_30_6|--lr 2e-3|(0.9,0.997)|--max-epoch 20",
        ),
        ("wmt16_en_de MODEL=dlcl25", "--warmup-updates 16000|(0.9,0.98)|--beam 4 --lenpen 0.6"),
        ("wmt16_en_de MODEL=big", "transformer_postnorm_big|--lr 7e-4|--max-update 300000"),
        (
            "wmt17_en_de LAYERS=100",
            "--encoder-layers 100 --decoder-layers 100|--lr 1.5e-3|--dropout 0.4",
        ),
        ("wmt17_en_de METHOD=tfixup", "--lr 5e-4|--vocab-size 40000|--max-ratio 1.5"),
        (
            "multi30k_tiny",
            "--max-tokens 4096 --update-freq 2|--keep-last-epochs 10 --patience 10 --save-dir",
        ),
        ("multi30k_tiny MODEL=deep", "--encoder-layers 18 --decoder-layers 6|--rdrop-alpha 2"),
        ("iwslt14_de_en", "--max-ratio 1.5 --keep-duplicates|--max-update 8000"),
        ("opus100", "--vocab-size 250000|--train-only an-en dz-en|--tokenize 13a|yo-en"),
        ("wmt18_zh_en", "--beam 6 --lenpen 1.0|--separate-vocabularies"),
        ("nist_zh_en NIST=ldc", "--beam 6 --lenpen 1.0|--max-length 100"),
        ("opus100 LAYERS=500 train", "translation_multi_simple_epoch|--encoder-layers 500"),
    ],
)
def test_the_papers_settings(arguments, expected, tmp_path):
    output = dry_run(arguments, tmp_path)
    assert [flags for flags in expected.split("|") if flags not in output] == []


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"nist_zh_en", "synthetic"}))
def test_every_download_is_listed(name, tmp_path):
    names = dry_run(f"{name} download", tmp_path).split()[6:]
    downloads = read_list(ROOT / "examples/downloads.txt")
    assert names and (name == "iwslt14_de_en" or "-" not in {downloads[n].checksum for n in names})
    assert set(names) <= downloads.keys()


@pytest.mark.parametrize(("gpus", "nodes"), [(0, 1), (1, 1), (3, 1), (8, 1), (8, 4), (8, 5)])
def test_tokens_an_update_hold_on_any_hardware(gpus, nodes, tmp_path):
    cluster = f"NODES={nodes} MASTER=first:29500" if nodes > 1 else ""
    output = dry_run(f"wmt16_en_de train GPUS={gpus} {cluster}", tmp_path)
    tokens, steps = (int(value(flag, output)) for flag in ("--max-tokens", "--update-freq"))
    assert tokens <= 4096
    assert tokens * steps * max(gpus, 1) * nodes == pytest.approx(8 * 8192, rel=0.001)
    launcher = f"torchrun --nnodes {nodes} --nproc-per-node {gpus} "
    assert output.startswith(launcher if gpus > 1 else "fairseq-train ")


@pytest.mark.parametrize(
    ("capability", "words", "precision"),
    [
        ("9.0", "", ["--bf16-autocast"]),
        ("12.0", "MONITOR=off", ["--bf16-autocast"]),
        ("7.5", "", ["--amp"]),
        ("9.0", "-- --fp16", ["--fp16"]),
        ("9.0", "-- --amp", ["--amp"]),
        ("9.0", "-- --packed", []),
        ("9.0", "-- --ddp-backend fully_sharded --cpu-offload", ["--fp16"]),
        ("9.0", "MONITOR=off ARCH=transformer_wmt_en_de", ["--fp16"]),
    ],
)
def test_gpus_get_a_precision_with_a_float32_stream(capability, words, precision, tmp_path):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho 8.0; echo {capability}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    printed = call(f"deepnet run --dry-run multi30k train GPUS=2 {words}", cwd=tmp_path, env=path)
    known = ("--bf16-autocast", "--amp", "--fp16")
    assert [word for word in printed.stdout.split() if word in known] == precision


@pytest.mark.parametrize(
    ("words", "is_added"),
    [
        ("", True),
        ("CPU_PATH=plain", False),
        ("-- --bf16-autocast", False),
        ("MONITOR=off ARCH=transformer_wmt_en_de", False),
    ],
)
def test_a_cpu_gets_its_fastest_path_unless_the_user_chooses(words, is_added, tmp_path):
    printed = dry_run(f"multi30k train GPUS=0 {words}", tmp_path)
    assert ("--fastest-cpu-path" in printed) == is_added


@pytest.mark.quick
@pytest.mark.parametrize(
    ("words", "kept"),
    [
        ("--optimizer deepnet_adam --amp --lr 1", "--optimizer adam --lr 1"),
        ("--compile-layers eager --fp16-init-scale=1 --steady", "--steady"),
        ("--compile-layers --steady --fp16-init-scale 4", "--steady"),
        ("--compile-layers tokens-per-update 400", "tokens-per-update 400"),
        ("--criterion deepnet_cross_entropy --bf16", "--criterion deepnet_cross_entropy --bf16"),
    ],
)
def test_only_options_of_speed_are_left_out_when_settings_are_compared(words, kept):
    assert training_flags.without_speed_options(words.split()) == kept.split()


def test_a_recipe_tells_each_of_our_architectures_from_fairseqs():
    known = {name for name in ARCH_MODEL_REGISTRY if re.match(training_flags._OUR_METHODS, name)}
    assert known == {name for name, (_, shape) in ARCHITECTURES.items() if shape == TRANSLATION}


def test_the_synthetic_corpus_has_reordering_agreement_and_unseen_sentences(tmp_path):
    write_corpus(tmp_path)
    train, test = (
        (tmp_path / f"{split}.en").read_text().splitlines() for split in ("train", "test")
    )
    assert not set(train) & set(test)
    german = (tmp_path / "train.de").read_text()
    for pattern in (
        r"dass der \w+e \w+ den \w+en \w+ sehen kann\.",
        r"Heute \w+en die \w+ das \w+e \w+\.",
    ):
        assert re.search(pattern, german)
    assert not re.search(r"\b(der \w+en|den \w+e) Hund\b", german)


def test_means_over_languages():
    bleu = {"de-en": 30, "en-de": 20, "zh-en": 10, "en-zh": 1}
    scores = {("test", way): {"scores": {"BLEU": {"score": n}}} for way, n in bleu.items()}
    assert "".join(means_over_languages(scores)).splitlines() == [
        "test: mean BLEU over all = 15.25 (4 directions)",
        "test: mean BLEU into en = 20.00 (2 directions)",
        "test: mean BLEU out of en = 10.50 (2 directions)",
    ]
