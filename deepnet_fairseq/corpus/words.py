"""Splitting sentences into words for subword-nmt, and joining them again."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from .text import HAN, base_language

_WIDE = f"[{HAN}\u3000-\u303f\uff00-\uffef“”‘’…—·]"
_SPACE_BESIDE_WIDE = re.compile(f" (?={_WIDE})|(?<={_WIDE}) ")


@dataclass(frozen=True)
class Splitting:
    """Whether a language's text is split into words, and with which of Moses's options."""

    splits_words: bool = True
    escapes: bool = True
    splits_hyphens: bool = False
    # Moses's normalisation of quotation marks, dashes and the like, before all else.
    normalizes_punctuation: bool = False

    @classmethod
    def of_words(cls, words: Collection[str]) -> "Splitting":
        """The options that these words, or a dictionary's pieces, show."""
        has_bare_quotes = any('"' in word or "'" in word for word in words)
        return cls(escapes=not has_bare_quotes, splits_hyphens="@-@" in words)

    def describe(self, language: str) -> str:
        if not self.splits_words:
            return "not tokenised"
        if base_language(language) == "zh":
            return "tokenised with jieba"
        options = " -a" * self.splits_hyphens + " -no-escape" * (not self.escapes)
        return f"tokenised with Moses{options}"


class Moses:
    """The Moses tokeniser and detokeniser, for languages with spaces."""

    def __init__(self, language: str, way: Splitting) -> None:
        import sacremoses

        self._options = {"escape": way.escapes, "aggressive_dash_splits": way.splits_hyphens}
        self._normalize = str
        if way.normalizes_punctuation:
            self._normalize = sacremoses.MosesPunctNormalizer(
                language, pre_replace_unicode_punct=True, post_remove_control_chars=True
            ).normalize
        self._tokenizer = sacremoses.MosesTokenizer(language)
        self._detokenizer = sacremoses.MosesDetokenizer(language)

    def split(self, sentence: str) -> str:
        return self._tokenizer.tokenize(self._normalize(sentence), return_str=True, **self._options)

    def join(self, words: str) -> str:
        return self._detokenizer.detokenize(words.split())


class Jieba:
    """Chinese word segmentation. Joining removes the spaces beside Chinese characters."""

    def split(self, sentence: str) -> str:
        import rjieba

        # It returns the spaces as words too.
        return " ".join(" ".join(rjieba.cut(sentence)).split())

    def join(self, words: str) -> str:
        return _SPACE_BESIDE_WIDE.sub("", words)


class Tokenizer:
    """What happens to normalised text before the subword model sees it."""

    def __init__(self, language: str, splitting: Splitting, lowercase: bool) -> None:
        base = base_language(language)
        self._splitter: Jieba | Moses | None = None
        if splitting.splits_words:
            self._splitter = Jieba() if base == "zh" else Moses(base, splitting)
        self._lowercase = lowercase

    def split(self, sentence: str) -> str:
        words = self._splitter.split(sentence) if self._splitter else sentence
        return words.lower() if self._lowercase else words

    def join(self, words: str) -> str:
        return self._splitter.join(words) if self._splitter else words
