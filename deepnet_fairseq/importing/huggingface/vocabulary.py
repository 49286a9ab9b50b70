"""A tokeniser's languages and tokens as a data folder, and the options of a task on that."""

import logging
import re
from pathlib import Path
from textwrap import shorten

from fairseq.data import Dictionary
from fairseq.data.multilingual.multilingual_utils import get_lang_tok

from ...checkpoints.flags import MULTILINGUAL, Options
from ...corpus.folder import DataFolder, Manifest
from ...corpus.languages import closeness
from ...errors import CheckpointError, ConfigError
from ..languages import Direction
from .tokenizers import Tokenizer

logger = logging.getLogger(__name__)

_CODE = re.compile(r"\w+", re.ASCII)
# What our exports pad the smaller vocabulary with.
_IDLE = re.compile(r"<idle \d+>")


class Vocabulary:
    """For a model whose two tables have `sizes` rows, and the directions `asked`, if any.

    All the model's language tags stay in the dictionaries, under their own codes unless asked for.
    """

    def __init__(self, tokenizer: Tokenizer, sizes: list[int], asked: list[Direction]) -> None:
        self.tokenizer, self._tagging = tokenizer, tokenizer.tagging()
        self.directions = self._directions(asked)
        self._their_tags = tags = tokenizer.tags() if self._tagging else {}
        tagged = {code for pair in self.directions for side in self._tagged(pair) for code in side}
        self._codes = {language: _nearest(language, list(tags)) for language in sorted(tagged)}
        if len(set(self._codes.values())) < len(self._codes):
            raise ConfigError(f"two of {', '.join(self._codes)} are one language to this model")
        languages = {code: code for code in tags} | {c: name for name, c in self._codes.items()}
        names = {tags[code]: get_lang_tok(name, "multilingual") for code, name in languages.items()}
        # For each side, our symbols in the order of their ids there.
        self.ids = [self._ids(side, size, names) for side, size in enumerate(sizes)]

    def _directions(self, asked: list[Direction]) -> list[Direction]:
        saved = [pair for pair in self.tokenizer.directions() if all(map(_CODE.fullmatch, pair))]
        if not (asked or saved):
            raise ConfigError(
                "it names no direction; give --source-lang and --target-lang, or --lang-pairs"
            )
        has_target_tags = self._tagging.get("encoder_langtok") == "tgt"
        if not (has_target_tags or self._tagging.get("decoder_langtok")):
            if len({target for _, target in asked}) > 1:
                raise ConfigError("it has no language tags, and so only one target language")
            for pair in asked if saved else ():
                _vet_direction(pair, saved)
        return asked or saved

    def _tagged(self, direction: Direction) -> list[list[str]]:
        """The languages whose tags begin a source and a translation."""
        first = {"src": direction[:1], "tgt": direction[1:]}.get(
            self._tagging.get("encoder_langtok", ""), ()
        )
        return [list(first), list(direction[1:]) if "decoder_langtok" in self._tagging else []]

    def their_tags(self, direction: Direction) -> list[list[str]]:
        """As the tokeniser spells them, for each side."""
        sides = self._tagged(direction)
        return [[self._their_tags[self._codes[language]] for language in side] for side in sides]

    def _ids(self, side: int, size: int, tags: dict[str, str]) -> dict[str, int]:
        names = {index: tags.get(name, name) for name, index in self.tokenizer.ids(side).items()}
        ids: dict[str, int] = {}
        for index in range(size):
            name = names.get(index, "")
            # No text gives a token with white space, and a dictionary's file can't hold it.
            if name.split() == [name] and name not in ids:
                ids[name] = index
            # A row without a token has a share in the softmax.
            elif side or not _IDLE.fullmatch(name):
                ids[f"madeupword{index:07}"] = index
        return ids

    def task_options(self) -> Options:
        if len(self.directions) == 1 and not self._tagging:
            return dict(zip(("source_lang", "target_lang"), self.directions[0], strict=True))
        pairs = list(map("-".join, self.directions))
        languages = sorted({language for pair in self.directions for language in pair})
        return {"task": MULTILINGUAL, "lang_pairs": pairs, "langs": languages} | self._tagging

    def write(self, path: Path) -> DataFolder:
        """A folder with no sets, for translating and for `deepnet prepare --reuse`."""
        tokenizer, special = self.tokenizer, Dictionary().symbols
        dictionaries = ["".join(f"{s} 1\n" for s in ids if s not in special) for ids in self.ids]
        files: dict[str, tuple[bytes, str]] = {}
        for side, language in (each for pair in self.directions for each in enumerate(pair)):
            own = tokenizer.subword_model(language, side), dictionaries[side]
            if files.setdefault(language, own) != own:
                raise CheckpointError(
                    f"its two sides have vocabularies of their own, so {language} can't be on both"
                )
        is_joint = len({model for model, _ in files.values()}) == 1
        manifest = Manifest(tokenizer.subword, is_joint, tokenizer.lowercase, list(files))
        folder = DataFolder(path, manifest)
        path.mkdir()
        for language, (model, dictionary) in files.items():
            folder.model_path(language).write_bytes(model)
            folder.dictionary_path(language).write_bytes(dictionary.encode())
            manifest.set_splitting(language, tokenizer.splitting(language))
        folder.save_manifest()
        return folder


def _vet_direction(asked: Direction, saved: list[Direction]) -> None:
    """No check of ids or logits would notice other languages. A folder may name a family."""

    def fit(pair: tuple[str, ...]) -> int:
        return max(min(map(closeness, pair, own)) for own in saved)

    own = ", ".join(f"{source} into {target}" for source, target in saved)
    if fit(asked[::-1]) > fit(asked):
        raise ConfigError(f"it translates {own}, and not the reverse")
    if not fit(asked):
        logger.warning(f"it says that it translates {own}, and you name {' into '.join(asked)}")


def _nearest(language: str, codes: list[str]) -> str:
    """The model's code for a user's `language`, such as deu_Latn for de."""
    if language in codes:
        return language
    fits = {code: closeness(language, code) for code in codes}
    best = [code for code in codes if fits[code] == max(fits.values()) > 0]
    if len(best) != 1:
        shown = shorten(", ".join(best or codes), 100, placeholder=" ...")
        problem = "could be any of these" if best else f"is none of its {len(codes)} language tags"
        raise ConfigError(f"{language} {problem}: {shown}")
    logger.info(f"{language} is the model's {best[0]}")
    return best[0]
