import re

import pytest
from support.commands import generate, refusal, run, tagged, train
from support.corpus import lines, pairs, write_pair
from support.methods import write_hungry_method

from deepnet_fairseq import Translator
from deepnet_fairseq.corpus.folder import DataFolder


@pytest.fixture(scope="module")
def translate(data, trained):
    return ("deepnet translate", trained / "checkpoint_last.pt", "--data", data)


def test_gives_fairseq_generates_translations_in_the_inputs_order(translate, data, text, trained):
    search = "--beam 4 --lenpen 0.6"
    result = run(*translate, search, "--batch-size 3", stdin=(text / "test.en").read_bytes())
    assert result.stdout == lines(
        tagged(generate(data, trained / "checkpoint_last.pt", search), "D")
    )
    assert result.stderr.strip() == "" or "translating" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_one_line_out_for_each_line_in(translate, encoding):
    source = "\r\ntwo\rsix.\r\n \t\r\nthree\u2028one\ffive.\r\n\r\ntwo six."
    result = run(*translate, stdin=source.encode(encoding))
    assert result.stdout == "\nzwei sechs.\n\ndrei eins fünf.\n\nzwei sechs.\n"


def test_no_input_gives_no_output(translate):
    assert run(*translate).stdout == ""
    assert run(*translate, stdin="\n\n").stdout == "\n\n"


def test_an_over_long_line_warns_and_shifts_nothing(data, tmp_path):
    learned = "--encoder-learned-pos --decoder-learned-pos --lr 1e-2 --max-update 40"
    train(data, tmp_path, learned, "--max-source-positions 8 --max-target-positions 8")
    source = lines(["", "one two " * 20, "", "two six."])
    result = run("deepnet translate", tmp_path / "checkpoint_last.pt", "--data", data, stdin=source)
    assert [bool(line) for line in result.stdout.split("\n")] == [False, True, False, True, False]
    assert "line 2 has 40 tokens" in result.stderr


def test_a_translation_may_have_200_tokens_or_twice_its_source(translate):
    def length(flags, words=2):
        output = run(*translate, "--beam 1", flags, stdin="two " * words).stdout
        return len(output.replace(".", " .").split())

    assert length("--min-len 200") == 200
    assert length("--min-len 212", words=100) == 212
    assert length("--max-len-a 2 --max-len-b 1 --min-len 7") == 7
    assert length("--max-len-b 1", words=4) == 1
    assert "--min-len" in refusal(*translate, "--min-len 201", stdin="two")


@pytest.mark.parametrize(
    "search",
    ["--unkpen -30", "--unnormalized --min-len 9", "--diverse-beam-groups 5 --temperature 9"],
)
def test_fairseq_generates_search_flags_give_its_results(search, translate, data, text, trained):
    flags = f"{search} --max-len-b 12 --max-tokens 40"
    result = run(*translate, flags, stdin=(text / "test.en").read_bytes())
    assert result.stdout == lines(
        tagged(generate(data, trained / "checkpoint_last.pt", flags), "D")
    )


def test_sampling_and_dropout_follow_the_seed(translate):
    for flags in (
        "--sampling --temperature 3",
        """--retain-dropout --model-overrides '{"dropout": 0.6}'""",
    ):
        one, again, other = (
            run(*translate, flags, f"--beam 1 --seed {seed}", stdin="two six.\n" * 9).stdout
            for seed in (1, 1, 2)
        )
        assert one == again != other
    assert run(*translate, "--fp16", stdin="two six.").stdout == "zwei sechs.\n"
    assert "mutually exclusive" in refusal(*translate, "--sampling --match-source-len")


