"""The credit that a split's leaves give a row, against a list of background keys.

A row and a background row can be mixed to reach a leaf only if no player fails in both. Then the
players that the background row fails must be known, and gain; those that the row fails must be
unknown, and lose.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.kernels.cpu.simd import (
    count_bits,
    inlined,
    kernel,
    load,
    lowest_bit,
    select,
    splat,
    store,
)
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import LEAF

_SCAN = 32  # list entries tested at once
_SCANS = 8  # before the survivors are weighed


def weigh_scratch(players: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((2, TILE * _SCANS + 1), np.uint32), np.empty((2, players + 1), np.int64)


@inlined
def _leaf_word(key: int, word: int, position: int, strays: int) -> Any:
    """One word of the players that a key fails on the way to a leaf, from bit 1 on."""
    own = (((position + 1) // 32 == word) & strays) << ((position + 1) % 32)
    return (np.int64(key) & ~np.int64(word == 0)) | own


@inlined
def _add_any(
    keys: np.ndarray,
    row: Any,
    entry_keys: np.ndarray,
    entry: Any,
    leaf: tuple,
    weight: float,
    members: np.ndarray,
    out: np.ndarray,
) -> None:
    """One survivor, for keys of any length, and for pairs."""
    position, is_left, coefficients, with_pairs = leaf
    strays, other_strays = (keys[0, row] ^ is_left) & 1, (entry_keys[0, entry] ^ is_left) & 1
    count = gainers = 0
    for word in range(len(keys)):
        losing = _leaf_word(keys[word, row], word, position, strays)
        gaining = _leaf_word(entry_keys[word, entry], word, position, other_strays)
        if losing & gaining:
            return
        either = losing | gaining
        while either:
            bit = lowest_bit(either)
            members[0, count], members[1, count] = 32 * word + bit - 1, gaining >> bit & 1
            gainers += members[1, count]
            count += 1
            either &= either - 1
    a, b = 2 + gainers, 2 + count - gainers
    for m in range(count):
        j, gains = members[0, m], members[1, m]
        own = weight * (2 * gains - 1)
        line = j * (j + 1) // 2 if with_pairs else 0
        out[np.uint64(line + j)] += (
            own * coefficients[np.uint64(a - gains), np.uint64(b - 1 + gains)]
        )
        for n in range(m if with_pairs else 0):
            both = gains + members[1, n]
            joint = (
                own
                * (members[1, n] - 0.5)
                * coefficients[np.uint64(a - both), np.uint64(b - 2 + both)]
            )
            out[np.uint64(line + members[0, n])] += joint


@kernel
def weigh(
    split: Any,
    keys: np.ndarray,
    n_rows: int,
    entries: tuple,
    row_weights: np.ndarray,
    scratch: tuple,
    out: np.ndarray,
    width: int,
) -> None:
    """Add the credit of the rows with these ``keys`` to ``out``, which has ``width`` cells a row.

    ``row_weights`` is (rows, entries) and replaces the entries' weights, unless it has no columns.
    """
    entry_keys, weights, start, count, coefficients, with_pairs = entries
    found, members = scratch
    position = np.int64(split.position)
    players = max(np.int64(split.known), position + 1)
    own_bit, is_apart = _leaf_word(0, 0, position, 1), row_weights.shape[1] > 0
    for is_left in range(2 if split.left_kind == LEAF else 1):
        value = split.left_value if is_left else split.right_value
        for first in range(0, count, _SCAN * _SCANS):
            # Few entries survive, so find them all before weighing any: neither loop branches.
            n_found = np.uint64(0)
            for scan in range(first, min(count, first + _SCAN * _SCANS), _SCAN):
                theirs = load(entry_keys, start + scan, _SCAN) ^ is_left
                valid = (1 << min(count - scan, _SCAN)) - 1
                for lane in range(np.uint64(n_rows)):
                    key = np.int64(keys[0, lane])
                    probe = key & ~1 | own_bit * ((key ^ is_left) & 1)
                    probe |= probe & own_bit != 0  # then an entry may not stray here either
                    alive = ((theirs & probe) == 0) & valid
                    found[0, n_found], found[1, n_found] = (
                        alive,
                        (scan - first) * TILE + np.int64(lane),
                    )
                    n_found += np.uint64(alive != 0)
            i, seen = np.uint64(0), 0
            while i < n_found:
                alive = found[0, i] & ~seen
                row, nth = (
                    np.uint64(found[1, i] % TILE),
                    first + found[1, i] // TILE + lowest_bit(alive),
                )
                is_last = alive & (alive - 1) == 0
                i, seen = i + np.uint64(is_last), (alive ^ (alive - 1)) & (np.int64(is_last) - 1)
                entry = np.uint64(start + nth)
                weight = value * (row_weights[row, np.uint64(nth)] if is_apart else weights[entry])
                if with_pairs or players > 31:
                    leaf = (position, is_left, coefficients, with_pairs)
                    _add_any(
                        keys,
                        row,
                        entry_keys,
                        entry,
                        leaf,
                        weight,
                        members,
                        out[np.int64(row) * width :],
                    )
                    continue
                key, other = np.int64(keys[0, row]), np.int64(entry_keys[0, entry])
                losing = (key | own_bit * ((key ^ is_left) & 1)) >> 1
                gaining = (other | own_bit * ((other ^ is_left) & 1)) >> 1
                a, b = count_bits(gaining) + 1, count_bits(losing) + 1
                gain = splat(out, weight * coefficients[np.uint64(a), np.uint64(b + 1)], 8)
                loss = splat(out, -weight * coefficients[np.uint64(a + 1), np.uint64(b)], 8)
                for lane in range(0, players, 8):
                    at = np.int64(row) * width + lane
                    change = select(gaining >> lane, gain, select(losing >> lane, loss, 0))
                    store(out, at, load(out, at, 8) + change)
