"""fairseq's view of the layers: options, encoder, decoder, model and the --arch tables."""

from . import architectures
from .translation import DeepTransformerModel

__all__ = ["DeepTransformerModel", "architectures"]
