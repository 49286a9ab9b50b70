"""Making the output of `fairseq-preprocess` a data folder, by adding files to it."""

import logging
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from fairseq.data import Dictionary

from ..errors import ConfigError, DataError
from ..files import crc32, staged
from . import fitting, raw_sets
from .datasets import LOST, BinarizedSet, find_dictionaries, find_prefixes, open_set
from .folder import MANIFEST, DataFolder, Manifest, is_training_set, write_raw
from .given import Files, GivenModels, load_dictionary, read_model
from .lines import Row
from .sources import Reading, find_corpora, find_texts
from .splits import read_whole
from .subwords import WHOLE_WORDS

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Adoption:
    """What the user knows of a folder, and its files don't say."""

    models: Files
    # The corpus specs of the raw text of some sets, by name.
    raw: dict[str, list[str]] = field(default_factory=dict)
    reading: Reading = Reading()
    # That of a language model's files, which name none.
    language: str | None = None
    # None leaves it to the text.
    lowercase: bool | None = None
    force: bool = False


def adopt(path: Path, adoption: Adoption) -> DataFolder:
    """Nothing is added to `path` until every check has passed."""
    former = _former_adoption(path)
    prefixes = find_prefixes(path, adoption.language)
    with tempfile.TemporaryDirectory() as scratch:
        files = {} if prefixes else find_dictionaries(path, adoption.language)
        for (_, pair), sides in prefixes.items():
            for code in pair:
                file = path / ("dict.txt" if len(pair) == 1 else f"dict.{code}.txt")
                # A folder from --only-source may have no dictionary for the target.
                if code in sides or file.exists():
                    files[code] = file
        if not files:
            raise DataError(
                f"{path} has no binarised set or dictionary, such as dict.en.txt; give the "
                "--destdir of fairseq-preprocess, or use `deepnet prepare` on text"
            )
        dictionaries = {code: load_dictionary(file) for code, file in files.items()}
        sets = [open_set(*key, sides, dictionaries) for key, sides in prefixes.items()]
        models = GivenModels.read(adoption.models, list(files))
        manifest = Manifest(models.subword, models.joint, False, list(files))
        added = DataFolder(Path(scratch), manifest)
        for code, file in files.items():
            added.model_path(code).write_bytes(models.contents[None if models.joint else code])
            if file.name == "dict.txt":
                shutil.copyfile(file, added.dictionary_path(code))
        for each in sets:
            for text in each.sides.values():
                manifest.count(each.pair, each.name, len(each), text.tokens, text.count_unknown())
        _fit(added, sets, dictionaries, adoption)
        _add_raw_sets(added, path, sets, adoption, former)
        manifest.adopted = _move_in(added, path, former)
    (folder := DataFolder(path, manifest)).save_manifest()
    if any(each.name == "valid1" for each in sets):
        logger.warning(
            "beside valid1, training needs --combine-valid-subsets or --ignore-unused-valid-subsets"
        )
    return folder


def _former_adoption(path: Path) -> Manifest:
    """Without one, an empty manifest, which claims no file."""
    if not (path / MANIFEST).exists():
        return Manifest("", False, False, [])
    manifest = DataFolder.open(path).manifest
    if manifest.adopted is None:
        raise DataError(f"{path} is from `deepnet prepare`, and every command takes it as it is")
    return manifest


def _is_ours(file: Path, path: Path, former: Manifest) -> bool:
    """Whether an earlier adoption wrote it, and nobody has edited it since."""
    sums = former.adopted or {}
    return file.is_file() and sums.get(file.relative_to(path).as_posix()) == crc32(file)


