"""Reading recipes and settings, and the commands that they come to."""

import re
import shlex
import shutil

import pytest
from support.commands import ROOT, run, run_fresh
from support.in_process import call, refused

MINE = "extends: multi30k\nLR: 1e-3\nMODEL_FLAGS: --encoder-layers 3\n"


def settings(recipe, folder, *more):
    output = call("deepnet run --settings --dir d", recipe, *more, cwd=folder).stdout
    return dict(line.split("=", 1) for line in output.splitlines())


@pytest.mark.quick
@pytest.mark.parametrize(
    "content",
    [
        MINE.encode(),
        MINE.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        MINE.encode("utf-16"),
        b"extends: multi30k\nLR: 1e-3\nMODEL_FLAGS: |\n  # --steady\n  --encoder-layers \\\n  3",
        b"# My run\n---\nExtends: multi30k\nlr: '1e-3'\nmodel_flags: [--encoder-layers, 3]",
    ],
)
def test_a_recipe_reads_the_same_however_it_is_saved(content, tmp_path):
    (tmp_path / "mine.yaml").write_bytes(content)
    changes = {"LR": "1e-3", "MODEL_FLAGS": "--encoder-layers 3"}
    assert settings("mine.yaml", tmp_path) == settings("multi30k", tmp_path) | changes


@pytest.mark.quick
def test_the_command_line_beats_a_choice_which_beats_its_file(tmp_path):
    (tmp_path / "my recipe").mkdir()
    (tmp_path / "my recipe/recipe.yaml").write_text("""
        parameters: {SIZE: small, EXTRA: []}
        SOURCE: no
        TRAIN: [$HERE/train, $EXTRA]
        MODEL: ${SIZE}_$SEED
        LR: 1
        choices: {SIZE: {big: {LR: 2}, small: }}
    """)
    plain = settings("'my recipe'", tmp_path)
    assert (plain["SOURCE"], plain["MODEL"], plain["LR"]) == ("no", "small_1", "1")
    big = settings("'my recipe'", tmp_path, "SIZE=big seed=7 EXTRA=a 'EXTRA=$b'")
    assert (big["MODEL"], big["LR"]) == ("big_7", "2")
    assert big["TRAIN"] == f"{tmp_path}/my recipe/train a $b"
    assert settings("'my recipe'", tmp_path, "SIZE=big LR=3")["LR"] == "3"


@pytest.mark.parametrize("name", sorted(p.parent.name for p in ROOT.glob("examples/*/settings.sh")))
def test_each_shell_recipe_is_its_recipe(name, tmp_path):
    assert settings(ROOT / "examples" / name, tmp_path) == settings(name, tmp_path)


@pytest.mark.quick
def test_in_a_shell_recipe_the_first_declaration_holds(tmp_path):
    (tmp_path / "settings.sh").write_text("""
        echo chatter
        setting LAYERS 50
        source "$ROOT/examples/wmt17_en_de/settings.sh"
        setting LR 9; setting SEED 4; flags GENERATE_FLAGS '--unkpen 1'
    """)
    found = settings(".", tmp_path, "BEAM=7")
    assert [found[name] for name in ("MODEL", "LR", "SEED", "BEAM", "GENERATE_FLAGS")] == (
        ["deepnorm_50_50", "1.5e-3", "4", "7", "--unkpen 1"]
    )


