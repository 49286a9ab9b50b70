"""Very deep Transformers for fairseq. Importing the package registers them."""

import logging

# Importing fairseq advertises a speech dependency, which would open every `deepnet` command.
logging.getLogger("fairseq.tasks.text_to_speech").addFilter(
    lambda record: "tensorboardX" not in str(record.msg)
)

from . import models, patches, training  # noqa: E402

__all__ = ["models", "patches", "training"]

patches.apply()
