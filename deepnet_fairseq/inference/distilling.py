"""Sequence-level distillation (Kim and Rush 2016): training targets that a teacher has written."""

import hashlib
import logging
import shutil
from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import chain
from pathlib import Path

from fairseq.data import Dictionary

from ..corpus.binarize import binarize, piece_ids
from ..corpus.datasets import BinarizedText
from ..corpus.folder import DataFolder, is_training_set
from ..corpus.workers import progress
from ..errors import ConfigError, DataError
from ..files import crc32, require_unused, staged, write_text
from .feeding import WINDOW_LINES
from .pipeline import Pipeline

logger = logging.getLogger(__name__)

# A sound teacher leaves a far smaller share of the pairs untranslated.
_FEW_KEPT = 0.1


def distill(teacher: Pipeline, data: DataFolder, out: Path, keep_references: bool = False) -> None:
    """Write `data` again as `out`, with the teacher's translations as the training targets.

    With `keep_references`, the original pairs follow the new ones.
    """
    require_unused(out)
    data.require_sets()
    if out.resolve().is_relative_to((raw := data.path / "raw").resolve()):
        raise ConfigError(f"--out may not lie in {raw}, which is copied into it")
    pair, (source, target) = _fitting_pair(teacher, data), teacher.engine.languages
    if not (names := list(filter(is_training_set, data.manifest.pairs[pair]["splits"]))):
        raise DataError(f"{data.path} has no training set")
    words = {code: Dictionary.load(str(data.dictionary_path(code))) for code in pair.split("-")}
    work = out.resolve().with_name(f".{out.resolve().name}.translations")
    windows = work / _digest(teacher, data)
    with staged(out) as partial:
        student = _copy_all_but_training(data, partial)
        for name in names:
            old = {c: BinarizedText(data.path / f"{name}.{pair}.{c}", words[c]) for c in words}
            size = len(old[source])
            _translate(teacher, old[source], windows / name)
            texts: dict[str, Iterable[str]] = {source: map(old[source].pieces, range(size))}
            texts[target] = _targets(windows / name, old[target])
            for code in words:
                originals = map(old[code].pieces, range(size if keep_references else 0))
                lines, total = chain(texts[code], originals), size * (1 + keep_references)
                prefix = partial / old[code].prefix.name
                # In the format of the sets that are copied, as one --dataset-impl reads them all.
                counts = binarize(lines, total, words[code], prefix, 1, old[code].format)
                student.manifest.count(words, name, total, *counts)
        student.save_manifest()
    shutil.rmtree(work)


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


def _copy_all_but_training(data: DataFolder, folder: Path) -> DataFolder:
    folder.mkdir()
    binarized = (*data.path.glob("*.bin"), *data.path.glob("*.idx"))
    files = {file for file in binarized if not is_training_set(file.name.partition(".")[0])}
    for language in data.manifest.languages:
        files |= {data.model_path(language), data.dictionary_path(language)}
    for file in files:
        shutil.copyfile(file, folder / file.name)
    if (data.path / "raw").is_dir():
        shutil.copytree(data.path / "raw", folder / "raw")
    manifest = deepcopy(data.manifest)
    manifest.train_tokens = 0
    for facts in manifest.pairs.values():
        facts["splits"] = {n: s for n, s in facts["splits"].items() if not is_training_set(n)}
    return DataFolder(folder, manifest)


def _translate(teacher: Pipeline, sources: BinarizedText, folder: Path) -> None:
    """A file of pieces for each window of lines, which outlives a kill."""
    with progress(f"translating {folder.name}", len(sources)) as bar:
        for start in range(0, len(sources), WINDOW_LINES):
            rows = range(start, min(start + WINDOW_LINES, len(sources)))
            if (folder / str(start)).exists():
                bar.update(len(rows))
                continue
            lines = (
                (row + 1, [piece_ids(sources.dictionary, sources.pieces(row))]) for row in rows
            )
            found = teacher.search(lines, 1, bar.update)
            # A translation that reaches the length cap loops or is cut, so it is left empty.
            texts = ("" if each.is_capped else each.best_pieces for each in found)
            write_text(folder / str(start), "".join(f"{text}\n" for text in texts))


def _targets(folder: Path, references: BinarizedText) -> Iterator[str]:
    """The translations in `folder`, and the reference where there is none."""
    kept = 0
    for start in range(0, len(references), WINDOW_LINES):
        texts = (folder / str(start)).read_bytes().decode().split("\n")[:-1]
        for row, text in enumerate(texts, start):
            kept += not text
            yield text or references.pieces(row)
    logger.info(
        f"{kept:,} of {len(references):,} pairs keep their own target, as the teacher's was empty "
        "or reached the length cap"
    )
    if kept > _FEW_KEPT * len(references):
        logger.warning(
            "warning: a student will learn little from this teacher; raise --max-len-b, or judge "
            "the teacher with `deepnet check`"
        )
