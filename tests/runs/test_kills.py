"""A whole recipe, killed at random moments in every stage, ends as an undisturbed run does.

The draws are seeded, but the moments also depend on the machine's timing. So a failing run's
folder is kept, and its kills are printed.
"""

import hashlib
import io
import itertools
import random
import re
import shutil
import signal
import tarfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.commands import load, run
from support.jobs import Job
from support.server import serving

# The file that each stage leaves last.
ENDS = {
    "download": "download.done",
    "prepare": "data/deepnet.json",
    "train": "default/train.done",
    "average": "default/average.done",
    "translate": "default/test.en-de.done",
    "score": "default/test.en-de.score",
}
# One run's kills. Training takes two, so that a resumed training is resumed.
ROUND = ("download", "prepare", "train", "train", "average", "translate", "score")
# The first saves by updates and ends within an epoch. The second saves only after epochs.
LENGTHS = ("MAX_UPDATE=60", "MAX_EPOCH=7")
BETWEEN = "between stages"
# The killed runs work here, as fairseq would take a colon for the end of a path.
DIR = "12:30"


@pytest.fixture(scope="module")
def recipe(text, tmp_path_factory):
    folder, archive = tmp_path_factory.mktemp("recipe"), io.BytesIO()
    # So that the download takes many writes.
    (folder / "filler").write_bytes(random.Random(0).randbytes(4 << 20))
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for file in (folder / "filler", *sorted(text.iterdir())):
            tar.add(file, file.name)
    with serving(archive.getvalue()) as server:
        url = f"http://127.0.0.1:{server.server_port}/whole"
        digest = hashlib.sha256(server.content).hexdigest()
        (folder / "list").write_text(f"corpus.tar {url} sha256:{digest}\n")
        (folder / "whole.yaml").write_text("""
            DOWNLOAD_LIST: $HERE/list
            DOWNLOADS: [corpus.tar]
            SOURCE: en
            TARGET: de
            TRAIN: $DOWNLOADED/corpus.tar/train
            VALID: $DOWNLOADED/corpus.tar/valid
            TEST: $DOWNLOADED/corpus.tar/test
            VOCAB_SIZE: 200
            ARCH: transformer_deepnorm_tiny
            MODEL_FLAGS: --encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32
              --encoder-ffn-embed-dim 64 --dropout 0.1
            LR: 2e-2
            WARMUP: 10
            TOKENS_PER_UPDATE: 400
            AVERAGE: 3
            GPUS: 0
        """)
        yield folder / "whole.yaml"


def stage_of(job):
    """The stage whose command was started last."""
    return [None, *re.findall(r"^\+ (?:deepnet |fairseq-)(\w+)", job.stderr, re.MULTILINE)][-1]


def steps(job):
    """The stage, each time that one starts or turns to another file. Imports and logs don't count.

    Nor do further writes to one file, as the kernel merges more of those on a busy machine.
    """
    stage = last = None
    for path in job.changes():
        if path.name == "stderr":
            if stage != (stage := stage_of(job)):
                yield stage
        elif path != last and path.name != "stdout" and path.suffix not in (".log", ".lock"):
            last = path
            if stage:
                yield stage


def outcome(folder, stdout):
    """Everything that a user takes from a run."""
    model = folder / "default"
    found = {
        "printed score": stdout.replace(str(folder), ""),
        "saved score": (model / "test.en-de.score").read_text().replace(str(folder), ""),
        "translations": (model / "test.en-de.hyp").read_text(),
    }
    for name in ("checkpoints/checkpoint_last.pt", "checkpoints/checkpoint_best.pt", "average.pt"):
        weights = load(model / name)["model"]
        found[name] = {key: tensor.numpy().tobytes() for key, tensor in weights.items()}
    return found


def differences(one, other):
    return [name for name in one if one[name] != other[name]]


@dataclass
class Undisturbed:
    command: tuple[str | Path, ...]
    outcome: dict
    # The seconds from each of a stage's steps to the next.
    gaps: dict[str, list[float]]


