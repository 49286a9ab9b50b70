"""A comparison: a list of runs under one budget, each in a folder of its own."""

import json
import logging
import math
import os
import shlex
from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from ..corpus.folder import DataFolder
from ..corpus.workers import available_cores
from ..diagnostics import journal
from ..errors import ConfigError, DataError, DivergenceError
from ..files import locked, read_versioned, write_json
from ..training import flags as training_flags
from .legacy.folders import is_first_comparison, keep_first_length_cap
from .plan import Evaluation, Plan, checksum
from .results import RESULT, TRANSLATIONS
from .run import execute
from .settings import visible_gpus
from .shell import Shell
from .words import flag_names, user_dir_flags

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
_OWN_FLAGS = ("--arch", "-a", "--seed", "--save-dir", "--encoder-layers", "--decoder-layers")
_BUDGET_FLAGS = ("--max-update", "--max-epoch", "--max-tokens", "--batch-size", "--update-freq")


@dataclass(frozen=True)
class Cell:
    """One run of a comparison. `recipe` names a set of further flags."""

    method: str
    depth: str
    recipe: str
    seed: int

    @property
    def name(self) -> str:
        return f"{self.method}.{self.depth}.{self.recipe}.{self.seed}"


@dataclass(frozen=True)
class Comparison:
    """What all runs of one folder share."""

    folder: Path
    data: DataFolder
    flags: list[str]
    recipes: dict[str, list[str]]
    split: str
    decoding: list[str]
    length_cap: list[str]

    def run(self, cells: Sequence[Cell], jobs: int) -> None:
        """Finish every cell that has no result yet."""
        data = self.data
        if len(data.manifest.pairs) != 1:
            raise DataError(f"{data.path} has several language pairs, and a comparison takes one")
        (pair,) = data.manifest.pairs
        if not (data.path / "raw" / f"{self.split}.{pair}.src").is_file():
            raise DataError(f"{data.path} has no split {self.split} to translate")
        options = {cell: self._vetted(cell) for cell in cells}
        with locked(self.folder / "lock", f"another comparison still uses {self.folder}"):
            rules = self._claim()
            waiting = [cell for cell in cells if not (self.folder / cell.name / RESULT).exists()]
            logger.info(f"{len(cells) - len(waiting)} of {len(cells)} runs are finished already")
            gpus = visible_gpus()
            plans = {cell: self._plan(cell, options[cell], rules, len(gpus)) for cell in waiting}
            _run_all(plans, jobs, gpus)

    def _flags(self, cell: Cell) -> list[str]:
        encoder, decoder = cell.depth.split("-")
        own = f"""--monitor-health --arch transformer_{cell.method} --seed {cell.seed}
            --encoder-layers {encoder} --decoder-layers {decoder}"""
        return [*own.split(), *self.flags, *self.recipes[cell.recipe]]

    def _vetted(self, cell: Cell) -> Namespace:
        """The run's options. Mistakes in its flags show now, not hours later."""
        if taken := flag_names([*self.flags, *self.recipes[cell.recipe]]) & set(_OWN_FLAGS):
            raise ConfigError(f"{min(taken)} comes from --methods, --depths, --seeds and --out")
        args = training_flags.parse(self.data.path, self._flags(cell))
        if not args.max_update:
            raise ConfigError("the runs need one budget; give --max-update")
        if flag_names(self.recipes[cell.recipe]) & set(_BUDGET_FLAGS):
            raise ConfigError(f"the recipe {cell.recipe} changes the budget, which all runs share")
        return args

    def _claim(self) -> dict[str, Any]:
        """Refuse settings that differ from the folder's. Returns those that hold."""
        path = self.folder / "settings.json"
        wanted: dict[str, Any] = {
            "data": self.data.manifest.without_raw_text(),
            "raw text": checksum(*sorted(self.data.path.glob(f"raw/{self.split}.*"))),
            "fairseq-train flags": shlex.join(self.flags),
            "split": self.split,
            "decoding flags": shlex.join(self.decoding),
            "length cap": shlex.join(self.length_cap),
            **{f"recipe {name}": shlex.join(flags) for name, flags in self.recipes.items()},
        }
        saved = json.loads(path.read_bytes()) if path.exists() else {"format": FORMAT_VERSION}
        if is_first_comparison(saved):
            keep_first_length_cap(saved, wanted)
        elif path.exists():
            read_versioned(path, FORMAT_VERSION, dict, DataError)
        for name in saved.keys() & wanted.keys():
            if saved[name] != wanted[name]:
                raise ConfigError(
                    f"the runs in {self.folder} differ in their {name}; give the same as in "
                    f"{path}, or choose another --out"
                )
        write_json(path, saved | wanted)
        return saved | wanted

    def _plan(self, cell: Cell, args: Namespace, rules: dict[str, Any], gpus: int) -> Plan:
        folder, flags = self.folder.resolve() / cell.name, self._flags(cell)
        if not (is_first_comparison(rules) or "--distributed-world-size" in flag_names(flags)):
            # GPUs share out an update's batches, so that it is the same on any machine.
            passes, most = math.gcd(*args.update_freq), 1 if args.cpu else max(gpus, 1)
            workers = max(n for n in range(1, most + 1) if passes % n == 0)
            each = ",".join(str(count // workers) for count in args.update_freq)
            flags += ["--distributed-world-size", str(workers), "--update-freq", each]
        train = ["fairseq-train", str(self.data.path), "--user-dir", "deepnet_fairseq"]
        train += ["--save-dir", str(folder / "checkpoints"), "--no-epoch-checkpoints"]
        train += ["--keep-interval-updates", "1", *flags]
        decoding = self.decoding + shlex.split(rules["length cap"]) + user_dir_flags(flags)
        (pair,) = self.data.manifest.pairs
        test = Evaluation(self.split, pair, folder / TRANSLATIONS, decoding, pair)
        return Plan(folder, self.data.path, folder, train, args.max_update, [test])


def _run_all(plans: dict[Cell, Plan], jobs: int, gpus: list[str]) -> None:
    shells = [
        Shell(is_quiet=True, variables=_share_of_machine(job, jobs, gpus)) for job in range(jobs)
    ]
    idle: SimpleQueue[Shell] = SimpleQueue()
    for shell in shells:
        idle.put(shell)

    def finish(cell: Cell) -> str:
        shell = idle.get()
        try:
            result = vars(cell) | _outcome(plans[cell], shell)
        finally:
            idle.put(shell)
        write_json(plans[cell].folder / RESULT, result)
        score = f", BLEU {result['bleu']:.1f}" if "bleu" in result else ""
        return f"{cell.name}: {result['state']}{score}"

    with ThreadPoolExecutor(jobs) as pool:
        try:
            for count, done in enumerate(as_completed(pool.submit(finish, c) for c in plans), 1):
                logger.info(f"[{count}/{len(plans)}] {done.result()}")
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for shell in shells:
                shell.stop()


def _share_of_machine(job: int, jobs: int, gpus: list[str]) -> dict[str, str]:
    """Variables that give each job its part of the cores, and start it on another GPU."""
    if jobs == 1:
        return {}
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, available_cores() // jobs))
    first = job * len(gpus) // jobs
    rotated = {"CUDA_VISIBLE_DEVICES": ",".join(gpus[first:] + gpus[:first])}
    return {"OMP_NUM_THREADS": threads} | (rotated if gpus else {})


def _outcome(plan: Plan, shell: Shell) -> dict[str, Any]:
    try:
        (system,) = execute(lambda: plan, ("train", "translate", "score"), shell).values()
    except DivergenceError:
        return {"state": "diverged"}
    entries = journal.read(plan.checkpoints / journal.JOURNAL)
    validations = [entry for entry in entries if entry["event"] == "validation"]
    last = validations[-1] if validations else {"state": "unjudged"}
    lines = plan.evaluations[0].output.read_bytes().split(b"\n")[:-1]
    return {
        **{name: last.get(name) for name in ("state", "update", "nll_loss", "source_gain")},
        "faults": list(last.get("faults", ())),
        "bleu": round(system["scores"]["BLEU"]["score"], 2),
        "chrf": round(system["scores"]["chrF"]["score"], 2),
        "distinct_translations": round(len(set(lines)) / len(lines), 3),
    }