def _fit(
    added: DataFolder,
    sets: list[BinarizedSet],
    dictionaries: dict[str, Dictionary],
    adoption: Adoption,
) -> None:
    """Set the manifest's tokenisers and casing by the text, and check the whole against it.

    In a folder without sets, the dictionaries stand in for the text.
    """
    manifest, samples, sentences = added.manifest, {}, []
    for language in manifest.languages:
        model, pieces = added.model(language), fitting.ordinary_pieces(dictionaries[language])
        # Any text is whole words, so only the dictionary shows that a model was forgotten.
        if not sets or manifest.subword == WHOLE_WORDS:
            fitting.check_dictionary(pieces, model, language, adoption.force)
        if not sets:
            manifest.set_splitting(language, fitting.splitting_of_pieces(pieces, model))
            sentences += pieces
        elif texts := [each.sides[language] for each in sets if language in each.sides]:
            samples[language] = fitting.sample_pieces(texts)
            words = list(map(model.decode, samples[language]))
            manifest.set_splitting(language, fitting.infer_splitting(words, model))
            sentences += words
    stated = adoption.lowercase
    manifest.lowercase = " ".join(sentences).islower() if stated is None else stated
    for language, sample in samples.items():
        fitting.check_language(added, language, sample, adoption.force)


def _add_raw_sets(
    added: DataFolder, path: Path, sets: list[BinarizedSet], adoption: Adoption, former: Manifest
) -> None:
    scored = [each for each in sets if not is_training_set(each.name) and len(each.pair) == 2]
    for name in adoption.raw.keys() - (names := {each.name for each in scored}):
        known = ", ".join(sorted(names)) or "none"
        raise ConfigError(f"{path} has no set {name} to translate; it has {known}")
    for each in scored:
        pair, files = "-".join(each.pair), raw_sets.files_in(path, each)
        before = former.pairs.get(pair, {}).get("splits", {}).get(each.name, {})
        is_stand_in = before.get("restored") and all(_is_ours(f, path, former) for f in files)
        if each.name in adoption.raw:
            rows = raw_sets.checked(_given_rows(each, adoption), each, added, adoption.force)
            write_raw(added.path, each.stem, rows)
        elif files and not is_stand_in:
            raw_sets.checked(raw_sets.read_files(files), each, added, adoption.force)
            (added.path / "raw").mkdir(exist_ok=True)
            for file in files:
                shutil.copyfile(file, added.path / "raw" / file.name)
        else:
            write_raw(added.path, each.stem, raw_sets.restore(each, added))
            sizes = added.manifest.pairs[pair]["splits"][each.name]
            sizes["restored"] = True
            flag = "--valid" if each.name.startswith("valid") else "--test"
            lost = f"{LOST} for {n:,} <unk> and " if (n := sum(sizes["unknown"])) else ""
            logger.warning(
                f"the raw text of {each.stem} is restored from its ids, with {lost}perhaps other "
                "spacing or casing than the original; for scores that compare with others', give "
                f"{flag} {each.name}=CORPUS"
            )


def _given_rows(binarized: BinarizedSet, adoption: Adoption) -> list[Row]:
    only_source = len(binarized.sides) == 1
    find = find_texts if only_source else find_corpora
    corpora = find(adoption.raw[binarized.name], binarized.pair)
    return read_whole(corpora, binarized.pair, adoption.reading, only_source)


def _move_in(added: DataFolder, path: Path, former: Manifest) -> dict[str, str]:
    """Replaces only what an earlier adoption wrote. Returns the checksums of the files of ours."""
    models = set(map(added.model_path, added.manifest.languages))
    new = {}
    for file in sorted(filter(Path.is_file, added.path.rglob("*"))):
        name = file.relative_to(added.path).as_posix()
        if not (there := path / name).exists() or _is_ours(there, path, former):
            new[name] = file
        elif file.read_bytes() != (read_model(there)[1] if file in models else there.read_bytes()):
            raise DataError(f"{there} is there already, with other content; move it away")
    for name, file in new.items():
        with staged(path / name) as partial:
            shutil.copyfile(file, partial)
    for name in (former.adopted or {}).keys() - new.keys():
        if _is_ours(path / name, path, former):
            (path / name).unlink()
    return {name: crc32(file) for name, file in new.items()}
