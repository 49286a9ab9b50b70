"""Spares the warm commands most of hydra's work, which takes longer than a small training.

fairseq composes its config from 300 settings. A command that has the same groups as an earlier one
starts from that result, and hydra applies only the settings that differ.
"""

import hashlib
import os
import pickle

from fairseq.dataclass import utils
from fairseq.dataclass.constants import StrEnum
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser

_STOCK = utils.compose


class _Pickler(pickle.Pickler):
    """fairseq's enums of choices have no name to be found by, so their members stand for it."""

    def persistent_id(self, thing):
        is_choices = isinstance(thing, type) and StrEnum in thing.__bases__
        return list(thing.__members__) if is_choices else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, names):
        return next(kind for kind in StrEnum.__subclasses__() if list(kind.__members__) == names)


def remembering(folder):
    """A stand-in for `compose`, with its memory in `folder`."""

    def compose(name, overrides, strict):
        keys = [word.partition("=")[0] for word in overrides]
        outline = [key if "." in key else word for key, word in zip(keys, overrides, strict=True)]
        file = folder / hashlib.sha256(repr([name, strict, outline]).encode()).hexdigest()
        if not file.exists():
            composed = _STOCK(name, overrides=overrides, strict=strict)
            partial = file.with_suffix(f".{os.getpid()}")
            with partial.open("wb") as out:
                _Pickler(out).dump((set(overrides), composed))
            partial.replace(file)
            return composed
        with file.open("rb") as saved:
            earlier, composed = _Unpickler(saved).load()
        changed = OverridesParser.create().parse_overrides(
            [w for w in overrides if w not in earlier]
        )
        ConfigLoaderImpl._apply_overrides_to_config(changed, composed)
        return composed

    return compose
