"""What plugs into fairseq's trainer."""

from . import adam, criterion

__all__ = ["adam", "criterion"]
