"""A checkpoint or an export that meets other data than it was trained on."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from support.commands import ROOT, generate, load, refusal, run, tagged, train
from support.corpus import pairs, write_pair
from support.models import dictionary

from deepnet_fairseq.checkpoints.fingerprint import KEY, Fingerprint

GO_ON = {"DEEPNET_ALLOW_OTHER_DATA": "1"}
GENERATE = "fairseq-generate --user-dir deepnet_fairseq --max-len-b 4 --num-workers 0"
TAGGED = "--task translation_multi_simple_epoch --lang-pairs en-de,de-en"
OWN_TASK = """
import deepnet_fairseq
from fairseq.tasks import register_task, translation

@register_task("masking", dataclass=translation.TranslationConfig)
class Masking(translation.TranslationTask):
    def build_model(self, cfg, from_checkpoint=False):
        self.src_dict.add_symbol("<mask>")
        return super().build_model(cfg, from_checkpoint)
"""


def swap_two_lines(path):
    lines = path.read_text().splitlines(keepends=True)
    lines[5], lines[6] = lines[6], lines[5]
    path.write_text("".join(lines))


def trained_on(data, folder, *flags):
    train(data, folder, "--max-update 1 --no-epoch-checkpoints", *flags)
    return folder / "checkpoint_last.pt"


def last_line(result):
    assert "Traceback" not in result.stderr
    return result.stderr.splitlines()[-1]


@pytest.fixture(scope="module")
def model(model_with):
    """Its direction is one that fairseq inferred from the names of the files."""
    return model_with()


@pytest.fixture(scope="module")
def reordered(data, tmp_path_factory):
    """The same number of tokens, of which two have changed places."""
    folder = shutil.copytree(data, tmp_path_factory.mktemp("reordered") / "data")
    for language in ("en", "de"):
        swap_two_lines(folder / f"dict.{language}.txt")
    return folder


@pytest.fixture(scope="module")
def stranger(reordered, tmp_path_factory):
    return trained_on(reordered, tmp_path_factory.mktemp("stranger"))


@pytest.mark.parametrize(
    "command",
    [
        f"{GENERATE} {{data}} --path {{model}}",
        "fairseq-interactive {data} --user-dir deepnet_fairseq --path {model}",
        "fairseq-validate {data} --task translation --user-dir deepnet_fairseq --path {model} "
        "--batch-size 8",
        "deepnet translate {model} --data {data}",
        "deepnet check {model} --data {data}",
        "deepnet export {model} --data {data} --format fairseq --out out",
        "deepnet export {model} --data {data} --format ctranslate2 --out out",
    ],
    ids=["generate", "interactive", "validate", "translate", "check", "stock", "ctranslate2"],
)
def test_another_dictionary_of_the_same_size_is_refused(command, model, reordered, tmp_path):
    line = refusal(command.format(model=model, data=reordered), cwd=tmp_path)
    assert f"cannot use {model}: it and the data have different source dictionaries" in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flag", ["--restore-file", "--finetune-from-model"])
def test_training_refuses_another_dictionary(flag, model, reordered, tmp_path):
    line = last_line(train(reordered, tmp_path, flag, model, ok=False))
    assert f"cannot use {model}: it and the data have different source dictionaries" in line


def test_the_odd_one_of_an_ensemble_or_an_average_is_named(model, stranger, data, tmp_path):
    for command in (
        (GENERATE, data, f"--path {model}:{stranger}"),
        (GENERATE, data, f"--path {stranger}:{model}"),
        ("deepnet translate", model, stranger, "--data", data),
        ("deepnet average --inputs", model, stranger, "--output", tmp_path / "average.pt"),
    ):
        assert f"cannot use {stranger}: it and " in refusal(*command)


def test_a_dictionary_of_another_size_is_one_line_in_fairseq_too(model, data, tmp_path):
    longer = shutil.copytree(data, tmp_path / "data")
    with (longer / "dict.de.txt").open("a") as file:
        file.write("extra 1\n")
    line = refusal(GENERATE, longer, "--path", model, env=GO_ON)
    assert "its target dictionary has" in line


def test_the_variable_turns_the_refusal_into_a_warning(model, reordered):
    result = run("deepnet translate", model, "--data", reordered, stdin="two.", env=GO_ON)
    assert "different source dictionaries" in result.stderr
    assert result.stdout.count("\n") == 1


@pytest.mark.parametrize("subword", ["sentencepiece", "subword-nmt"])
def test_only_what_changes_the_meaning_of_the_ids_counts(subword, text, tmp_path):
    data, other = tmp_path / "data", tmp_path / "other"
    prepare = f"deepnet prepare -s en -t de --subword {subword} --train {text}/train"
    run(prepare, f"--valid {text}/valid --vocab-size 40 --out", data)
    run(prepare, "--vocab-size 35 --out", other)
    model = trained_on(data, tmp_path)
    translate = ("deepnet translate --max-len-b 4", model, "--data", data)
    name = "bpecodes" if subword == "subword-nmt" else "sentencepiece.bpe.model"

    # Counts and line endings mean nothing to a model.
    for file in data.glob("dict.*"):
        symbols = [line.split()[0] for line in file.read_text().splitlines()]
        file.write_bytes("".join(f"{symbol} 1\r\n" for symbol in symbols).encode())
    assert "fingerprint" not in run(*translate, stdin="two.").stderr

    bpe = "subword_nmt --bpe-codes" if name == "bpecodes" else "sentencepiece --sentencepiece-model"
    interactive = "fairseq-interactive --user-dir deepnet_fairseq", data, "--path", model, "--bpe"
    run(*interactive, bpe, data / name)
    assert f"another subword model than {other / name}" in refusal(*interactive, bpe, other / name)

    manifest = (data / "deepnet.json").read_text()
    (data / "deepnet.json").write_text(json.dumps(json.loads(manifest) | {"lowercase": True}))
    assert "different source subword models" in refusal(*translate)
    (data / "deepnet.json").write_text(manifest)
    shutil.copyfile(other / name, data / name)
    assert "different source subword models" in refusal(*translate)

    # Without the subword model, fairseq still has all that it needs.
    (data / name).unlink()
    assert (
        "left out of the data's fingerprint" in generate(data, model, "--gen-subset valid").stdout
    )
    (data / "deepnet.json").unlink()
    train(data, tmp_path, "--max-update 2")
    resumed = Fingerprint.saved_in(load(model))
    assert "subwords" in resumed.vocabularies["source"]
    assert load(model)["optimizer_history"][-1]["num_updates"] == 2


def test_the_opposite_direction_is_refused_except_for_fine_tuning(model, data, tmp_path):
    back = "-s de -t en"
    line = refusal(GENERATE, data, "--path", model, back)
    assert "trained on en-de, and not on de-en; give --source-lang en --target-lang de" in line
    resumed = train(data, tmp_path, back, "--restore-file", model, ok=False)
    assert "use --finetune-from-model" in last_line(resumed)

    tuned = train(data, tmp_path, back, "--max-update 1 --finetune-from-model", model)
    assert "trained on en-de, and this run is on de-en" in tuned.stdout
    backward = tmp_path / "checkpoint_last.pt"
    assert tagged(generate(data, backward, back), "H")
    line = refusal("deepnet translate", model, backward, "--data", data)
    assert f"{backward} translates de-en, and not en-de" in line
    line = refusal("deepnet average --inputs", model, backward, "--output", tmp_path / "both.pt")
    assert f"it was trained on de-en, and {model} on en-de" in line


def test_separate_dictionaries_the_other_way_round_are_put_down_to_the_direction(text, tmp_path):
    prepare = "deepnet prepare -s en -t de --vocab-size 30 --separate-vocabularies --out data"
    run(prepare, f"--train {text}/train --valid {text}/valid", cwd=tmp_path)
    model = trained_on(tmp_path / "data", tmp_path)
    line = refusal(GENERATE, tmp_path / "data", "--gen-subset valid -s de -t en --path", model)
    assert "the opposite direction; give --source-lang en --target-lang de" in line


def test_our_commands_keep_the_trained_direction_in_a_folder_of_the_other(
    trained, data, text, tmp_path
):
    run(f"deepnet prepare -s de -t en --valid {text}/valid --reuse", data, "--out", tmp_path)
    for command in ("deepnet translate", "deepnet check --json"):
        here, there = (
            run(command, trained / "checkpoint_last.pt", "--data", folder, stdin="two six.").stdout
            for folder in (data, tmp_path)
        )
        assert here == there


def test_languages_under_other_names_only_warn(model, data, tmp_path):
    write_pair(tmp_path / "new", pairs(3), ("src", "tgt"))
    run("deepnet prepare -s src -t tgt --test new --out data --reuse", data, cwd=tmp_path)
    assert "trained on en-de, and not on src-tgt" in generate(tmp_path / "data", model).stdout


def test_two_variants_of_one_language_have_a_direction(data, tmp_path):
    write_pair(tmp_path / "new", pairs(30), ("zh_CN", "zh_TW"))
    prepare = "deepnet prepare -s zh_CN -t zh_TW --train new --hold-out-valid 2 --out data --reuse"
    run(prepare, data, cwd=tmp_path)
    model = trained_on(tmp_path / "data", tmp_path)
    line = refusal(GENERATE, tmp_path / "data", "-s zh_TW -t zh_CN --path", model)
    assert "trained on zh_CN-zh_TW, and not on zh_TW-zh_CN" in line


def test_a_users_task_may_add_tokens_as_it_builds_the_model(data, tmp_path):
    (tmp_path / "masking").mkdir()
    (tmp_path / "masking/__init__.py").write_text(OWN_TASK)
    own = "--task masking --user-dir", tmp_path / "masking"
    assert tagged(generate(data, trained_on(data, tmp_path, *own), *own), "H")


def test_what_a_users_task_means_by_its_own_options_is_left_out():
    for options in (
        {"data": ["a", "b"], "source_lang": "en", "target_lang": "de"},
        {"lang_pairs": "en2de,de2en", "langtoks": True},
    ):
        task = SimpleNamespace(cfg=SimpleNamespace(**options), source_dictionary=dictionary())
        found = Fingerprint.of_task(task, ["source"])
        assert found.vocabularies["source"].keys() == {"tokens", "dictionary"} and not found.tags


def test_a_single_stack_knows_only_the_dictionary_that_it_embeds(tmp_path):
    shutil.copytree(ROOT / "tests/formats/v1/single_stacks/text", tmp_path / "text")
    run(
        "fairseq-train text --train-subset valid --user-dir deepnet_fairseq --task masked_lm",
        "--criterion masked_lm --arch roberta_deepnorm --encoder-layers 1 --encoder-embed-dim 24",
        "--encoder-ffn-embed-dim 8 --optimizer adam --batch-size 2 --max-update 1 --cpu",
        cwd=tmp_path,
    )
    saved = Fingerprint.saved_in(load(tmp_path / "checkpoints/checkpoint_last.pt"))
    assert list(saved.vocabularies) == ["source"]
    swap_two_lines(tmp_path / "text/dict.txt")
    line = refusal("deepnet check checkpoints/checkpoint_last.pt --data text", cwd=tmp_path)
    assert "different source dictionaries" in line


def test_forgotten_language_tags_are_refused(data, tmp_path):
    tags = "--encoder-langtok src --decoder-langtok"
    command = (
        GENERATE,
        data,
        TAGGED,
        "-s de -t en --path",
        trained_on(data, tmp_path, TAGGED, tags),
    )
    assert f"trained with {tags}, and is run with no language tags" in refusal(*command)
    assert tagged(run(*command, tags), "H")


def test_what_is_made_from_a_checkpoint_keeps_its_fingerprint(model, data, reordered, tmp_path):
    state = load(model)
    del state["task_state"][KEY]
    torch.save(state, tmp_path / "unmarked.pt")
    for command in (
        f"deepnet average --inputs unmarked.pt {model} --output made.pt",
        f"deepnet grow {model} --encoder-layers 3 --output made.pt",
        f"deepnet export {model} --data {data} --format fairseq --out made.pt",
    ):
        run(command, cwd=tmp_path)
        line = refusal(GENERATE, reordered, "--path made.pt", cwd=tmp_path)
        assert "cannot use made.pt: it and the data have different" in line


def test_a_ctranslate2_export_notices_a_changed_file(model, data, tmp_path):
    served = tmp_path / "served"
    run("deepnet export", model, "--data", data, "--format ctranslate2 --out", served)
    for name in ("model.bin", "dict.en.txt", "sentencepiece.bpe.model", "shared_vocabulary.json"):
        whole = (served / name).read_bytes()
        middle = len(whole) // 2
        (served / name).write_bytes(
            whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
        )
        assert f"its {name} is not the one that was exported" in refusal(
            "deepnet translate", served
        )
        (served / name).write_bytes(whole)
    assert run("deepnet translate --max-len-b 4", served, stdin="two.").stdout.count("\n") == 1
