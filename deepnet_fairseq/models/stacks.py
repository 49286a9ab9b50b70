"""Reading the stacks that a model's options describe, and checking those options."""

from collections import defaultdict
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from ..errors import ConfigError
from ..nn.combinations import COMBINATIONS, option_defaults
from ..nn.schemes import SCHEMES, Scheme
from ..nn.spec import OWN_OPTIONS, Block, Side, StackSpec
from .config import flag

_CHOICES: dict[str, Any] = {
    "residual_scheme": SCHEMES,
    "layer_combination": COMBINATIONS,
    "decoder_layer_combination": COMBINATIONS,
}
# The options, after --encoder- or --decoder-, behind a spec's fields.
SIDE_FIELDS = {
    "depth": "layers",
    "width": "embed_dim",
    "ffn_width": "ffn_embed_dim",
    "heads": "attention_heads",
    "layerdrop": "layerdrop",
}
# fairseq accepts these trainer options for any model, but each model has to implement them.
_NOT_IMPLEMENTED = (
    "distributed_training.pipeline_model_parallel",
    "common.quantization_config_path",
)
_SHARES = (
    "pooler_dropout",
    "subword_dropout",
    "encoder_token_dropout",
    "decoder_token_dropout",
    "clean_finish",
)
_OTHER_PRECISIONS = ("common.fp16", "common.amp", "common.bf16")


def sides(cfg: Any) -> list[Side]:
    """The stacks that a model with these options has, the encoder first."""
    return [side for side in Side if getattr(cfg, f"{side.value}_layers", None) is not None]


def side_option(cfg: Any, side: Side, name: str) -> Any:
    """`--encoder-NAME` or `--decoder-NAME`, where an unset decoder size is the encoder's."""
    value = getattr(cfg, f"{side.value}_{name}")
    return getattr(cfg, f"encoder_{name}") if value is None else value


def combination_name(cfg: Any, side: Side) -> str:
    """One stack's layer combination. A decoder inherits the encoder's if it can use it."""
    if side is Side.ENCODER:
        return cfg.layer_combination
    encoders = COMBINATIONS[cfg.layer_combination]
    suits = encoders.suits_decoders and not encoders.feeds_decoder_layers
    inherited = suits or Side.ENCODER not in sides(cfg)
    own = getattr(cfg, "decoder_layer_combination", None)
    return own or (cfg.layer_combination if inherited else "none")


def stack_spec(cfg: Any, side: Side) -> StackSpec:
    """One stack's options, in the form that `nn` takes without knowing fairseq."""
    # `deepnet grow` passes the saved options, which may be older than these.
    block = {name: getattr(cfg, name, usual) for name, usual in vars(Block()).items()}
    heads = side_option(cfg, side, "attention_heads")
    if block["kv_heads"] == heads:
        block["kv_heads"] = None
    return StackSpec(
        side=side,
        encoder_depth=getattr(cfg, "encoder_layers", None) or 0,
        decoder_depth=getattr(cfg, "decoder_layers", None) or 0,
        width=side_option(cfg, side, "embed_dim"),
        ffn_width=side_option(cfg, side, "ffn_embed_dim"),
        heads=heads,
        memory_width=getattr(cfg, "encoder_embed_dim", None) if side is Side.DECODER else None,
        block=Block(**block),
        dropout=cfg.dropout,
        attention_dropout=cfg.attention_dropout,
        activation_dropout=cfg.activation_dropout,
        checkpoint_activations=cfg.checkpoint_activations,
        compile_backend=cfg.compile_layers,
        steady=getattr(cfg, "steady", False),
        uniform_init=getattr(cfg, "uniform_init", False),
        layerdrop=getattr(cfg, f"{side.value}_layerdrop", 0.0),
        options={name: getattr(cfg, name, usual) for name, usual in OWN_OPTIONS.items()}
        | {name: _given_option(cfg, name, usual) for name, usual in _defaults(cfg, side).items()},
    )


def _defaults(cfg: Any, side: Side) -> dict[str, Any]:
    return option_defaults(SCHEMES[cfg.residual_scheme], COMBINATIONS[combination_name(cfg, side)])


def _given_option(cfg: Any, name: str, usual: Any = None) -> Any:
    value = getattr(cfg, name, None)
    return usual if value is None or value is False else value


def scheme_of(cfg: Any, side: Side) -> Scheme:
    return SCHEMES[cfg.residual_scheme](stack_spec(cfg, side))


