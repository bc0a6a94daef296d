"""The part of Universal Binary JSON that XGBoost writes. Typed arrays become NumPy views."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

_NUMBERS = {
    ord(marker): (struct.Struct(">" + code), np.dtype(">" + code))
    for marker, code in zip("iUIlLdD", "bBhiqfd", strict=True)
}
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}
_STRING, _OBJECT, _ARRAY, _END_OBJECT, _END_ARRAY, _TYPED, _COUNTED = b"S{[}]$#"
# What stands between a key and the 8-byte length of its value: an array's type, or None for text.
_HEADERS = {b"SL": None} | {b"[$%c#L" % marker: dtype for marker, (_, dtype) in _NUMBERS.items()}
_read_count = struct.Struct(">Q").unpack_from


def loads(data: bytes) -> Any:
    """Raises ``ValueError``, ``LookupError``, ``OverflowError`` or ``struct.error`` if damaged."""
    # Every tree repeats one sequence of keys and types, so a member foretells the next one's head:
    # its bytes up to the value's length, and the key and type that those spell.
    follower: dict[Any, tuple[bytes, str, Any]] = {}

    def length(at: int) -> tuple[int, int]:
        layout = _NUMBERS[data[at]][0]
        (count,) = layout.unpack_from(data, at + 1)
        if not 0 <= count <= len(data):
            raise ValueError("a length is out of range")
        return count, at + 1 + layout.size

    def value(at: int, key: Any = None) -> tuple[Any, int]:
        marker = data[at]
        at += 1
        if marker == _ARRAY:
            return array(at)
        if marker == _OBJECT:
            return members(at, key)
        if marker == _STRING:
            size, at = length(at)
            return data[at : at + size].decode(), at + size
        if marker in _CONSTANTS:
            return _CONSTANTS[marker], at
        layout = _NUMBERS[marker][0]
        return layout.unpack_from(data, at)[0], at + layout.size

    def members(at: int, previous: Any) -> tuple[Any, int]:
        found: dict[str, Any] = {}
        while data[at] != _END_OBJECT:
            foretold = follower.get(previous)
            if foretold and data.startswith(foretold[0], at):
                previous, key, dtype = foretold
                at += len(previous) + 8
                (count,) = _read_count(data, at - 8)
                if dtype is None:
                    found[key], at = data[at : at + count].decode(), at + count
                else:
                    found[key] = np.frombuffer(data, dtype, count, at)
                    at += count * dtype.itemsize
                continue
            first = at
            size, at = length(at)
            key, at = data[at : at + size].decode(), at + size
            header = data[at : at + (2 if data[at] == _STRING else 5)]
            head = data[first : at + len(header)]
            if header in _HEADERS:
                follower[previous] = head, key, _HEADERS[header]
            (found[key], at), previous = value(at, key), head if header in _HEADERS else (key,)
        return found, at + 1

    def array(at: int) -> tuple[Any, int]:
        if data[at] == _TYPED:
            dtype = _NUMBERS[data[at + 1]][1]
            count, at = length(at + 3)
            return np.frombuffer(data, dtype, count, at), at + count * dtype.itemsize
        count, at = length(at + 1) if data[at] == _COUNTED else (-1, at)
        items: list[Any] = []
        while len(items) < count or (count < 0 and data[at] != _END_ARRAY):
            item, at = value(at)
            items.append(item)
        return items, at + (count < 0)

    return value(0)[0]
