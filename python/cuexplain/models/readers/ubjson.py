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


def loads(data: bytes) -> Any:
    """Raises ``ValueError``, ``LookupError`` or ``struct.error`` if ``data`` is malformed."""

    def length(at: int) -> tuple[int, int]:
        layout = _NUMBERS[data[at]][0]
        (count,) = layout.unpack_from(data, at + 1)
        if not 0 <= count <= len(data):
            raise ValueError("a length is out of range")
        return count, at + 1 + layout.size

    def value(at: int) -> tuple[Any, int]:
        marker = data[at]
        at += 1
        if marker == _ARRAY:
            return array(at)
        if marker == _OBJECT:
            members = {}
            while data[at] != _END_OBJECT:
                size, at = length(at)
                key = data[at : at + size].decode()
                members[key], at = value(at + size)
            return members, at + 1
        if marker == _STRING:
            size, at = length(at)
            return data[at : at + size].decode(), at + size
        if marker in _CONSTANTS:
            return _CONSTANTS[marker], at
        layout = _NUMBERS[marker][0]
        return layout.unpack_from(data, at)[0], at + layout.size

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
