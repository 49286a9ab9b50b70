"""A run's stages `grow` and `distill`, in which a trained model hands on what it has learned."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..corpus.folder import MANIFEST
from ..errors import DeepnetError
from ..files import crc32, locked
from .plan import Derivation, Plan, content_checksums, is_under_way
from .records import StageRecord
from .shell import Shell
from .stage import Stage, require
from .words import last_flags

logger = logging.getLogger(__name__)


class _Derive(Stage):
    """A command on a trained model."""

    def __init__(self, plan: Plan, derivation: Derivation) -> None:
        super().__init__(plan, derivation.command, derivation.output)
        self._model = derivation.model

    @cached_property
    def record(self) -> StageRecord:
        """The model may be deleted once it has done its work, and the rest must still agree."""
        is_gone = not self._model.is_file()

        def significant(words: list[str]) -> list[str]:
            return [word for word in (words[1:] if is_gone else words) if word != "--cpu"]

        words = [f"model {'' if is_gone else crc32(self._model)}", *self.command]
        file = Path(f"{self.output}.settings")
        return StageRecord(self.plan.root, file, words, self._data_checksums(), significant)

    def _data_checksums(self) -> list[str]:
        return []

    def _check_inputs(self, shell: Shell) -> None:
        self.refuse_conflicts()
        if is_under_way(self._model.parent):
            logger.warning(f"the training of the teacher, {self._model.parent}, has not finished")

    def refuse_conflicts(self) -> None:
        if not self._model.is_file() and self.is_stale():
            raise DeepnetError(
                f"there is no {self._model}; run the recipe with that MODEL first, or give the "
                "path of a checkpoint"
            )


class Grow(_Derive):
    """The student's checkpoints belong to the start that they were trained from."""

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        if self.record.file.exists() and self._model.is_file():
            # A teacher that has only moved gives the same start.
            depths = "--encoder-layers --decoder-layers"
            start = replace(self.record, significant=lambda w: [w[0], *last_flags(w, depths)])
            self._require_claimable(start, self.plan.checkpoints)


class Distill(_Derive):
    """All students of one teacher share the data that it has translated."""

    def _data_checksums(self) -> list[str]:
        return content_checksums(self.plan.data)

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        self._require_claimable(self.record, self.output)

    def run(self, shell: Shell) -> None:
        require(self.plan.data / MANIFEST, "prepare")
        with locked(Path(f"{self.output}.lock"), f"another run is writing {self.output}"):
            super().run(shell)

    def _invalidate(self, shell: Shell) -> None:
        self._claim(self.record, self.output, shell)
