"""Finding columns among the names that a file gives them."""

from __future__ import annotations

import collections
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from cuexplain.core.errors import InputError, listing


def loose(name: str) -> str:
    """A name without its letter case and spacing."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def with_spaces(stored: str, found: str) -> str:
    """``stored``, with a space for each underscore that is one in the file's name for it."""
    for name in (found, found.strip()):
        if len(name) == len(stored):
            pairs = zip(stored, name, strict=True)
            return "".join(" " if pair == ("_", " ") else pair[0] for pair in pairs)
    return stored


def locate(wanted: Sequence[str], header: Sequence[str], path: Path) -> list[int]:
    """Where each wanted column stands: under its very name, or else under one much like it."""
    alike = collections.defaultdict(list)
    for position, name in enumerate(header):
        # LightGBM stores " a" as "_a".
        for key in {loose(name), loose(name.replace(" ", "_"))}:
            alike[key].append(position)
    taken, places, missing = set(wanted), [], []
    rivals = collections.Counter(map(loose, taken.difference(header)))
    for name in wanted:
        near = alike[loose(name)]
        exact = [p for p in near if header[p] == name]
        found = exact or [p for p in near if header[p] not in taken]
        if len(found) > 1 or (found and not exact and rivals[loose(name)] > 1):
            raise InputError(
                f"In {path} it is not clear which of {listing(header[p] for p in near)} is the "
                f"column {name!r}. Give exactly one column that name."
            )
        places += found
        missing += [name] * (not found)
    if missing:
        raise InputError(f"{path} lacks the columns {listing(missing)}. It has {listing(header)}.")
    return places
