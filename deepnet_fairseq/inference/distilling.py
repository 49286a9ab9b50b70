"""Sequence-level distillation (Kim and Rush 2016): training targets that a teacher has written."""

import hashlib
import logging
import re
import shutil
from copy import deepcopy
from pathlib import Path
from typing import Any

from fairseq.data import Dictionary, data_utils

from ..corpus.binarize import binarize
from ..corpus.folder import DataFolder, Manifest
from ..corpus.workers import progress
from ..errors import DataError
from ..files import crc32, staged, write_text
from .feeding import WINDOW_LINES
from .pipeline import Pipeline

logger = logging.getLogger(__name__)

# fairseq trains on train1, train2 and so on together with train.
_TRAINING = re.compile(r"train\d*")


def distill(teacher: Pipeline, data: DataFolder, out: Path) -> None:
    """Write `data` again as `out`, with the teacher's translations as the training targets."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise DataError(f"{out} already exists; remove it or choose another --out")
    pair, (source, target) = _fitting_pair(teacher, data), teacher.engine.languages
    names = [name for name in data.manifest.pairs[pair]["splits"] if _TRAINING.fullmatch(name)]
    if not names:
        raise DataError(f"{data.path} has no training set")
    dictionaries = {
        code: Dictionary.load(str(data.dictionary_path(code))) for code in (source, target)
    }
    work = out.resolve().with_name(f".{out.resolve().name}.translations")
    windows = work / _digest(teacher, data)
    with staged(out) as partial:
        student = _copy_all_but_targets(data, partial, target)
        for name in names:
            sources, references = (
                data_utils.load_indexed_dataset(str(data.path / f"{name}.{pair}.{code}"), words)
                for code, words in dictionaries.items()
            )
            if sources is None or references is None:
                raise DataError(f"{data.path} lacks a side of {name}.{pair}")
            text = _translate_set(
                teacher, sources, references, dictionaries[target], windows / name
            )
            prefix = partial / f"{name}.{pair}.{target}"
            counts = binarize(text, len(sources), dictionaries[target], prefix, workers=1)
            _recount(student.manifest, pair, name, pair.split("-").index(target), *counts)
        student.save_manifest()
    shutil.rmtree(work)


def _recount(
    manifest: Manifest, pair: str, name: str, side: int, tokens: int, unknown: int
) -> None:
    sizes = manifest.pairs[pair]["splits"][name]
    manifest.train_tokens -= max(sizes["tokens"])
    sizes["tokens"][side], sizes["unknown"][side] = tokens, unknown
    manifest.train_tokens += max(sizes["tokens"])


def _fitting_pair(teacher: Pipeline, data: DataFolder) -> str:
    """The data's one language pair, which the teacher must translate in either direction."""
    pairs, languages = list(data.manifest.pairs), teacher.engine.languages
    if [sorted(pair.split("-")) for pair in pairs] != [sorted(languages)]:
        raise DataError(
            f"the teacher translates {'-'.join(languages)}, and {data.path} holds "
            f"{', '.join(pairs)}; prepare that pair alone, with --reuse"
        )
    for language in languages:
        ours, theirs = (folder.dictionary_path(language) for folder in (data, teacher.model.data))
        if ours.read_bytes() != theirs.read_bytes():
            raise DataError(f"{ours} is not the teacher's dictionary, {theirs}")
    return pairs[0]


def _digest(teacher: Pipeline, data: DataFolder) -> str:
    """Of all that decides the translations, so that only the same job resumes from them."""
    model, engine = teacher.model, teacher.engine
    weights = model.checkpoints or sorted(filter(Path.is_file, model.data.path.iterdir()))
    texts = sorted(data.path.glob("train*.bin"))
    facts = [*map(crc32, [*weights, *texts]), engine.languages, engine.decoding]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _copy_all_but_targets(data: DataFolder, folder: Path, target: str) -> DataFolder:
    folder.mkdir()
    files = {*data.path.glob("*.bin"), *data.path.glob("*.idx")}
    for language in data.manifest.languages:
        files |= {data.model_path(language), data.dictionary_path(language)}
    for file in files:
        if not (
            _TRAINING.fullmatch(file.name.partition(".")[0]) and file.stem.endswith(f".{target}")
        ):
            shutil.copyfile(file, folder / file.name)
    if (data.path / "raw").is_dir():
        shutil.copytree(data.path / "raw", folder / "raw")
    return DataFolder(folder, deepcopy(data.manifest))


def _translate_set(
    teacher: Pipeline, sources: Any, references: Any, words: Dictionary, folder: Path
) -> Path:
    """A file of the new targets' pieces. Each window has its own first, which outlives a kill."""
    starts, kept = range(0, len(sources), WINDOW_LINES), 0
    with progress(f"translating {folder.name}", len(sources)) as bar:
        for start in starts:
            rows = range(start, min(start + WINDOW_LINES, len(sources)))
            if (folder / str(start)).exists():
                bar.update(len(rows))
                continue
            lines = ((row + 1, sources[row].tolist()[:-1]) for row in rows)
            found = teacher.search(lines, 1, bar.update)
            # One that reaches the cap is a loop or is cut, and a student would learn either.
            texts = ("" if each.is_capped else each.best_pieces for each in found)
            write_text(folder / str(start), "".join(f"{text}\n" for text in texts))
    with (folder / "all").open("w", encoding="utf-8", newline="\n") as joined:
        for start in starts:
            texts_read = (folder / str(start)).read_bytes().decode().split("\n")[:-1]
            for row, text in enumerate(texts_read, start):
                kept += not text
                print(text or words.string(references[row]), file=joined)
    logger.info(
        f"{kept:,} of {len(sources):,} pairs keep their own target, as the teacher's was empty or "
        "reached the length cap"
    )
    return folder / "all"
