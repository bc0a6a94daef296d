"""Rows mixed from two sources: a cell comes from ``first`` where its mask is set.

All arrays are C-contiguous, the sources share a float dtype, and positions are int64 and in range.
"""

from __future__ import annotations

import numpy as np

from cuexplain.core.batching import MIB, batches, run_threads, thread_count
from cuexplain.kernels.jit import jit

__all__ = ["cross", "paired"]

_BYTES_PER_THREAD = 4 * MIB  # less is copied sooner than a thread starts


def cross(
    first: np.ndarray,
    second: np.ndarray,
    second_rows: np.ndarray,
    masks: np.ndarray,
    n_jobs: int | None,
) -> np.ndarray:
    """Row ``i * len(masks) + e`` mixes ``first[i]`` and ``second[second_rows[e]]`` by mask ``e``."""
    mixed = np.empty((len(first) * len(masks), first.shape[1]), first.dtype)

    def fill(part: slice) -> None:
        _cross(first, second, second_rows, masks.view(np.uint8), part.start, part.stop, mixed)

    run_threads(fill, _parts(mixed, n_jobs), n_jobs)
    return mixed


def paired(
    first: np.ndarray,
    second: np.ndarray,
    masks: np.ndarray,
    first_rows: np.ndarray,
    second_rows: np.ndarray,
    mask_rows: np.ndarray,
    n_jobs: int | None,
) -> np.ndarray:
    """Row ``r`` mixes the rows that the ``r``-th positions name, under the mask that they name."""
    mixed = np.empty((len(first_rows), first.shape[1]), first.dtype)

    def fill(part: slice) -> None:
        positions = first_rows[part], second_rows[part], mask_rows[part]
        _paired(first, second, masks.view(np.uint8), *positions, mixed[part])

    run_threads(fill, _parts(mixed, n_jobs), n_jobs)
    return mixed


def _parts(mixed: np.ndarray, n_jobs: int | None) -> list[slice]:
    worthwhile = mixed.nbytes // _BYTES_PER_THREAD
    count = min(worthwhile, thread_count(n_jobs)) if worthwhile > 1 else 1
    return batches(len(mixed), -(-len(mixed) // count))


@jit
def _cross(
    first: np.ndarray,
    second: np.ndarray,
    second_rows: np.ndarray,
    masks: np.ndarray,
    start: int,
    stop: int,
    mixed: np.ndarray,
) -> None:
    own, entry = divmod(start, len(masks))
    for row in range(start, stop):
        other = second_rows[entry]
        for column in range(first.shape[1]):
            # Reading both cells first makes this a vector blend, not an unpredictable branch.
            kept, replaced = first[own, column], second[other, column]
            mixed[row, column] = kept if masks[entry, column] else replaced
        entry += 1
        if entry == len(masks):
            own, entry = own + 1, 0


@jit
def _paired(
    first: np.ndarray,
    second: np.ndarray,
    masks: np.ndarray,
    first_rows: np.ndarray,
    second_rows: np.ndarray,
    mask_rows: np.ndarray,
    mixed: np.ndarray,
) -> None:
    for row in range(len(mixed)):
        own, other, mask = first_rows[row], second_rows[row], mask_rows[row]
        for column in range(first.shape[1]):
            kept, replaced = first[own, column], second[other, column]
            mixed[row, column] = kept if masks[mask, column] else replaced
