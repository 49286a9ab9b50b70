"""A run's stages `grow` and `distill`, in which a trained model hands on what it has learned."""

from pathlib import Path

from ..corpus.folder import MANIFEST
from ..errors import DeepnetError
from ..files import crc32, locked
from .plan import Derivation, content_checksums
from .records import Record
from .workspace import Workspace


def grow(space: Workspace, step: Derivation) -> None:
    """The checkpoint that training starts from. If it changes, the stage `train` notices."""
    if space.shell.is_dry:
        space.shell.call(step.command)
    elif _is_needed(space, step, done := _record(space, step)):
        space.shell.call(step.command)
        done.write()


def distill(space: Workspace, step: Derivation, restart: bool) -> None:
    """All students of one teacher share the data that it has translated."""
    space.require(space.plan.data / MANIFEST, "prepare")
    if space.shell.is_dry:
        space.shell.call(step.command)
        return
    with locked(Path(f"{step.output}.lock"), f"another run is writing {step.output}"):
        if _is_needed(space, step, settings := _record(space, step)):
            settings.claim(step.output, restart)
            space.shell.call(step.command)


def require_done(space: Workspace) -> None:
    """For the stage `train`, which can be run alone."""
    for stage, step in {"grow": space.plan.grow, "distill": space.plan.distill}.items():
        if step and not space.shell.is_dry:
            space.require(step.output, stage)
            if not _record(space, step).matches():
                raise DeepnetError(f"{step.output} is out of date; run the stage {stage} first")


def _record(space: Workspace, step: Derivation) -> Record:
    """A teacher may be deleted once it has done its work, and then the rest must still agree."""
    is_there = step.model.is_file()
    words = [f"model {crc32(step.model) if is_there else ''}", *step.command]
    words += content_checksums(space.plan.data) if step is space.plan.distill else []
    harmless = "^--cpu\n" if is_there else "^--cpu\n|^model .*\n"
    return space.record(Path(f"{step.output}.settings"), *words, harmless=harmless)


def _is_needed(space: Workspace, step: Derivation, record: Record) -> bool:
    if step.output.exists() and record.matches():
        space.shell.note(f"{step.output} is up to date")
        return False
    if not step.model.is_file():
        raise DeepnetError(
            f"there is no {step.model}; run the recipe with that MODEL first, or give the path of "
            "a checkpoint"
        )
    return True
