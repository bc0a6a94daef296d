"""Histograms of the keys of kernels.patterns, for many rows of equal weight.

Rows are the bits of words. Each player above a split halves every set of rows, so the rows that
share a key end up as one set, and are counted 64 at a time.
"""

from __future__ import annotations

import numpy as np

from cuexplain.kernels.cpu.ranks import WORD, word_goes_left
from cuexplain.kernels.cpu.simd import aligned_zeros, count_bits, inlined, kernel, load, store
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import LEAF, Trees

_WORDS = 16  # that go through a tree together
_MOST_PLAYERS = 10
_MOST_MEAN_SETS = 200  # for each split with a leaf: past this, adding row by row is faster
_FEWEST_ROWS = 4 * _WORDS * WORD


def count_keys(
    trees: Trees,
    roots: np.ndarray,
    ranks: np.ndarray,
    weights: np.ndarray,
    rows: slice,
    lists: tuple,
) -> np.ndarray:
    """Fill the histograms of the trees for which this way is faster. Returns which those are.

    The arguments are those of ``collect_keys``.
    """
    first_split, starts, is_counted, _, _, histograms = lists
    own = weights[rows]
    if len(own) < _FEWEST_ROWS or own.shape[1] > 1 or (own != own[0]).any():
        return np.zeros(len(roots) - 1, bool)
    splits = trees.splits[roots[0] : roots[-1]]
    has_leaf = splits["right_kind"] == LEAF
    fits = is_counted[roots[0] - first_split :][: len(splits)] & (splits["known"] <= _MOST_PLAYERS)
    sets = np.where(fits, 2.0 ** np.minimum(splits["known"], _MOST_PLAYERS), np.inf)
    excess = np.add.reduceat(np.where(has_leaf, sets - _MOST_MEAN_SETS, 0), roots[:-1] - roots[0])
    is_chosen: np.ndarray = excess <= 0
    scratch = (
        aligned_zeros((2 * trees.depth + 2, _WORDS), np.int64),
        aligned_zeros((1 << _MOST_PLAYERS, _WORDS), np.int64),
        aligned_zeros((_WORDS,), np.int64),
        np.zeros((trees.depth + 1, _MOST_PLAYERS + 2), np.int64),
    )
    model = trees.splits, trees.category_bits, roots[:-1][is_chosen], roots[1:][is_chosen]
    out = first_split, starts, histograms, float(own[0, 0])
    if is_chosen.any():
        _count(*model, ranks, rows.start, rows.stop, scratch, out)
    return is_chosen


@kernel
def _count(
    splits: np.ndarray,
    bits: np.ndarray,
    roots: np.ndarray,
    ends: np.ndarray,
    ranks: np.ndarray,
    first_row: int,
    last_row: int,
    scratch: tuple,
    out: tuple,
) -> None:
    """``failed[edge]`` has the rows that fail the edge's player there or above. ``latest[level]``
    has the last edge of each position, and in its last place that level's own position."""
    failed, sets, turns, latest = scratch
    first_split, starts, histograms, weight = out
    for tree in range(len(roots)):
        for start in range(first_row // WORD * WORD, last_row, _WORDS * WORD):
            for index in range(roots[tree], ends[tree]):
                split, level = splits[index], splits[index].edge // 2
                for position in range(split.known):
                    is_parents = position == latest[level - 1, -1]
                    latest[level, position] = (
                        split.edge if is_parents else latest[level - 1, position]
                    )
                latest[level, -1] = split.position
                for word in range(min(_WORDS, -(-(last_row - start) // WORD))):
                    tile, row = divmod(np.uint64(start + word * WORD), np.uint64(TILE))
                    turns[word] = word_goes_left(split, bits, ranks[tile], np.int64(row), WORD)
                above, left = load(failed, split.earlier * _WORDS, _WORDS), load(turns, 0, _WORDS)
                store(failed, ((split.edge | 1) + 1) * _WORDS, above | (left ^ -1))
                store(failed, ((split.edge | 1) + 2) * _WORDS, above | left)
                if split.right_kind == LEAF:
                    for word in range(_WORDS):
                        sets[0, word] = _bits_between(first_row, last_row, start + word * WORD)
                    _halve(sets, failed, latest[level, : split.known])
                    origin = starts[index - first_split]
                    _add_counts(sets, 1 << split.known, turns, weight, histograms[origin:])


@inlined
def _bits_between(low: int, high: int, origin: int) -> int:
    """The word whose first bit is row ``origin``, with the rows from ``low`` to before ``high``."""
    from_low = -1 << max(low - origin, 0)
    return from_low & (-1 if high - origin >= WORD else (1 << max(high - origin, 0)) - 1)


@inlined
def _halve(sets: np.ndarray, failed: np.ndarray, edges: np.ndarray) -> None:
    for position, edge in enumerate(edges):
        fails, half = load(failed, edge * _WORDS, _WORDS), _WORDS << position
        for at in range(0, half, _WORDS):
            rows = load(sets, at, _WORDS)
            store(sets, half + at, rows & fails)
            store(sets, at, rows & (fails ^ -1))


@inlined
def _add_counts(
    sets: np.ndarray, n_sets: int, turns: np.ndarray, weight: float, histogram: np.ndarray
) -> None:
    for nth in range(np.uint64(n_sets)):
        both = left = 0
        for word in range(_WORDS):
            both += count_bits(sets[nth, word])
            left += count_bits(sets[nth, word] & turns[word])
        histogram[np.uint64(2) * nth, 0] += weight * (both - left)
        histogram[np.uint64(2) * nth + np.uint64(1), 0] += weight * left