def validate(cfg: Any) -> None:
    """Refuse model options that are out of range or contradict each other."""

    def given(*names: str) -> list[tuple[str, Any]]:
        return [(n, getattr(cfg, n)) for n in names if getattr(cfg, n, None) is not None]

    for name, value in given(*_CHOICES):
        if value not in _CHOICES[name]:
            raise ConfigError(
                f"{flag(name)} {value} is not implemented; choose {', '.join(_CHOICES[name])}, "
                "or give the --user-dir that defines it"
            )
    for name, value in given(*_SHARES):
        if not 0 <= value < 1:
            raise ConfigError(f"{flag(name)} must be at least 0 and below 1, not {value}")
    for name, value in given("max_source_positions", "max_target_positions", "max_positions"):
        if value < 1:
            raise ConfigError(f"{flag(name)} must be at least 1, not {value}")
    for name, value in given("layer_combination", "decoder_layer_combination"):
        has_decoder_above = name == "layer_combination" and len(sides(cfg)) == 2
        if COMBINATIONS[value].feeds_decoder_layers and not has_decoder_above:
            raise ConfigError(
                f"{flag(name)} {value} mixes an encoder's layers for a decoder to attend to, "
                "so it is defined only for the encoder of an encoder-decoder"
            )
    _validate_method_options(cfg)
    for side in sides(cfg):
        _validate_side(cfg, side)


def _validate_method_options(cfg: Any) -> None:
    read = {name for side in sides(cfg) for name in _defaults(cfg, side)}
    readers = defaultdict(list)
    methods: list[tuple[str, Any]] = [*SCHEMES.items(), *COMBINATIONS.items()]
    for method, kind in methods:
        for name in kind.option_defaults:
            readers[name].append(method)
    given = {name for name in readers if _given_option(cfg, name) is not None}
    for name in sorted(given - read):
        raise ConfigError(f"{flag(name)} is only for {', '.join(readers[name])}")
    if {"attnres_blocks", "attnres_full"} <= given:
        raise ConfigError("--attnres-full has no blocks, so drop --attnres-blocks")


def _validate_side(cfg: Any, side: Side) -> None:
    prefix = f"--{side.value}"
    spec = stack_spec(cfg, side)
    flags = {field: flag(f"{side.value}_{name}") for field, name in SIDE_FIELDS.items()}
    if fault := spec.fault(lambda field: flags.get(field, flag(field))):
        raise ConfigError(fault)
    normalizes_first = SCHEMES[cfg.residual_scheme].normalizes_first
    if side_option(cfg, side, "normalize_before") and not normalizes_first:
        raise ConfigError(
            f"{prefix}-normalize-before contradicts {cfg.residual_scheme}, which has no LN before "
            "a sub-layer; drop the flag, or use a pre-norm architecture"
        )
    if side_option(cfg, side, "learned_pos") and cfg.no_token_positional_embeddings:
        raise ConfigError(f"{prefix}-learned-pos contradicts --no-token-positional-embeddings")
    # RoBERTa's presets learn their positions, and a flag beats a preset.
    is_learned = side_option(cfg, side, "learned_pos") and sides(cfg) != [Side.ENCODER]
    if spec.block.is_rotary and (is_learned or cfg.no_token_positional_embeddings):
        other = f"{prefix}-learned-pos" if is_learned else "--no-token-positional-embeddings"
        raise ConfigError(f"--position-type rotary has no position embeddings, so drop {other}")


def validate_run(cfg: Any) -> None:
    """Refuse options that contradict the trainer's, whose config is the parent of `cfg`."""
    if cfg.compile_layers and cfg.compile_layers not in torch.compiler.list_backends(()):
        raise ConfigError(f"--compile-layers: torch.compile has no backend {cfg.compile_layers}")
    if cfg.monitor_health not in (None, "warn", "stop"):
        raise ConfigError(f"--monitor-health takes warn or stop, not {cfg.monitor_health}")
    if cfg.monitor_every is not None and (not cfg.monitor_health or cfg.monitor_every < 1):
        raise ConfigError("--monitor-every needs --monitor-health, and must be at least 1")
    if not isinstance(cfg, DictConfig):
        return
    root: Any = cfg._get_root()
    for name in _given(root, _NOT_IMPLEMENTED):
        raise ConfigError(f"{name} is not implemented for this model")
    for name in (name for name in OWN_OPTIONS if name in cfg):
        # The command line has one flag of a name, which would set both.
        for group in (group for group in root if group != "model"):
            if root is not cfg and isinstance(root[group], DictConfig) and name in [*root[group]]:
                raise ConfigError(f"{flag(name)} is fairseq's, under {group}; rename your method's")
    backend = OmegaConf.select(root, "distributed_training.ddp_backend")
    if cfg.min_params_to_wrap and str(backend) != "fully_sharded":
        raise ConfigError("--min-params-to-wrap needs --ddp-backend fully_sharded")


def validate_precision(root: DictConfig, cfg: Any) -> None:
    """For a trainer only. A saved model may be validated or decoded in any precision."""
    if cfg.bf16_autocast and (others := _given(root, _OTHER_PRECISIONS)):
        raise ConfigError(f"--bf16-autocast contradicts {others[0]}")


def _given(root: Any, keys: tuple[str, ...]) -> list[str]:
    return [flag(key.partition(".")[2]) for key in keys if OmegaConf.select(root, key)]
