"""From a recipe's settings to the commands of a `Plan`."""

import glob
import logging
import re
import zlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from ..corpus.folder import DataFolder
from ..errors import ConfigError
from ..files import require_literal
from .plan import Derivation, Evaluation, Plan, data_checksum
from .settings import Settings
from .training_flags import BUDGET, batch_flags, launcher, length_flags, method_flags, reverse
from .words import Command, flag_names, last_flags, split_flags, user_dir_flags

logger = logging.getLogger(__name__)

_NAMED_SET = re.compile(r"([\w-]+)=(.*)", re.DOTALL)
_ARCHIVE = re.compile(r"(.*\.(zip|tar|tgz|tar\.gz))/")
_OF_ONE_FILE = """--input --columns --hyp-columns --num-shards --shard-id --score-reference
    --constraints"""
# Flags of fairseq-generate that GENERATE_FLAGS may hold, and `deepnet translate` doesn't need.
_WITHOUT_EFFECT = """--quiet --nbest --num-workers --log-format --log-interval --no-progress-bar
    --scoring --sacrebleu --print-alignment --remove-bpe --post-process --tokenizer
    --required-batch-size-multiple --skip-invalid-size-inputs-valid-test"""


def vet_flags(settings: Settings, extra: Command) -> None:
    """Refuse or point out the user's flags that work against the settings."""
    own = method_flags(replace(settings, model_flags=())) + batch_flags(settings, extra)
    later = {word for word in own[own.index("--criterion") :] if word.startswith("--")}
    for flag in sorted(later & flag_names(settings.model_flags)):
        logger.warning(f"{flag} in MODEL_FLAGS loses to the recipe's; put it in TRAIN_FLAGS")
    for flag in sorted(flag_names([*settings.train_flags, *extra])):
        if flag in ("--max-update", "--max-epoch", "--save-dir", "--update-freq"):
            raise ConfigError(
                f"{flag} comes from MAX_UPDATE, MAX_EPOCH, TOKENS_PER_UPDATE or --dir"
            )
        if flag == "--patience" and settings.patience:
            raise ConfigError("give PATIENCE or --patience, and not both")
        if flag in ("--max-tokens", "--batch-size", "--distributed-world-size"):
            logger.warning(f"with {flag}, an update may not have TOKENS_PER_UPDATE tokens")
    for flag in sorted(flag_names([*settings.generate_flags, *settings.score_flags])):
        if flag in _OF_ONE_FILE.split():
            raise ConfigError(
                f"a recipe translates and scores its whole sets, so it takes no {flag}"
            )
    for flag in split_flags(settings.generate_flags, _WITHOUT_EFFECT, "?")[0]:
        logger.warning(f"{flag} in GENERATE_FLAGS has no effect, as `deepnet translate` decodes")


def plan_recipe(settings: Settings, root: Path, extra: Command, restart: bool = False) -> Plan:
    """`extra` goes to fairseq-train."""
    folder, given = root / settings.model, settings.prepared_data
    data = Path(given).expanduser().resolve() if given else root / "data"
    require_literal(data, folder)
    start = None
    if settings.finetune_from:
        from .finetuning import starting_from  # It loads torch, which other plans don't need.

        start = Path(settings.finetune_from).expanduser().resolve()
        settings = starting_from(start, settings, data, tuple(extra))
    method, extra = method_flags(settings), [*settings.train_flags, *extra]
    own_code = user_dir_flags([*method, *extra])
    distill = _distill(settings, root, data, own_code) if settings.distill_from else None
    grow = _grow(settings, root, [*method, *extra], own_code) if settings.grow_from else None
    start = grow.output if grow else start
    extra += ["--finetune-from-model", str(start)] if start else []
    train = [*launcher(settings), "fairseq-train", str(distill.output if distill else data)]
    train += [*method, *batch_flags(settings, extra), *length_flags(settings, data)]
    train += ["--save-dir", str(folder / "checkpoints"), "--log-format", "simple"]
    train += ["--log-interval", "50"]
    train += [] if settings.monitor == "off" else ["--monitor-health", settings.monitor]
    budget = [BUDGET, str(settings.tokens_per_update)]
    names = (n.replace("{pair}", p) for n in settings.downloads for p in settings.pairs or [""])
    other_models = split_flags(settings.generate_flags, "--path", "?")[0].get("--path") or ""
    return Plan(
        root=root,
        data=data,
        folder=folder,
        train=train + extra,
        max_update=settings.max_update,
        evaluations=_evaluations(settings, folder, data, own_code),
        ensemble=[Path(path) for path in other_models.split(":") if path],
        max_epoch=settings.max_epoch,
        patience=settings.patience,
        identity=[*method, *extra, *budget, "data", data_checksum(data)],
        average=settings.average,
        monitor_may_stop=settings.monitor == "stop",
        is_first_node=settings.node_rank == 0,
        score_flags=list(settings.score_flags),
        make_corpus=list(settings.make_corpus),
        download_list=settings.download_list,
        downloads=list(dict.fromkeys(names)),
        prepare=_prepare(settings, data) if settings.train and not given else [],
        own_files=_own_files(settings, root / "downloads"),
        is_prepared=bool(given),
        distill=distill,
        grow=grow,
        start=start,
        restart=restart,
    )


