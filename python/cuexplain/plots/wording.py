"""Names and numbers as they are shown. Users' text stays text, in any script."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from cuexplain.core.errors import require
from cuexplain.core.wording import MISSING as MISSING
from cuexplain.core.wording import cell as cell
from cuexplain.core.wording import compact as compact
from cuexplain.core.wording import factor as factor
from cuexplain.core.wording import number as number
from cuexplain.core.wording import plain as plain
from cuexplain.core.wording import printable as printable
from cuexplain.core.wording import sentence as sentence
from cuexplain.core.wording import short as short
from cuexplain.core.wording import short_names as short_names
from cuexplain.core.wording import width as width
from cuexplain.core.wording import wrapped as wrapped


def literal(*labels: Any) -> None:
    """Make matplotlib texts show as written: no TeX, and in a font that has their letters."""
    fonts = require("matplotlib.font_manager", "plot")
    for label in labels:
        label.set(parse_math=False, usetex=False)
        if not label.get_text().isascii():
            own = fonts.get_font(fonts.findfont(label.get_fontproperties()))
            absent = [c for c in label.get_text() if c != "\n" and not own.get_char_index(ord(c))]
            families = [*label.get_fontfamily(), *filter(None, map(_family_with, absent))]
            label.set_fontfamily(list(dict.fromkeys(families)))


@functools.lru_cache(maxsize=4096)
def _family_with(letter: str) -> str | None:
    fonts = require("matplotlib.font_manager", "plot")
    for entry in _installed_fonts():
        try:
            if fonts.get_font(entry.fname).get_char_index(ord(letter)):
                return str(entry.name)
        except (OSError, RuntimeError):  # removed since matplotlib listed it, or not scalable
            continue
    return None


@functools.cache
def _installed_fonts() -> list[Any]:
    """Upright fonts, plain sans-serif ones first."""
    fonts = require("matplotlib.font_manager", "plot")
    # matplotlib's own list is cached on disk, and lacks whatever was installed since.
    for path in set(fonts.findSystemFonts()) - {f.fname for f in fonts.fontManager.ttflist}:
        with contextlib.suppress(OSError, RuntimeError):
            fonts.fontManager.addfont(path)
    # The Last Resort font claims every letter and draws a box for each.
    usable = [
        f for f in fonts.fontManager.ttflist if f.style == "normal" and "Resort" not in f.name
    ]
    return sorted(usable, key=lambda f: ("Sans" not in f.name, f.weight != 400, f.name))
