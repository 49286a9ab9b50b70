import shutil

import pytest
from support.commands import generate, run, tagged

from deepnet_fairseq.models import DeepTransformerModel


@pytest.fixture(scope="module")
def checkpoint(trained):
    return trained / "checkpoint_last.pt"


def scores(result):
    lines = [line.split("\t") for line in result.stdout.splitlines() if line.startswith("H-")]
    return {line[0]: float(line[1]) for line in lines}


def test_batching_changes_nothing_and_scoring_agrees_with_the_search(data, checkpoint):
    together = generate(data, checkpoint, "--beam 3")
    alone = generate(data, checkpoint, "--beam 3 --batch-size 1")
    assert tagged(alone, "D") == tagged(together, "D")
    scored = scores(generate(data, checkpoint, "--score-reference"))
    translations, references = tagged(together, "D"), tagged(together, "T")
    right = [f"H-{n}" for n in range(20) if translations[n] == references[n]]
    assert len(right) >= 15
    for key in right:
        assert scores(together)[key] == pytest.approx(scored[key], abs=1e-4)


@pytest.mark.parametrize("search", ["--beam 4", "--beam 4 --diverse-beam-groups 2 --prefix-size 1"])
def test_beam_search_and_alignments_equal_stock_fairseqs(search, data, model_with):
    stock = "--arch transformer --encoder-normalize-before --decoder-normalize-before"
    source = model_with(stock, "--lr 2e-2 --max-update 60")
    unchanged = "--arch transformer_prenorm --lr 1e-20 --max-update 1 --finetune-from-model"
    ours, theirs = (
        generate(data, path, search, "--nbest 2 --print-alignment")
        for path in (model_with(unchanged, source), source)
    )
    for tag in ("D", "A"):
        assert tagged(ours, tag) == tagged(theirs, tag) != []
    assert scores(ours) == pytest.approx(scores(theirs), abs=1e-4)


@pytest.mark.parametrize("flags", ["--print-alignment soft", "--print-alignment --score-reference"])
def test_other_alignments(flags, data, checkpoint):
    alignments = tagged(generate(data, checkpoint, flags), "A")
    assert len(alignments) == 20 and all(alignments)


def test_an_ensemble_mixes_architectures(data, checkpoint, model_with):
    alone = scores(generate(data, checkpoint))
    twice = scores(generate(data, f"{checkpoint}:{checkpoint}"))
    mixed = scores(generate(data, f"{checkpoint}:{model_with('--arch transformer_dlcl')}"))
    assert twice == pytest.approx(alone, abs=1e-4)
    assert sum(mixed.values()) < sum(alone.values()) - 1


@pytest.mark.parametrize("flags", ["--sampling --beam 1 --temperature 2", "--retain-dropout"])
def test_random_decoding_follows_the_seed(flags, data, checkpoint):
    results = [scores(generate(data, checkpoint, flags, f"--seed {seed}")) for seed in (1, 1, 2)]
    assert results[0] == results[1] != results[2]


def test_interactive(data, checkpoint):
    result = run(
        *("fairseq-interactive --user-dir deepnet_fairseq", data, "--path", checkpoint),
        *("--bpe sentencepiece --sentencepiece-model", data / "sentencepiece.bpe.model"),
        stdin="three one five.\n",
    )
    assert tagged(result, "D") == ["drei eins fünf."]


def test_from_pretrained_translates_and_aligns(data, checkpoint, tmp_path):
    shutil.copytree(data, tmp_path, dirs_exist_ok=True)
    shutil.copy(checkpoint, tmp_path / "model.pt")
    hub = DeepTransformerModel.from_pretrained(str(tmp_path), bpe="sentencepiece")
    assert hub.translate(["three one five.", "two six."]) == ["drei eins fünf.", "zwei sechs."]
    best = hub.generate(hub.encode("three one five."), print_alignment="hard")[0]
    assert [target for _, target in best["alignment"]] == [0, 1, 2, 3]
