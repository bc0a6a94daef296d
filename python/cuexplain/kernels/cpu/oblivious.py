"""Trees that make one test on each level, such as CatBoost's: a row's credit is a look-up.

Such a tree tells apart only 2**depth kinds of row, so the sweep runs once for each kind.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cuexplain.core.batching import MIB
from cuexplain.kernels.cpu.ranks import block_goes_left
from cuexplain.kernels.cpu.simd import BLOCK, aligned_zeros, kernel, select, splat, store
from cuexplain.kernels.nodes import starts_of
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import Trees

_SHALLOWEST = 4  # below this the sweep itself is as fast
_MOST_BYTES = 96 * MIB


@dataclass
class Lookup:
    """Tree ``t`` has the lines ``starts[t:t + 2]``: one for each of its players, then its leaf."""

    starts: np.ndarray
    heights: np.ndarray
    slots: np.ndarray  # where each line goes; leaves go to ``n_slots + output``
    table: np.ndarray  # (lines, kinds of row)


def repays_lookup(trees: Trees, n_rows: int) -> bool:
    if not _SHALLOWEST <= trees.depth <= 16 or n_rows < 4 << trees.depth:
        return False
    return (trees.players_on_path + 1).sum() * 8 << trees.depth <= _MOST_BYTES


def build_lookup(
    trees: Trees, sweep: Callable[[Trees, np.ndarray, int], tuple[np.ndarray, np.ndarray]]
) -> Lookup | None:
    """The tables, from ``sweep(trees, ranks, n_rows)``; None unless every tree is oblivious."""
    splits, n_trees = trees.splits, len(trees.output)
    tree, level = np.repeat(np.arange(n_trees), np.diff(trees.starts)), splits["edge"] // 2
    first = trees.starts[tree] + level  # the leftmost path is the longest, and comes first
    if (splits["feature"] != splits["feature"][first]).any() or splits["words"].any():
        return None
    low, span = splits["low"], splits["span"]
    same = (low == low[first]) & (span == span[first])
    if not (same | ((low == (low + span + 1)[first]) & (span == ~span[first] - 1))).all():
        return None

    starts = starts_of(trees.players_on_path + 1)
    lines = starts[tree] + splits["position"]
    slots = np.empty(starts[-1], np.int64)
    slots[lines], slots[starts[1:] - 1] = splits["slot"], trees.n_slots + trees.output
    stand_ins = splits.copy()  # they test the bits of a row's kind
    stand_ins["feature"], stand_ins["low"], stand_ins["span"], stand_ins["slot"] = (
        level,
        same,
        0,
        lines,
    )
    separate = dataclasses.replace(
        trees,
        splits=stand_ins,
        output=np.arange(n_trees),
        expected=np.zeros(n_trees),
        slot_player=slots,
    )
    kinds = np.arange(max(1 << trees.depth, TILE)).reshape(-1, 1, TILE)
    ranks = (kinds >> np.arange(trees.depth)[:, None] & 1).astype(np.uint32)
    credit, leaves = sweep(separate, ranks, 1 << trees.depth)
    table = credit[0].transpose(1, 0, 2).reshape(len(slots), -1)[:, : 1 << trees.depth].copy()
    table[starts[1:] - 1] = leaves.T
    return Lookup(
        starts, np.maximum.reduceat(level, trees.starts[:-1]).astype(np.int64) + 1, slots, table
    )


def look_up(
    trees: Trees, lookup: Lookup, ranks: np.ndarray, n_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """What ``sweep`` would return."""
    tiles, _, width = ranks.shape
    credit = aligned_zeros((1, tiles, trees.n_slots + trees.n_outputs, width), np.float64)
    tables = (lookup.starts, lookup.heights, lookup.slots, lookup.table)
    kinds = aligned_zeros((width,), np.uint32)
    _look_up(trees.splits, trees.category_bits, trees.starts, tables, ranks, kinds, credit[0])
    sums = credit[0, :, trees.n_slots :].transpose(0, 2, 1)
    return credit, sums.reshape(tiles * width, -1)[:n_rows]


@kernel
def _look_up(
    splits: np.ndarray,
    bits: np.ndarray,
    roots: np.ndarray,
    tables: tuple,
    ranks: np.ndarray,
    kinds: np.ndarray,
    credit: np.ndarray,
) -> None:
    starts, heights, slots, table = tables
    for tile in range(len(ranks)):
        for tree in range(len(heights)):
            for row in range(0, len(kinds), BLOCK):
                kind = splat(kinds, 0, BLOCK)
                for level in range(heights[tree]):
                    left = block_goes_left(splits[roots[tree] + level], bits, ranks[tile], row)
                    kind = select(left, kind | 1 << level, kind)
                store(kinds, row, kind)
            for line in range(starts[tree], starts[tree + 1]):
                values, out = table[line], credit[tile, slots[line]]
                for row in range(np.uint64(len(kinds))):
                    out[row] += values[kinds[row]]
