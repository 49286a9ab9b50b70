"""Very deep Transformers for fairseq.

Importing the package registers them with fairseq: at once if fairseq is loaded, and otherwise as
soon as it is. So the layers in `nn` need no fairseq, and the lighter commands no torch.
"""

import logging
import warnings
from importlib import import_module
from typing import TYPE_CHECKING

from .compat.deferred import when_imported

# Importing fairseq prints these, and they would open every `deepnet` command.
warnings.filterwarnings("ignore", category=FutureWarning, module=r"fairscale\.experimental")
logging.getLogger("fairseq.tasks.text_to_speech").addFilter(
    lambda record: "tensorboardX" not in str(record.msg)
)
# fairseq asks for pinned memory on a CPU too, in every epoch and validation.
warnings.filterwarnings("ignore", "'pin_memory' argument")


def _allow_checkpoint_types() -> None:
    import_module(".checkpoints.storage", __name__).allow_checkpoint_types()


def _register() -> None:
    for part in (".models", ".training"):
        import_module(part, __name__)
    import_module(".compat.patches", __name__).apply()


if TYPE_CHECKING:
    from .inference.translator import Translator as Translator
else:

    def __getattr__(name: str) -> object:
        if name == "Translator":
            return import_module(".inference.translator", __name__).Translator
        if name in ("models", "nn", "training"):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


when_imported({"torch": _allow_checkpoint_types, "fairseq": _register})
