"""The user's file of reason codes: a CSV table, or a JSON object."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cuexplain.cli.csv_source import CsvSource
from cuexplain.cli.header import loose
from cuexplain.core.errors import InputError, listing

_TITLES = {
    "feature": ("feature", "feature_name", "features", "variable", "column", "field", "name"),
    "code": ("code", "reason_code", "codes"),
    "wording": ("wording", "text", "reason_text", "description", "message", "reason"),
}
_ROWS_AT_ONCE = 2**16


def read_codes(path: Path, encoding: str, features: Sequence[str]) -> dict[str, Any]:
    """``codes`` as ``reason_codes`` takes them."""
    is_json = path.suffix.lower() == ".json"
    entries = _json_entries(path) if is_json else _csv_entries(path, encoding, features)
    codes: dict[str, Any] = {}
    spelled = as_features([name for name, _ in entries], features)
    for feature, (_, code) in zip(spelled, entries, strict=True):
        if codes.setdefault(feature, code) != code:
            raise InputError(f"{path} gives the feature {feature!r} two codes. Keep one.")
    if not codes:
        raise InputError(f"{path} lists no features. Give each a row with its code.")
    return codes


def as_features(names: Iterable[str], features: Sequence[str]) -> list[str]:
    """Each name as the model spells it, if it differs only in letter case and spacing."""
    exact = set(features)
    alike: dict[str, str | None] = {}
    for feature in features:
        alike[loose(feature)] = None if loose(feature) in alike else feature
    return [name if name in exact else alike.get(loose(name)) or name for name in names]


def _json_entries(path: Path) -> list[tuple[str, Any]]:
    try:  # as tuples, so that a repeated key is not lost
        pairs = json.loads(path.read_bytes(), object_pairs_hook=tuple)
    except ValueError as error:
        raise InputError(f"Cannot read {path} as JSON: {error}") from error
    if not isinstance(pairs, tuple):
        raise InputError(f'{path} must hold one object, such as {{"income": "R01"}}.')
    return [
        (name, [dict(code).get("code"), dict(code).get("wording")] if type(code) is tuple else code)
        for name, code in pairs
    ]


def _csv_entries(path: Path, encoding: str, features: Sequence[str]) -> list[tuple[str, Any]]:
    source = CsvSource(path, encoding, ["feature", "code"], 2)
    header, rows = source.header, []
    filled = [place for place, title in enumerate(header) if title.strip()]
    places = _named_places(header)
    if len(places) < 2 and filled and loose(header[filled[0]]) in map(loose, features):
        places, rows = {}, [header]  # there is no header
    rows += [
        list(row)
        for batch in source.rows(_ROWS_AT_ONCE)
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
    ]
    used = sorted({*filled, *(p for row in rows for p, cell in enumerate(row) if cell)})
    others = [place for place in used if place not in places.values()]
    if len(used) < 2 or (len(used) > 3 and ("feature" not in places or len(places) < 2)):
        raise InputError(
            f"{path} needs the columns feature and code, and may have wording. "
            f"It has {listing(header)}."
        )
    if "feature" not in places or len(places) < 2:  # the rest stand in their usual order
        places |= dict(zip([role for role in _TITLES if role not in places], others, strict=False))
    entries = []
    for row in rows:
        cells = {role: (row[place] or "").strip() for role, place in places.items()}
        name, code = cells["feature"], cells.get("code", cells.get("wording"))
        if not (name and code):
            lacking = f"no code for {name!r}" if name else f"no feature for the code {code!r}"
            raise InputError(f"{path} has {lacking}. Fill it in, or remove that row.")
        entries.append((name, (code, cells.get("wording") or None if "code" in cells else None)))
    return entries


def _named_places(header: Sequence[str]) -> dict[str, int]:
    titles, places = list(map(loose, header)), {}
    for role, spellings in _TITLES.items():
        if found := [titles.index(title) for title in spellings if title in titles]:
            places[role] = found[0]
    return places
