"""Compact tiles of slots to rows of the user's result."""

from __future__ import annotations

import numpy as np

from cuexplain.kernels.cpu.simd import inlined, kernel, load, splat, store
from cuexplain.kernels.layout import Layout
from cuexplain.kernels.thresholds import TILE

__all__ = ["scatter"]

_ROWS = 32  # at a time: several cache lines of each slot, and a divisor of any tile's width
_CELLS = 64  # cells turned from columns into rows at a time; 16 KiB stays in the L1 cache


def scatter(credit: np.ndarray, layout: Layout, out: np.ndarray, totals: np.ndarray) -> None:
    """Add ``credit`` (parts, tiles, slots, rows in a tile) to the flat rows ``out``.

    ``totals`` (rows, outputs) gains the sum of what each output was given.
    """
    scatter_into(credit, layout, scatter_scratch(totals.shape[1]), out, totals)


def scatter_scratch(n_outputs: int) -> np.ndarray:
    return np.empty((_CELLS + n_outputs, _ROWS))


def scatter_into(
    credit: np.ndarray, layout: Layout, buffer: np.ndarray, out: np.ndarray, totals: np.ndarray
) -> None:
    _scatter(credit, layout.cells, layout.starts, layout.slots, layout.signs, buffer, out, totals)


@inlined
def _fill(credit: np.ndarray, tile: int, row: int, slots: np.ndarray, signs: np.ndarray) -> object:
    parts, tiles, n_slots, width = credit.shape
    value = splat(credit, 0, _ROWS)
    for term in range(len(slots)):
        for part in range(parts):
            offset = ((part * tiles + tile) * n_slots + slots[term]) * width + row
            value += load(credit, offset, _ROWS) * signs[term]
    return value


@kernel
def _scatter(
    credit: np.ndarray,
    cells: np.ndarray,
    starts: np.ndarray,
    slots: np.ndarray,
    signs: np.ndarray,
    buffer: np.ndarray,
    out: np.ndarray,
    totals: np.ndarray,
) -> None:
    n_rows, n_outputs = totals.shape
    for first_row in range(0, n_rows, _ROWS):
        count = min(_ROWS, n_rows - first_row)
        for k in range(n_outputs):
            store(buffer, (_CELLS + k) * _ROWS, splat(buffer, 0, _ROWS))
        for first in range(0, len(cells), _CELLS):
            group = cells[first : first + _CELLS]
            for c in range(len(group)):
                terms = slice(starts[first + c], starts[first + c + 1])
                value = _fill(
                    credit, first_row // TILE, first_row % TILE, slots[terms], signs[terms]
                )
                store(buffer, c * _ROWS, value)
                running = (_CELLS + group[c] % n_outputs) * _ROWS
                store(buffer, running, load(buffer, running, _ROWS) + value)
            for row in range(count):
                target = out[first_row + row]
                for c in range(len(group)):
                    target[np.uint64(group[c])] += buffer[c, row]
        for row in range(count):
            for k in range(n_outputs):
                totals[first_row + row, k] += buffer[_CELLS + k, row]
