"""Refuses what a later version of a library may add to its models."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from cuexplain.core.errors import listing
from cuexplain.models.readers import unsupported


def check_known(model: Any, what: str, found: Iterable[Any], known: Collection[Any]) -> None:
    """Raise ``UnsupportedModelError`` unless everything in ``found`` is ``known``."""
    if unknown := sorted(set(found).difference(known), key=str):
        raise unsupported(
            model, f"it has a {what} that cuexplain does not know, {listing(unknown)}"
        )
