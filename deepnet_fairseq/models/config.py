"""The model's options. Names and defaults are those of fairseq's `transformer`."""

from dataclasses import dataclass, field
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass

from ..errors import ConfigError
from ..nn.combinations import COMBINATIONS
from ..nn.layer import ACTIVATIONS
from ..nn.schemes import SCHEMES
from ..nn.spec import Side, StackSpec


def _option(default: Any, help: str, **metadata: str) -> Any:
    return field(default=default, metadata={"help": help, **metadata})


@dataclass
class DeepTransformerConfig(FairseqDataclass):
    """Booleans stay False in every preset: fairseq makes a True one's flag switch it off."""

    residual_scheme: str = _option("postnorm", f"one of {', '.join(SCHEMES)}")
    layer_combination: str = _option("none", f"one of {', '.join(COMBINATIONS)}")

    encoder_layers: int = _option(6, "number of encoder layers")
    encoder_embed_dim: int = _option(512, "encoder width")
    encoder_ffn_embed_dim: int = _option(2048, "encoder feed-forward width")
    encoder_attention_heads: int = _option(8, "encoder attention heads")
    encoder_learned_pos: bool = _option(False, "learn the encoder's position embeddings")
    encoder_normalize_before: bool = _option(False, "allowed with pre-norm, which implies it")

    decoder_layers: int = _option(6, "number of decoder layers")
    decoder_embed_dim: Optional[int] = _option(None, "decoder width (default: the encoder's)")
    decoder_ffn_embed_dim: Optional[int] = _option(
        None, "decoder feed-forward width (default: the encoder's)"
    )
    decoder_attention_heads: int = _option(8, "decoder attention heads")
    decoder_learned_pos: bool = _option(False, "learn the decoder's position embeddings")
    decoder_normalize_before: bool = _option(False, "allowed with pre-norm, which implies it")

    activation_fn: str = _option("relu", f"one of {', '.join(ACTIVATIONS)}")
    dropout: float = _option(0.1, "dropout on the embeddings and on each sub-layer's output")
    attention_dropout: float = _option(0.0, "dropout on the attention weights")
    activation_dropout: float = _option(
        0.0, "dropout after the activation", argparse_alias="--relu-dropout"
    )

    share_decoder_input_output_embed: bool = _option(False, "tie the decoder's two embeddings")
    share_all_embeddings: bool = _option(False, "tie all embeddings (needs a joint dictionary)")
    no_scale_embedding: bool = _option(False, "don't multiply embeddings by sqrt(width)")
    no_token_positional_embeddings: bool = _option(False, "add no position embeddings")
    layernorm_embedding: bool = _option(False, "normalise the embeddings")
    max_source_positions: int = _option(1024, "most tokens in a source sentence")
    max_target_positions: int = _option(1024, "most tokens in a target sentence")

    checkpoint_activations: bool = _option(False, "recompute each layer in the backward pass")
    bf16_autocast: bool = _option(False, "run training passes under bfloat16 autocast")
    compile_layers: Optional[str] = _option(
        None, "train through torch.compile, with this backend", argparse_const="inductor"
    )
    min_params_to_wrap: int = _option(
        0, "under FSDP, shard a layer on its own if it has this many parameters"
    )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def side_option(cfg: DeepTransformerConfig, side: Side, name: str) -> Any:
    """`--encoder-NAME` or `--decoder-NAME`, where an unset decoder size is the encoder's."""
    value = getattr(cfg, f"{side.value}_{name}")
    return getattr(cfg, f"encoder_{name}") if value is None else value


def stack_spec(cfg: DeepTransformerConfig, side: Side) -> StackSpec:
    return StackSpec(
        side=side,
        encoder_depth=cfg.encoder_layers,
        decoder_depth=cfg.decoder_layers,
        width=side_option(cfg, side, "embed_dim"),
        ffn_width=side_option(cfg, side, "ffn_embed_dim"),
        heads=side_option(cfg, side, "attention_heads"),
        memory_width=cfg.encoder_embed_dim if side is Side.DECODER else None,
        activation=cfg.activation_fn,
        dropout=cfg.dropout,
        attention_dropout=cfg.attention_dropout,
        activation_dropout=cfg.activation_dropout,
        checkpoint_activations=cfg.checkpoint_activations,
        compile_backend=cfg.compile_layers,
    )


def validate(cfg: DeepTransformerConfig) -> None:
    choices: dict[str, Any] = {
        "residual_scheme": SCHEMES,
        "layer_combination": COMBINATIONS,
        "activation_fn": ACTIVATIONS,
    }
    for name, known in choices.items():
        if getattr(cfg, name) not in known:
            raise ConfigError(
                f"{flag(name)} {getattr(cfg, name)} is not implemented; choose {', '.join(known)}"
            )
    for name in ("dropout", "attention_dropout", "activation_dropout"):
        if not 0 <= getattr(cfg, name) < 1:
            raise ConfigError(
                f"{flag(name)} must be at least 0 and below 1, not {getattr(cfg, name)}"
            )
    for name in ("max_source_positions", "max_target_positions"):
        _require_positive(name, getattr(cfg, name))
    for side in Side:
        _validate_side(cfg, side)
    decoder_width = side_option(cfg, Side.DECODER, "embed_dim")
    if cfg.share_all_embeddings and cfg.encoder_embed_dim != decoder_width:
        raise ConfigError(
            f"--share-all-embeddings needs one width, but --encoder-embed-dim is "
            f"{cfg.encoder_embed_dim} and --decoder-embed-dim is {decoder_width}"
        )


def _require_positive(name: str, value: int) -> None:
    if value < 1:
        raise ConfigError(f"{flag(name)} must be at least 1, not {value}")


def _validate_side(cfg: DeepTransformerConfig, side: Side) -> None:
    prefix = f"--{side.value}"
    for name in ("layers", "embed_dim", "ffn_embed_dim", "attention_heads"):
        _require_positive(f"{side.value}_{name}", side_option(cfg, side, name))
    spec = stack_spec(cfg, side)
    if spec.width % spec.heads:
        raise ConfigError(
            f"{prefix}-attention-heads {spec.heads} does not divide {prefix}-embed-dim {spec.width}"
        )
    normalizes_first = SCHEMES[cfg.residual_scheme].normalizes_first
    if side_option(cfg, side, "normalize_before") and not normalizes_first:
        raise ConfigError(
            f"{prefix}-normalize-before contradicts {cfg.residual_scheme}, which normalises after "
            "each sub-layer; drop the flag, or use transformer_prenorm or transformer_dlcl_prenorm"
        )
    if side_option(cfg, side, "learned_pos") and cfg.no_token_positional_embeddings:
        raise ConfigError(f"{prefix}-learned-pos contradicts --no-token-positional-embeddings")