@pytest.fixture(scope="module")
def undisturbed(recipe, tmp_path_factory):
    runs = []
    for length in LENGTHS:
        command, folder = ("deepnet run", recipe, length), tmp_path_factory.mktemp("undisturbed")
        with Job(*command, "--dir run", folder=folder) as job:
            times = [(stage, time.monotonic()) for stage in steps(job)]
            assert job.wait() == 0, job.stderr
        gaps = defaultdict(list)
        for (stage, start), (_, end) in itertools.pairwise(times):
            gaps[stage].append(end - start)
        # A score of 0 or 100 would be the same for many models.
        assert 1 < float(re.search(r"BLEU = ([\d.]+)", job.stdout)[1]) < 99
        runs.append(Undisturbed(command, outcome(folder / "run", job.stdout), gaps))
    return runs


@dataclass
class Aim:
    """A kill comes `delay` seconds after this many further `steps` of the `stage`."""

    stage: str
    steps: int
    delay: float
    is_whole: bool


def draw_aims(rng, stages, gaps):
    """Half come at once, to catch a write. The others fall anywhere before the next step."""
    for stage, repeats in Counter(stages).items():
        done = 0
        for share in sorted(rng.random() for _ in range(repeats)):
            step = int(share * len(gaps[stage]))
            delay = rng.choice([0, 1]) * rng.random() * gaps[stage][step]
            yield Aim(stage, step - done, delay, is_whole=rng.random() < 0.75)
            done = step


def kill_once(command, folder, aim):
    """The stage in which the kill landed, or None if the run was over by then."""
    with Job(*command, "--dir", DIR, folder=folder) as job:
        # A kill that misses its stage falls on the next, so that the run isn't over for the others.
        begun = itertools.dropwhile(lambda stage: stage != aim.stage, steps(job))
        due = (stage for n, stage in enumerate(begun) if n == aim.steps or stage != aim.stage)
        if next(due, None):
            if aim.delay:
                time.sleep(aim.delay)
            job.kill(aim.is_whole)
        assert (status := job.wait()) in (0, -signal.SIGKILL), job.stderr
    if status == 0 or (folder / DIR / ENDS["score"]).exists():
        return None
    return BETWEEN if (folder / DIR / ENDS[stage_of(job)]).exists() else stage_of(job)


def test_a_recipe_killed_in_every_stage_ends_as_if_undisturbed(undisturbed, tmp_path, request):
    # The lengths differ only in training, so by default the second is killed only there.
    wanted = Counter([*ROUND, "train", "train"])
    if count := request.config.getoption("kills"):
        wanted = Counter(itertools.islice(itertools.cycle(ROUND), count))
    landed, alone, unequal = Counter(), 0, {}
    # A kill that misses its stage is made up for in a later run.
    for seed, whole in zip(range(wanted.total() + 30), itertools.cycle(undisturbed)):
        (folder := tmp_path / str(seed)).mkdir()
        stages = (Counter(ROUND) & (wanted - landed)).elements()
        for aim in draw_aims(random.Random(seed), stages, whole.gaps):
            if not (folder / DIR / ENDS[aim.stage]).exists():
                stage = kill_once(whole.command, folder, aim)
                print(f"run {seed}: {aim} landed in {stage}")
                landed[stage] += 1
                alone += stage in ENDS and not aim.is_whole
        result = run(*whole.command, "--dir", DIR, cwd=folder, env={"no_proxy": "127.0.0.1"})
        if different := differences(outcome(folder / DIR, result.stdout), whole.outcome):
            unequal[seed] = different
        else:
            shutil.rmtree(folder)
        if not wanted - landed:
            break
    by_stage = ", ".join(f"{stage} {landed[stage]}" for stage in ENDS)
    counts = (
        f"{sum(landed[stage] for stage in ENDS)} kills, {alone} of the driver alone: {by_stage}. "
        f"Not counted: {landed[BETWEEN]} {BETWEEN}, {landed[None]} after the end. "
        f"{seed + 1 - len(unequal)} of {seed + 1} runs ended equal to the undisturbed one."
    )
    request.node.user_properties.append(("kills", counts))
    assert not unequal
    assert not wanted - landed, counts
