"""Interventional TreeSHAP from the patterns of a background."""

from __future__ import annotations

import numpy as np

from cuexplain.core.batching import MIB, run_threads
from cuexplain.kernels.cpu.keys import advance, key_scratch
from cuexplain.kernels.cpu.simd import aligned_zeros, inlined, kernel, load, select, splat, store
from cuexplain.kernels.cpu.weigh import weigh, weigh_scratch
from cuexplain.kernels.pairs import Pairs
from cuexplain.kernels.patterns import Patterns, row_cells
from cuexplain.kernels.quadrature import even_ranges, short_ranges
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import LEAF, Trees

__all__ = ["apply_patterns", "fill_tables"]

_RUNNING_BYTES = 8 * MIB  # binds only for interactions on paths of over a hundred players


def _lists(patterns: Patterns) -> tuple:
    lists = (patterns.starts, patterns.counts, patterns.keys, patterns.weights)
    return (
        patterns.first_split,
        *lists,
        patterns.table_starts,
        patterns.coefficients,
        patterns.with_pairs,
    )


def fill_tables(trees: Trees, patterns: Patterns, threads: int) -> np.ndarray:
    """The tables that ``patterns`` lays out: each list's credit for every possible key."""
    tables = aligned_zeros((int(patterns.table_starts[-1]),), np.float64)

    def fill(splits: tuple[int, int]) -> None:
        keys = np.zeros((len(patterns.keys), TILE), np.uint32)
        scratch = weigh_scratch(int(trees.players_on_path.max()))
        no_weights = np.zeros((TILE, 0))
        _fill(trees.splits, *splits, _lists(patterns), keys, no_weights, scratch, tables)

    if len(tables):
        steps = np.diff(patterns.table_starts) @ (patterns.counts + 8)
        run_threads(fill, short_ranges(patterns.table_starts, steps, threads), threads)
    return tables


@kernel
def _fill(
    splits: np.ndarray,
    first: int,
    last: int,
    lists: tuple,
    keys: np.ndarray,
    no_weights: np.ndarray,
    scratch: tuple,
    tables: np.ndarray,
) -> None:
    first_split, starts, counts, entry_keys, weights, table_starts, coefficients, with_pairs = lists
    for i in range(first, last):
        split, size = splits[first_split + i], table_starts[i + 1] - table_starts[i]
        n_keys = 2 << np.int64(split.known) if size else 0
        entries = (entry_keys, weights, starts[i], counts[i], coefficients, with_pairs)
        for first_key in range(0, n_keys, TILE):
            n_rows, width = min(TILE, n_keys - first_key), size // n_keys
            for row in range(n_rows):
                keys[0, row] = first_key + row
            weigh(
                split,
                keys,
                n_rows,
                entries,
                no_weights,
                scratch,
                tables[table_starts[i] + first_key * width :],
                width,
            )


