"""One resumable run, stage by stage."""

import json
import logging
import shlex
from collections.abc import Callable, Collection
from contextlib import ExitStack, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from ..corpus.folder import MANIFEST
from ..diagnostics import journal
from ..errors import DeepnetError, DivergenceError
from ..files import locked, write_text
from ..inference.score import describe
from .plan import SPEED_OPTIONS, Evaluation, Plan, checksum, content_checksums, data_checksum
from .records import Record
from .shell import Shell
from .validation import require_validation_sets

logger = logging.getLogger(__name__)

STAGES = ("download", "prepare", "train", "average", "translate", "score")
# A killed run's commands take a moment to let go of its lock.
_LOCK_SECONDS = 10


class Run:
    """`planner` is asked before each stage, as the training's plan depends on the data."""

    def __init__(self, planner: Callable[[], Plan], shell: Shell, restart: bool = False) -> None:
        self._planner, self._shell, self._restart = planner, shell, restart
        self._plan = plan = planner()
        self.checkpoints = plan.folder / "checkpoints"
        self._last = self.checkpoints / "checkpoint_last.pt"
        self._model = plan.folder / "average.pt" if plan.average else self._last
        self._models = plan.ensemble or [self._model]
        # A progress bar needs the terminal itself, so only a quiet run logs its decoding.
        self._log = plan.folder / "translate.log" if shell.is_quiet else None
        # What `deepnet score --json` gave for each set and direction.
        self.scores: dict[tuple[str, str], dict[str, Any]] = {}

    def execute(self, stages: Collection[str]) -> None:
        """Do what is missing of these stages, in their own order."""
        for stage in (stage for stage in STAGES if stage in stages):
            self._plan = plan = self._planner()
            is_shared = stage in ("download", "prepare")
            folder = plan.root if is_shared else plan.folder
            busy = f"another run is working in {folder}"
            busy += "; prepare its data before you start several models" if is_shared else ""
            lock = locked(folder / "lock", busy, _LOCK_SECONDS)
            with lock if plan.is_first_node and not self._shell.is_dry else nullcontext():
                getattr(self, f"_{stage}")()

    def vet(self, stages: Collection[str]) -> None:
        """Refuse now what training would refuse after hours of downloading and preparing."""
        if "train" in stages:
            is_kept = (self._plan.data / MANIFEST).is_file() and not self.has_other_data()
            require_validation_sets(self._plan, will_prepare="prepare" in stages and not is_kept)

    def has_other_data(self) -> bool:
        """Whether the folder's data was prepared from other settings or files."""
        return self._data_settings().contradicts(self._plan.data)

    def _download(self) -> None:
        plan, folder = self._plan, self._plan.root / "downloads"
        if plan.make_corpus:
            self._shell.call(plan.make_corpus)
        elif plan.downloads:
            command = ["deepnet", "download", "--list", plan.download_list, "--out", str(folder)]
            listed = checksum(Path(plan.download_list))
            done = self._record(plan.root / "download.done", *plan.downloads, listed)
            if not done.is_done(*(folder / name for name in plan.downloads)):
                self._shell.call(command + plan.downloads)
                done.write()

    def _prepare(self) -> None:
        plan = self._plan
        if not plan.prepare:
            raise DeepnetError("the recipe needs your corpus; give TRAIN=...")
        with ExitStack() as models:
            if self._restart and not self._shell.is_dry and self.has_other_data():
                for lock in plan.root.glob("*/lock"):
                    models.enter_context(locked(lock, f"{lock.parent} is still using the data"))
            self._data_settings().claim(plan.data, self._restart)
        if self._shell.is_dry or not (plan.data / MANIFEST).is_file():
            self._shell.call(plan.prepare)
        else:
            self._shell.note(f"{plan.data} is up to date")

    def _train(self) -> None:
        plan = self._plan
        self._require(plan.data / MANIFEST, "prepare")
        length = str(plan.max_update), str(plan.max_epoch)
        done = self._train_record("train.done", *length)
        if self._shell.is_dry:
            self._shell.call(plan.train)
        elif not plan.is_first_node:
            # Only the first node keeps records. The others must come to its decision without it.
            is_resumed = not self._has_other_training()
            is_done = done.matches() and self._last.exists()
            if not (is_resumed and (is_done or self._is_at_last_update())):
                self._shell.call(plan.train)
        else:
            if plan.identity:
                self._claim_checkpoints()
            self._train_data().write()
            if not done.is_done(self._last):
                self._resume_training()
                done.write()

    def _claim_checkpoints(self) -> None:
        if self._restart and self._has_other_training():
            # First, or a kill would leave the old results under the new settings' records.
            self._set_results_aside()
        self._train_settings().claim(self.checkpoints, self._restart)
        content = self._train_content()
        if self._has_other_content():
            content.claim(self.checkpoints, self._restart)
        elif content.words:
            content.write()

    def _has_other_training(self) -> bool:
        is_other = self._train_settings().contradicts(self.checkpoints)
        return is_other or (self._has_other_content() and any(self.checkpoints.glob("*")))

    def _has_other_content(self) -> bool:
        """Older folders have no such record, and a user may have deleted the binarised sets."""
        if self._shell.is_dry or not self._plan.identity:
            return False
        content = self._train_content()
        saved = dict(line.rpartition(" ")[::2] for line in content.saved().splitlines())
        present = (word.rpartition(" ")[::2] for word in content.words)
        return any(saved.get(name, crc) != crc for name, crc in present)

    def _set_results_aside(self) -> None:
        """No later stage may take the former model's average or translations for this one's."""
        plan = self._plan
        for record in plan.folder.glob("*.done"):
            record.unlink()
        if plan.average:
            _keep_as_old(self._model)
        for output in {*plan.folder.glob("*.hyp"), *(test.output for test in plan.evaluations)}:
            _keep_as_old(output, output.with_suffix(".score"), output.with_suffix(".json"))

    def _resume_training(self) -> None:
        from ..checkpoints import run_folder  # It loads torch, which a dry run doesn't need.

        plan, events = self._plan, self.checkpoints / journal.JOURNAL
        if self.checkpoints.is_dir():
            run_folder.repair(self.checkpoints)
        if not self._is_at_last_update():
            self._set_results_aside()
            start = events.stat().st_size if events.exists() else 0
            try:
                self._shell.call(plan.train, log=plan.folder / "train.log")
            except DeepnetError:
                for entry in journal.read(events, start):
                    if entry["event"] == journal.DIVERGED:
                        raise DivergenceError(
                            f"training diverged after update {entry['update']}; lower LR, or "
                            "add -- --steady"
                        ) from None
                raise
        if plan.monitor_may_stop and (stopped := self.checkpoints / journal.STOPPED).is_file():
            raise DeepnetError(f"the monitor stopped this run:\n{stopped.read_text().strip()}")
        if plan.average:
            run_folder.newest(self.checkpoints, plan.average, delete_older=True)

    def _is_at_last_update(self) -> bool:
        """fairseq checks --max-update only after an update, so resuming at the end adds one."""
        from ..checkpoints.run_folder import updates_done

        limit = self._plan.max_update
        done = updates_done(self.checkpoints) if limit and self.checkpoints.is_dir() else 0
        if done > limit:
            logger.warning(f"{self.checkpoints} is at update {done}, already past {limit}")
        return done >= limit > 0

    def _average(self) -> None:
        count, done = self._plan.average, self._average_record()
        command = ["deepnet", "average", "--output", str(self._model), "--inputs"]
        if self._shell.is_dry:
            newest = shlex.join(["deepnet", "checkpoints", str(self.checkpoints), "--newest"])
            print(f"{newest} {count} | xargs -d '\\n' {shlex.join(command)}")
        elif not (self._has_lost_its_inputs(done) or done.is_done(self._model)):
            from ..checkpoints import run_folder

            self._require(self.checkpoints, "train")
            if not (inputs := run_folder.newest(self.checkpoints, count)):
                raise DeepnetError(
                    f"{self.checkpoints} has no whole checkpoint; run the stage train"
                )
            if len(inputs) < count:
                self._shell.note(f"only {len(inputs)} of {count} checkpoints exist")
            _keep_as_old(self._model)
            self._shell.call([*command, *map(str, inputs)])
            done.write()

    def _has_lost_its_inputs(self, done: Record) -> bool:
        """Copying a folder changes its dates, and users delete checkpoints to save space."""
        count = self._plan.average
        is_of_count = done.saved().partition("\n")[0] == str(count)
        if done.matches() or not (is_of_count and self._model.exists() and self._last.exists()):
            return False
        from ..checkpoints import run_folder

        left = run_folder.newest(self.checkpoints, count)
        if len(left) >= count or len(set(map(run_folder.update_of, [self._model, *left[:1]]))) > 1:
            return False
        logger.warning(f"{self._model} is kept, as only {len(left)} of {count} checkpoints remain")
        return True

    def _renew_average(self) -> None:
        """An average whose checkpoints are gone can't be remade, and is used as it is."""
        plan = self._plan
        if self._shell.is_dry or plan.ensemble or not plan.average:
            return
        if self._model.exists() and self._last.exists() and not self._average_record().matches():
            self._average()

    def _raw(self, test: Evaluation, end: str) -> Path:
        return self._plan.data / "raw" / f"{test.name}.{test.pair}.{end}"

    def _source(self, test: Evaluation) -> Path:
        return self._raw(test, "ref0" if test.is_reversed else "src")

    def _translate(self) -> None:
        self._require_usable_model()
        self._warn_of_other_settings()
        self._renew_average()
        for test in self._plan.evaluations:
            self._translate_set(test)

    def _require_usable_model(self) -> None:
        plan = self._plan
        self._require(self._models[0], "average")
        if self._has_other_content() or not (self._train_data().matches() or self._shell.is_dry):
            raise DeepnetError(
                f"{plan.folder} was trained on other data than {plan.data}; run the stage train "
                "with --restart"
            )

    def _warn_of_other_settings(self) -> None:
        if self._plan.identity and self._train_settings().contradicts(self.checkpoints):
            logger.warning(f"{self._plan.folder} was trained with other settings than these")

    def _translate_command(self, test: Evaluation) -> list[str]:
        source, target = test.direction.split("-")
        command = ["deepnet", "translate", *map(str, self._models), "--data", str(self._plan.data)]
        return [*command, "--source-lang", source, "--target-lang", target, *test.flags]

    def _translate_inputs(self, test: Evaluation) -> list[str]:
        """A word for each model, and then one for the source text."""
        text = self._source(test)
        source = f"source {checksum(text)}" if text.exists() else ""
        return [*map(_size_and_date, self._models), source]

    def _translate_record(self, test: Evaluation, inputs: list[str]) -> Record:
        file = test.output.with_suffix(".done")
        return self._record(file, *self._translate_command(test), *inputs)

    def _translate_set(self, test: Evaluation) -> None:
        self._require(text := self._source(test), "prepare")
        done = self._translate_record(test, self._translate_inputs(test))
        if done.saved().startswith("fairseq-generate") and not self._shell.is_dry:
            logger.warning(f"{test.output} had a shorter length cap, and is kept as *.old")
            _keep_as_old(test.output, test.output.with_suffix(".score"))
        if not done.is_done(test.output):
            self._shell.call(self._translate_command(test), text, test.output, self._log)
            done.write()

    def _renew_translation(self, test: Evaluation) -> None:
        """Other decoding flags only warn, as `score` is often run without repeating them."""
        if not (test.output.exists() and test.output.with_suffix(".done").exists()):
            raise DeepnetError(f"this model has no {test.output}; run the stage translate first")
        self._renew_average()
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

    def _score(self) -> None:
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
            done = self._record(test.output.with_suffix(".scored"), *command, *sums)
            if not done.is_done(result := test.output.with_suffix(".json")):
                self._shell.call(command, output=result, log=self._log)
                done.write()
            (system,) = json.loads(result.read_bytes())["systems"]
            self.scores[test.name, test.direction] = system = system | {"system": str(test.output)}
            text = describe([system], as_json="--json" in self._plan.score_flags)
            write_text(test.output.with_suffix(".score"), f"{text}\n")

    def _require(self, path: Path, stage: str) -> None:
        if not (self._shell.is_dry or path.exists()):
            raise DeepnetError(f"there is no {path}; run the stage {stage} first")

    def _record(self, file: Path, *words: str, harmless: str = "") -> Record:
        return Record(file, list(words), self._plan.root, self._shell, harmless)

    def _data_settings(self) -> Record:
        plan = self._plan
        return self._record(plan.root / "data.settings", *plan.prepare, *plan.own_files)

    def _train_settings(self) -> Record:
        return self._train_record("train.settings")

    def _train_record(self, name: str, *words: str) -> Record:
        plan = self._plan
        return self._record(plan.folder / name, *plan.identity, *words, harmless=SPEED_OPTIONS)

    def _train_data(self) -> Record:
        return self._record(self._plan.folder / "train.data", data_checksum(self._plan.data))

    @cached_property
    def _content(self) -> list[str]:
        # Read once, as a corpus can be gigabytes. No stage before training asks for it.
        return content_checksums(self._plan.data)

    def _train_content(self) -> Record:
        return self._record(self._plan.folder / "train.content", *self._content)

    def _average_record(self) -> Record:
        file = self._plan.folder / "average.done"
        return self._record(file, str(self._plan.average), _size_and_date(self._last))


def _keep_as_old(*files: Path) -> None:
    for file in filter(Path.exists, files):
        file.replace(f"{file}.old")


def _size_and_date(path: Path) -> str:
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}" if path.exists() else ""
