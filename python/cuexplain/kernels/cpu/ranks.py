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
    store,
)
from cuexplain.kernels.thresholds import TILE, Edges
from cuexplain.kernels.trees import LEAF, SPLIT, Trees

__all__ = ["rank_rows", "sum_trees"]

_EDGES_WORTH_COUNTING = 64  # up to here, comparing vectors with every edge beats a binary search
_WORDS_WORTH_A_GATHER = 8  # up to 256 ranks, blending every word is faster
_SPLITS_WORTH_A_WALK = 24  # for each row of a word: where the two ways to a leaf cost the same
_ROWS_WORTH_NARROWING = 8
_SHORT_RANKS = 2**16 - 2  # the most edges of a feature whose tests still hold in 16 bits
_FLOATS = SPLIT.itemsize // 8  # in a split's record, which ends with its left and right value
WORD = 64  # rows that are the bits of one integer


def rank_rows(edges: Edges, matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Ranks of shape (tiles, features, rows in a tile); feature ``f`` is ``matrix[:, columns[f]]``.

    Rows that only pad the last tile have rank 0.
    """
    n_rows = len(matrix)
    width = min(TILE, -(-n_rows // 32) * 32)
    ranks = aligned_zeros((-(-n_rows // TILE), len(columns), width), np.uint32)
    rank_into(edges, matrix, columns, np.empty(2 * TILE), ranks)
    return ranks


def rank_into(
    edges: Edges, matrix: np.ndarray, columns: np.ndarray, scratch: np.ndarray, ranks: np.ndarray
) -> None:
    """As ``rank_rows``, into ``ranks``, which must hold zeros."""
    if not matrix.flags.forc:
        matrix, columns = matrix[:, columns], np.arange(len(columns))
    n_rows, n_columns = matrix.shape
    steps = (n_columns, 1) if matrix.flags.c_contiguous else (1, n_rows)
    flat = matrix.ravel("K")
    flat.setflags(write=False)  # of the view only; one type means one compilation
    model = (edges.starts, edges.values, edges.missing_range)
    _rank(flat, n_rows, *steps, columns, *model, scratch, ranks)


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
    values: np.ndarray,
    ranks: np.ndarray,
) -> None:
    for tile in range(ranks.shape[0]):
        count = np.uint64(min(TILE, n_rows - tile * TILE))
        for feature in range(len(columns)):
            origin = np.uint64(tile * TILE * row_step + columns[feature] * column_step)
            step, first = np.uint64(row_step), np.uint64(starts[feature])
            for row in range(count):
                values[row] = flat[origin + row * step]
            out, remaining = ranks[tile, feature], starts[feature + 1] - starts[feature] + 1
            if remaining <= _EDGES_WORTH_COUNTING and count == TILE:
                _count_below(edges[starts[feature] : starts[feature + 1]], values, out)
                remaining = 1
            # All rows take each step of the search together, so that their loads overlap.
            while remaining > 1:
                half = np.uint64(remaining // 2)
                for row in range(count):
                    out[row] = _halve(edges, first + out[row], half, values[row]) - first
                remaining -= remaining // 2
            low, high = missing_range[feature, 0], missing_range[feature, 1]
            for row in range(count):
                value = values[row]
                out[row] = (out[row] + 1) * ((value == value) & ~((value >= low) & (value <= high)))


@inlined
def _count_below(edges: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for first in range(0, TILE, 16):
        some, below = load(values, first, 16), splat(values, 0, 16)
        for edge in edges:
            below += select(some <= edge, 0, splat(values, 1, 16))
        store(values, TILE + first, below)
    for row in range(TILE):
        out[row] = np.int32(values[TILE + row])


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


@inlined
def word_goes_left(split: Any, bits: np.ndarray, ranks: np.ndarray, row: int, count: int) -> int:
    """As :func:`block_goes_left`, for up to ``WORD`` rows."""
    word = 0
    for lane in range(0, count, BLOCK):
        word |= block_goes_left(split, bits, ranks, row + lane) << lane
    return word


def sum_trees(
    trees: Trees, ranks: np.ndarray, n_rows: int, chosen: np.ndarray | None = None
) -> np.ndarray:
    """The sum of each row's leaves, less ``trees.expected``, as (rows, outputs).

    ``chosen`` numbers the trees to sum, if not all.
    """
    chosen = np.arange(len(trees.output)) if chosen is None else chosen
    sums = np.zeros((n_rows, trees.n_outputs))
    edges = trees.edges
    is_short = len(edges.values) <= _SHORT_RANKS or np.diff(edges.starts).max() <= _SHORT_RANKS
    n_short = ranks.shape[1] if is_short and n_rows >= _ROWS_WORTH_NARROWING else 0
    scratch = np.empty((3, TILE), np.uint32), aligned_zeros((n_short + 1, TILE), np.uint16)
    splits = trees.splits
    model = (splits, splits.view(np.float64), trees.category_bits, trees.starts, trees.output)
    _sum_trees(*model, chosen, ranks, *scratch, sums)
    return sums


@kernel
def _sum_trees(
    splits: np.ndarray,
    floats: np.ndarray,
    bits: np.ndarray,
    starts: np.ndarray,
    output: np.ndarray,
    chosen: np.ndarray,
    ranks: np.ndarray,
    walkers: np.ndarray,
    short: np.ndarray,
    sums: np.ndarray,
) -> None:
    """``short`` has room for a tile's ranks in 16 bits, if they fit, and then for its leaves."""
    n_short, leaves = len(short) - 1, short[-1]
    for tile in range(ranks.shape[0]):
        x, out = ranks[tile], sums[tile * TILE : (tile + 1) * TILE]
        for feature in range(n_short):
            for row in range(np.uint64(x.shape[1])):
                short[feature, row] = x[feature, row]
        for tree in chosen:
            root, end, k = starts[tree], starts[tree + 1], np.uint64(output[tree])
            if not n_short or end - root > _SPLITS_WORTH_A_WALK * min(WORD, len(out)):
                _walk(splits, bits, root, x, walkers, out, k)
                continue
            for first in range(0, len(out), WORD):
                store(leaves, first, _word_leaves(splits, bits, root, end, x, short, first))
            origin = np.uint64(root * _FLOATS)
            for row in range(np.uint64(len(out))):
                out[row, k] += floats[origin + leaves[row]]


@inlined
def _word_leaves(
    splits: np.ndarray,
    bits: np.ndarray,
    root: int,
    end: int,
    x: np.ndarray,
    short: np.ndarray,
    row: int,
) -> Any:
    """Test every split of a small tree on a word of rows, which stay in registers.

    A row's place counts floats from the root: the start of a split, or at last a leaf's value.
    """
    places = splat(short, 0, WORD)
    for i in range(np.uint64(root), np.uint64(end)):
        split, here = splits[i], (np.int64(i) - root) * _FLOATS
        left = here + _FLOATS - 2 * (split.left_kind == LEAF)
        right = here + _FLOATS - 1 if split.right_kind == LEAF else (split.right - root) * _FLOATS
        if split.words:
            goes = word_goes_left(split, bits, x, row, min(WORD, x.shape[1] - row))
            onward = select(goes, left, splat(short, right, WORD))
        else:
            rank = load(short, split.feature * TILE + row, WORD)
            onward = select(rank - split.low <= split.span, left, splat(short, right, WORD))
        places = select(places == here, onward, places)
    return places


@inlined
def _walk(
    splits: np.ndarray,
    bits: np.ndarray,
    root: int,
    x: np.ndarray,
    walkers: np.ndarray,
    out: np.ndarray,
    k: Any,
) -> None:
    """All rows take each level together, with no branch on a row's path. A row that has arrived
    repeats its last step until many have, since dropping it costs more than a step."""
    rows, at, way = walkers[0], walkers[1], walkers[2]
    count = np.uint64(len(out))
    for i in range(count):
        rows[i], at[i] = i, root
    while count:
        arrived = np.uint64(0)
        for i in range(count):
            here, split = np.int64(at[i]), splits[at[i]]
            left = np.int64(goes_left(split, bits, x[split.feature, rows[i]]))
            ends = np.int64((split.left_kind * left | split.right_kind * (1 - left)) == LEAF)
            step = (split.right - here) & (left - 1) | left
            at[i], way[i] = here + (step & (ends - 1)), 2 * ends + left
            arrived += np.uint64(ends)
        if 3 * arrived < count:
            continue
        kept = np.uint64(0)
        for i in range(count):
            row, last, went = rows[i], at[i], way[i]
            values = (0.0, 0.0, splits[last].right_value, splits[last].left_value)
            out[row, k] += values[went]
            rows[kept], at[kept] = row, last
            kept += np.uint64(went < 2)
        count = kept
