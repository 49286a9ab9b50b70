"""Lines of several sentences. A model that was trained on single ones stops after the first."""

import re
from collections.abc import Sequence
from itertools import pairwise

import sentencex

from ..corpus.folder import Manifest
from ..corpus.languages import identify, script_of_text

# Of the length that the training data suggests. One lost sentence of two leaves a half.
_FAR_TOO_SHORT = 2 / 3
_SPACES = re.compile(r"[^\S\n]+")
_MARKS = re.compile(r"""["'“”„‘’‚«»‹›()\[\]（）「」『』]""")


class Paragraphs:
    """For one direction. `tokenized` text keeps its spaces in any script."""

    def __init__(self, languages: tuple[str, str], manifest: Manifest, tokenized: bool) -> None:
        self._source = str(known.language) if (known := identify(languages[0])) else languages[0]
        self._usual_ratio, self._tokenized = _length_ratio(languages, manifest), tokenized

    def split(self, line: str) -> list[str]:
        # sentencex 1.0.32 panics on a no-break space before a period.
        outer = sentencex.segment(self._source, _SPACES.sub(" ", line))
        return [part for text in outer for part in self._inside_quotes(text) if part.strip()]

    def _inside_quotes(self, text: str) -> list[str]:
        """sentencex keeps whatever is in quotation marks or brackets whole, however long."""
        bare, cuts, end = _MARKS.sub(" ", text), [0], 0
        for sentence in sentencex.segment(self._source, bare)[:-1] if bare != text else ():
            end += len(sentence)
            # Beside a mark the first pass has decided, and "(approx. 5 km)" is no boundary.
            gap, after = text[end - len(sentence) + len(sentence.rstrip()) : end], text[end]
            if not (gap.strip() or after.islower() or after.isdigit()):
                cuts.append(end)
        return [text[start:stop] for start, stop in pairwise([*cuts, len(text)])]

    def join(self, translations: Sequence[str]) -> str:
        texts = list(filter(None, translations))
        script = script_of_text(texts) if len(texts) > 1 and not self._tokenized else None
        return ("" if script in ("Hani", "Jpan") else " ").join(texts)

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
