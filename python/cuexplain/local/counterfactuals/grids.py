"""The numbers that a column can hold, and those that whole steps from a row's own value reach."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Grid:
    """The numbers that each column can hold: multiples of a step, float32, or any float64."""

    step: np.ndarray
    is_single: np.ndarray

    def of(self, columns: Any) -> Grid:
        return Grid(self.step[columns], self.is_single[columns])

    def down(self, values: np.ndarray) -> np.ndarray:
        """The largest such number that is at most each value."""
        with np.errstate(all="ignore"):
            stepped = np.floor(values / self.step) * self.step
            stepped = np.where(stepped > values, stepped - self.step, stepped)
            values = np.where(self.step > 0, stepped, values)
            if self.is_single.any():
                single = values.astype(np.float32)
                single = np.where(single > values, np.nextafter(single, -np.inf), single)
                values = np.where(self.is_single, single, values)
        return values + 0.0  # which turns -0.0 into 0.0

    def up(self, values: np.ndarray) -> np.ndarray:
        return 0.0 - self.down(-values)

    def after(self, values: np.ndarray) -> np.ndarray:
        """The smallest such number above each value."""
        above = np.nextafter(values, np.inf)
        return self.up(
            np.where(self.step > 0, np.maximum(above, self.down(values) + self.step), above)
        )

    def nearest(self, values: np.ndarray) -> np.ndarray:
        return self.down(values + self.step / 2)


@dataclass(frozen=True)
class Steps:
    """``anchor`` plus any multiple of ``size``, as the column holds it. A size of 0 allows all."""

    size: np.ndarray
    anchor: np.ndarray
    is_single: np.ndarray

    def of(self, columns: Any) -> Steps:
        return Steps(self.size[columns], self.anchor[columns], self.is_single[columns])

    def _at(self, counts: np.ndarray) -> np.ndarray:
        values = self.anchor + counts * self.size
        return np.where(self.is_single, values.astype(np.float32), values)

    def down(self, values: np.ndarray) -> np.ndarray:
        """The largest such number that is at most each value."""
        with np.errstate(all="ignore"):
            counts = np.floor((values - self.anchor) / self.size)
            counts += self._at(counts + 1) <= values  # the division may have rounded either way
            counts -= self._at(counts) > values
            return np.where(self.size > 0, self._at(counts), values)

    def up(self, values: np.ndarray) -> np.ndarray:
        return 0.0 - Steps(self.size, -self.anchor, self.is_single).down(-values)

    def nearest(self, values: np.ndarray) -> np.ndarray:
        if not self.size.any():
            return values
        with np.errstate(all="ignore"):
            counts = np.round((values - self.anchor) / self.size)
            return np.where(self.size > 0, self._at(counts), values)
