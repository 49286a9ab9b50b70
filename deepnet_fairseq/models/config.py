"""The models' options. Names and defaults are those of fairseq's own model of each shape."""

from dataclasses import dataclass, field
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from omegaconf import II

from ..nn.activations import ACTIVATIONS
from ..nn.combinations import COMBINATIONS
from ..nn.norms import NORMS
from ..nn.schemes import SCHEMES


def flag(name: str) -> str:
    """An option as it is typed: --encoder-layers for encoder_layers."""
    return "--" + name.replace("_", "-")


def _option(default: Any, help: str, **metadata: str) -> Any:
    return field(default=default, metadata={"help": help, **metadata})


@dataclass
class CommonOptions(FairseqDataclass):
    """The options of every shape of model."""

    residual_scheme: str = _option("postnorm", f"one of {', '.join(SCHEMES)}")
    layer_combination: str = _option("none", f"one of {', '.join(COMBINATIONS)}")
    residual_streams: Optional[int] = _option(
        None, "streams of hyper, mhc and gated_residual (default: 4)"
    )
    attnres_blocks: Optional[int] = _option(
        None, "blocks of layers within which attnres adds up its outputs (default: 8)"
    )
    attnres_full: bool = _option(False, "let attnres attend to every earlier sub-layer")

    activation_fn: str = _option("relu", f"one of {', '.join(ACTIVATIONS)}")
    norm_type: str = _option("layer", f"the kind of every norm: {' or '.join(NORMS)}")
    position_type: str = _option(
        "absolute", "absolute adds position embeddings; rotary turns self-attention's heads instead"
    )
    qk_norm: bool = _option(False, "give self-attention's queries and keys an RMSNorm")
    kv_heads: Optional[int] = _option(
        None, "heads of keys and values, which the queries' share (default: one for each)"
    )

    dropout: float = _option(0.1, "dropout on the embeddings and on each sub-layer's output")
    attention_dropout: float = _option(0.0, "dropout on the attention weights")
    activation_dropout: float = _option(
        0.0, "dropout after the activation", argparse_alias="--relu-dropout"
    )
    clean_finish: float = _option(
        0.0, "the last share of --max-update that has no subword or token dropout, such as 0.1"
    )

    no_scale_embedding: bool = _option(False, "don't multiply embeddings by sqrt(width)")
    no_token_positional_embeddings: bool = _option(False, "add no position embeddings")
    layernorm_embedding: bool = _option(False, "normalise the embeddings")
    uniform_init: bool = _option(
        False,
        "start the layers Xavier uniform, with gain 1/sqrt(2) on query, key and value, "
        "unless their method has a uniform start of its own",
    )

    steady: bool = _option(
        False, "train at any depth: centre the gradients, and slow the layers of a deep stack"
    )
    checkpoint_activations: bool = _option(False, "recompute each layer in the backward pass")
    bf16_autocast: bool = _option(False, "run training passes under bfloat16 autocast")
    packed: bool = _option(
        False, "train without padding, through C++ kernels on a CPU and one CUDA graph on a GPU"
    )
    count_padding: bool = _option(
        False, "count padding against --max-tokens under --packed on a GPU too, as fairseq does"
    )
    fastest_cpu_path: bool = _option(
        False, "add --packed, and --bf16-autocast, where this run allows them and this CPU gains"
    )
    compile_layers: Optional[str] = _option(
        None, "train through torch.compile, with this backend", argparse_const="inductor"
    )
    min_params_to_wrap: int = _option(
        0, "under FSDP, shard a layer on its own if it has this many parameters"
    )
    # Not --monitor, which torchrun would read as short for its own --monitor-interval.
    monitor_health: Optional[str] = _option(
        None, "watch for a failing run, and warn or stop", argparse_const="warn"
    )
    monitor_every: Optional[int] = _option(
        None, "updates between two summaries of the layers (default: 100)"
    )


@dataclass
class EncoderOptions(CommonOptions):
    """The options of a model with an encoder."""

    encoder_layers: int = _option(6, "number of encoder layers")
    encoder_layerdrop: float = _option(0.0, "chance that a training pass skips each encoder layer")
    encoder_token_dropout: float = _option(
        0.0, "chance that training shows the encoder <unk> for a token"
    )
    encoder_layers_to_keep: Any = _option(
        None, "load only these encoder layers of a checkpoint, such as 0,2,4"
    )
    encoder_embed_dim: int = _option(512, "encoder width")
    encoder_ffn_embed_dim: int = _option(2048, "encoder feed-forward width")
    encoder_attention_heads: int = _option(8, "encoder attention heads")
    encoder_learned_pos: bool = _option(False, "learn the encoder's position embeddings")
    encoder_normalize_before: bool = _option(False, "allowed with pre-norm, which implies it")


@dataclass
class DecoderOptions(CommonOptions):
    """The options of a model with a decoder."""

    decoder_layers: int = _option(6, "number of decoder layers")
    decoder_layerdrop: float = _option(0.0, "chance that a training pass skips each decoder layer")
    decoder_token_dropout: float = _option(
        0.0, "chance that training shows the decoder <unk> for a token"
    )
    decoder_layers_to_keep: Any = _option(
        None, "load only these decoder layers of a checkpoint, such as 0,2,4"
    )
    decoder_embed_dim: Optional[int] = _option(None, "decoder width (default: the encoder's)")
    decoder_ffn_embed_dim: Optional[int] = _option(
        None, "decoder feed-forward width (default: the encoder's)"
    )
    decoder_attention_heads: int = _option(8, "decoder attention heads")
    decoder_learned_pos: bool = _option(False, "learn the decoder's position embeddings")
    decoder_normalize_before: bool = _option(False, "allowed with pre-norm, which implies it")
    share_decoder_input_output_embed: bool = _option(False, "tie the decoder's two embeddings")


@dataclass
class DeepTransformerConfig(DecoderOptions, EncoderOptions):
    """The encoder-decoder's options, after fairseq's `transformer`."""

    decoder_layer_combination: Optional[str] = _option(
        None, "the decoder's own layer combination, such as none (default: the encoder's)"
    )
    subword_dropout: float = _option(0.0, "chance that an epoch splits a subword into two others")
    share_all_embeddings: bool = _option(False, "tie all embeddings (needs a joint dictionary)")
    output_bias: bool = _option(False, "add a bias to the logits, as Marian's models do")
    max_source_positions: int = _option(1024, "most tokens in a source sentence")
    max_target_positions: int = _option(1024, "most tokens in a target sentence")


@dataclass
class LanguageModelConfig(DecoderOptions):
    """The decoder-only model's options, after fairseq's `transformer_lm`."""

    decoder_embed_dim: Optional[int] = _option(512, "decoder width")
    decoder_ffn_embed_dim: Optional[int] = _option(2048, "decoder feed-forward width")
    # Saved with the model, since fairseq-eval-lm makes its task anew from its own flags.
    tokens_per_sample: int = II("task.tokens_per_sample")
    max_target_positions: Optional[int] = II("task.max_target_positions")


@dataclass
class MaskedModelConfig(EncoderOptions):
    """The encoder-only model's options, after fairseq's `roberta`."""

    max_positions: Optional[int] = _option(
        None, "most tokens in a sample (default: --tokens-per-sample)"
    )
    pooler_dropout: float = _option(0.0, "dropout in a classification head")
