"""Values to ranks, and ranks down the trees."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.kernels.cpu.simd import (
    BLOCK,
    aligned_zeros,
    gather,
    inlined,
    kernel,
    load,
    select,
    splat,
)
from cuexplain.kernels.thresholds import TILE, Edges
from cuexplain.kernels.trees import LEAF, Trees

__all__ = ["rank_rows", "sum_trees"]

_WORDS_WORTH_A_GATHER = 8  # up to 256 ranks, blending every word is faster


def rank_rows(edges: Edges, matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Ranks of shape (tiles, features, rows in a tile); feature ``f`` is ``matrix[:, columns[f]]``.

    Rows that only pad the last tile have rank 0.
    """
    n_rows = len(matrix)
    width = min(TILE, -(-n_rows // 32) * 32)
    ranks = aligned_zeros((-(-n_rows // TILE), len(columns), width), np.uint32)
    if not matrix.flags.forc:
        matrix, columns = matrix[:, columns], np.arange(len(columns))
    steps = (matrix.shape[1], 1) if matrix.flags.c_contiguous else (1, n_rows)
    flat = matrix.ravel("K")
    flat.flags.writeable = False  # of the view only; one type means one compilation
    _rank(flat, n_rows, *steps, columns, edges.starts, edges.values, edges.missing_range, ranks)
    return ranks


@inlined
def _halve(edges: np.ndarray, at: Any, half: Any, value: float) -> Any:
    return at + half * np.uint64(edges[at + half - np.uint64(1)] < value)


@kernel
def _rank(
    flat: np.ndarray,
    n_rows: int,
    row_step: int,
    column_step: int,
    columns: np.ndarray,
    starts: np.ndarray,
    edges: np.ndarray,
    missing_range: np.ndarray,
    ranks: np.ndarray,
) -> None:
    for tile in range(ranks.shape[0]):
        count = np.uint64(min(TILE, n_rows - tile * TILE))
        for feature in range(len(columns)):
            origin = np.uint64(tile * TILE * row_step + columns[feature] * column_step)
            step, first = np.uint64(row_step), np.uint64(starts[feature])
            out = ranks[tile, feature]
            # All rows take each step of the search together, so that their loads overlap.
            remaining = starts[feature + 1] - starts[feature] + 1
            while remaining > 1:
                half = np.uint64(remaining // 2)
                for row in range(count):
                    out[row] = (
                        _halve(edges, first + out[row], half, flat[origin + row * step]) - first
                    )
                remaining -= remaining // 2
            low, high = missing_range[feature, 0], missing_range[feature, 1]
            for row in range(count):
                value = flat[origin + row * step]
                out[row] = (out[row] + 1) * ((value == value) & ~((value >= low) & (value <= high)))


@inlined
def goes_left(split: Any, bits: np.ndarray, rank: Any) -> bool:
    if split.words:
        return (bits[split.span + (rank >> 5)] >> (rank & 31)) & 1 != split.low
    return np.uint32(rank - split.low) <= split.span


@inlined
def block_goes_left(split: Any, bits: np.ndarray, ranks: np.ndarray, row: int) -> int:
    """One bit for each of the ``BLOCK`` rows from ``row`` on, in a tile of ranks."""
    rank = load(ranks, split.feature * ranks.shape[1] + row, BLOCK)
    if not split.words:
        return rank - split.low <= split.span
    if split.words <= _WORDS_WORTH_A_GATHER:
        word = splat(bits, bits[split.span], BLOCK)
        for nth in range(1, split.words):
            word = select(rank >> 5 == nth, bits[split.span + nth], word)
    else:
        word = gather(bits, split.span, rank >> 5)
    return (word >> (rank & 31)) & 1 == 1 - split.low


def sum_trees(trees: Trees, ranks: np.ndarray, n_rows: int) -> np.ndarray:
    """The sum of each row's leaves, less ``trees.expected``, as (rows, outputs)."""
    sums = np.zeros((n_rows, trees.n_outputs))
    walkers = np.empty((2, TILE), np.uint32)
    _sum_trees(trees.splits, trees.category_bits, trees.starts, trees.output, ranks, walkers, sums)
    return sums


@kernel
def _sum_trees(
    splits: np.ndarray,
    bits: np.ndarray,
    starts: np.ndarray,
    output: np.ndarray,
    ranks: np.ndarray,
    walkers: np.ndarray,
    sums: np.ndarray,
) -> None:
    rows, at = walkers[0], walkers[1]
    for tile in range(ranks.shape[0]):
        x, out = ranks[tile], sums[tile * TILE : (tile + 1) * TILE]
        for tree in range(len(output)):
            count, k = np.uint64(len(out)), np.uint64(output[tree])
            for i in range(count):
                rows[i], at[i] = i, starts[tree]
            while count:  # one level for all rows at a time, with no branch on a row's path
                kept = np.uint64(0)
                for i in range(count):
                    row, split = rows[i], splits[at[i]]
                    left = goes_left(split, bits, x[split.feature, row])
                    kinds = split.right_kind + left * (split.left_kind - np.int64(split.right_kind))
                    out[row, k] += (kinds == LEAF) * (
                        left * split.left_value + (1 - left) * split.right_value
                    )
                    rows[kept], at[kept] = (
                        row,
                        split.right + left * (at[i] + 1 - np.int64(split.right)),
                    )
                    kept += np.uint64(kinds != LEAF)
                count = kept
