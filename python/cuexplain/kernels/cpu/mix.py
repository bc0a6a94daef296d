"""Rows mixed from two sources: a cell comes from ``first`` where its mask is set.

All arrays are C-contiguous, the sources share a float dtype, and positions are int64 and in range.
"""

from __future__ import annotations

import numpy as np

from cuexplain.core.batching import MIB, batches, run_threads, thread_count
from cuexplain.kernels.jit import jit

__all__ = ["coalitions", "cross", "paired"]

_BYTES_PER_THREAD = 4 * MIB  # less is copied sooner than a thread starts


def cross(
    first: np.ndarray,
    second: np.ndarray,
    second_rows: np.ndarray,
    masks: np.ndarray,
    n_jobs: int | None,
) -> np.ndarray:
    """Row ``i * len(masks) + e`` mixes ``first[i]`` and ``second[second_rows[e]]``."""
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


def coalitions(
    first: np.ndarray,
    second: np.ndarray,
    first_rows: np.ndarray,
    second_rows: np.ndarray,
    seats: np.ndarray,
    members: np.ndarray,
    pairs: slice,
    n_jobs: int | None,
) -> np.ndarray:
    """For each game and each coalition in ``pairs``, its row and then its complement's.

    In game ``g`` column ``c`` belongs to coalition ``p`` if bit ``p % 32`` of the uint32
    ``members[p // 32, seats[g, c]]`` is set.
    """
    mixed = np.empty((len(seats), pairs.stop - pairs.start, 2, first.shape[1]), first.dtype)

    def fill(part: slice) -> None:
        games = first_rows[part], second_rows[part], seats[part]
        _coalitions(first, second, *games, members, pairs.start, mixed[part])

    run_threads(fill, _parts(mixed, n_jobs), n_jobs)
    return mixed.reshape(-1, first.shape[1])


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


@jit
def _coalitions(
    first: np.ndarray,
    second: np.ndarray,
    first_rows: np.ndarray,
    second_rows: np.ndarray,
    seats: np.ndarray,
    members: np.ndarray,
    start: int,
    mixed: np.ndarray,
) -> None:
    width = first.shape[1]
    words = np.empty(width, np.uint32)
    for game in range(len(seats)):
        own, other = first[first_rows[game]], second[second_rows[game]]
        for pair in range(mixed.shape[1]):
            word, place = divmod(start + pair, 32)
            if pair == 0 or place == 0:  # one gather serves 64 rows, whose loops then vectorise
                for column in range(width):
                    words[column] = members[word, seats[game, column]]
            bit = np.uint32(1 << place)
            for column in range(width):
                kept, replaced = own[column], other[column]
                is_member = np.uint32(words[column] & bit) != 0
                mixed[game, pair, 0, column] = kept if is_member else replaced
                mixed[game, pair, 1, column] = replaced if is_member else kept
