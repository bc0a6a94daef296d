"""A small cache for what an explainer builds on first use."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class Memo:
    """Keeps the latest few results, and pickles as empty.

    It takes no lock, so it survives ``fork``; two threads may at worst build one value twice.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: dict[Hashable, Any] = {}

    def get(self, key: Hashable, build: Callable[[], Value]) -> Value:
        values = self._values
        if key in values:
            return values[key]  # type: ignore[no-any-return]
        kept = list(values.items())
        del values
        self._values = dict(kept[max(0, len(kept) + 1 - self._size) :])
        del kept  # so that the old value's memory is free before the new one is built
        value = build()
        # The first to finish wins: the other's value may already be in use on a GPU's stream.
        return self._values.setdefault(key, value)  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, (self._size,)


def by_identity(function: Callable[[Any], Value]) -> Callable[[Any], Value]:
    """Remember a function of one immutable object for as long as that very object lives."""
    found: dict[int, tuple[Any, Value]] = {}

    @functools.wraps(function)
    def remembering(given: Any) -> Value:
        key = id(given)
        if (entry := found.get(key)) is None:
            entry = weakref.ref(given, lambda _: found.pop(key, None)), function(given)
            found[key] = entry
        return entry[1]

    return remembering
