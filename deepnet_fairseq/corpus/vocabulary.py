"""Where a new folder's subword model and dictionaries come from."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import DataError
from .binarize import build_dictionary
from .folder import DataFolder, Manifest
from .given import Files, GivenModels, read_dictionary
from .words import Splitting

logger = logging.getLogger(__name__)

# Shares of unknown tokens.
_SUSPECT, _UNUSABLE = 0.02, 0.5
# The options of `deepnet prepare` that shape a vocabulary.
MODEL_OPTIONS = ("subword", "vocab_size")
DICTIONARY_OPTIONS = ("separate_vocabularies", "thresholdsrc", "thresholdtgt")
OPTIONS = (*MODEL_OPTIONS, *DICTIONARY_OPTIONS, "lowercase", "subword_model", "dictionary")


@dataclass(frozen=True)
class Vocabulary:
    """The user's own subword models and dictionaries, and how to learn what isn't given."""

    subword: str = "sentencepiece"
    size: int = 8000
    # Whether what is learned serves all languages.
    joint: bool = True
    lowercase: bool = False
    # The fewest occurrences that keep a piece in the source's and the target's dictionary.
    thresholds: tuple[int, int] = (0, 0)
    models: GivenModels | None = None
    dictionaries: Files = field(default_factory=dict)


def start_folder(path: Path, languages: list[str], source: Vocabulary | DataFolder) -> DataFolder:
    """With those files of the vocabulary that need no learning."""
    if isinstance(source, DataFolder):
        return _reuse(path, languages, source)
    models, files = source.models, source.dictionaries
    joint = models.joint if models else source.joint
    manifest = Manifest(source.subword, joint, source.lowercase, languages)
    folder = DataFolder(path, manifest)
    for language in languages:
        if models:
            folder.model_path(language).write_bytes(models.contents[None if joint else language])
        if files:
            text = read_dictionary(files.get(language) or files[None])
            folder.dictionary_path(language).write_bytes(text.encode())
            if folder.model_type.needs_words:
                manifest.set_splitting(language, Splitting.of_words(text.split()))
    return folder


def _reuse(path: Path, languages: list[str], source: DataFolder) -> DataFolder:
    old = source.manifest
    every = list(dict.fromkeys(old.languages + languages))
    manifest = Manifest(old.subword, old.joint, old.lowercase, every, tokenizers=old.tokenizers)
    folder = DataFolder(path, manifest)
    for language in every:
        shutil.copyfile(source.model_path(language), folder.model_path(language))
        shutil.copyfile(source.dictionary_path(language), folder.dictionary_path(language))
    return folder


def write_dictionaries(
    folder: DataFolder, counts: dict[str, Counter[str]], vocabulary: Vocabulary
) -> None:
    joint = build_dictionary(sum(counts.values(), Counter()), vocabulary.thresholds[0])
    for index, language in enumerate(folder.manifest.languages):
        threshold = vocabulary.thresholds[min(index, 1)]
        dictionary = joint if vocabulary.joint else build_dictionary(counts[language], threshold)
        dictionary.save(str(folder.dictionary_path(language)))


def vet_dictionaries(manifest: Manifest) -> None:
    """A dictionary of another subword model shows only in the pieces that it lacks."""
    for pair, facts in manifest.pairs.items():
        sizes = max(facts["splits"].values(), key=lambda sizes: sizes["pairs"])
        for language, share in _unknown_shares(pair, sizes):
            problem = (
                f"--dictionary lacks {share:.0%} of the {language} text's pieces; check that it "
                "belongs to --subword-model, and whether it needs --lowercase"
            )
            if share > _UNUSABLE:
                raise DataError(problem)
            if share > _SUSPECT:
                logger.warning(problem)


def vet_learned_size(manifest: Manifest) -> None:
    """With a piece for every training word, no training sentence has the parts of other words."""
    share, language, name = max(
        (share, language, name)
        for pair, facts in manifest.pairs.items()
        for name, sizes in facts["splits"].items()
        for language, share in _unknown_shares(pair, sizes)
    )
    if share > _SUSPECT:
        logger.warning(
            f"{share:.0%} of the {language} pieces of {name} are unknown. Unless that is from a "
            "threshold or from new characters, lower --vocab-size, or a recipe's VOCAB_SIZE"
        )


def _unknown_shares(pair: str, sizes: dict[str, Any]) -> Iterator[tuple[str, float]]:
    sides = zip(pair.split("-"), sizes["unknown"], sizes["tokens"], strict=False)
    for language, unknown, tokens in sides:
        # Every sentence ends in a token that is known.
        yield language, unknown / max(1, tokens - sizes["pairs"])
