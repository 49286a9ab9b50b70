"""What a run will do: the commands that a recipe's settings come to."""

import argparse
import glob
import logging
import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..corpus.folder import MANIFEST, DataFolder
from ..errors import ConfigError
from ..files import crc32
from .settings import Settings, gpus_have_bfloat16

logger = logging.getLogger(__name__)

Command = list[str]

_NAMED_SET = re.compile(r"([\w-]+)=(.*)", re.DOTALL)
_ARCHIVE = re.compile(r"(.*\.(zip|tar|tgz|tar\.gz))/")
_PRECISIONS = "--packed --bf16-autocast --amp --fp16 --memory-efficient-fp16"
# The parts of a plan's identity, a word to a line, that change only speed, memory or rounding.
SPEED_OPTIONS = (
    f"^({'|'.join(_PRECISIONS.split())}|--checkpoint-activations"
    r"|--fp16-no-flatten-grads|--(fp16-init-scale|compile-layers)(=.*|\n[\w.]+)?)\n"
    r"|^deepnet_(?=adam$)"
)
_NEED_FP16 = "--cpu-offload --fp32-reduce-scatter"
# How an --arch of ours for translation starts. The table of them would load torch.
_OUR_METHODS = (
    "transformer_(deepnorm|prenorm|postnorm|dlcl|dsinit|admin|b2t|subln|normformer|branchnorm"
    "|rezero|[rt]fixup|average|dense|fusion|transparent)"
)
# GENERATE_FLAGS may hold these, which shaped only fairseq-generate's loading and printing.
_WITHOUT_EFFECT = """--quiet --nbest --num-workers --log-format --log-interval --no-progress-bar
    --scoring --sacrebleu --print-alignment --remove-bpe --post-process --tokenizer
    --required-batch-size-multiple --skip-invalid-size-inputs-valid-test"""


@dataclass(frozen=True)
class Evaluation:
    """One set of the data folder, translated in one direction."""

    name: str
    direction: str
    output: Path
    flags: Command
    # The direction in which the folder holds the set. The other one swaps its files.
    pair: str

    @property
    def is_reversed(self) -> bool:
        return self.direction != self.pair


@dataclass(frozen=True)
class Plan:
    """Everything that a `Run` needs. Records of its stages name paths relative to `root`."""

    root: Path
    data: Path
    folder: Path
    train: Command
    max_update: int
    evaluations: list[Evaluation]
    max_epoch: int = 0
    # What makes this another run if it changes. Without any, the caller guards the folder.
    identity: list[str] = field(default_factory=list)
    # How many checkpoints are kept and averaged. With 0 all stay, and the last one translates.
    average: int = 0
    # Checkpoints that translate in place of the run's own.
    ensemble: list[Path] = field(default_factory=list)
    monitor_may_stop: bool = False
    is_first_node: bool = True
    score_flags: Command = field(default_factory=list)
    make_corpus: Command = field(default_factory=list)
    download_list: str = ""
    downloads: list[str] = field(default_factory=list)
    prepare: Command = field(default_factory=list)
    # The sizes and dates of the user's corpus, so that an edit counts as a change.
    own_files: list[str] = field(default_factory=list)


def checksum(*files: Path) -> str:
    """Of the files joined. It is POSIX's, because run folders hold such sums."""
    content = b"".join(file.read_bytes() for file in files)
    return subprocess.check_output(["cksum"], input=content).decode().strip()


def data_checksum(data: Path) -> str:
    """Tells one data folder's sizes and dictionaries from another's. Empty before it is made."""
    manifest = data / MANIFEST
    return checksum(manifest, *sorted(data.glob("dict.*"))) if manifest.is_file() else ""


def content_checksums(data: Path) -> list[str]:
    """Of the sentences that training reads, which can change while all their counts stay."""
    paths = sorted([*data.glob("train.*.bin"), *data.glob("valid.*.bin")])
    return [f"{path.name} {crc32(path)}" for path in paths]


def flag_names(words: Iterable[str]) -> set[str]:
    """The words, each without the value that follows an equals sign."""
    return {word.partition("=")[0] for word in words}


def vet_flags(settings: Settings, extra: Command) -> None:
    """Refuse or point out the user's flags that work against the settings."""
    own = _method_flags(replace(settings, model_flags=())) + _batch_flags(settings, extra)
    later = {word for word in own[own.index("--criterion") :] if word.startswith("--")}
    for flag in sorted(later & flag_names(settings.model_flags)):
        logger.warning(f"{flag} in MODEL_FLAGS loses to the recipe's; put it in TRAIN_FLAGS")
    for flag in sorted(flag_names([*settings.train_flags, *extra])):
        if flag in ("--max-update", "--max-epoch", "--save-dir", "--update-freq"):
            raise ConfigError(
                f"{flag} comes from MAX_UPDATE, MAX_EPOCH, TOKENS_PER_UPDATE or --dir"
            )
        if flag in ("--max-tokens", "--batch-size", "--distributed-world-size"):
            logger.warning(f"with {flag}, an update may not have TOKENS_PER_UPDATE tokens")
    for flag in sorted(flag_names([*settings.generate_flags, *settings.score_flags])):
        if flag in ("--input", "--columns", "--hyp-columns", "--num-shards", "--shard-id"):
            raise ConfigError(
                f"a recipe translates and scores its whole sets, so it takes no {flag}"
            )
    for flag in split_flags(settings.generate_flags, _WITHOUT_EFFECT, "?")[0]:
        logger.warning(f"{flag} in GENERATE_FLAGS has no effect, as `deepnet translate` decodes")


