"""Fonts for labels in scripts that matplotlib's own font lacks."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from typing import Any

logger = logging.getLogger(__name__)


def cover_labels(figure: Any) -> None:
    """Give the figure's texts further fonts, for the characters that need them."""
    from matplotlib.text import Text

    texts = figure.findobj(Text)
    characters = {c for text in texts for c in text.get_text() if c.isprintable()}
    families = _families(frozenset(c for c in characters if not c.isascii()))
    for text in texts if families else ():
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *families])))


@cache
def _families(characters: frozenset[str]) -> list[str]:
    from matplotlib import font_manager

    def lacking(wanted: frozenset[str], font: Any) -> frozenset[str]:
        return frozenset(c for c in wanted if not font.get_char_index(ord(c)))

    default = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    missing, families = lacking(characters, default), []
    for file in _font_files() if missing else ():
        # Some installed files are bitmap or damaged fonts, which matplotlib can't use.
        with suppress(OSError, RuntimeError):
            font = font_manager.get_font(file)
            if (left := lacking(missing, font)) != missing:
                font_manager.fontManager.addfont(file)
                families.append(font.family_name)
                missing = left
        if not missing:
            break
    if missing:
        logger.warning(
            f"no font has {''.join(sorted(missing))[:20]!r}, which the figure shows as boxes; "
            "for Chinese, Japanese and Korean, install the extra deepnet-fairseq[fonts], and for "
            "other scripts a font such as those of Debian's fonts-noto-core"
        )
    return families


def _font_files() -> Iterator[str]:
    """That of the extra `fonts`, for Chinese, Japanese and Korean, and then the system's."""
    from matplotlib import font_manager

    with suppress(PackageNotFoundError):
        files = distribution("noto-cjk-sans-otc").files or []
        yield from (str(file.locate()) for file in files if file.suffix == ".ttc")
    yield from sorted(
        font_manager.findSystemFonts(), key=lambda file: ("Regular" not in file, file)
    )
