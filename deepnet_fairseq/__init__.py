"""Very deep Transformers for fairseq. Importing the package registers them."""

import logging
import warnings

# Importing fairseq prints these, and they would open every `deepnet` command.
warnings.filterwarnings("ignore", category=FutureWarning, module=r"fairscale\.experimental")
logging.getLogger("fairseq.tasks.text_to_speech").addFilter(
    lambda record: "tensorboardX" not in str(record.msg)
)

from . import models, patches, training  # noqa: E402

__all__ = ["models", "patches", "training"]

patches.apply()
