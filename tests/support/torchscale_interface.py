"""The three classes of torchscale 0.3 that benchmarks/peers.py uses, on torch's own layers.

torchscale's requirements would replace torch, so only scripts/gpu.sh installs it. Where it is
installed, the tests use it in place of these.
"""

import sys
from importlib.util import find_spec
from types import SimpleNamespace

import torch
from torch import nn


class PositionalEmbedding(nn.Embedding):
    def forward(self, tokens):
        return super().forward(torch.arange(2, tokens.size(1) + 2))


class Stack(nn.Module):
    def __init__(self, args, side, kind, tokens, positions):
        super().__init__()
        depth, *sizes = (
            getattr(args, f"{side}_{name}")
            for name in ("layers", "embed_dim", "attention_heads", "ffn_embed_dim")
        )
        options = args.dropout, args.activation_fn
        self.layers = nn.ModuleList(kind(*sizes, *options, batch_first=True) for _ in range(depth))
        self.embed_tokens, self.embed_positions = tokens, positions

    def run(self, tokens, **options):
        x = self.embed_tokens(tokens) + self.embed_positions(tokens)
        for layer in self.layers:
            x = layer(x, **options)
        return x


class Encoder(Stack):
    def forward(self, src_tokens, encoder_padding_mask=None):
        x = self.run(src_tokens, src_key_padding_mask=encoder_padding_mask)
        return {"encoder_out": x, "encoder_padding_mask": encoder_padding_mask}


class Decoder(Stack):
    def forward(self, prev_output_tokens, *, encoder_out):
        x = self.run(
            prev_output_tokens,
            memory=encoder_out["encoder_out"],
            memory_key_padding_mask=encoder_out["encoder_padding_mask"],
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(prev_output_tokens.size(1)),
        )
        return self.output_projection(x), {}


class EncoderDecoder(nn.Module):
    def __init__(self, args, *parts):
        super().__init__()
        self.args = args
        self.encoder = Encoder(args, "encoder", nn.TransformerEncoderLayer, *parts[:2])
        self.decoder = Decoder(args, "decoder", nn.TransformerDecoderLayer, *parts[2:4])
        self.decoder.output_projection = parts[4]


def install():
    if find_spec("torchscale") is None:
        for module, names in {
            "architecture.config": {"EncoderDecoderConfig": SimpleNamespace},
            "architecture.encoder_decoder": {"EncoderDecoder": EncoderDecoder},
            "component.embedding": {"PositionalEmbedding": PositionalEmbedding},
        }.items():
            sys.modules[f"torchscale.{module}"] = SimpleNamespace(**names)
