"""The parts of a recipe's `fairseq-train` command."""

import re
from itertools import pairwise
from pathlib import Path

from ..corpus.folder import MANIFEST, DataFolder
from .settings import Settings, gpus_have_bfloat16
from .words import Command, flag_names, split_flags

_FASTEST = "--fastest-cpu-path"
_PRECISIONS = f"{_FASTEST} --packed --bf16-autocast --amp --fp16 --memory-efficient-fp16"
TIME_LIMIT = "--stop-time-hours"
# These change only speed, memory, rounding or when a call ends. The second kind may take a value.
_SPEED_SWITCHES = {*_PRECISIONS.split(), "--checkpoint-activations", "--fp16-no-flatten-grads"}
_SPEED_OPTIONS = ("--fp16-init-scale", "--compile-layers", TIME_LIMIT)
# In a training's record, this word follows the last flag.
BUDGET = "tokens-per-update"
_NEED_FP16 = "--cpu-offload --fp32-reduce-scatter"
# How an --arch of ours for translation starts. The table of them would load torch.
_OUR_METHODS = (
    "transformer_(deepnorm|prenorm|postnorm|dlcl|dsinit|admin|b2t|subln|normformer|branchnorm"
    "|rezero|[rt]fixup|average|dense|fusion|transparent|keel|lns|periln|hyper|mhc"
    "|gated_residual|attnres|ode)"
)


def reverse(pair: str) -> str:
    """The other direction."""
    return "-".join(pair.split("-")[::-1])


def without_speed_options(words: list[str]) -> list[str]:
    """Those words of a training's record that can't change when it resumes."""
    kept = []
    for before, word in pairwise(["", *words]):
        is_value = before in _SPEED_OPTIONS and not word.startswith("-") and word != BUDGET
        if not (is_value or word in _SPEED_SWITCHES or word.partition("=")[0] in _SPEED_OPTIONS):
            # Either Adam resumes from the other's state.
            kept.append("adam" if word == "deepnet_adam" else word)
    return kept


def trained_directions(settings: Settings) -> list[str]:
    both = [way for pair in settings.pairs for way in (pair, reverse(pair))]
    return both or [f"{settings.source}-{settings.target}"]


def _task_flags(settings: Settings) -> Command:
    if settings.pairs:
        directions = ",".join(trained_directions(settings))
        flags = ["--task", "translation_multi_simple_epoch", "--lang-pairs", directions]
        return [*flags, "--encoder-langtok", "tgt", "--decoder-langtok"]
    # fairseq would take the direction of a given folder's first file.
    direction = ["--source-lang", settings.source, "--target-lang", settings.target]
    return direction if settings.prepared_data else []


def method_flags(settings: Settings) -> Command:
    """What is trained, and how, whatever the hardware and the length."""
    flags = ["--user-dir", "deepnet_fairseq"]
    # A trained model brings its task, among its `model_flags`.
    flags += [] if settings.finetune_from else _task_flags(settings)
    flags += ["--arch", settings.arch, *settings.model_flags, "--criterion", settings.criterion]
    flags += ["--label-smoothing", "0.1", "--optimizer", settings.optimizer]
    scheduler, course = "inverse_sqrt", "--warmup-init-lr 1e-7"
    if settings.schedule == "linear":
        scheduler, course = "polynomial_decay", f"--total-num-update {settings.max_update}"
    schedule = f"""--adam-betas (0.9,{settings.beta2}) --weight-decay {settings.weight_decay}
        --lr {settings.lr} --lr-scheduler {scheduler} --warmup-updates {settings.warmup}
        {course} --clip-norm {settings.clip_norm} --seed {settings.seed}"""
    return flags + schedule.split()


def launcher(settings: Settings) -> Command:
    """What goes before `fairseq-train` to start several processes."""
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


def batch_flags(settings: Settings, extra: Command) -> Command:
    """An update has TOKENS_PER_UPDATE on any hardware."""
    workers = settings.nodes * settings.processes_per_node
    passes = -(-settings.tokens_per_update // (workers * settings.max_tokens))
    flags = f"""--max-tokens {settings.tokens_per_update // (workers * passes)}
        --update-freq {passes} --distributed-world-size {workers}"""
    given = ["--arch", settings.arch, *settings.model_flags, *extra]
    if settings.gpus:
        return (flags + _precision(settings, given)).split()
    flags += " --cpu --distributed-backend gloo --ddp-backend legacy_ddp --num-workers 0"
    is_open = settings.cpu_path == "fastest" and not flag_names(given) & set(_PRECISIONS.split())
    return flags.split() + [_FASTEST] * (is_open and _is_ours(settings, given))


def _precision(settings: Settings, given: Command) -> str:
    """On GPUs, a mixed precision with a float32 stream, as --fp16 rounds small branches away."""
    names = flag_names(given)
    if names & set(_PRECISIONS.split()):
        return ""
    if names & set(_NEED_FP16.split()) or not _is_ours(settings, given):
        return " --fp16"
    return " --bf16-autocast" if gpus_have_bfloat16() else " --amp"


def _is_ours(settings: Settings, given: Command) -> bool:
    """Only our models take --monitor-health. Without it, this may be one of fairseq's."""
    arch = split_flags(given, "--arch", "?")[0]["--arch"]
    return settings.monitor != "off" or bool(re.match(_OUR_METHODS, arch))


def length_flags(settings: Settings, data: Path) -> Command:
    """When to stop, and how often to save so that there are enough checkpoints to average."""
    updates, epochs, kept = settings.max_update, settings.max_epoch, settings.average
    flags = f"--max-update {updates} --max-epoch {epochs} --keep-last-epochs {kept}"
    flags += f" --patience {settings.patience}" if settings.patience else ""
    if updates or epochs < kept:
        lengths = [updates] if updates else []
        if epochs and (data / MANIFEST).is_file():
            tokens = epochs * DataFolder.open(data).manifest.train_tokens
            lengths.append(tokens // settings.tokens_per_update + 1)
        interval = max(1, min([settings.save_every, *(n // (4 * kept) for n in lengths)]))
        flags += f" --save-interval-updates {interval} --keep-interval-updates {kept}"
    return flags.split()