def _trained_model(name: str, root: Path) -> Path:
    """`name` is another MODEL of this run, or the path of a checkpoint."""
    is_path = "/" in name or name.endswith(".pt")
    return Path(name).expanduser().resolve() if is_path else root / name / "average.pt"


def _distill(settings: Settings, root: Path, data: Path, own_code: Command) -> Derivation:
    teacher = _trained_model(settings.distill_from, root)
    name = teacher.parent.name if teacher.name == "average.pt" else teacher.stem
    # Students share a folder only if all this agrees. No MODEL has a + in its name.
    way = [str(teacher).removeprefix(f"{root}/"), settings.source, *settings.distill_flags]
    out = root / f"data+{name}-{zlib.crc32(repr(way).encode()):08x}"
    command = ["deepnet", "distill", str(teacher), "--data", str(data), "--out", str(out)]
    command += ["--source-lang", settings.source, "--target-lang", settings.target]
    command += [] if settings.gpus else ["--cpu"]
    # Not the recipe's BEAM and LENPEN, which may change without making this data stale.
    return Derivation(teacher, out, [*command, *own_code, *settings.distill_flags])


def _grow(settings: Settings, root: Path, training: Command, own_code: Command) -> Derivation:
    model, out = _trained_model(settings.grow_from, root), root / settings.model / "start.pt"
    if not (depths := last_flags(training, "--encoder-layers --decoder-layers")):
        raise ConfigError("GROW_FROM needs --encoder-layers or --decoder-layers in MODEL_FLAGS")
    if "--finetune-from-model" in flag_names(training):
        raise ConfigError("GROW_FROM and --finetune-from-model both say where training starts")
    command = ["deepnet", "grow", str(model), *depths, *own_code, "--out", str(out)]
    return Derivation(model, out, command)


def _prepare(settings: Settings, data: Path) -> Command:
    flags: dict[str, Sequence[str]] = {
        "--lang-pairs": settings.pairs,
        "--train-only": [pair for pair in settings.train_only if pair in settings.pairs],
    }
    if not settings.pairs:
        flags = {"--source-lang": [settings.source], "--target-lang": [settings.target]}
    flags |= {"--train": settings.train, "--valid": settings.valid, "--test": settings.test}
    flags["--already-tokenized"] = settings.tokenized
    if not flag_names(settings.prepare_flags) & {"--reuse", "--subword-model"}:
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


def decoding_flags(settings: Settings) -> Command:
    """For `deepnet translate`."""
    flags = ["--beam", str(settings.beam), "--lenpen", settings.lenpen]
    flags += [] if settings.gpus else ["--cpu"]
    if given := split_flags(settings.generate_flags, "--max-len-a --max-len-b", "?")[0]:
        # A recipe that gives only one of the two gets this value for the other, not translate's.
        for flag, value in (("--max-len-a", "1.5"), ("--max-len-b", "10")):
            flags += [] if flag in given else [flag, value]
    return flags + split_flags(settings.generate_flags, f"--path {_WITHOUT_EFFECT}", "?")[1]


def _evaluations(
    settings: Settings, folder: Path, data: Path, own_code: Command
) -> list[Evaluation]:
    watched = "--hold-out-valid --hold-out-test --already-tokenized"
    prepare_flags = split_flags(settings.prepare_flags, watched, "*")[0]
    # In TEST, NAME=CORPUS starts a set, and the corpora before the first name are the set "test".
    names = [named[1] for spec in settings.test if (named := _NAMED_SET.fullmatch(spec))]
    if settings.test and not _NAMED_SET.fullmatch(settings.test[0]):
        names.insert(0, "test")
    names += ["test"] if "--hold-out-test" in prepare_flags else []
    pairs = [pair for pair in settings.pairs if pair not in settings.train_only]
    own = f"{settings.source}-{settings.target}"
    directions = {way: pair for pair in pairs for way in (pair, reverse(pair))} or {own: own}
    if settings.prepared_data:
        (prepared := DataFolder.open(data)).require_sets()
        held = prepared.manifest.pairs
        directions = {way: _held_pair(pair, held, data) for way, pair in directions.items()}
        sets = (name for pair in directions.values() for name in held[pair]["splits"])
        names = [name for name in sets if not name.startswith(("train", "valid"))]
    tokenized = prepare_flags.get("--already-tokenized", settings.tokenized)
    evaluations = []
    # Without a test set, the validation set is all there is to score.
    for name in dict.fromkeys(names or ["valid"]):
        flags = decoding_flags(settings)
        flags += [] if "--user-dir" in flag_names(flags) else own_code
        origin = "train" if f"--hold-out-{name}" in prepare_flags else name
        # The flag alone stands for every set.
        flags += ["--already-tokenized"] if origin in tokenized or tokenized == [] else []
        for way, pair in directions.items():
            evaluations.append(Evaluation(name, way, folder / f"{name}.{way}.hyp", flags, pair))
    return evaluations


def _held_pair(pair: str, held: Collection[str], data: Path) -> str:
    for each in (pair, reverse(pair)):
        if each in held:
            return each
    raise ConfigError(f"{data} holds {', '.join(held)}, and not {pair}; set SOURCE and TARGET")
