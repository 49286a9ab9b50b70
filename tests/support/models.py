"""Small models, built from command-line flags as fairseq-train builds them."""

import io
from types import SimpleNamespace

import torch
from fairseq import models, options
from fairseq.data import Dictionary
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import deepnet_fairseq  # noqa: F401

VARIANTS = ["postnorm", "prenorm", "deepnorm", "dlcl_prenorm", "dlcl_postnorm"]
PAD, EOS, VOCABULARY = 1, 2, 24
SMALL = """--encoder-layers 3 --decoder-layers 2 --encoder-embed-dim 16 --encoder-ffn-embed-dim 24
    --encoder-attention-heads 2 --decoder-attention-heads 4 --dropout 0"""


def dictionary(size=VOCABULARY):
    symbols = Dictionary()
    while len(symbols) < size:
        symbols.add_symbol(f"w{len(symbols)}")
    return symbols


def parse(arch, flags=""):
    argv = ["DATA", "--arch", arch, *flags.split()]
    return options.parse_args_and_arch(options.get_training_parser(), argv)


def configure(arch, flags=""):
    """The whole configuration. Composing it takes a second, so `build` makes do with `parse`."""
    return convert_namespace_to_omegaconf(parse(arch, flags))


def from_config(model_cfg, target_size=VOCABULARY):
    task = SimpleNamespace(
        source_dictionary=dictionary(), target_dictionary=dictionary(target_size)
    )
    return models.build_model(model_cfg, task)


def build(variant, flags=""):
    """`variant` is a suffix of "transformer_", or "stock"."""
    arch = "transformer" if variant == "stock" else f"transformer_{variant}"
    return from_config(parse(arch, f"{SMALL} {flags}")).eval()


def perturbed(model):
    """Moves every weight off its start, so that no LN, bias or mixing weight can go unnoticed."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return model


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def sentences(lengths):
    return [torch.randint(4, VOCABULARY, (length,)) for length in lengths]


def padded(rows, side):
    return torch.nn.utils.rnn.pad_sequence(rows, True, PAD, padding_side=side)


def batch(source_lengths=(5, 2, 7), target_lengths=(4, 6, 1)):
    """A model's three inputs, padded as fairseq's translation task pads them."""
    source = padded(sentences(source_lengths), "left")
    return source, source.ne(PAD).sum(1), padded(sentences(target_lengths), "right")
