"""The keys of kernels.patterns, for a tile of rows at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.kernels.cpu.ranks import block_goes_left
from cuexplain.kernels.cpu.simd import BLOCK, aligned_zeros, inlined, kernel, load, select, store
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import LEAF, Trees

_TOGETHER = 4  # histograms filled at once, so that a row need not wait for the last row's sum


def key_scratch(trees: Trees, words: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for :func:`advance`: the players failed on each edge, and the current keys."""
    return aligned_zeros((2 * trees.depth + 2, words, TILE), np.uint32), aligned_zeros(
        (words, TILE), np.uint32
    )


@inlined
def advance(
    split: Any,
    bits: np.ndarray,
    ranks: np.ndarray,
    n_rows: int,
    failed: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Set ``keys`` for a split, and ``failed`` for its children. Call it in pre-order."""
    words = np.int64(len(keys))
    here, there = split.edge * words * TILE, ((split.edge | 1) + 1) * words * TILE
    for word in range(words):
        own = ((split.position + 1) // 32 == word) << ((split.position + 1) % 32)
        for row in range(0, n_rows, BLOCK):
            left, at = block_goes_left(split, bits, ranks, row), word * TILE + row
            above = load(failed, here + at, BLOCK)
            if split.right_kind == LEAF:
                store(keys, at, select(left, above | np.int64(word == 0), above))
            else:
                store(failed, there + words * TILE + at, select(left, above | own, above))
            if split.left_kind != LEAF:
                store(failed, there + at, select(left, above, above | own))


def collect_keys(
    trees: Trees,
    roots: np.ndarray,
    ranks: np.ndarray,
    weights: np.ndarray,
    rows: slice,
    lists: tuple,
) -> None:
    failed, keys = key_scratch(trees, len(lists[4]))
    scratch = (
        failed,
        aligned_zeros((_TOGETHER, *keys.shape), np.uint32),
        np.zeros(_TOGETHER, np.uint64),
    )
    model = (trees.splits, trees.category_bits, roots)
    _collect(*model, ranks, weights, rows.start, rows.stop, lists, *scratch)


@inlined
def _tally(
    waiting: np.ndarray, origins: np.ndarray, count: int, rows: tuple, histograms: np.ndarray
) -> None:
    low, high, weights = rows
    for row in range(low, high):
        weight = weights[row]
        for nth in range(count):
            histograms[origins[nth] + waiting[nth, 0, row]] += weight


@kernel
def _collect(
    splits: np.ndarray,
    bits: np.ndarray,
    roots: np.ndarray,
    ranks: np.ndarray,
    weights: np.ndarray,
    first_row: int,
    last_row: int,
    lists: tuple,
    failed: np.ndarray,
    waiting: np.ndarray,
    origins: np.ndarray,
) -> None:
    first_split, starts, is_counted, counts, entry_keys, entry_weights = lists
    for tree in range(len(roots) - 1):
        for tile in range(first_row // TILE, (last_row + TILE - 1) // TILE):
            origin = tile * TILE
            low, high = (
                np.uint64(max(first_row - origin, 0)),
                np.uint64(min(last_row - origin, TILE)),
            )
            weight, n_waiting = weights[origin:], 0
            for index in range(roots[tree], roots[tree + 1]):
                keys = waiting[n_waiting]
                advance(splits[index], bits, ranks[tile], np.int64(high), failed, keys)
                i = index - first_split
                if splits[index].right_kind != LEAF:
                    continue
                if is_counted[i]:
                    origins[n_waiting] = starts[i]
                    n_waiting = (n_waiting + 1) % _TOGETHER
                    if n_waiting == 0:
                        _tally(
                            waiting,
                            origins,
                            np.int64(_TOGETHER),
                            (low, high, weight),
                            entry_weights,
                        )
                    continue
                entry = np.uint64(starts[i] + counts[i])
                for row in range(low, high):
                    entry_weights[entry + row - low] = weight[row]
                for word in range(len(keys)):
                    for row in range(low, high):
                        entry_keys[word, entry + row - low] = keys[word, row]
                counts[i] += np.int64(high - low)
            _tally(waiting, origins, n_waiting, (low, high, weight), entry_weights)
        for i in range(roots[tree] - first_split, roots[tree + 1] - first_split):
            if is_counted[i]:  # from a histogram to a list of the keys that occur
                entry = starts[i]
                for key in range(starts[i + 1] - starts[i]):
                    found = entry_weights[starts[i] + key]
                    entry_keys[0, entry], entry_weights[entry] = key, found
                    entry += found > 0
                counts[i] = entry - starts[i]
