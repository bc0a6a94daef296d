"""Interventional TreeSHAP from the patterns of a background: by tables, or else by its lists."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cuexplain.core.batching import MIB, run_threads
from cuexplain.kernels.cpu.fill import fill_from_patterns
from cuexplain.kernels.cpu.keys import advance, key_scratch, merge_equal_keys
from cuexplain.kernels.cpu.simd import aligned_zeros, inlined, kernel, load, select, splat, store
from cuexplain.kernels.cpu.subtrees import Cut
from cuexplain.kernels.cpu.tables import Tables, lay_out, look_up
from cuexplain.kernels.cpu.weigh import SLICED_ROWS, pass_on, weigh, weigh_scratch
from cuexplain.kernels.pairs import Pairs
from cuexplain.kernels.patterns import Patterns, row_cells
from cuexplain.kernels.quadrature import Weighting, even_ranges
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import LEAF, Trees

_RUNNING_BYTES = 8 * MIB  # binds only for interactions on paths of over a hundred players


@dataclass
class ReadyPatterns:
    """One piece of a background, with one set of weights for each of its terms."""

    patterns: Patterns
    is_walked: np.ndarray  # by split: whether a leaf at or below it has no table
    is_listed: np.ndarray  # whether its own leaves have none
    has_lists: bool
    tables: Tables | None
    cells: np.ndarray  # (terms, cells)
    steps: int  # an estimate of one row's time for one term, in steps of the sweep


def make_ready(
    trees: Trees,
    pairs: Pairs | None,
    patterns: Patterns,
    cut: Cut | None,
    weighting: Weighting,
    threads: int,
) -> ReadyPatterns:
    """Fill the tables of the ``cut``, and shorten the other lists. None leaves all lists as is."""
    mine = slice(patterns.first_split, patterns.first_split + len(patterns.counts))
    is_listed = trees.splits["right_kind"][mine] == LEAF
    is_walked, tables, cells = np.ones_like(is_listed), None, np.zeros((0, 0))
    if cut is not None:
        is_listed, is_walked = is_listed & ~cut.is_tabled[mine], cut.has_untabled[mine]
        if cut.is_tabled[mine].any():
            tables = lay_out(trees, pairs, cut, patterns.trees)
            cells = fill_from_patterns(trees, pairs, tables, patterns, weighting, threads)
        if is_listed.any():
            merge_equal_keys(patterns, is_listed)
    steps = 2 * is_walked.sum() + 12 * is_listed.sum() + patterns.counts[is_listed].sum() // 2
    steps = steps * (trees.depth // 2 + 1 if pairs else 1) + (tables.steps if tables else 0)
    has_lists = bool(is_listed.any())
    return ReadyPatterns(patterns, is_walked, is_listed, has_lists, tables, cells, int(steps))


def apply_ready(
    trees: Trees,
    pairs: Pairs | None,
    ready: ReadyPatterns,
    term: int,
    ranks: np.ndarray,
    n_rows: int,
    row_weights: np.ndarray | None,
    threads: int,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Credit as from ``sweep``, and for the first term the sums of the leaves that have tables.

    ``row_weights`` (outputs, rows, background rows of the piece) gives each pair of rows its own
    weight in place of the background's.
    """
    patterns, sums = ready.patterns, None
    if ready.tables is None:
        n_slots = trees.n_slots if pairs is None else len(pairs.members)
        credit = aligned_zeros((threads, len(ranks), n_slots, ranks.shape[2]), np.float64)
    else:
        credit, sums = look_up(trees, ready.tables, ready.cells[term], ranks, n_rows, threads)
    if not ready.has_lists:
        return credit, sums

    roots = trees.starts[patterns.trees.start : patterns.trees.stop + 1]
    output, bounds = trees.output[patterns.trees], even_ranges(roots, threads)
    players = trees.players_on_path[patterns.trees].max()
    cells = int(row_cells(players, pairs is not None))
    no_pairs = (np.zeros(0, np.int64), np.zeros(0, np.uint32))
    targets = no_pairs if pairs is None else (pairs.starts, pairs.slot)
    weights = (np.atleast_2d(patterns.weights)[term], 0)
    if row_weights is not None:
        weights = (row_weights.ravel(), row_weights.shape[2])
    where = (patterns.first_split, ready.is_walked, ready.is_listed, patterns.starts)
    lists = (*where, patterns.counts, patterns.keys, patterns.coefficients, patterns.with_pairs)

    def apply(part: int) -> None:
        at_once = max(8, min(TILE, _RUNNING_BYTES // (64 * cells) * 8))
        running = (aligned_zeros((at_once, cells), np.float64), np.full(cells, -1))
        keys = key_scratch(trees, len(patterns.keys))
        unsliced = min(n_rows, SLICED_ROWS if at_once == TILE else at_once)
        scratch = (*keys, *running, weigh_scratch(players, trees.depth, unsliced))
        first, last = bounds[part], bounds[part + 1]
        model = (trees.splits, trees.category_bits, roots[first : last + 1], output[first:last])
        _apply(*model, lists, targets, ranks, n_rows, *weights, scratch, credit[part])

    run_threads(apply, range(threads), threads)
    return credit, sums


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


@kernel
def _apply(
    splits: np.ndarray,
    bits: np.ndarray,
    roots: np.ndarray,
    output: np.ndarray,
    lists: tuple,
    targets: tuple,
    ranks: np.ndarray,
    n_rows: int,
    weights: np.ndarray,
    row_step: int,
    scratch: tuple,
    credit: np.ndarray,
) -> None:
    """Credit runs by position on the path, so that a leaf's is added as a few vectors. It moves
    to a player's slot when another player takes the position."""
    first_split, is_walked, is_listed, starts, counts, entry_keys, coefficients, with_pairs = lists
    pair_starts, pair_slots = targets
    failed, keys, turns, running, owners, weighing = scratch
    for tree in range(len(output)):  # outermost, so that one tree's lists stay in the cache
        for tile in range(len(ranks)):
            in_tile = min(TILE, n_rows - tile * TILE)
            is_sliced = SLICED_ROWS <= in_tile <= len(running)
            for low in range(0, in_tile, len(running)):
                count = min(len(running), in_tile - low)
                earned = (credit[tile], low, count)
                for index in range(roots[tree], roots[tree + 1]):
                    split, i = splits[index], index - first_split
                    if not is_walked[i]:
                        continue
                    j = np.int64(split.position)
                    if j == split.known and not with_pairs:
                        _hand_over(running, owners, j, np.int64(split.slot), earned)
                    for other in range(j + 1 if j == split.known and with_pairs else 0):
                        slot = np.int64(pair_slots[pair_starts[index] + other])
                        _hand_over(running, owners, j * (j + 1) // 2 + other, slot, earned)
                    advance(split, bits, ranks[tile], in_tile, failed, keys, turns)
                    if is_sliced:
                        pass_on(split, turns, weighing)
                    if not is_listed[i]:
                        continue
                    if low:
                        for word in range(len(keys)):
                            for row in range(count):
                                keys[word, row] = keys[word, low + row]
                    entries = (entry_keys, starts[i], counts[i], coefficients, with_pairs)
                    first_row = output[tree] * n_rows + tile * TILE + low
                    mine = (weights, first_row * row_step if row_step else starts[i], row_step)
                    weigh(split, keys, count, is_sliced, entries, mine, weighing, running)
                for cell in range(len(owners)):
                    _hand_over(running, owners, cell, np.int64(-1), earned)
