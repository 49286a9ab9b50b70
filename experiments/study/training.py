"""Training the study's runs through `deepnet compare`, several at a time."""

import json
import os
import subprocess
import sys
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from deepnet_fairseq.diagnostics import journal
from deepnet_fairseq.runs.results import RESULT

from . import record
from .design import Run, known_runs

# Both have the same batches and first weights. A GPU's matrices are bfloat16.
DEVICES = {"cpu": "--cpu", "cuda": "--count-padding"}


def train_all(out: Path, path: Path, jobs: int, device: str) -> None:
    """Until the record at `path` has all runs that it decides. A broken run stops no other."""
    running: dict[Future[dict[str, Any]], Run] = {}
    broken: list[Run] = []
    with ThreadPoolExecutor(jobs) as pool:
        while True:
            done = record.read(path)
            begun = {*done, *running.values(), *broken}
            waiting = [run for run in known_runs(done) if run not in begun]
            for run in waiting[: jobs - len(running)]:
                print(f"starting {run.name}; runs finished so far: {len(done)}", file=sys.stderr)
                running[pool.submit(_train, out, run, device)] = run
            if not running:
                break
            for finished in wait(running, return_when=FIRST_COMPLETED).done:
                run = running.pop(finished)
                try:
                    record.add(path, run, finished.result())
                    print(f"run {len(record.read(path))} is done: {run.name}", file=sys.stderr)
                except subprocess.CalledProcessError:
                    broken.append(run)
    if broken:
        sys.exit(f"error: these runs broke off: {', '.join(run.name for run in broken)}")


def _train(out: Path, run: Run, device: str) -> dict[str, Any]:
    # A comparison has one set of flags and one process at a time, so each run is one of its own.
    folder, budget = out / "study" / run.name, run.budget
    flags = f"""--methods {run.method} --depths {run.depth} --seeds {run.seed} {run.flags}
        --lr {run.rate} --warmup-updates 200 --max-update {budget.updates} {budget.flags}
        --max-tokens {budget.tokens} {DEVICES[device]} --num-workers 0 --log-format simple"""
    command = ["deepnet", "compare", str(out / budget.data), "--out", str(folder), *flags.split()]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=one_thread)
    (result,) = folder.glob(f"*/{RESULT}")
    return _measured(result.parent) | {"device": device}


def _measured(folder: Path) -> dict[str, Any]:
    """A row of the record, from the folder of one finished run."""
    result = json.loads((folder / RESULT).read_bytes())
    entries = journal.read(folder / "checkpoints" / journal.JOURNAL)
    names = {"nll": "nll_loss", "distinct": "distinct_translations"}
    row = {name: result.get(names.get(name, name)) for name in record.COLUMNS[len(Run._fields) :]}
    return row | {"first_warning": next((e["update"] for e in entries if e.get("faults")), None)}
