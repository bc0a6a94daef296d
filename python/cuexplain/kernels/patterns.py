"""A background as the patterns that its rows make at each split that has a leaf.

A row's *key* at a split has bit 0 set if it goes left, and bit ``1 + position`` set for each player
whose splits above it fails. Keys longer than 32 bits take several words.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cuexplain.core.batching import MIB, batches, run_threads
from cuexplain.kernels.cpu.keys import TERMS_AT_ONCE, collect_keys
from cuexplain.kernels.cpu.simd import aligned_zeros
from cuexplain.kernels.nodes import starts_of
from cuexplain.kernels.quadrature import Weighting, ranges_within, short_ranges
from cuexplain.kernels.resident import Resident
from cuexplain.kernels.trees import LEAF, Trees

_MOST_BITS = 22  # of a key that indexes a table or a histogram
_COUNTS_PER_ROW = 4  # a histogram may be this much longer than the list that it replaces
_SPARE_ENTRIES = 32  # a vector load may run past the last list
_PIECE_BYTES = 32 * MIB  # when not all is kept, pieces that stay in the cache are faster
_ROWS_WEIGHED_APART = 1024  # each explained row holds a weight for this many background rows


@dataclass
class Piece:
    """Some trees against some background rows. Values are the sum over all pieces."""

    trees: slice
    rows: slice
    capacity: np.ndarray  # per split of those trees: room for its list
    is_counted: np.ndarray  # whether equal keys are merged
    table_cells: np.ndarray  # 0 where the split has no table
    n_bytes: int


@dataclass
class Patterns(Resident):
    """One piece's lists. Split ``first_split + i`` has ``counts[i]`` entries from ``starts[i]``.

    On CUDA it has a table if ``table_starts[i + 1] > table_starts[i]``: for each key, a row of
    credit by position, or by pair of positions in the order (0,0), (1,0), (1,1), (2,0) and so on.
    """

    trees: slice
    first_split: int
    starts: np.ndarray
    counts: np.ndarray
    keys: np.ndarray  # (words, entries)
    weights: np.ndarray
    table_starts: np.ndarray
    coefficients: np.ndarray
    with_pairs: bool
    steps: int  # an estimate of one row's time, in steps of the sweep


def row_cells(players: np.ndarray, with_pairs: bool) -> np.ndarray:
    """The length of a row of credit for a path with this many players: whole cache lines."""
    return ((players * (players + 1) // 2 if with_pairs else players) + 7) // 8 * 8


def plan_pieces(
    trees: Trees,
    n_background: int,
    table_bits: int,
    with_pairs: bool,
    apart: bool,
    budget: int,
    terms: int = 1,
    more_bytes: np.ndarray | None = None,
) -> Iterator[Piece]:
    """Pieces of at most ``budget`` bytes; a single piece if all of it fits.

    Keys of up to ``table_bits`` get a table for their split, as on CUDA; the CPU's tables take
    ``more_bytes`` for each tree. All is needed once for each of the ``terms``. With ``apart``
    every background row keeps its own entry, so that it can have another weight for each explained
    row, and there are no tables.
    """
    if not len(trees.output):
        return
    has_leaf = trees.splits["right_kind"] == LEAF
    bits = trees.splits["known"].astype(np.int64) + 1
    players = np.maximum(bits - 1, trees.splits["position"] + 1)
    keys, entry_bytes = 1 << np.minimum(bits, _MOST_BITS + 1), 8 + 4 * key_words(trees)
    if terms > 1:  # the weights are collected side by side, and then parted
        budget, entry_bytes = budget // terms, 2 * entry_bytes

    def per_tree(per_split: np.ndarray) -> np.ndarray:
        return np.add.reduceat(per_split, trees.starts[:-1])

    table_bits = 0 if apart else min(table_bits, _MOST_BITS)
    while True:
        table_cells = has_leaf * (bits <= table_bits) * keys * row_cells(players, with_pairs)
        if per_tree(table_cells).max() * 8 <= budget // 2:
            break
        table_bits -= 1
    n_rows = min(n_background, _ROWS_WEIGHED_APART) if apart else n_background
    while True:
        is_counted = (keys <= _COUNTS_PER_ROW * n_rows) & (bits <= _MOST_BITS) & (not apart)
        capacity = has_leaf * np.where(is_counted, keys, n_rows)
        if per_tree(capacity).max() * entry_bytes <= budget // 2 or n_rows == 1:
            break
        n_rows = (n_rows + 1) // 2

    sizes = per_tree(capacity * entry_bytes + table_cells * 8)
    sizes += 0 if more_bytes is None else more_bytes
    is_whole = sizes.sum() <= budget and n_rows == n_background
    largest = _PIECE_BYTES if more_bytes is None else 8 * _PIECE_BYTES  # look-ups are quick
    for some in ranges_within(sizes, budget if is_whole else min(budget, largest)):
        mine, n_bytes = (
            slice(trees.starts[some.start], trees.starts[some.stop]),
            int(sizes[some].sum()),
        )
        for rows in batches(n_background, n_rows):
            yield Piece(
                some,
                rows,
                capacity[mine],
                is_counted[mine],
                table_cells[mine],
                n_bytes,
            )


def key_words(trees: Trees) -> int:
    return int(trees.players_on_path.max(initial=0)) // 32 + 1


def collect_patterns(
    trees: Trees,
    piece: Piece,
    ranks: np.ndarray,
    weights: np.ndarray,
    with_pairs: bool,
    weighting: Weighting,
    threads: int,
) -> Patterns:
    """One pass over a piece. ``ranks`` and ``weights`` are the whole background's, on the host.

    ``weights`` may have a row for each of several terms, and then so have the lists'.
    """
    starts, counts = starts_of(piece.capacity), np.zeros(len(piece.capacity), np.int64)
    keys = np.zeros((key_words(trees), starts[-1] + _SPARE_ENTRIES), np.uint32)
    by_row = weights[:, None]
    if weights.ndim == 2:
        by_row = np.pad(weights.T, ((0, 0), (0, -len(weights) % TERMS_AT_ONCE))).copy("C")
    entry_weights = aligned_zeros((keys.shape[1], by_row.shape[1]), np.float64)
    roots = trees.starts[piece.trees.start : piece.trees.stop + 1]
    lists = (int(roots[0]), starts, piece.is_counted, counts, keys, entry_weights)

    def collect(some: tuple[int, int]) -> None:
        collect_keys(trees, roots[some[0] : some[1] + 1], ranks, by_row, piece.rows, lists)

    work = len(counts) * (piece.rows.stop - piece.rows.start)
    run_threads(collect, short_ranges(roots, work, threads), threads)
    listed = counts[piece.table_cells == 0]
    steps = 2 * len(counts) + 12 * np.count_nonzero(listed) + listed.sum() // 2
    coefficients = chances_known(int(trees.players_on_path.max()), weighting)
    table_starts = starts_of(piece.table_cells)
    return Patterns(
        piece.trees,
        int(roots[0]),
        starts,
        counts,
        keys,
        entry_weights[:, 0] if weights.ndim == 1 else entry_weights.T[: len(weights)].copy(),
        table_starts,
        coefficients,
        with_pairs,
        int(steps),
    )


@functools.lru_cache(maxsize=8)
def chances_known(players: int, weighting: Weighting) -> np.ndarray:
    """At ``[2 + a, 2 + b]``, the chance that ``a`` given players are known and ``b`` are not.

    For Shapley values that is the integral of t**a * (1 - t)**b; for Banzhaf values t is 1/2.
    The two leading rows and columns of zeros spare the kernels a test.
    """
    a, b = np.ogrid[: players + 1, : players + 1]
    if weighting == "banzhaf":
        return np.pad(0.5 ** (a + b), (2, 0))
    chances = np.cumprod(np.where(b == 0, 1, b) / (a + b + 1), axis=1)
    if weighting == "taylor":  # one more factor of 1 - t, doubled
        chances *= 2 * (b + 1) / (a + b + 2)
    return np.pad(chances, (2, 0))
