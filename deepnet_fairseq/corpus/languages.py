"""Languages in any spelling, and the scripts that they are written in."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import chain

import langcodes
from langcodes import Language

# Countries' codes that are often used for their languages, and Bokmål, which "no" nearly always is.
_ALIASES = {"cn": "zh", "jp": "ja", "nb": "no"}
# Names for the two sides that happen to be codes of rare languages.
_SIDES = ("src", "tgt", "trg")
_QUALIFIED = re.compile(r"(.+?)\s*\((.+)\)")
_LONGEST_NAME = 50
# The writing systems that mix several of Unicode's scripts, or share one.
_WRITING_SYSTEMS = {"Hans": "Hani", "Hant": "Hani", "Hira": "Jpan", "Kana": "Jpan", "Hang": "Kore"}


@lru_cache(maxsize=4096)
def parse(spelling: str) -> Language | None:
    """A code, locale, FLORES code or name: de, DE-at, deu_Latn, German or Deutsch."""
    text = spelling.strip()
    if text.lower() in _SIDES or len(text) > _LONGEST_NAME:
        return None
    if (found := _by_code(_ALIASES.get(text.lower(), text)) or _by_name(text)) is None:
        return None
    code = str(found.prefer_macrolanguage().language)
    # mBART writes en_XX for English anywhere.
    territory = None if found.territory == "XX" else found.territory
    return Language.make(_ALIASES.get(code, code), script=found.script, territory=territory)


def _by_code(text: str) -> Language | None:
    with suppress(ValueError):
        if (found := Language.get(text)).language and found.is_valid():
            return found
    return None


def _by_name(text: str) -> Language | None:
    text = re.sub("[-_]", " ", text)
    spellings = [text]
    if qualified := _QUALIFIED.fullmatch(text):
        spellings = [f"{qualified[2]} {qualified[1]}", text, qualified[1]]
    unaccented = unicodedata.normalize("NFD", text)
    spellings.append("".join(c for c in unaccented if not unicodedata.combining(c)))
    for name in spellings:
        # langcodes ignores trailing words, and would find French in "French fries".
        if (found := _find(name)) and found != _find(name.rpartition(" ")[0]):
            return found
    return None


def _find(name: str) -> Language | None:
    with suppress(LookupError):
        return langcodes.find(name) if len(name) > 1 else None
    return None


def identify(label: str | None) -> Language | None:
    """The language of a user's label for a side, which may go on as in de_clean."""
    return None if label is None else parse(label) or parse(re.split("[-_]", label.strip("_"))[0])


def closeness(label: str, spelling: str) -> int:
    """How well a file's `spelling` fits a user's `label`, from 0 (not at all) to 3 (the same)."""
    if label.lower().replace("-", "_") == spelling.lower().replace("-", "_"):
        return 3
    wanted, found = identify(label), parse(spelling)
    if wanted is None or found is None or wanted.language != found.language:
        return 0
    if wanted == found:
        return 2
    both_say_more = all(tag.script or tag.territory for tag in (wanted, found))
    if both_say_more and wanted.maximize().script != found.maximize().script:
        return 0
    return 0 if wanted.territory and found.territory not in (None, wanted.territory) else 1


def script_of_language(label: str | None) -> str | None:
    """The usual writing system, as an ISO 15924 code. All Chinese is Hani."""
    if (language := identify(label)) is None:
        return None
    script = str(language.maximize().script)
    return _WRITING_SYSTEMS.get(script, script)


def script_of_text(sentences: Iterable[str]) -> str | None:
    """The commonest writing system. Latin, which names use anywhere, yields to a fifth."""
    from fontTools.unicodedata import script

    letters: Counter[str] = Counter()
    for character, count in Counter(chain.from_iterable(sentences)).items():
        if character.isalpha():
            letters[_WRITING_SYSTEMS.get(script(character), script(character))] += count
    for mixed in ("Jpan", "Kore"):
        if letters[mixed] > letters["Hani"] / 10:
            letters[mixed] += letters.pop("Hani", 0)
    common = [name for name, count in letters.most_common() if count > letters.total() / 5]
    return min(common, key=lambda name: name == "Latn", default=None)
