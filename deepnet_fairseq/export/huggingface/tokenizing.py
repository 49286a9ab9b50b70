"""Writing an export's tokeniser: a stock MarianTokenizer, or the class that we ship.

A tokenizer.json would not do. Its BPE needs an id for each piece that a merge makes, while
fairseq's dictionary has only the pieces that remain in the training text.
"""

import sys
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from fairseq.data import Dictionary
from sentencepiece import SentencePieceNormalizer, sentencepiece_model_pb2, set_min_log_level

from ...corpus.folder import MANIFEST, DataFolder
from ...corpus.text import normalize
from ...files import write_json
from ...inference.exported_model import Directions, token_names
from ...inference.huggingface import tokenization_deepnet
from ...inference.huggingface.tokenization_deepnet import SPECIAL_TOKENS, VOCABULARIES
from .shipping import ship

_SPM_FILES = "source.spm", "target.spm"
_CONFIG = "tokenizer_config.json"
_FINAL_SIGMA = "\u03c2"


def spelled(tag: str) -> str:
    """>>de<< for fairseq's __de__, as MarianTokenizer reads that at the start of a text."""
    return f">>{tag.removeprefix('__').removesuffix('__')}<<"


def spelled_directions(directions: Directions) -> Directions:
    """With each tag as an export spells it."""
    return {
        pair: ([*map(spelled, first)], [*map(spelled, second)])
        for pair, (first, second) in directions.items()
    }


class TokenizerWriter:
    """For an export's `folder`. `dictionaries` are the model's two, with the `directions`' tags."""

    def __init__(
        self, folder: DataFolder, dictionaries: list[Dictionary], directions: Directions, limit: int
    ) -> None:
        self._folder, self._directions = folder, spelled_directions(directions)
        self._sides = list(zip(*(pair.split("-") for pair in directions), strict=True))
        tags = {tag: spelled(tag) for both in directions.values() for side in both for tag in side}
        self._tags = sorted(tags.values())
        self._ids = [
            {tags.get(name, name): index for index, name in enumerate(token_names(symbols))}
            for symbols in dictionaries
        ]
        # A token that a user adds gets the next id, which must be free on both sides.
        size = max(map(len, self._ids))
        self._ids = [ids | {f"<idle {i}>": i for i in range(len(ids), size)} for ids in self._ids]
        for name, ids in zip(VOCABULARIES, self._ids, strict=True):
            write_json(folder.path / name, ids, indent=0)
        self._config: dict[str, Any] = SPECIAL_TOKENS | {
            "model_max_length": limit,
            "clean_up_tokenization_spaces": False,
            # Text that spells "</s>" is only text.
            "split_special_tokens": True,
        }

    def _models(self, *languages: str) -> list[Path]:
        return sorted(set(map(self._folder.model_path, languages)))

    @property
    def fits_stock(self) -> bool:
        """Marian's has one SentencePiece model a side, one id for a tag, and no rule of context."""
        if self._folder.model_type.needs_words or self._folder.tokenizes:
            return False
        if self._folder.manifest.lowercase and any(_FINAL_SIGMA in s for s in self._ids[0]):
            return False
        has_one_model = all(len(self._models(*side)) == 1 for side in self._sides)
        return has_one_model and (not self._tags or self._ids[0] == self._ids[1])

    def write_stock(self) -> None:
        for name, languages in zip(_SPM_FILES, self._sides, strict=True):
            model = self._folder.model_path(languages[0]).read_bytes()
            (self._folder.path / name).write_bytes(
                _with_our_normalization(model, self._folder.manifest.lowercase)
            )
        own = {
            "tokenizer_class": "MarianTokenizer",
            "separate_vocabs": self._ids[0] != self._ids[1],
            "extra_special_tokens": self._tags,
        }
        write_json(self._folder.path / _CONFIG, self._config | own)

    def write_own(self) -> None:
        """Replaces the stock one, if that has been written."""
        for name in _SPM_FILES:
            (self._folder.path / name).unlink(missing_ok=True)
        sources, targets = self._sides
        names = [MANIFEST, *VOCABULARIES, *(file.name for file in self._models(*sources, *targets))]
        files = {f"file_{number}": name for number, name in enumerate(names)}
        with ship(tokenization_deepnet, self._folder.path).open("a", encoding="utf-8") as code:
            code.write(f"\n\nDeepnetTokenizer.vocab_files_names = {files!r}\n")
        own = {
            "tokenizer_class": "DeepnetTokenizer",
            "auto_map": {"AutoTokenizer": ["tokenization_deepnet.DeepnetTokenizer", None]},
            "directions": self._directions,
            "source_lang": sources[0],
            "target_lang": targets[0],
        }
        write_json(self._folder.path / _CONFIG, self._config | own)


@cache
def _with_our_normalization(serialized: bytes, lowercase: bool) -> bytes:
    """The SentencePiece model, with what we do to text before it among its own rules."""
    model = sentencepiece_model_pb2.ModelProto.FromString(serialized)  # type: ignore[attr-defined]
    theirs = SentencePieceNormalizer(
        model_proto=serialized,
        add_dummy_prefix=False,
        escape_whitespaces=False,
        remove_extra_whitespaces=False,
    )
    their_rules = theirs.Decompile() if model.normalizer_spec.precompiled_charsmap else []
    alphabet = {" ", *"".join(piece.piece for piece in model.pieces)}
    rules = []
    for text in sorted({*_spellings(), *(text for text, _ in their_rules)}):
        # The bars keep a space from being stripped.
        ours = normalize(f"|{text}|")[1:-1]
        result = ours.lower() if lowercase else ours
        result = theirs.Normalize(result) if their_rules else result
        # Otherwise the text is unknown both before and after.
        matters = model.trainer_spec.byte_fallback or not result or alphabet & {*text, *result}
        if result != text and matters:
            rules.append((text, result))
    set_min_log_level(2)
    compiled = SentencePieceNormalizer(norm_map=rules).serialized_normalizer_spec()
    spec = type(model.normalizer_spec).FromString(compiled)
    model.normalizer_spec.precompiled_charsmap = spec.precompiled_charsmap
    return model.SerializeToString()


def _spellings() -> Iterator[str]:
    """Each character, and the ways in which it falls into a letter and its marks."""
    for character in map(chr, range(1, sys.maxunicode + 1)):
        if unicodedata.category(character) not in ("Cn", "Co", "Cs"):
            parts = unicodedata.normalize("NFD", character)
            yield character
            for count in range(1, len(parts)):
                yield unicodedata.normalize("NFC", parts[:count]) + parts[count:]
