"""Deep Transformer layers on plain PyTorch. Inside, activations are (batch, length, width)."""

from .roles import Role, weight_table
from .steady import apply_steady
from .transformer import DeepDecoder, DeepEncoder

__all__ = ["DeepDecoder", "DeepEncoder", "Role", "apply_steady", "weight_table"]
