"""What LIME and anchors share: option checks, and draws from the background."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from cuexplain.core.device import Array, array_module
from cuexplain.core.errors import InputError, TooLargeError
from cuexplain.data.background import Background, as_background

MOST_COLUMNS = 2000  # samples are dense, and LIME solves a system of this size for each row
PROBE_ROWS = 32


def dense_background(data: Any) -> Background:
    """The background, if it is narrow enough for dense samples."""
    background = as_background(data)
    if background.table.n_columns > MOST_COLUMNS:
        raise TooLargeError(
            f"The background has {background.table.n_columns:,} columns, and the limit is "
            f"{MOST_COLUMNS:,}. Use KernelExplainer for data this wide."
        )
    return background


class Marginal:
    """One column of the background in sorted order, with missing values last.

    Each row takes up its share of the interval from 0 to 1, so a range of values is a stretch of
    that interval, and a uniform point in the stretch is a draw from those values.
    """

    def __init__(self, column: Array, weights: Array | None) -> None:
        xp = array_module(column)
        self._is_even = weights is None
        if weights is None:
            self.values = xp.sort(column).astype(np.float64)
            self._starts = xp.arange(len(column) + 1) / len(column)
        else:
            order = xp.argsort(column)
            self.values = column[order].astype(np.float64)
            self._starts = xp.concatenate([xp.zeros(1), xp.cumsum(weights[order])])
            self._starts /= float(self._starts[-1])

    def below(self, values: Array) -> Array:
        """The share of rows that sort before each value."""
        return self._starts[array_module(self.values).searchsorted(self.values, values, "left")]

    def up_to(self, values: Array) -> Array:
        """The share of rows that sort before each value or equal it."""
        return self._starts[array_module(self.values).searchsorted(self.values, values, "right")]

    def at(self, points: Array) -> Array:
        """The value at each point from 0 to 1."""
        xp = array_module(self.values)
        if self._is_even:
            ranks = (points * len(self.values)).astype(np.int64)
        else:
            ranks = xp.searchsorted(self._starts, points, "right") - 1
        return self.values[xp.minimum(ranks, len(self.values) - 1)]

    def quantiles(self, shares: np.ndarray) -> Array:
        """The distinct quantiles of the finite values; none if there are no such values."""
        xp = array_module(self.values)
        start, stop = self.up_to(xp.asarray([-np.inf])), self.below(xp.asarray([np.inf]))
        found = self.at(start + xp.asarray(shares) * (stop - start))
        return xp.unique(found[xp.isfinite(found)])


def weighted_rows(matrix: Array, weights: np.ndarray) -> tuple[Array, Array | None]:
    """The rows that have any weight, and their weights unless all are equal."""
    xp = array_module(matrix)
    if not weights.all():
        matrix, weights = matrix[xp.asarray(np.flatnonzero(weights))], weights[weights > 0]
    return matrix, None if weights.min() == weights.max() else xp.asarray(weights)


def check_number(name: str, value: Any, low: float = -np.inf, high: float = np.inf) -> float:
    """``value`` as a float, if it lies strictly between ``low`` and ``high``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low < value < high:  # type: ignore[operator]
        limits = [f" above {low:g}"] * (low > -np.inf) + [f" below {high:g}"] * (high < np.inf)
        raise InputError(f"{name} must be a finite number{' and'.join(limits)}, not {value!r}.")
    return float(value)
