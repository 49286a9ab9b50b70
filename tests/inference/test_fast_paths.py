"""What `deepnet translate` does sooner than fairseq-generate, against that command's search."""

import copy

import pytest
import torch
from fairseq.search import DiverseBeamSearch
from fairseq.sequence_generator import SequenceGenerator
from support.commands import refusal, run
from support.models import DISTINCT_VARIANTS, MODERN_VARIANTS, batch, build, dictionary, perturbed

from deepnet_fairseq.errors import ConfigError
from deepnet_fairseq.inference.ctranslate2_engine import CTranslate2Engine
from deepnet_fairseq.inference.precision import require_precision, set_precision
from deepnet_fairseq.inference.search import Sentence
from deepnet_fairseq.inference.shortlist import shorten
from deepnet_fairseq.kernels import logits
from deepnet_fairseq.kernels.cpu import logits as cpu_logits
from deepnet_fairseq.nn.projection import Linear


def served(model, precision=None):
    model = copy.deepcopy(model)
    model.make_generation_fast_()
    set_precision(model, precision, on_gpu=False)
    return model


def assert_same_search(variant, shortlist, prefix=None, **options):
    plain, (tokens, lengths, _) = perturbed(build(variant)), batch()
    options = {"beam_size": 3, "max_len_b": 7} | options
    reference, ordinary = (
        SequenceGenerator([m], dictionary(), **options) for m in (plain, served(plain))
    )
    short = shorten(ordinary, shortlist)
    assert short is not ordinary
    sample = {"net_input": {"src_tokens": tokens, "src_lengths": lengths}}
    expected, found = (
        [
            (h["tokens"], h["score"])
            for beam in own.generate([], sample, prefix_tokens=prefix)
            for h in beam
        ]
        for own in (reference, short)
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("variant", [*DISTINCT_VARIANTS, *MODERN_VARIANTS[:3], "deepnorm+pairs"])
def test_the_fast_search_finds_fairseqs_translations(variant):
    assert_same_search(variant, cpu_logits.shortlist)


@pytest.mark.parametrize("shortlist", [cpu_logits.shortlist, logits.shortlist])
@pytest.mark.parametrize(
    "options",
    [
        {"beam_size": 1},
        {"beam_size": 9, "len_penalty": 0.2},
        {"min_len": 5, "unk_penalty": -3.0, "temperature": 2.0},
        {"match_source_len": True, "normalize_scores": False},
        {"prefix": torch.tensor([[23, 5], [22, 1], [23, 9]])},
    ],
)
def test_it_follows_the_searchs_options(options, shortlist):
    assert_same_search("deepnorm", shortlist, **options)


@pytest.mark.quick
def test_a_search_that_needs_all_tokens_is_left_alone():
    ours = build("deepnorm")
    for models, options in (
        ([ours, ours], {}),
        ([build("stock")], {}),
        ([ours], {"beam_size": 10}),
        ([ours], {"no_repeat_ngram_size": 2}),
        ([ours], {"search_strategy": DiverseBeamSearch(dictionary(), 1, 0.5)}),
    ):
        generator = SequenceGenerator(models, dictionary(), **options)
        assert shorten(generator, logits.shortlist) is generator


@pytest.mark.parametrize("variant", [*DISTINCT_VARIANTS, *MODERN_VARIANTS[:3]])
@torch.no_grad()
def test_every_method_runs_in_int8(variant):
    plain, inputs = perturbed(build(variant)), batch()
    rounded = served(plain, "int8")
    assert not any(isinstance(module, Linear) for module in rounded.modules())
    expected = plain(*inputs)[0]
    assert 0 < (rounded(*inputs)[0] - expected).norm() < 0.1 * expected.norm()


def test_int8_translates_a_checkpoint_and_needs_a_compiler(data, text, trained, tmp_path):
    command = "deepnet translate", trained / "checkpoint_last.pt", "--data", data, "--nbest 2"
    source, bare = (
        (text / "test.en").read_text(),
        {"CXX": "/missing", "XDG_CACHE_HOME": str(tmp_path)},
    )
    exact, rounded = (run(*command, way, stdin=source).stdout for way in ("", "--precision int8"))
    slow = run(*command, stdin=source, env=bare)

    def best(output):
        return [line.split("\t")[2] for line in output.splitlines()[::2]]

    assert exact != rounded and best(exact) == best(rounded) == best(slow.stdout)
    assert slow.stderr.count("it goes on without them") == 1
    assert "int8 cannot build" in refusal(*command, "--precision int8", stdin=source, env=bare)


@pytest.mark.quick
def test_a_gpu_refuses_int8():
    with pytest.raises(ConfigError, match="add --cpu"):
        require_precision("int8", on_gpu=True)


@pytest.mark.quick
def test_a_cublas_that_ctranslate2_lacks_is_one_line():
    class Translator:
        def translate_batch(self, *_, **__):
            raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    engine = object.__new__(CTranslate2Engine)
    vars(engine).update(tags=([], []), _translator=Translator(), _options={})
    with pytest.raises(ConfigError, match="add --cpu, or install nvidia-cublas-cu12"):
        engine._search([Sentence([])], 5)
