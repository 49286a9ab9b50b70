"""A run's stages `distill` and `grow`, in which a trained model hands on what it has learned."""

from pathlib import Path

from ..corpus.folder import MANIFEST
from ..errors import DeepnetError
from ..files import crc32, locked
from .plan import Derivation, content_checksums
from .workspace import Workspace


def distill(space: Workspace, step: Derivation, restart: bool) -> None:
    """All students of one teacher share the data that it has translated."""
    space.require(space.plan.data / MANIFEST, "prepare")
    if space.shell.is_dry:
        space.shell.call(step.command)
    elif _has_model(space, step):
        words = [*step.command, crc32(step.model), *content_checksums(space.plan.data)]
        settings = space.record(Path(f"{step.output}.settings"), *words, harmless="^--cpu\n")
        with locked(Path(f"{step.output}.lock"), f"another run is writing {step.output}"):
            settings.claim(step.output, restart)
            if (step.output / MANIFEST).is_file():
                space.shell.note(f"{step.output} is up to date")
            else:
                space.shell.call(step.command)


def grow(space: Workspace, step: Derivation) -> None:
    """The checkpoint that training starts from. If it changes, the stage `train` notices."""
    if space.shell.is_dry:
        space.shell.call(step.command)
    elif _has_model(space, step):
        done = space.record(step.output.with_suffix(".made"), *step.command, crc32(step.model))
        if not done.is_done(step.output):
            space.shell.call(step.command)
            done.write()


def _has_model(space: Workspace, step: Derivation) -> bool:
    """A teacher may be deleted once it has done its work."""
    if step.model.is_file():
        return True
    if not step.output.exists():
        raise DeepnetError(
            f"there is no {step.model}; run the recipe with that MODEL first, or give the path of "
            "a checkpoint"
        )
    space.shell.note(f"{step.output} is kept, though {step.model} is gone")
    return False
