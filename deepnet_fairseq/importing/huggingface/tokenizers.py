"""What each class of tokeniser does, in the terms of a data folder.

A side is 0 for the source and 1 for the target.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import transformers

from ...checkpoints.flags import Options
from ...corpus.folder import MANIFEST, DataFolder
from ...corpus.words import Splitting
from ...errors import CheckpointError
from ...inference.exported_model import DESCRIPTION, Directions, ExportedModel
from ...inference.huggingface.tokenization_deepnet import (
    SPECIAL_TOKENS,
    VOCABULARIES,
    DeepnetTokenizer,
)
from ..languages import Direction
from .loading import reading

_WORD_END = "</w>"
_CODES_HEADER = "#version: 0.2"


class Tokenizer:
    """`stock` is the tokeniser of `transformers`, which the result is checked against."""

    stock_class: Any
    subword = "sentencepiece"
    lowercase = False
    # A language tag, with its language's code as the first group.
    tag_pattern = re.compile(r"__(\w+)__")
    # Those whose text `stock` can encode.
    sides: tuple[int, ...] = (0, 1)

    def __init__(self, folder: Path) -> None:
        self.folder, self.stock = folder, self._load(folder)

    def _load(self, folder: Path, **options: str) -> Any:
        return self.stock_class.from_pretrained(folder, local_files_only=True, **options)

    def ids(self, side: int) -> dict[str, int]:
        """By each token's name in a fairseq dictionary."""
        return self.stock.get_vocab()

    def subword_model(self, language: str, side: int) -> bytes:
        raise NotImplementedError

    def splitting(self, language: str) -> Splitting:
        return Splitting(splits_words=False)

    def directions(self) -> list[Direction]:
        """Those that the folder names."""
        return []

    def tags(self) -> dict[str, str]:
        """By the codes of their languages."""
        found = map(self.tag_pattern.fullmatch, [*self.ids(0), *self.ids(1)])
        return {match[1]: match[0] for match in found if match}

    def tagging(self) -> Options:
        """fairseq's options that put the tags where the model reads them."""
        return {"encoder_langtok": "src", "decoder_langtok": True}

    def encoder(self, direction: Direction, tags: list[list[str]]) -> Callable[[str, int], Any]:
        """From a text and its side to the ids from `stock`, which are to begin with its `tags`."""
        self.stock.src_lang, self.stock.tgt_lang = (self._code(tag) for (tag,) in tags)
        return self._encode

    def _code(self, tag: str) -> str:
        return self.tag_pattern.sub(r"\1", tag)

    def _encode(self, text: str, side: int) -> list[int]:
        return self.stock(**{"text_target" if side else "text": text}).input_ids


class M2M100(Tokenizer):
    stock_class = transformers.M2M100Tokenizer

    def ids(self, side: int) -> dict[str, int]:
        return self.stock.get_vocab() | self.stock.lang_token_to_id

    def subword_model(self, language: str, side: int) -> bytes:
        return Path(self.stock.spm_file).read_bytes()


class Nllb(Tokenizer):
    stock_class = transformers.NllbTokenizer
    tag_pattern = re.compile("([a-z]{3}_[A-Z][a-z]{3})")

    def subword_model(self, language: str, side: int) -> bytes:
        if not (file := self.folder / "sentencepiece.bpe.model").is_file():
            raise CheckpointError(f"it has no {file.name}; copy that from the model it came from")
        return file.read_bytes()


class Fsmt(Tokenizer):
    """Moses and BPE. It marks the piece that ends a word, where fairseq marks the others."""

    stock_class = transformers.FSMTTokenizer
    subword = "subword-nmt"
    sides = (0,)

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.lowercase = self.stock.do_lower_case

    def ids(self, side: int) -> dict[str, int]:
        names = self.stock.decoder if side else {i: name for name, i in self.stock.encoder.items()}
        return {self._renamed(name): index for index, name in names.items()}

    @staticmethod
    def _renamed(name: str) -> str:
        if name.endswith(_WORD_END) or name in SPECIAL_TOKENS.values():
            return name.removesuffix(_WORD_END)
        return f"{name}@@"

    def subword_model(self, language: str, side: int) -> bytes:
        merges = map(" ".join, sorted(self.stock.bpe_ranks, key=self.stock.bpe_ranks.get))
        return "".join(f"{line}\n" for line in dict.fromkeys([_CODES_HEADER, *merges])).encode()

    def splitting(self, language: str) -> Splitting:
        return Splitting(splits_hyphens=True, normalizes_punctuation=True)

    def directions(self) -> list[Direction]:
        return [(self.stock.src_lang, self.stock.tgt_lang)]

    def tagging(self) -> Options:
        return {}

    def encoder(self, direction: Direction, tags: list[list[str]]) -> Callable[[str, int], Any]:
        return self._encode


