"""The keys of kernels.patterns, for a tile of rows at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cuexplain.kernels.cpu.key_counts import count_keys
from cuexplain.kernels.cpu.ranks import block_goes_left
from cuexplain.kernels.cpu.simd import (
    BLOCK,
    aligned_zeros,
    inlined,
    item,
    kernel,
    load,
    select,
    store,
)
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import LEAF, Trees

if TYPE_CHECKING:
    from cuexplain.kernels.patterns import Patterns

TERMS_AT_ONCE = 4
_HASH_BITS, _GOLDEN_RATIO = 12, 0x9E3779B1
_TOGETHER = 4  # histograms filled at once, so that a row need not wait for the last row's sum


def key_scratch(trees: Trees, words: int) -> tuple[np.ndarray, np.ndarray, tuple]:
    """Room for :func:`advance`: the players failed on each edge, the current keys, and a bit for
    each row that goes left, both by block and as two words."""
    failed = aligned_zeros((2 * trees.depth + 3, words, TILE), np.uint32)
    turns = np.zeros(TILE // 64, np.int64)
    return failed[:-1], failed[-1], (turns.view(f"uint{BLOCK}"), turns)


@inlined
def advance(
    split: Any,
    bits: np.ndarray,
    ranks: np.ndarray,
    n_rows: int,
    failed: np.ndarray,
    keys: np.ndarray,
    turns: tuple,
) -> None:
    """Set a split's ``keys`` and ``turns``, and its children's ``failed``. Call it in pre-order."""
    words = np.int64(len(keys))
    here, there = split.edge * words * TILE, ((split.edge | 1) + 1) * words * TILE
    for word in range(words):
        own = ((split.position + 1) // 32 == word) << ((split.position + 1) % 32)
        for row in range(0, n_rows, BLOCK):
            left, at = block_goes_left(split, bits, ranks, row), word * TILE + row
            above, turns[0][np.uint64(row // BLOCK)] = load(failed, here + at, BLOCK), left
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
    """``weights`` and the lists' have a column for each term: one, or whole vectors of them."""
    failed, keys, turns = key_scratch(trees, len(lists[4]))
    scratch = (
        failed,
        turns,
        aligned_zeros((_TOGETHER, *keys.shape), np.uint32),
        np.zeros(_TOGETHER, np.uint64),
    )
    model = (trees.splits, trees.category_bits, roots)
    is_tallied = count_keys(trees, roots, ranks, weights, rows, lists)
    _collect(*model, is_tallied, ranks, weights, rows.start, rows.stop, lists, *scratch)


@inlined
def _tally(
    waiting: np.ndarray, origins: np.ndarray, count: int, rows: tuple, histograms: np.ndarray
) -> None:
    low, high, weights = rows
    terms = weights.shape[1]
    if terms == 1:
        for row in range(low, high):
            weight = item(weights, row)
            for nth in range(count):
                at = np.int64(origins[nth] + waiting[nth, 0, row])
                store(histograms, at, load(histograms, at, 1) + weight)
        return
    for row in range(low, high):
        for nth in range(count):
            at, source = (
                np.int64(origins[nth] + waiting[nth, 0, row]) * terms,
                np.int64(row) * terms,
            )
            # By the bits of the count: a loop of so few turns would cost more than its body.
            if terms & 4:
                store(histograms, at, load(histograms, at, 4) + load(weights, source, 4))
            at, source = at + (terms & 4), source + (terms & 4)
            if terms & 8:
                store(histograms, at, load(histograms, at, 8) + load(weights, source, 8))
            for term in range(terms & 8, terms & ~4, 16):
                some = load(weights, source + term, 16)
                store(histograms, at + term, load(histograms, at + term, 16) + some)


