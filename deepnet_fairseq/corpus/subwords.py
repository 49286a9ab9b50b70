"""The two subword models, and whole words, behind one interface."""

import contextlib
import io
import random
import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Protocol

from ..errors import DataError
from .codes import read_codes
from .text import on_one_line, own_lines
from .workers import progress

# The kind of a folder that has no subword model.
WHOLE_WORDS = "none"
# These bound the memory of learning a model, whatever the size of the corpus.
SENTENCEPIECE_SAMPLE_BYTES = 32_000_000
BPE_WORD_TYPES = 250_000
_CACHED_WORDS = 200_000
# SentencePiece learns nothing from a longer line. Cleaning keeps none that is.
_LONGEST_LINE_BYTES = 1 << 20
# It also ignores the spelling of its own symbols, and any line with U+2585.
_RESERVED = re.compile("(?<=<)(?=unk>|/?s>)|\u2585")
# Those of subword-nmt, SentencePiece, WordPiece and byte-level BPE.
_SUBWORD_MARK = re.compile("@@$|^(\u2581|##|\u0120)")
_BYTE_PIECES = re.compile(r"(?<!\S)(?:<0x[0-9A-F]{2}>(?: |$))+")


class SubwordModel(Protocol):
    """Turns a sentence into pieces between spaces, and back."""

    # Whether the model works on words, so that text is tokenised first.
    needs_words: ClassVar[bool]

    def __init__(self, path: Path) -> None: ...

    @staticmethod
    def file_name(language: str | None) -> str:
        """A joint model (None) has the name that fairseq's `from_pretrained` looks for."""

    @staticmethod
    def learn(texts: Sequence[Path], size: int, output: Path) -> None: ...

    @classmethod
    def rules(cls, path: Path) -> list[str]:
        """What decides the segmentation, apart from how the file was made or saved."""

    def encode(self, sentence: str) -> str: ...

    def decode(self, pieces: str) -> str: ...

    def can_make(self, piece: str) -> bool:
        """Whether some text could be given this piece."""


class SentencePiece(SubwordModel):
    """BPE or a unigram model, on raw text. A piece that begins a word starts with U+2581."""

    needs_words = False

    def __init__(self, path: Path) -> None:
        import sentencepiece

        try:
            self._model = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
        except RuntimeError as error:
            raise DataError(f"{path} is not a whole SentencePiece model") from error
        self._has_bytes = self._model.is_byte(self._model.piece_to_id("<0x00>"))

    @staticmethod
    def file_name(language: str | None) -> str:
        return f"sentencepiece.{language or 'bpe'}.model"

    @staticmethod
    def learn(texts: Sequence[Path], size: int, output: Path) -> None:
        import sentencepiece

        share = SENTENCEPIECE_SAMPLE_BYTES / sum(path.stat().st_size for path in texts)
        rng = random.Random(1)
        sample = (line[:-1] for line in own_lines(*texts) if rng.random() < share)
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=(_RESERVED.sub(" ", line) for line in sample),
                max_sentence_length=_LONGEST_LINE_BYTES,
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                character_coverage=1.0,
                # The default, NFKC, would turn Chinese punctuation into ASCII for good.
                normalization_rule_name="identity",
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
                raise DataError(
                    f"--vocab-size {size} is too small: the characters alone need {needed[1]}"
                ) from None
            raise DataError(f"SentencePiece could not learn from the text: {error}") from None
        output.write_bytes(model.getvalue())

    @classmethod
    def rules(cls, path: Path) -> list[str]:
        model = cls(path)._model
        return [f"{model.id_to_piece(i)} {model.get_score(i)}" for i in range(len(model))]

    def encode(self, sentence: str) -> str:
        return " ".join(self._model.encode(sentence, out_type=str))

    def decode(self, pieces: str) -> str:
        # The library's own decoding would drop or rewrite the pieces that it doesn't know.
        if self._has_bytes:
            pieces = _BYTE_PIECES.sub(_spelt_by_bytes, pieces)
        return pieces.replace(" ", "").replace("\u2581", " ").strip()

    def can_make(self, piece: str) -> bool:
        return len(piece) == 1 or not self._model.is_unknown(self._model.piece_to_id(piece))


def _spelt_by_bytes(run: re.Match[str]) -> str:
    """Under byte fallback, a rare character is the pieces of its UTF-8."""
    text = bytes.fromhex(re.sub("<0x|>", "", run[0])).decode(errors="replace")
    return on_one_line(f"\u2581{text}\u2581").replace(" ", "\u2581")[1:-1]


class SubwordNmt(SubwordModel):
    """Sennrich's BPE on tokenised words. A piece that does not end a word ends in @@."""

    needs_words = True

    def __init__(self, path: Path) -> None:
        from subword_nmt.apply_bpe import BPE

        self._model = BPE(io.StringIO("\n".join(read_codes(path))))

    @staticmethod
    def file_name(language: str | None) -> str:
        return "bpecodes" if language is None else f"bpecodes.{language}"

    @staticmethod
    def learn(texts: Sequence[Path], size: int, output: Path) -> None:
        from subword_nmt.learn_bpe import learn_bpe

        words: Counter[str] = Counter()
        with progress("counting words") as bar:
            for line in own_lines(*texts):
                words.update(line.split())
                bar.update()
                if len(words) > 16 * BPE_WORD_TYPES:
                    words = Counter(dict(words.most_common(8 * BPE_WORD_TYPES)))
        frequent = [f"{word} {count}" for word, count in words.most_common(BPE_WORD_TYPES)]
        del words
        codes = io.StringIO()
        # Its progress bar redraws ten times a second, which would flood a log.
        with contextlib.redirect_stderr(sys.stderr if sys.stderr.isatty() else io.StringIO()):
            if any(entry.index(" ") > 1 for entry in frequent):
                learn_bpe(frequent, codes, size, is_dict=True)
        if codes.getvalue().count("\n") < 2:
            raise DataError("the training text is too small to learn a single BPE merge from")
        output.write_text(codes.getvalue(), encoding="utf-8")

    @classmethod
    def rules(cls, path: Path) -> list[str]:
        return read_codes(path)

    def encode(self, sentence: str) -> str:
        if len(self._model.cache) > _CACHED_WORDS:
            self._model.cache.clear()
        return self._model.segment(sentence)

    def decode(self, pieces: str) -> str:
        return f"{pieces} ".replace("@@ ", "").strip()

    def can_make(self, piece: str) -> bool:
        text = piece.removesuffix("@@")
        return len(text) <= 1 or any(
            text + end in self._model.bpe_codes_reverse for end in ("", "</w>")
        )


class WholeWords(SubwordModel):
    """No subwords at all. Its file is empty, so that a folder is copied like any other."""

    needs_words = True

    def __init__(self, path: Path) -> None:
        pass

    @staticmethod
    def file_name(language: str | None) -> str:
        return "whole_words"

    @staticmethod
    def learn(texts: Sequence[Path], size: int, output: Path) -> None:
        raise NotImplementedError("whole words are only adopted")

    @classmethod
    def rules(cls, path: Path) -> list[str]:
        return []

    def encode(self, sentence: str) -> str:
        return sentence

    def decode(self, pieces: str) -> str:
        return pieces

    def can_make(self, piece: str) -> bool:
        return not _SUBWORD_MARK.search(piece)


SUBWORD_MODELS: dict[str, type[SubwordModel]] = {
    "sentencepiece": SentencePiece,
    "subword-nmt": SubwordNmt,
    WHOLE_WORDS: WholeWords,
}