class Marian(Tokenizer):
    """A model of several target languages reads the wanted one's tag before the source."""

    stock_class: Any = transformers.MarianTokenizer
    tag_pattern = re.compile(r">>\[?(\w+)\]?<<")

    def ids(self, side: int) -> dict[str, int]:
        is_apart = side and self.stock.separate_vocabs
        own = self.stock.target_encoder if is_apart else self.stock.encoder
        return self.stock.get_added_vocab() | own

    def subword_model(self, language: str, side: int) -> bytes:
        return Path(self.stock.spm_files[side]).read_bytes()

    def directions(self) -> list[Direction]:
        # Under tags, the target's name is that of a family of languages.
        saved = self.stock.source_lang, self.stock.target_lang
        return [saved] if all(saved) and not self.tags() else []

    def tagging(self) -> Options:
        return {"encoder_langtok": "tgt"} if self.tags() else {}

    def encoder(self, direction: Direction, tags: list[list[str]]) -> Callable[[str, int], Any]:
        return lambda text, side: self._encode("".join(tags[side]) + text, side)


class Exported(Marian):
    """One of our exports, which has the subword models of its data folder beside Marian's."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._data = DataFolder.open(folder)
        self.subword, self.lowercase = self._data.manifest.subword, self._data.manifest.lowercase

    def _tags_by_direction(self) -> Directions:
        return ExportedModel.open(self.folder).directions

    def subword_model(self, language: str, side: int) -> bytes:
        return self._data.model_path(language).read_bytes()

    def splitting(self, language: str) -> Splitting:
        return self._data.splitting(language)

    def directions(self) -> list[Direction]:
        return [pair.partition("-")[::2] for pair in self._tags_by_direction()]

    def tagging(self) -> Options:
        pair, (first, second) = next(iter(self._tags_by_direction().items()))
        options: Options = {"decoder_langtok": True} if second else {}
        if first:
            is_source = pair.startswith(f"{self._code(first[0])}-")
            options["encoder_langtok"] = "src" if is_source else "tgt"
        return options


class _ShippedTokenizer(DeepnetTokenizer):
    vocab_files_names = {"file_0": MANIFEST}


class Own(Exported):
    """One of our exports with our own class, which keeps its directions when it is saved again."""

    stock_class = _ShippedTokenizer

    def _tags_by_direction(self) -> Directions:
        return self.stock.init_kwargs["directions"]

    def ids(self, side: int) -> dict[str, int]:
        own = json.loads((self.folder / VOCABULARIES[side]).read_bytes())
        return self.stock.get_added_vocab() | own

    def encoder(self, direction: Direction, tags: list[list[str]]) -> Callable[[str, int], Any]:
        self.stock = self._load(self.folder, source_lang=direction[0], target_lang=direction[1])
        return self._encode


_CLASSES: dict[str, type[Tokenizer]] = {
    "MarianTokenizer": Marian,
    "M2M100Tokenizer": M2M100,
    "NllbTokenizer": Nllb,
    "FSMTTokenizer": Fsmt,
    "DeepnetTokenizer": Own,
}
# Older folders name no class.
_USUAL_CLASSES = {"marian": Marian, "m2m_100": M2M100, "fsmt": Fsmt}


def load_tokenizer(folder: Path, config: Any) -> Tokenizer:
    """For a model with this configuration. No code from the folder runs."""
    with reading("tokeniser"):
        saved = json.loads((folder / "tokenizer_config.json").read_bytes())
        name = saved.get("tokenizer_class") or getattr(config, "tokenizer_class", None) or ""
        usual = _USUAL_CLASSES.get(config.model_type)
        if not (kind := _CLASSES.get(name.removesuffix("Fast")) if name else usual):
            raise CheckpointError(
                f"its tokeniser is {name or 'unnamed'}, and not one of {', '.join(_CLASSES)}"
            )
        if kind is Marian and (folder / DESCRIPTION).is_file():
            return Exported(folder)
        tokenizer = kind(folder)
    if kind is Marian and usual is not Marian and tokenizer.tags():
        raise CheckpointError(
            f"nothing in it tells where its language tags go; copy {DESCRIPTION}, {MANIFEST} and "
            "the subword model there from the export that it was trained from"
        )
    return tokenizer
