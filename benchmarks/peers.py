"""The peers that fairseq lacks, registered so that they run in the same trainer as ours."""

import importlib.util
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from fairseq.models import BaseFairseqModel, register_model
from torch import Tensor, nn

from deepnet_fairseq.models.config import DeepTransformerConfig
from deepnet_fairseq.models.shapes import token_embedding
from deepnet_fairseq.models.stacks import side_option
from deepnet_fairseq.nn.combinations import COMBINATIONS, DLCL, LayerFunction
from deepnet_fairseq.nn.spec import Side


class StackedDLCL(DLCL):
    """Pre-norm DLCL on our layers, stacking all earlier outputs again for every layer."""

    def forward(self, x: Tensor, layers: Sequence[LayerFunction]) -> Tensor:
        entries = [x]

        def mix() -> Tensor:
            row = self.weight[len(entries) - 1, : len(entries)]
            return (torch.stack(entries) * row.view(-1, 1, 1, 1)).sum(0)

        for layer, norm in zip(layers, self.layer_norms, strict=True):
            entries.append(norm(layer(mix())))
        return mix()


COMBINATIONS["stacked_dlcl"] = StackedDLCL


@register_model("torchscale_deepnorm", dataclass=DeepTransformerConfig)
class TorchscaleModel(BaseFairseqModel):
    """Microsoft's DeepNorm encoder-decoder, with tied embeddings, behind fairseq's interface."""

    def __init__(self, network: nn.Module, padding_idx: int) -> None:
        super().__init__()
        self.network: Any = network
        self.padding_idx = padding_idx

    @classmethod
    def build_model(cls, cfg: DeepTransformerConfig, task: Any) -> "TorchscaleModel":
        if "timm" not in sys.modules and importlib.util.find_spec("timm") is None:
            # torchscale imports timm, and so torchvision, for a stochastic depth that stays off.
            unused: Any = SimpleNamespace(drop_path=None)
            sys.modules.update(dict.fromkeys(("timm", "timm.models", "timm.models.layers"), unused))
        from torchscale.architecture.config import EncoderDecoderConfig
        from torchscale.architecture.encoder_decoder import EncoderDecoder
        from torchscale.component.embedding import PositionalEmbedding

        sizes = {
            f"{side.value}_{name}": side_option(cfg, side, name)
            for side in Side
            for name in ("layers", "embed_dim", "ffn_embed_dim", "attention_heads")
        }
        options = EncoderDecoderConfig(
            **sizes, deepnorm=True, dropout=cfg.dropout, activation_fn=cfg.activation_fn
        )
        dictionary, width = task.target_dictionary, cfg.encoder_embed_dim
        tokens = token_embedding(dictionary, width)
        positions = PositionalEmbedding(cfg.max_source_positions + 2, width)
        output = nn.Linear(width, len(dictionary), bias=False)
        output.weight = tokens.weight
        network = EncoderDecoder(options, tokens, positions, tokens, positions, output)
        return cls(network, dictionary.pad())

    def forward(self, src_tokens: Tensor, src_lengths: Tensor, prev_output_tokens: Tensor) -> Any:
        is_padding = src_tokens.eq(self.padding_idx)
        encoded = self.network.encoder(src_tokens, encoder_padding_mask=is_padding)
        return self.network.decoder(prev_output_tokens, encoder_out=encoded)

    def get_normalized_probs(self, net_output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        return super().get_normalized_probs(net_output[0], log_probs)