@kernel
def _collect(
    splits: np.ndarray,
    bits: np.ndarray,
    roots: np.ndarray,
    is_tallied: np.ndarray,
    ranks: np.ndarray,
    weights: np.ndarray,
    first_row: int,
    last_row: int,
    lists: tuple,
    failed: np.ndarray,
    turns: tuple,
    waiting: np.ndarray,
    origins: np.ndarray,
) -> None:
    first_split, starts, is_counted, counts, entry_keys, entry_weights = lists
    terms = weights.shape[1]
    for tree in range(len(roots) - 1):
        for tile in range(first_row // TILE, 0 if is_tallied[tree] else -(-last_row // TILE)):
            origin = tile * TILE
            low, high = (
                np.uint64(max(first_row - origin, 0)),
                np.uint64(min(last_row - origin, TILE)),
            )
            weight, n_waiting = weights[origin:], 0
            for index in range(roots[tree], roots[tree + 1]):
                keys = waiting[n_waiting]
                advance(splits[index], bits, ranks[tile], np.int64(high), failed, keys, turns)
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
                to, source = np.int64(entry) * terms, np.int64(low) * terms
                cells = np.int64(high - low) * terms
                for cell in range(0, cells - 3, 4):
                    store(entry_weights, to + cell, load(weight, source + cell, 4))
                for cell in range(cells & -4, cells):
                    store(entry_weights, to + cell, load(weight, source + cell, 1))
                for word in range(len(keys)):
                    for row in range(low, high):
                        entry_keys[word, entry + row - low] = keys[word, row]
                counts[i] += np.int64(high - low)
            _tally(waiting, origins, n_waiting, (low, high, weight), entry_weights)
        for i in range(roots[tree] - first_split, roots[tree + 1] - first_split):
            if is_counted[i]:  # from a histogram to a list of the keys that occur
                entry = starts[i]
                for key in range(starts[i + 1] - starts[i]):
                    entry_keys[0, entry], occurs = key, False
                    for term in range(terms):
                        found = entry_weights[entry, term] = entry_weights[starts[i] + key, term]
                        occurs |= found != 0
                    entry += occurs
                counts[i] = entry - starts[i]


def merge_equal_keys(patterns: Patterns, chosen: np.ndarray) -> None:
    """Shorten the ``chosen`` lists: an entry joins an earlier one that has its key."""
    lists = (patterns.starts, patterns.counts, patterns.keys, np.atleast_2d(patterns.weights))
    _merge(*lists, np.flatnonzero(chosen), np.zeros(1 << _HASH_BITS, np.uint64))


@kernel
def _merge(
    starts: np.ndarray,
    counts: np.ndarray,
    keys: np.ndarray,
    weights: np.ndarray,
    chosen: np.ndarray,
    latest: np.ndarray,
) -> None:
    one = np.int64(1)
    for i in chosen:
        some = (np.uint64(starts[i]), np.uint64(starts[i] + counts[i]))
        if len(keys) == 1 and len(weights) == 1:  # a copy without the inner loops
            counts[i] = _merge_list(some, keys, one, weights, one, latest)
        else:
            counts[i] = _merge_list(some, keys, len(keys), weights, len(weights), latest)


@inlined
def _merge_list(
    some: tuple, keys: np.ndarray, words: int, weights: np.ndarray, terms: int, latest: np.ndarray
) -> Any:
    first = end = some[0]
    for entry in range(first, some[1]):
        place = np.uint32(keys[0, entry] * _GOLDEN_RATIO) >> np.uint32(32 - _HASH_BITS)
        earlier = latest[place]
        is_same = (first <= earlier) & (earlier < end)
        earlier = max(earlier, first)  # spares a read of memory that has left the cache
        for word in range(words):
            is_same &= keys[word, earlier] == keys[word, entry]
            keys[word, end] = keys[word, entry]
        latest[place] = to = end - (end - earlier) * np.uint64(is_same)
        for term in range(terms):
            weight, weights[term, entry] = weights[term, entry], 0
            weights[term, to] += weight
        end += np.uint64(not is_same)
    return end - first