def plan_recipe(settings: Settings, root: Path, extra: Command) -> Plan:
    """`extra` goes to fairseq-train. The training depends on the data, so plan again after that."""
    data, folder = root / "data", root / settings.model
    method, extra = _method_flags(settings), [*settings.train_flags, *extra]
    train = [*_launcher(settings), "fairseq-train", str(data), *method]
    train += [*_batch_flags(settings, extra), *_length_flags(settings, data)]
    train += ["--save-dir", str(folder / "checkpoints"), "--log-format", "simple"]
    train += ["--log-interval", "50"]
    train += [] if settings.monitor == "off" else ["--monitor-health", settings.monitor]
    budget = ["tokens-per-update", str(settings.tokens_per_update)]
    names = (n.replace("{pair}", p) for n in settings.downloads for p in settings.pairs or [""])
    other_models = split_flags(settings.generate_flags, "--path", "?")[0].get("--path") or ""
    return Plan(
        root=root,
        data=data,
        folder=folder,
        train=train + extra,
        max_update=settings.max_update,
        evaluations=_evaluations(settings, folder),
        ensemble=[Path(path) for path in other_models.split(":") if path],
        max_epoch=settings.max_epoch,
        identity=[*method, *extra, *budget, "data", data_checksum(data)],
        average=settings.average,
        monitor_may_stop=settings.monitor == "stop",
        is_first_node=settings.node_rank == 0,
        score_flags=list(settings.score_flags),
        make_corpus=list(settings.make_corpus),
        download_list=settings.download_list,
        downloads=list(dict.fromkeys(names)),
        prepare=_prepare(settings, data) if settings.train else [],
        own_files=_own_files(settings, root / "downloads"),
    )


