"""A comparison: a list of runs under one budget, each in a folder of its own."""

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

from ..checkpoints.run_folder import progress_of
from ..corpus.workers import available_cores
from ..diagnostics import journal
from ..errors import ConfigError, DataError, DivergenceError, TimeLimitError
from ..files import keep_as_old, locked, require_literal, write_json
from ..training import flags as training_flags
from .legacy.folders import is_first_comparison
from .plan import Evaluation, Plan
from .results import RESULT, TRANSLATIONS, Cell, Result, read_results
from .run import execute
from .settings import visible_gpus
from .shell import Shell
from .terms import Terms
from .words import flag_names, user_dir_flags

logger = logging.getLogger(__name__)

_OWN_FLAGS = ("--arch", "-a", "--seed", "--save-dir", "--encoder-layers", "--decoder-layers")


@dataclass(frozen=True)
class Comparison:
    """The runs of one folder."""

    folder: Path
    terms: Terms

    def run(self, cells: Sequence[Cell], jobs: int) -> None:
        """Finish every cell that has no result yet."""
        terms, data = self.terms, self.terms.data
        if (count := len(data.manifest.pairs)) != 1:
            raise DataError(f"{data.path} has {count} language pairs, and a comparison takes one")
        (pair,) = data.manifest.pairs
        if not (data.path / "raw" / f"{terms.split}.{pair}.src").is_file():
            raise DataError(f"{data.path} has no split {terms.split} to translate")
        require_literal(self.folder.resolve())
        options = {cell: self._vetted(cell) for cell in cells}
        for name, flags in terms.recipes.items():
            terms.require_shared_budget(name, flags)
        with locked(self.folder / "lock", f"another comparison still uses {self.folder}"):
            results = read_results(self.folder, [])
            finished = set(map(Cell.of, results))
            for cell in set(cells) - finished:
                if (copy := self.folder / cell.name / RESULT).exists():
                    raise DataError(f"{copy.parent} is a copy of another run; move it away")
            rules = terms.claim(self.folder, finished)
            finished -= self._reopen_stopped(results, options[cells[0]])
            waiting = [cell for cell in cells if cell not in finished]
            logger.info(f"{len(cells) - len(waiting)} of {len(cells)} runs are finished already")
            gpus = visible_gpus()
            plans = {cell: self._plan(cell, options[cell], rules, len(gpus)) for cell in waiting}
            _run_all(plans, jobs, gpus)

    def _vetted(self, cell: Cell) -> Namespace:
        """The run's options. Mistakes in its flags show now, not hours later."""
        given = self.terms.flags_of(cell.recipe)
        if taken := flag_names(given) & set(_OWN_FLAGS):
            raise ConfigError(f"{min(taken)} comes from --methods, --depths, --seeds and --out")
        args = training_flags.parse(self.terms.data.path, [*cell.flags, *given])
        if not args.max_update:
            raise ConfigError("the runs need one budget; give --max-update")
        return args

    def _reopen_stopped(self, results: list[Result], args: Namespace) -> set[Cell]:
        """Earlier releases scored a run that its time limit had stopped."""
        stopped, length = set(), (args.max_update, args.max_epoch)
        scored = [Cell.of(result) for result in results if result["state"] != "diverged"]
        for cell in scored if args.stop_time_hours > 0 else ():
            saves = self.folder / cell.name / "checkpoints"
            if saves.is_dir() and progress_of(saves).was_cut_short(*length):
                logger.warning(f"{cell.name} was stopped before its length, so it is not finished")
                keep_as_old(saves.with_name(RESULT))
                stopped.add(cell)
        return stopped

    def _plan(self, cell: Cell, args: Namespace, rules: dict[str, Any], gpus: int) -> Plan:
        terms, folder = self.terms, self.folder.resolve() / cell.name
        flags = [*cell.flags, *terms.flags_of(cell.recipe)]
        if not (is_first_comparison(rules) or "--distributed-world-size" in flag_names(flags)):
            # GPUs share out an update's batches, so that it is the same on any machine.
            passes, most = math.gcd(*args.update_freq), 1 if args.cpu else max(gpus, 1)
            workers = max(n for n in range(1, most + 1) if passes % n == 0)
            each = ",".join(str(count // workers) for count in args.update_freq)
            flags += ["--distributed-world-size", str(workers), "--update-freq", each]
        train = ["fairseq-train", str(terms.data.path), "--user-dir", "deepnet_fairseq"]
        train += ["--save-dir", str(folder / "checkpoints"), "--no-epoch-checkpoints"]
        train += ["--keep-interval-updates", "1", *flags]
        decoding = terms.decoding + shlex.split(rules["length cap"]) + user_dir_flags(flags)
        (pair,) = terms.data.manifest.pairs
        test = Evaluation(terms.split, pair, folder / TRANSLATIONS, decoding, pair)
        return Plan(folder, terms.data.path, folder, train, args.max_update, [test], args.max_epoch)


def _run_all(plans: dict[Cell, Plan], jobs: int, gpus: list[str]) -> None:
    shells = [
        Shell(is_quiet=True, variables=_share_of_machine(job, jobs, gpus)) for job in range(jobs)
    ]
    idle: SimpleQueue[Shell] = SimpleQueue()
    for shell in shells:
        idle.put(shell)

    stops: list[TimeLimitError] = []

    def finish(cell: Cell) -> str:
        shell = idle.get()
        try:
            result = vars(cell) | _outcome(plans[cell], shell)
        except TimeLimitError as error:
            stops.append(error)
            return f"{cell.name}: stopped by its time limit"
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
    if stops:
        raise stops[0]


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
