"""Names and numbers as they are shown to people."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

MISSING = "missing"
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")  # XML forbids most
_WIDE = re.compile("[\u1100-\u115f\u2e80-\ud7a3\uf900-\ufaff\uff00-\uff60]")


def printable(value: Any) -> str:
    return _UNPRINTABLE.sub(" ", str(value))


def sentence(words: str) -> str:
    return printable(words[:1].upper() + words[1:])


def wrapped(words: str, limit: int) -> str:
    return textwrap.fill(words, limit, break_on_hyphens=False)


def width(text: str) -> int:
    """Length in Latin letters; a Chinese, Japanese or Korean one takes the room of two."""
    return len(text) + len(_WIDE.findall(text))


def short(value: Any, limit: int = 30) -> str:
    """Text cut in the middle, because generated names often differ only in their ends."""
    text = printable(value)
    if width(text) <= limit:
        return text
    half = max(1, (limit - 1) * len(text) // width(text) // 2)
    return f"{text[:half]}…{text[-half:]}"


def short_names(names: Sequence[Any], limit: int = 30) -> list[str]:
    """Each name cut short, but never so short that two different ones read the same."""
    while len({short(name, limit) for name in names}) < len(set(map(printable, names))):
        limit += 10
    return [short(name, limit) for name in names]


def number(value: float, span: float | None = None, *, signed: bool = False) -> str:
    """``value`` with enough decimals to tell apart a hundredth of ``span``."""
    span = span or abs(value)
    sign = "+" if signed and value else ""
    if not value or not math.isfinite(value):
        return f"{value + 0:g}"
    decimals = max(0, 2 - math.floor(math.log10(span)))
    if decimals > 6 or abs(value) >= 1e12:
        digits = max(3, 3 + math.floor(math.log10(abs(value)) - math.log10(span)))
        return f"{value:{sign}.{digits}g}".replace("-", "−")
    return f"{value:{sign},.{decimals}f}".replace("-", "−")


def cell(value: Any) -> str:
    """One value of a feature."""
    if value is None:
        return MISSING
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto")).replace("T", " ")
    if isinstance(value, np.timedelta64):
        return str(value.astype("m8[us]").item())
    if isinstance(value, (float, np.floating)):
        return f"{value:.0f}" if 1e5 <= abs(float(value)) < 1e15 else f"{value:.6g}"
    return printable(value) or '""'


def plain(value: float) -> str:
    """A round number without trailing zeros."""
    return f"{value:,.10g}".replace("-", "−")


def compact(value: float, span: float | None = None) -> str:
    """As :func:`number`, with thousands as ``k`` and millions as ``M``, for a tight space."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if 1e4 <= (reach := span or abs(value)) < 1e13 and reach >= 10 * size:
            return number(value / size, reach / size) + suffix
    return number(value, span)


def factor(logarithm: float) -> str:
    """A step on a log scale as the factor that it multiplies by: ``×1.12``."""
    ratio = math.exp(min(logarithm, 700))
    return "×" + number(ratio, min(ratio, max(10 * abs(ratio - 1), 0.1)))