def test_a_shell_recipe_has_its_variables_exports_and_folder_as_typed(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/settings.sh").write_text("""
        export CUDA_VISIBLE_DEVICES=0,1
        run touch changed
        setting TRAIN "$RECIPE_DIR/a b&c" more
        source "$ROOT/examples/multi30k/settings.sh"
        setting SEED $((MAX_UPDATE / 10)); flags GENERATE_FLAGS --max-len-b 20 --path a.pt:b.pt
    """)
    script = call("deepnet run ./mine/ --dry-run", cwd=tmp_path).stdout
    expected = (
        "--train './mine//a b&c' more|--seed 500|--nproc-per-node 2|translate a.pt b.pt --data"
    )
    assert [words for words in expected.split("|") if words not in script] == []
    assert "--max-len-a 1.5 --max-len-b 20" in script
    assert "/runs/mine/data" in script and not (tmp_path / "changed").exists()


def test_the_script_finds_a_recipe_by_its_name_in_examples(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "examples/multi30k").mkdir(parents=True)
    (tmp_path / "examples/multi30k/settings.sh").write_text("setting BEAM 9; extends multi30k")
    assert "BEAM=9" in run("scripts/recipe.sh multi30k --settings", cwd=tmp_path).stdout


def test_a_shell_recipe_can_make_its_corpus_and_use_the_released_pieces(tmp_path):
    (tmp_path / "settings.sh").write_text("""
        make_corpus() {
          run python3 "$ROOT/examples/synthetic/generate.py" "$DOWNLOADED/$MODEL$SEED"
        }
        NEWS_ARCHIVE=a NEWS_PREFIX=b SHARING=--share-all-embeddings DEEP_EPOCHS=3
        source "$ROOT/examples/multi30k/corpus.sh"
        source "$ROOT/examples/wmt16_en_de/corpus.sh"
        source "$ROOT/examples/dlcl_models.sh"
    """)
    run("deepnet run settings.sh download MODEL=dlcl25 --dir d", cwd=tmp_path)
    assert (tmp_path / "d/downloads/dlcl251/train.de").exists()
    assert settings(".", tmp_path, "MODEL=big")["MAX_UPDATE"] == "300000"
    assert "MODEL is one of" in run("deepnet run . MODEL=huge", cwd=tmp_path, ok=False).stderr


@pytest.mark.quick
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("WARMPU: 3", "mine.yaml: there is no setting WARMPU; did you mean WARMUP?"),
        ("extend: multi30k", "did you mean EXTENDS?"),
        ("LR: 1\nlr: 2", "LR is given twice"),
        ("LR=1", "NAME: VALUE"),
        ("", "NAME: VALUE"),
        ("LR: [1", "line 1"),
        ("TRAIN: {pair}", "put quotes round"),
        ("TRAIN: [a.{pair}]", "put quotes round"),
        ("extends: base.yaml", "no file or folder base.yaml"),
        ("extends: multi30k\nTRAIN_ONLY: de-en", "some of PAIRS"),
        ("MODEL_FLAGS: --a 'b", "quotation"),
        ("MODEL: $LAYER\nparameters: {LAYERS: 1}", "did you mean $LAYERS?"),
        ("MODEL: a$MODEL", "MODEL is defined by itself"),
        ("extends: mine.yaml", "extends itself"),
        ("MAX_UPDATE: 1", "set SOURCE and TARGET"),
        ("extends: multi30k\nLR: 0,001", "LR must be a number, not '0,001'"),
    ],
)
def test_a_mistake_in_a_file_is_named(content, cause, tmp_path):
    (tmp_path / "mine.yaml").write_text(content)
    assert cause in refused("deepnet run mine.yaml", cwd=tmp_path)
    assert not (tmp_path / "runs").exists()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("multi30", "no recipe multi30; did you mean multi30k?"),
        ("multi30k trian", "no stage trian; did you mean train?"),
        ("multi30k MAX_UPDATES=3", "did you mean MAX_UPDATE?"),
        ("multi30k --lr 1", "go after --"),
        ("multi30k 'GPUS=a[$(touch x)]'", "GPUS must be a whole number"),
        ("multi30k LR=1 LR=2", "LR takes one value"),
        ("multi30k MODEL=data", "MODEL must be"),
        ("multi30k -- --max-update 5", "--max-update comes from MAX_UPDATE"),
        ("multi30k MONITOR=yes", "MONITOR must be warn, stop or off"),
        ("multi30k train NODES=2", "needs MASTER"),
        ("multi30k SCORE_FLAGS=--lowercse", "unrecognized arguments: --lowercse"),
        ("multi30k 'GENERATE_FLAGS=--prefix-size 2'", "unrecognized arguments: --prefix-size"),
        ("multi30k 'SCORE_FLAGS=--metrics ter'", "needs bleu too"),
        ("multi30k 'GENERATE_FLAGS=--num-shards 2'", "takes no --num-shards"),
        ("wmt16_en_de MODEL=huge", "choose from base, big"),
        ("nist_zh_en", "give NIST="),
    ],
)
def test_a_mistake_on_the_command_line_is_named(arguments, cause, tmp_path):
    assert cause in refused("deepnet run DOWNLOADS=", arguments, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.quick
def test_train_flags_win_and_model_flags_that_would_lose_are_named(tmp_path):
    flags = "'MODEL_FLAGS=--lr 1 --dropout 0 --user-dir x' 'TRAIN_FLAGS=--label-smoothing 0.3'"
    result = call("deepnet run multi30k train --dry-run", flags, cwd=tmp_path)
    assert result.stdout.endswith("--label-smoothing 0.3\n")
    assert result.stderr == "--lr in MODEL_FLAGS loses to the recipe's; put it in TRAIN_FLAGS\n"


def test_a_pasted_dry_run_gives_what_the_run_gives(text, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"""
        {{SOURCE: en, TARGET: de, TRAIN: {text}/train, VALID: {text}/valid, GPUS: 0, MAX_UPDATE: 2,
        ARCH: transformer_deepnorm_tiny, MODEL_FLAGS: --encoder-layers 1 --decoder-layers 1,
        TOKENS_PER_UPDATE: 200, AVERAGE: 2,
        GENERATE_FLAGS: --max-len-a 0 --max-len-b 3 --num-workers 0}}
    """)
    script = call('deepnet run mine.yaml --dry-run --dir "it\'s $pasted"', cwd=tmp_path).stdout
    pasted = run(f"bash -e -c {shlex.quote(script)}", cwd=tmp_path).stdout
    real = run("deepnet run mine.yaml", cwd=tmp_path)
    assert "--num-workers in GENERATE_FLAGS has no effect" in real.stderr
    assert pasted.splitlines()[-2:] == real.stdout.splitlines()[1:]
    one, other = (path.read_text() for path in tmp_path.rglob("valid.en-de.hyp"))
    assert one == other and max(len(line.split()) for line in one.splitlines()) <= 3


def test_the_light_commands_import_no_torch(tmp_path):
    (tmp_path / "text").write_text("one two three four\n")
    (tmp_path / "list").write_text("text http://127.0.0.1:0/text -\n")
    commands = ["--help", "--version", "score text --ref text", "run opus100 --dry-run"]
    for command in [*commands, "download text --list list --out ."]:
        result = run_fresh("deepnet", command, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
        imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
        assert "argparse" in imported and not imported & {"torch", "fairseq"}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "words", "idle"),
    [
        ("", "WIDTH=64 MODEL=deep", []),
        ("MODEL_FLAGS: $SIZE --dropout 0\nWIDTH: 64", "", []),
        ("MODEL_FLAGS: --dropout 0", "", []),
        ("MODEL_FLAGS: --dropout 0\nWIDTH: 64", "FFN=88", ["WIDTH", "FFN"]),
        ("parameters: {BIG: no}\nchoices: {BIG: {yes: {FFN: 512}}}", "BIG=yes", []),
    ],
)
def test_a_changed_parameter_that_no_setting_uses_is_pointed_out(text, words, idle, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"extends: multi30k_tiny\n{text}")
    log = call("deepnet run mine.yaml --dry-run", words, cwd=tmp_path).stderr
    assert re.findall(r"(\w+) has no effect", log) == idle
