"""Finds installed fonts for the scripts that matplotlib's default font lacks."""

from contextlib import suppress
from functools import cache

from matplotlib.font_manager import findSystemFonts, fontManager
from matplotlib.ft2font import FT2Font


@cache
def find_east_asian_fonts() -> tuple[str, ...]:
    """Return installed font families that together cover Chinese, Japanese and Korean, if any."""
    uncovered, families = set("这這あ한"), []
    # Scan the system: matplotlib's cached font list omits fonts installed after it was built.
    for path in sorted(findSystemFonts(), key=lambda path: ("Sans" not in path, path)):
        with suppress(OSError, RuntimeError):
            font = FT2Font(path)
            covered = {character for character in uncovered if font.get_char_index(ord(character))}
            if covered and font.scalable and font.style_name in ("Regular", "Book", "Medium"):
                fontManager.addfont(path)
                families.append(font.family_name)
                uncovered -= covered
    return tuple(families)
