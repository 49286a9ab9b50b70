"""A data folder's segmenters as a `transformers` tokeniser. Exports carry a copy of this file."""

import json
import shutil
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizer

from ...corpus.folder import DataFolder

# As in MarianTokenizer: each symbol's id in fairseq's source and target dictionaries.
VOCABULARIES = "vocab.json", "target_vocab.json"
SPECIAL_TOKENS = {
    "bos_token": "<s>",
    "pad_token": "<pad>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
}


class DeepnetTokenizer(PreTrainedTokenizer):
    """Encodes `source_lang`, and decodes `target_lang`.

    `directions` has, for each "source-target", the tags that begin a source and a translation.
    """

    model_input_names = ["input_ids", "attention_mask"]
    # An export's copy ends by naming its files, for `from_pretrained` to find or download.
    vocab_files_names: dict[str, str] = {}

    def __init__(
        self, directions: dict[str, Any], source_lang: str, target_lang: str, **options: Any
    ) -> None:
        if (pair := f"{source_lang}-{target_lang}") not in directions:
            raise ValueError(f"this model translates {', '.join(directions)}, and not {pair}")
        self._files = [Path(options.pop(key)) for key in self.vocab_files_names]
        data = DataFolder.open(self._files[0].parent)
        self._segmenters = data.segmenter(source_lang), data.segmenter(target_lang)
        self._ids = [json.loads((data.path / name).read_bytes()) for name in VOCABULARIES]
        self._symbols = {index: symbol for symbol, index in self._ids[1].items()}
        self._tags, self._side = directions[pair], 0
        options |= {"directions": directions, "special_tokens_pattern": "eos"}
        super().__init__(source_lang=source_lang, target_lang=target_lang, **options)

    @property
    def vocab_size(self) -> int:
        return len(self._ids[0])

    def get_vocab(self) -> dict[str, int]:
        return self._ids[0] | self._added_tokens_encoder

    def _switch_to_input_mode(self) -> None:
        self._side = 0

    def _switch_to_target_mode(self) -> None:
        self._side = 1

    def tokenize(self, text: str, *more: Any, **options: Any) -> list[str]:
        # Not in `_tokenize`, which gets each stretch between tokens that a user has added.
        return self._tags[self._side] + super().tokenize(text, *more, **options)

    def _tokenize(self, text: str, **_: Any) -> list[str]:
        pieces = self._segmenters[self._side].encode(text).split()
        return ["<unk>" if piece in SPECIAL_TOKENS.values() else piece for piece in pieces]

    def _convert_token_to_id(self, token: str) -> int:
        ids = self._ids[self._side]
        return ids.get(token, ids["<unk>"])

    def _convert_id_to_token(self, index: int) -> str:
        return self._symbols[index]

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return self._segmenters[1].decode(" ".join(t for t in tokens if t not in self._tags[1]))

    def save_vocabulary(
        self, save_directory: str, filename_prefix: str | None = None
    ) -> tuple[str, ...]:
        copies = [Path(save_directory, file.name) for file in self._files]
        for file, copy in zip(self._files, copies, strict=True):
            if not (copy.exists() and copy.samefile(file)):
                shutil.copyfile(file, copy)
        return tuple(map(str, copies))
