"""Nanosecond times and long integers as quantities.

A float would round them, so the encoded matrix holds them as codes. Sampling needs their order and
their distances, while the model must still get values that really occur.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from cuexplain.core.device import Array, array_module
from cuexplain.data.schema import Field


class Quantities:
    """Turns the codes of such columns into distances from their first level, and back.

    A schema that was widened gives the same distances for the levels that it had before.
    """

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = list(fields)
        self.origins: dict[int, int] = {}
        self._distances: dict[int, np.ndarray] = {}
        for column, field in enumerate(fields):
            if field.levels is not None and field.kind in ("integer", "datetime"):
                counts = field.levels
                if field.time_dtype is not None:
                    counts = counts.astype(field.time_dtype).view(np.int64).astype(object)
                self.origins[column] = counts[0]
                self._distances[column] = (counts - counts[0]).astype(np.float64)
                self.fields[column] = dataclasses.replace(field, kind="integer", levels=None)

    def measured(self, encoded: Array) -> Array:
        """Encoded (rows, columns) with distances in place of codes."""
        xp, rows = array_module(encoded), encoded.copy() if self._distances else encoded
        for column, distances in self._distances.items():
            is_code = xp.isfinite(own := rows[:, column])
            codes = xp.where(is_code, own, 0).astype(np.int64)
            rows[:, column] = xp.where(is_code, xp.asarray(distances)[codes], own)
        return rows

    def nearest(self, column: int, wanted: Array) -> tuple[Array, Array]:
        """The code and the distance of the level nearest to each. NaN and infinity stay."""
        xp, order = array_module(wanted), np.argsort(self._distances[column])
        known = xp.asarray(self._distances[column][order])
        is_finite = xp.isfinite(wanted)
        ranks = xp.searchsorted((known[1:] + known[:-1]) / 2, xp.where(is_finite, wanted, 0))
        codes = xp.asarray(order.astype(np.float64))[ranks]
        return xp.where(is_finite, codes, wanted), xp.where(is_finite, known[ranks], wanted)

    def encoded(self, measured: Array) -> Array:
        """The inverse of :meth:`measured`."""
        rows = measured.copy() if self._distances else measured
        for column in self._distances:
            rows[:, column] = self.nearest(column, measured[:, column])[0]
        return rows
