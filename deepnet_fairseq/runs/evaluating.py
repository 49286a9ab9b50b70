"""A run's stages `translate` and `score`, of which each set and direction has its own."""

import json
import logging
import shlex
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import DeepnetError
from ..files import write_text
from ..inference.score import describe
from .averaging import Average
from .legacy.folders import as_recorded, keep_capped_translation
from .plan import Evaluation, Plan, checksum
from .records import StageRecord, size_and_date
from .shell import Shell, command_line
from .stage import Stage, require
from .training import Train

logger = logging.getLogger(__name__)


class Translate(Stage):
    stdin: Path

    def __init__(self, plan: Plan, test: Evaluation, average: Average) -> None:
        self.test, self._average, self._models = test, average, plan.ensemble or [plan.model]
        source, target = test.direction.split("-")
        command = ["deepnet", "translate", *map(str, self._models), "--data", str(plan.data)]
        command += ["--source-lang", source, "--target-lang", target, *test.flags]
        super().__init__(plan, command, test.output)
        self.stdin = _raw(plan, test, "ref0" if test.is_reversed else "src")
        self.stdout, self.log = test.output, plan.folder / "translate.log"

    @cached_property
    def record(self) -> StageRecord:
        text = f"source {checksum(self.stdin)}" if self.stdin.exists() else ""
        inputs = [*map(size_and_date, self._models), text]
        return StageRecord(self.plan.root, self.output.with_suffix(".done"), self.command, inputs)

    def renew(self, shell: Shell) -> None:
        """For `score`, which is often run without repeating the decoding flags. Those only warn."""
        output = self.output
        if not (output.exists() and output.with_suffix(".done").exists()):
            raise DeepnetError(f"this model has no {output}; run the stage translate first")
        self._average.renew(shell)
        if not all(self.record.inputs):
            logger.warning(f"{output} is scored as it is, as its model or source is gone")
        elif not (record := as_recorded(self.record)).has_same_inputs():
            shell.note(f"{output} is of another model or source text")
            self.run(shell)
        elif not record.matches():
            logger.warning(
                f"{output} was decoded with other settings than these; the stage translate "
                "renews it"
            )

    def _check_inputs(self, shell: Shell) -> None:
        require(self._models[0], "average")
        if Train(self.plan).was_on_other_data():
            raise DeepnetError(
                f"{self.plan.folder} was trained on other data than {self.plan.data}; run the "
                "stage train with --restart"
            )
        self._average.renew(shell)
        require(self.stdin, "prepare")

    def _invalidate(self, shell: Shell) -> None:
        keep_capped_translation(self.record, self.output)
        super()._invalidate(shell)


class Score(Stage):
    """After `run`, `system` is what `deepnet score --json` says of the translation."""

    system: dict[str, Any]

    def __init__(self, translation: Translate) -> None:
        plan, test = translation.plan, translation.test
        self.test, self._translation = test, translation
        self._pattern = _raw(plan, test, "src" if test.is_reversed else "ref*")
        self._references = sorted(self._pattern.parent.glob(self._pattern.name))
        self._start = ["deepnet", "score", str(test.output), "--target-lang"]
        self._start += [test.direction.split("-")[1], *plan.score_flags]
        command = [*self._start, "--json", "--ref", *map(str, self._references)]
        super().__init__(plan, command, test.output.with_suffix(".json"))
        self.stdout, self.log = self.output, translation.log

    @cached_property
    def record(self) -> StageRecord:
        sums = [checksum(file) for file in (self.test.output, *self._references)]
        return StageRecord(self.plan.root, self.output.with_suffix(".scored"), self.command, sums)

    def command_line(self) -> str:
        # The references may not exist yet, so the user's shell finds them.
        references = shlex.quote(str(self._pattern.with_suffix(""))) + self._pattern.suffix
        return f"{command_line(self._start)} --ref {references}"

    def run(self, shell: Shell) -> None:
        self._translation.renew(shell)
        super().run(shell)
        (system,) = json.loads(self.output.read_bytes())["systems"]
        self.system = system | {"system": str(self.test.output)}
        text = describe([self.system], as_json="--json" in self.plan.score_flags)
        write_text(self.output.with_suffix(".score"), f"{text}\n")


def translations(plan: Plan) -> list[Translate]:
    """They share one `Average`, so that it looks at the checkpoints only once."""
    average = Average(plan)
    return [Translate(plan, test, average) for test in plan.evaluations]


def _raw(plan: Plan, test: Evaluation, end: str) -> Path:
    return plan.data / "raw" / f"{test.name}.{test.pair}.{end}"
