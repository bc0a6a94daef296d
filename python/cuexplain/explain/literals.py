"""Names, labels and levels as JSON that keeps their types. Reading it runs no code."""

from __future__ import annotations

import datetime
import decimal
import math
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from cuexplain.core.errors import InputTypeError, require

# Tag -> the type, its plain parts, and how to build it from them.
_Form = tuple[type, Callable[[Any], Any], Callable[..., Any]]
_FORMS: dict[str, _Form] = {
    "list": (list, list, lambda *items: list(items)),
    "tuple": (tuple, list, lambda *items: items),
    "dict": (dict, lambda value: value.items(), lambda *items: dict(items)),
    "float": (float, lambda value: [repr(value)], float),
    "bytes": (bytes, lambda value: [value.hex()], bytes.fromhex),
    "decimal": (decimal.Decimal, lambda value: [str(value)], decimal.Decimal),
    "uuid": (uuid.UUID, lambda value: [str(value)], uuid.UUID),
    "date": (datetime.date, lambda value: [value.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda value: [value.isoformat()], datetime.time.fromisoformat),
    "datetime": (
        datetime.datetime,
        lambda value: [value.isoformat(), getattr(value.tzinfo, "key", None)],
        lambda text, zone: _in_zone(datetime.datetime.fromisoformat(text), zone),
    ),
    "timedelta": (
        datetime.timedelta,
        lambda value: [value.days, value.seconds, value.microseconds],
        datetime.timedelta,
    ),
}
_TAG_OF = {form[0]: tag for tag, form in _FORMS.items()}
_PANDAS: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "NAType": (lambda value: [], lambda pandas: pandas.NA),
    "NaTType": (lambda value: [], lambda pandas: pandas.NaT),
    "Timedelta": (lambda value: [value.asm8], lambda pandas, span: pandas.Timedelta(span)),
    "Timestamp": (
        lambda value: [value.isoformat(), value.unit, getattr(value.tzinfo, "key", None)],
        lambda pandas, text, unit, zone: _in_zone(pandas.Timestamp(text).as_unit(unit), zone),
    ),
    "Period": (
        lambda value: [value.ordinal, value.freqstr],
        lambda pandas, ordinal, freq: pandas.Period(ordinal=ordinal, freq=freq),
    ),
    "Interval": (
        lambda value: [value.left, value.right, value.closed],
        lambda pandas, *parts: pandas.Interval(*parts),
    ),
}


def _in_zone(moment: Any, zone: str | None) -> Any:
    import zoneinfo

    return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment


def to_json(value: Any) -> Any:
    """``value`` itself if JSON holds it exactly, else a list of a tag and its parts."""
    kind = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind in _TAG_OF:
        tag, parts = _TAG_OF[kind], _FORMS[_TAG_OF[kind]][1](value)
    elif isinstance(value, (np.generic, np.ndarray)) and value.dtype.kind in "fiubMmUSO":
        array = np.asarray(value)
        cells = array.view(np.int64) if array.dtype.kind in "Mm" else array
        tag, parts = "numpy", [array.dtype.str, array.shape, *cells.ravel().tolist()]
    elif kind.__module__.startswith("pandas") and kind.__name__ in _PANDAS:
        tag, parts = kind.__name__, _PANDAS[kind.__name__][0](value)
    else:
        raise InputTypeError(
            f"The label {value!r} is a {kind.__name__}, which cannot be saved without pickle. "
            "Use text, numbers or times for names, categories, classes and the index."
        )
    return [tag, *map(to_json, parts)]


def from_json(written: Any) -> Any:
    if not isinstance(written, list):
        return written
    tag, parts = written[0], [from_json(part) for part in written[1:]]
    if tag in _FORMS:
        return _FORMS[tag][2](*parts)
    if tag != "numpy":
        return _PANDAS[tag][1](require("pandas"), *parts)
    dtype, shape, cells = np.dtype(parts[0]), parts[1], parts[2:]
    if dtype.kind in "Mm":
        return np.array(cells, np.int64).view(dtype).reshape(shape)[()]
    array = np.fromiter(cells, object) if dtype.kind == "O" else np.array(cells, dtype)
    return array.reshape(shape)[()]
