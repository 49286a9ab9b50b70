"""A run's stages `translate` and `score`."""

import json
import logging
import shlex
from pathlib import Path
from typing import Any

from ..errors import DeepnetError
from ..files import write_text
from ..inference.score import describe
from .averaging import renew_average
from .plan import Evaluation, checksum
from .records import Record
from .workspace import Workspace, keep_as_old, size_and_date

logger = logging.getLogger(__name__)

# What `deepnet score --json` gave for each set and direction.
Scores = dict[tuple[str, str], dict[str, Any]]


class Evaluator:
    """Each stage does what is missing or stale, for every set and direction."""

    def __init__(self, space: Workspace) -> None:
        self._space, self._plan, self._shell = space, space.plan, space.shell
        self._models = space.plan.ensemble or [space.model]
        # A progress bar needs the terminal itself, so only a quiet run logs its decoding.
        self._log = space.plan.folder / "translate.log" if space.shell.is_quiet else None

    def _raw(self, test: Evaluation, end: str) -> Path:
        return self._plan.data / "raw" / f"{test.name}.{test.pair}.{end}"

    def _source(self, test: Evaluation) -> Path:
        return self._raw(test, "ref0" if test.is_reversed else "src")

    def translate(self) -> None:
        self._require_usable_model()
        self._warn_of_other_settings()
        renew_average(self._space)
        for test in self._plan.evaluations:
            self._translate_set(test)

    def _require_usable_model(self) -> None:
        plan = self._plan
        self._space.require(self._models[0], "average")
        if self._space.has_other_content() or not (
            self._space.train_data().matches() or self._shell.is_dry
        ):
            raise DeepnetError(
                f"{plan.folder} was trained on other data than {plan.data}; run the stage train "
                "with --restart"
            )

    def _warn_of_other_settings(self) -> None:
        if self._plan.identity and self._space.train_settings().contradicts(
            self._space.checkpoints
        ):
            logger.warning(f"{self._plan.folder} was trained with other settings than these")

    def _translate_command(self, test: Evaluation) -> list[str]:
        source, target = test.direction.split("-")
        command = ["deepnet", "translate", *map(str, self._models), "--data", str(self._plan.data)]
        return [*command, "--source-lang", source, "--target-lang", target, *test.flags]

    def _translate_inputs(self, test: Evaluation) -> list[str]:
        """A word for each model, and then one for the source text."""
        text = self._source(test)
        source = f"source {checksum(text)}" if text.exists() else ""
        return [*map(size_and_date, self._models), source]

    def _translate_record(self, test: Evaluation, inputs: list[str]) -> Record:
        file = test.output.with_suffix(".done")
        return self._space.record(file, *self._translate_command(test), *inputs)

    def _translate_set(self, test: Evaluation) -> None:
        self._space.require(text := self._source(test), "prepare")
        done = self._translate_record(test, self._translate_inputs(test))
        if done.saved().startswith("fairseq-generate") and not self._shell.is_dry:
            logger.warning(f"{test.output} had a shorter length cap, and is kept as *.old")
            keep_as_old(test.output, test.output.with_suffix(".score"))
        if not done.is_done(test.output):
            self._shell.call(self._translate_command(test), text, test.output, self._log)
            done.write()

    def _renew_translation(self, test: Evaluation) -> None:
        """Other decoding flags only warn, as `score` is often run without repeating them."""
        if not (test.output.exists() and test.output.with_suffix(".done").exists()):
            raise DeepnetError(f"this model has no {test.output}; run the stage translate first")
        renew_average(self._space)
        inputs = self._translate_inputs(test)
        if not all(inputs):
            logger.warning(f"{test.output} is scored as it is, as its model or source is gone")
            return
        done = self._translate_record(test, inputs)
        if done.ends_with(inputs[:-1]):
            # Older records name no source.
            done = self._translate_record(test, inputs := inputs[:-1])
        if not done.ends_with(inputs):
            self._shell.note(f"{test.output} is of another model or source text")
            self._require_usable_model()
            self._translate_set(test)
        elif not done.matches():
            logger.warning(
                f"{test.output} was decoded with other settings than these; the stage translate "
                "renews it"
            )

    def score(self) -> Scores:
        scores: Scores = {}
        for test in self._plan.evaluations:
            if not self._shell.is_dry:
                self._renew_translation(test)
            pattern = self._raw(test, "src" if test.is_reversed else "ref*")
            command = ["deepnet", "score", str(test.output), "--target-lang"]
            command += [test.direction.split("-")[1], *self._plan.score_flags]
            if self._shell.is_dry:
                # The references may not exist yet, so the user's shell finds them.
                references = shlex.quote(str(pattern.with_suffix(""))) + pattern.suffix
                print(f"{shlex.join(command)} --ref {references}")
                continue
            files = sorted(pattern.parent.glob(pattern.name))
            command += ["--json", "--ref", *map(str, files)]
            sums = map(checksum, [test.output, *files])
            done = self._space.record(test.output.with_suffix(".scored"), *command, *sums)
            if not done.is_done(result := test.output.with_suffix(".json")):
                self._shell.call(command, output=result, log=self._log)
                done.write()
            (system,) = json.loads(result.read_bytes())["systems"]
            scores[test.name, test.direction] = system = system | {"system": str(test.output)}
            text = describe([system], as_json="--json" in self._plan.score_flags)
            write_text(test.output.with_suffix(".score"), f"{text}\n")
        return scores