def test_subword_nmt_output_is_detokenised(text, tmp_path):
    data = tmp_path / "data"
    flags = "deepnet prepare -s en -t de --subword subword-nmt --vocab-size 40 --hold-out-valid 5"
    run(flags, "--train", text / "train", "--out", data)
    train(data, tmp_path, "--lr 1e-2 --max-update 80 --save-interval 9")
    command = ("deepnet translate", tmp_path / "checkpoint_last.pt", "--data", data)
    plain = run(*command, stdin="two six.").stdout
    tokens = run(*command, "--already-tokenized", stdin="two six .").stdout
    assert "@@" not in tokens and tokens.endswith(" .\n") and plain == tokens.replace(" .", ".")


def test_a_multilingual_model_takes_its_languages(tmp_path):
    for pair in (("de", "en"), ("en", "zh")):
        write_pair(tmp_path / "-".join(pair), pairs(300, pair), pair)
    data = tmp_path / "data"
    flags = "deepnet prepare --lang-pairs de-en en-zh --hold-out-valid 3 --train"
    run(flags, tmp_path / "{pair}", "--out", data)
    train(
        *(data, tmp_path, "--task translation_multi_simple_epoch --lang-pairs en-de,en-zh"),
        "--encoder-langtok tgt --decoder-langtok --lr 1e-2 --max-update 100 --save-interval 9",
    )
    command = ("deepnet translate", tmp_path / "checkpoint_last.pt", "--data", data)
    german, chinese = (
        run(*command, f"-t {code}", stdin="two six.").stdout for code in ("de", "zh")
    )
    assert german.endswith(".\n") and chinese.endswith("。\n") and "__" not in german + chinese
    assert "translates en-de, en-zh; choose one" in refusal(*command)

    translator = Translator(command[1], data, target_lang="zh")
    ((_, score),) = translator.nbest(["two six."], 1)[0]
    with pytest.raises(ValueError, match="for a multilingual model"):
        translator.translate(["two six."], constraints=[["zwei"]])
    segmenter = DataFolder.open(data).segmenter("zh")
    assert [segmenter.encode_phrase(t).startswith("▁") for t in ("二六", "two")] == [False, True]

    for kind in ("fairseq", "ctranslate2"):
        run("deepnet export", *command[1:], f"--format {kind} --out", tmp_path / kind)
    for exported in ((tmp_path / "fairseq", "--data", data), (tmp_path / "ctranslate2",)):
        assert run("deepnet translate", *exported, "-t zh", stdin="two six.").stdout == chinese
    for model in ((command[1], data), (tmp_path / "ctranslate2",)):
        translator = Translator(*model, target_lang="zh")
        assert translator.score(["two six."], [chinese]) == pytest.approx([score], abs=1e-4)
    assert "source gain" in run("deepnet check", *command[1:]).stdout


def test_mistakes(translate, data, text, tmp_path):
    assert "translates en-de" in refusal(*translate, "-s de -t en")
    assert "standard input, line 2" in refusal(*translate, stdin=b"two\n\xff\n")
    assert "absent.pt" in refusal("deepnet translate absent.pt --data", data)
    run("deepnet prepare -s en -t de --vocab-size 30 --train", text / "train", "--out", tmp_path)
    assert "the folder that it was trained on" in refusal(*translate, "--data", tmp_path)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_each_precision_translates(precision, translate):
    result = run(*translate, "--precision", precision, stdin="two six.\nthree one five.")
    assert result.stdout == "zwei sechs.\ndrei eins fünf.\n"
    assert "contradicts" in refusal(*translate, "--fp16 --precision", precision)


def test_a_batch_that_runs_out_of_memory_is_halved(translate, text, tmp_path):
    source = (text / "test.en").read_bytes()
    method = write_hungry_method(tmp_path / "small", "len(stream) > 6", "deepnorm")
    result = run(*translate, "--user-dir", method, stdin=source)
    assert result.stdout == run(*translate, stdin=source).stdout
    assert re.findall(r"as under --batch-size (\d+)", result.stderr) == ["10", "5"]
    method = write_hungry_method(tmp_path / "none", "True", "deepnorm")
    assert "doesn't fit in memory" in refusal(*translate, "--user-dir", method, stdin=source)