def apply_patterns(
    trees: Trees,
    patterns: Patterns,
    tables: np.ndarray,
    pairs: Pairs | None,
    ranks: np.ndarray,
    n_rows: int,
    row_weights: np.ndarray | None,
    threads: int,
) -> np.ndarray:
    """Credit as from ``sweep``. ``row_weights`` (outputs, rows, background rows of the piece) gives
    each pair of rows its own weight in place of the background's."""
    tiles, _, width = ranks.shape
    n_slots = trees.n_slots if pairs is None else len(pairs.members)
    credit = aligned_zeros((threads, tiles, n_slots, width), np.float64)
    roots = trees.starts[patterns.trees.start : patterns.trees.stop + 1]
    output, bounds = trees.output[patterns.trees], even_ranges(roots, threads)
    players = trees.players_on_path[patterns.trees].max()
    cells = int(row_cells(players, pairs is not None))
    targets = (
        (np.zeros(0, np.int64), np.zeros(0, np.uint32))
        if pairs is None
        else (pairs.starts, pairs.slot)
    )
    if row_weights is None:
        row_weights = np.zeros((trees.n_outputs, n_rows, 0))

    def apply(part: int) -> None:
        at_once = max(8, min(TILE, _RUNNING_BYTES // (64 * cells) * 8))
        running = aligned_zeros((at_once, cells), np.float64)
        owners = np.full(cells, -1)
        scratch = (
            *key_scratch(trees, len(patterns.keys)),
            running,
            running.ravel(),
            owners,
            weigh_scratch(players),
        )
        first, last = bounds[part], bounds[part + 1]
        model = (trees.splits, trees.category_bits, roots[first : last + 1], output[first:last])
        _apply(
            *model,
            _lists(patterns),
            tables,
            targets,
            ranks,
            n_rows,
            row_weights,
            scratch,
            credit[part],
        )

    run_threads(apply, range(threads), threads)
    return credit


@inlined
def _hand_over(running: np.ndarray, owners: np.ndarray, cell: int, slot: int, tile: tuple) -> None:
    """Give a cell to ``slot``, and what it holds to the slot that had it."""
    credit, first_row, n_rows = tile
    if owners[cell] != slot and owners[cell] >= 0:
        start = owners[cell] * credit.shape[1] + first_row
        for row in range(0, n_rows, 8):
            earned = splat(running, 0, 8)
            for lane in range(8):
                at = (np.uint64(row + lane), np.uint64(cell))
                earned, running[at] = select(1 << lane, running[at], earned), 0
            store(credit, start + row, load(credit, start + row, 8) + earned)
    owners[cell] = slot


@inlined
def _look_up(table: np.ndarray, width: int, keys: np.ndarray, running: np.ndarray) -> None:
    for lane in range(0, width, 8):
        for row in range(len(keys)):
            at, entry = row * running.shape[1] + lane, keys[np.uint64(row)] * width + lane
            store(running, at, load(running, at, 8) + load(table, entry, 8))


@kernel
def _apply(
    splits: np.ndarray,
    bits: np.ndarray,
    roots: np.ndarray,
    output: np.ndarray,
    lists: tuple,
    tables: np.ndarray,
    targets: tuple,
    ranks: np.ndarray,
    n_rows: int,
    row_weights: np.ndarray,
    scratch: tuple,
    credit: np.ndarray,
) -> None:
    """Credit runs by position on the path, so that a table's row is added as one vector. It moves
    to a player's slot when another player takes the position."""
    first_split, starts, counts, entry_keys, weights, table_starts, coefficients, with_pairs = lists
    pair_starts, pair_slots = targets
    failed, keys, running, flat, owners, weighing = scratch
    for tree in range(len(output)):  # outermost, so that one tree's tables stay in the cache
        for tile in range(len(ranks)):
            in_tile = min(TILE, n_rows - tile * TILE)
            for low in range(0, in_tile, len(running)):
                count = min(len(running), in_tile - low)
                earned = (credit[tile], low, count)
                for index in range(roots[tree], roots[tree + 1]):
                    split, i = splits[index], index - first_split
                    j = np.int64(split.position)
                    if j == split.known and not with_pairs:
                        _hand_over(running, owners, j, np.int64(split.slot), earned)
                    for other in range(j + 1 if j == split.known and with_pairs else 0):
                        slot = np.int64(pair_slots[pair_starts[index] + other])
                        _hand_over(running, owners, j * (j + 1) // 2 + other, slot, earned)
                    advance(split, bits, ranks[tile], in_tile, failed, keys)
                    if split.right_kind != LEAF:
                        continue
                    if low:
                        for word in range(len(keys)):
                            for row in range(count):
                                keys[word, row] = keys[word, low + row]
                    width = (table_starts[i + 1] - table_starts[i]) >> min(split.known + 1, 62)
                    if width:
                        _look_up(tables[table_starts[i] :], width, keys[0, :count], running)
                        continue
                    entries = (entry_keys, weights, starts[i], counts[i], coefficients, with_pairs)
                    mine = row_weights[output[tree], tile * TILE + low :]
                    weigh(split, keys, count, entries, mine, weighing, flat, running.shape[1])
                for cell in range(len(owners)):
                    _hand_over(running, owners, cell, np.int64(-1), earned)