def split_flags(words: tuple[str, ...], flags: str, nargs: str) -> tuple[dict, Command]:
    """The values of those of `flags` that are among `words`, and the other words."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in flags.split():
        parser.add_argument(flag, dest=flag, nargs=nargs, default=argparse.SUPPRESS)
    found, others = parser.parse_known_args(words)
    return vars(found), others


def _prepare(settings: Settings, data: Path) -> Command:
    flags: dict[str, Sequence[str]] = {
        "--lang-pairs": settings.pairs,
        "--train-only": [pair for pair in settings.train_only if pair in settings.pairs],
    }
    if not settings.pairs:
        flags = {"--source-lang": [settings.source], "--target-lang": [settings.target]}
    flags |= {"--train": settings.train, "--valid": settings.valid, "--test": settings.test}
    flags["--already-tokenized"] = settings.tokenized
    if not split_flags(settings.prepare_flags, "--reuse", "?")[0]:
        flags |= {"--subword": [settings.subword], "--vocab-size": [str(settings.vocab_size)]}
    words = [word for flag, values in flags.items() if values for word in (flag, *values)]
    return ["deepnet", "prepare", "--out", str(data), *words, *settings.prepare_flags]


def _own_files(settings: Settings, downloads: Path) -> list[str]:
    names = []
    for spec in (*settings.train, *settings.valid, *settings.test):
        for part in (named[2] if (named := _NAMED_SET.fullmatch(spec)) else spec).split(","):
            if not part.startswith(f"{downloads}/"):
                path = archive[1] if (archive := _ARCHIVE.match(part)) else part
                for end in ("", f".{settings.source}*", f".{settings.target}*"):
                    # pathlib would tidy the names, which are compared as text.
                    names += sorted(glob.glob(glob.escape(path) + end))  # noqa: PTH207
    facts = ((name, Path(name).stat()) for name in names if Path(name).exists())
    return [f"{name} {stat.st_size} {int(stat.st_mtime)}" for name, stat in facts]


def _reverse(pair: str) -> str:
    return "-".join(pair.split("-")[::-1])


def _method_flags(settings: Settings) -> Command:
    flags = ["--user-dir", "deepnet_fairseq"]
    if settings.pairs:
        directions = ",".join(f"{pair},{_reverse(pair)}" for pair in settings.pairs)
        flags += ["--task", "translation_multi_simple_epoch", "--lang-pairs", directions]
        flags += ["--encoder-langtok", "tgt", "--decoder-langtok"]
    flags += ["--arch", settings.arch, *settings.model_flags, "--criterion", settings.criterion]
    flags += ["--label-smoothing", "0.1", "--optimizer", settings.optimizer]
    schedule = f"""--adam-betas (0.9,{settings.beta2}) --weight-decay {settings.weight_decay}
        --lr {settings.lr} --lr-scheduler inverse_sqrt --warmup-updates {settings.warmup}
        --warmup-init-lr 1e-7 --clip-norm {settings.clip_norm} --seed {settings.seed}"""
    return flags + schedule.split()


def _launcher(settings: Settings) -> Command:
    processes = settings.processes_per_node
    if settings.nodes * processes == 1:
        return []
    meeting = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    if settings.nodes > 1:
        host, _, port = settings.master.rpartition(":")
        meeting = f"--node-rank {settings.node_rank} --master-addr {host} --master-port {port}"
    # torchrun detaches its workers, and without setpriv they would train on after it was killed.
    launcher = f"torchrun --nnodes {settings.nodes} --nproc-per-node {processes} {meeting}"
    return f"{launcher} --no-python setpriv --pdeathsig KILL".split()


def _batch_flags(settings: Settings, extra: Command) -> Command:
    """An update has TOKENS_PER_UPDATE on any hardware."""
    workers = settings.nodes * settings.processes_per_node
    passes = -(-settings.tokens_per_update // (workers * settings.max_tokens))
    flags = f"""--max-tokens {settings.tokens_per_update // (workers * passes)}
        --update-freq {passes} --distributed-world-size {workers}"""
    if not settings.gpus:
        flags += " --cpu --distributed-backend gloo --ddp-backend legacy_ddp --num-workers 0"
    else:
        flags += _precision(settings, ["--arch", settings.arch, *settings.model_flags, *extra])
    return flags.split()


def _precision(settings: Settings, given: Command) -> str:
    """On GPUs, a mixed precision with a float32 stream, as --fp16 rounds small branches away."""
    names = flag_names(given)
    if names & set(_PRECISIONS.split()):
        return ""
    if names & set(_NEED_FP16.split()):
        return " --fp16"
    # Only our models take --monitor-health. Without it, this may be one of fairseq's.
    arch = split_flags(tuple(given), "--arch", "?")[0]["--arch"]
    if settings.monitor == "off" and not re.match(_OUR_METHODS, arch):
        return " --fp16"
    return " --bf16-autocast" if gpus_have_bfloat16() else " --amp"


def _length_flags(settings: Settings, data: Path) -> Command:
    """When to stop, and how often to save so that there are enough checkpoints to average."""
    updates, epochs, kept = settings.max_update, settings.max_epoch, settings.average
    flags = f"--max-update {updates} --max-epoch {epochs} --keep-last-epochs {kept}"
    if updates or epochs < kept:
        lengths = [updates] if updates else []
        if epochs and (data / MANIFEST).is_file():
            tokens = epochs * DataFolder.open(data).manifest.train_tokens
            lengths.append(tokens // settings.tokens_per_update + 1)
        interval = max(1, min([settings.save_every, *(n // (4 * kept) for n in lengths)]))
        flags += f" --save-interval-updates {interval} --keep-interval-updates {kept}"
    return flags.split()


def decoding_flags(settings: Settings) -> Command:
    """For `deepnet translate`."""
    flags = ["--beam", str(settings.beam), "--lenpen", settings.lenpen]
    flags += [] if settings.gpus else ["--cpu"]
    if given := split_flags(settings.generate_flags, "--max-len-a --max-len-b", "?")[0]:
        # Users' recipes that give only one of the two count on this value for the other.
        for flag, value in (("--max-len-a", "1.5"), ("--max-len-b", "10")):
            flags += [] if flag in given else [flag, value]
    return flags + split_flags(settings.generate_flags, f"--path {_WITHOUT_EFFECT}", "?")[1]


def _evaluations(settings: Settings, folder: Path) -> list[Evaluation]:
    watched = "--hold-out-valid --hold-out-test --already-tokenized"
    prepare_flags = split_flags(settings.prepare_flags, watched, "*")[0]
    # As for `deepnet prepare`, a set's name holds until the next one.
    names = [named[1] for spec in settings.test if (named := _NAMED_SET.fullmatch(spec))]
    if settings.test and not _NAMED_SET.fullmatch(settings.test[0]):
        names.insert(0, "test")
    names += ["test"] if "--hold-out-test" in prepare_flags else []
    pairs = [pair for pair in settings.pairs if pair not in settings.train_only]
    own = f"{settings.source}-{settings.target}"
    directions = {way: pair for pair in pairs for way in (pair, _reverse(pair))} or {own: own}
    tokenized = prepare_flags.get("--already-tokenized", settings.tokenized)
    evaluations = []
    # Without a test set, the validation set is all there is to score.
    for name in dict.fromkeys(names or ["valid"]):
        flags = decoding_flags(settings)
        origin = "train" if f"--hold-out-{name}" in prepare_flags else name
        # The flag alone stands for every set.
        flags += ["--already-tokenized"] if origin in tokenized or tokenized == [] else []
        for way, pair in directions.items():
            evaluations.append(Evaluation(name, way, folder / f"{name}.{way}.hyp", flags, pair))
    return evaluations
