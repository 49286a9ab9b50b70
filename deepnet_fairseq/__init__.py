"""Very deep Transformers for fairseq. Importing the package registers them."""

from . import models, patches, training

__all__ = ["models", "patches", "training"]

patches.apply()
