"""Choosing the few rows on which a reading of a model is most likely to be caught wrong."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.device import Array, to_host
from cuexplain.data.table import SparseTable, Table
from cuexplain.kernels.jit import jit

_FEWEST, _MOST = 32, 512  # rows; between these, a sixteenth of the table
_CELLS_SCANNED = 2**20  # a few milliseconds
_SLOTS = 512
_MOST_LEVELS = 255  # a column with more distinct values is taken for continuous


def witness_rows(table: Table, margins: Array | None = None, *, scan: bool = True) -> np.ndarray:
    """The sorted positions of rows that reach different leaves and kinds of split.

    They are spread over the range of ``margins``, or else over the table. With ``scan`` they also
    hold each column's rare values: categories, missing values, zeros and extremes.
    """
    n_rows = table.n_rows
    if n_rows <= _FEWEST:
        return np.arange(n_rows)
    sample = _spread(n_rows, max(4096, _CELLS_SCANNED // max(table.n_columns, 8)))
    chosen = _spread(n_rows, _FEWEST // 2)
    if margins is not None:
        by_margin = margins[:: len(margins) // 4096 + 1, -1].argsort()
        spread = to_host(by_margin[_spread(len(by_margin), _FEWEST // 2)])
        chosen = np.append(chosen, spread * (len(margins) // 4096 + 1))
    if scan and not isinstance(table, SparseTable):
        rows = (table if len(sample) == n_rows else table.rows(sample)).on_host()
        rarity = _rarity(np.ascontiguousarray(_cells(rows), np.float64))
        rare = np.flatnonzero(rarity <= len(sample))
        most = min(max(n_rows // 16, _FEWEST), _MOST)
        chosen = np.append(chosen, sample[rare[np.argsort(rarity[rare], kind="stable")[:most]]])
    return np.unique(chosen)


def _spread(total: int, count: int) -> np.ndarray:
    return np.linspace(0, total - 1, min(total, count)).astype(np.intp)


def _cells(table: Table) -> np.ndarray:
    if table.is_numeric:
        return table.numbers()  # type: ignore[no-any-return]
    return np.column_stack([table.column(position).values for position in range(table.n_columns)])


@jit
def _rarity(cells: np.ndarray) -> np.ndarray:
    """For each row, how many rows hold the rarest value that it is the first to show."""
    n_rows, n_columns = cells.shape
    rarity = np.full(n_rows, n_rows + 1)
    bits = cells.view(np.uint64)
    first, count = np.empty(_SLOTS, np.int64), np.empty(_SLOTS, np.int64)
    is_continuous = np.zeros(n_columns, np.bool_)
    for column in range(n_columns):
        count[:], distinct = 0, 0
        for row in range(n_rows):
            key = bits[row, column]
            slot: Any = np.int64((key * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(55))
            while count[slot] and bits[first[slot], column] != key:
                slot = (slot + 1) % _SLOTS
            if not count[slot]:
                first[slot] = row
                distinct += 1
                if distinct > min(_MOST_LEVELS, n_rows // 4):
                    is_continuous[column] = True
                    break
            count[slot] += 1
        if not is_continuous[column]:
            for slot in range(_SLOTS):
                if count[slot]:
                    rarity[first[slot]] = min(rarity[first[slot]], count[slot])

    # Continuous columns: a missing value, a zero, the least and the greatest.
    special = np.full((n_columns, 4), -1)
    low, high = np.full(n_columns, np.inf), np.full(n_columns, -np.inf)
    for row in range(n_rows):
        for column in range(n_columns):
            value = cells[row, column]
            if not low[column] <= value <= high[column] or value == 0:
                if value != value or value == 0:
                    special[column, 1 if value == 0 else 0] = row
                if value < low[column]:
                    low[column], special[column, 2] = value, row
                if value > high[column]:
                    high[column], special[column, 3] = value, row
    for column in range(n_columns):
        for kind in range(4 * is_continuous[column]):
            row = special[column, kind]
            if row >= 0:
                rarity[row] = min(rarity[row], 1 if kind < 2 else n_rows // 32)
    return rarity
