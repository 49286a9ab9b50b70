"""Lines of several sentences. A model that was trained on single ones stops after the first."""

from collections.abc import Sequence

import sentencex

from ..corpus.folder import Manifest
from ..corpus.languages import identify, script_of_text

# Of the length that the training data suggests. One lost sentence of two leaves a half.
_FAR_TOO_SHORT = 2 / 3


class Paragraphs:
    """For one direction. `tokenized` text keeps its spaces in any script."""

    def __init__(self, languages: tuple[str, str], manifest: Manifest, tokenized: bool) -> None:
        self._source = str(known.language) if (known := identify(languages[0])) else languages[0]
        self._usual_ratio, self._tokenized = _length_ratio(languages, manifest), tokenized

    def split(self, line: str) -> list[str]:
        return list(filter(str.strip, sentencex.segment(self._source, line)))

    def join(self, translations: Sequence[str]) -> str:
        texts = list(filter(None, translations))
        may_be_unspaced = len(texts) > 1 and not self._tokenized
        return ("" if may_be_unspaced and script_of_text(texts) in ("Hani", "Jpan") else " ").join(
            texts
        )

    def has_lost_sentences(self, line: str, tokens: int, translated: int) -> bool:
        """Whether a line of so many `tokens` came out as far too few `translated` ones."""
        is_short = translated < _FAR_TOO_SHORT * self._usual_ratio * tokens
        return is_short and len(self.split(line)) > 1


def _length_ratio(languages: tuple[str, str], manifest: Manifest) -> float:
    """Target tokens for each of the source's in the largest set, or 1 if the folder has none."""
    for pair, order in ((languages, 1), (languages[::-1], -1)):
        sets = manifest.pairs.get("-".join(pair), {}).get("splits", {}).values()
        if counts := [sizes["tokens"] for sizes in sets if len(sizes["tokens"]) == 2]:
            source, target = max(counts)[::order]
            return target / source
    return 1.0
