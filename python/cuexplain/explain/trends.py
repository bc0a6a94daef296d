"""How a feature's contribution follows its value, from bins of rows and never from one row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core import wording
from cuexplain.data.schema import Field

LEAST_ROWS = 10  # a value or a bin with fewer rows could point to a person
_STEADY = 4  # times further one way than the other
_LEAST_EXPLAINED = 0.1  # of the contributions' variance


@dataclass(frozen=True)
class Trend:
    """Contributions in bins of a feature's values, from low to high, or in its common levels.

    Attributes
    ----------
    bin_of_row
        -1 for a row whose value is missing or rare.
    centres
        Each bin's mean value or its level, encoded as ``field`` says.
    means, weights
        Each bin's mean contribution and its summed weight.
    explained
        The share of the contributions' variance that lies between the bins, beyond chance.
    """

    field: Field
    bin_of_row: np.ndarray
    centres: np.ndarray
    means: np.ndarray
    weights: np.ndarray
    explained: float

    @staticmethod
    def of(
        numbers: np.ndarray,
        field: Field,
        contributions: np.ndarray,
        sample_weight: np.ndarray | None = None,
        most_bins: int = 10,
    ) -> Trend:
        weights: Any = np.ones(len(numbers)) if sample_weight is None else sample_weight
        known = np.isfinite(numbers) & (weights > 0)
        numbers, values, weights = numbers[known], contributions[known], weights[known]
        distinct, codes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
        if field.is_categorical:
            is_common = counts >= LEAST_ROWS
            bins = np.where(is_common, np.cumsum(is_common) - 1, -1)[codes]
        else:
            bins = _runs(counts, max(LEAST_ROWS, len(numbers) // most_bins))[codes]
        bin_of_row = np.full(len(known), -1)
        bin_of_row[known] = bins
        kept = bins >= 0
        numbers, values, weights, bins = numbers[kept], values[kept], weights[kept], bins[kept]
        mass = np.bincount(bins, weights)
        means = np.bincount(bins, weights * values) / mass
        centres = (
            distinct[is_common]
            if field.is_categorical
            else np.bincount(bins, weights * numbers) / mass
        )
        explained = 0.0
        if len(mass) > 1 and np.ptp(values) > 0:
            spread = weights @ (values - mass @ means / mass.sum()) ** 2
            within = weights @ (values - means[bins]) ** 2
            explained = 1 - within / spread * (len(bins) + 2 * len(mass)) / len(bins)
        return Trend(field, bin_of_row, centres, means, mass, explained)

    @property
    def direction(self) -> str:
        """Which way higher values push, in words; empty if the rows cannot tell."""
        if len(self.means) < 2:
            return ""
        if self.explained < _LEAST_EXPLAINED:
            return "no steady direction" if np.ptp(self.means) else ""
        if not self.field.has_order:
            ends = self.centres[[self.means.argmax(), self.means.argmin()]]
            high, low = (wording.short(wording.cell(self.field.value(end))) for end in ends)
            return f"highest for {high}, lowest for {low}"
        steps = np.diff(self.means)
        up, down = steps[steps > 0].sum(), -steps[steps < 0].sum()
        if max(up, down) < _STEADY * min(up, down):
            return "both ways"
        return f"higher values {'raise' if up > down else 'lower'} it"


def _runs(counts: np.ndarray, size: int) -> np.ndarray:
    """A bin for each distinct value, so that bins hold about ``size`` rows and never too few.

    Few values get a bin each where they can, so that an uncommon one is not lost in its neighbour.
    """
    ends = np.cumsum(counts)
    size = LEAST_ROWS if len(counts) <= 12 else size
    bins, start, count = np.full(len(counts), -1), 0, 0
    while start < len(counts) and ends[-1] - (before := ends[start] - counts[start]) >= LEAST_ROWS:
        bins[start:] = count
        start, count = int(np.searchsorted(ends, before + size)) + 1, count + 1
    return bins
