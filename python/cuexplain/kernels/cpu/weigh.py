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
    item,
    kernel,
    load,
    lowest_bit,
    splat,
    store,
)
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import LEAF

SLICED_ROWS = 40  # from here on, test an entry against all rows at once, not a row against entries
_SCAN = 32  # list entries that a row is tested against at once
_AT_ONCE = 256  # entries tested before the survivors are weighed
_GROUPS, _GROUP_BITS = 3, 5  # of the players whose subsets get a mask of rows
_SLICES = 32  # words for each edge: two for each of those players, as a tile has 128 rows
_SPREAD = (np.arange(16)[:, None] >> np.arange(4) & 1).astype(np.float64)  # four bits as numbers


def weigh_scratch(players: int, depth: int) -> tuple[np.ndarray, ...]:
    masks, places = np.empty((2, TILE * _AT_ONCE // _SCAN + 1), np.int64)
    passing, subsets = (
        np.full((2 * depth + 2, _SLICES), -1),
        np.full((_GROUPS, 1 << _GROUP_BITS, 2), -1),
    )
    return masks, places, np.empty((2, players + 1), np.int64), passing, subsets, _SPREAD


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


@inlined
def pass_on(split: Any, turns: tuple, scratch: tuple) -> None:
    """For each of a split's edges and the first players, a bit for each row that has not failed."""
    passing, below = scratch[3], (split.edge | 1) + 1
    above = load(passing, split.edge * _SLICES, _SLICES)
    store(passing, below * _SLICES, above)
    store(passing, (below + 1) * _SLICES, above)
    if split.position < _GROUPS * _GROUP_BITS:
        at, left = below * _SLICES + 2 * split.position, load(turns[1], 0, 2)
        before = load(passing, split.edge * _SLICES + 2 * split.position, 2)
        store(passing, at, before & left)
        store(passing, at + _SLICES, before & (left ^ -1))


@inlined
def _combine_slices(edge: int, players: int, n_rows: int, scratch: tuple) -> None:
    """For each group of players and each subset of it, the rows that fail none of the subset."""
    passing, subsets = scratch[3:5]
    for half in range(2):
        rows = min(max(n_rows - 64 * half, 0), 64)
        subsets[0, 0, half] = -1 if rows == 64 else (1 << rows) - 1
    for player in range(min(players, _GROUPS * _GROUP_BITS)):
        own = load(passing, edge * _SLICES + 2 * player, 2)
        first, size = player // _GROUP_BITS << _GROUP_BITS, 1 << player % _GROUP_BITS
        for subset in range(first, first + size):
            store(subsets, 2 * (subset + size), load(subsets, 2 * subset, 2) & own)


@inlined
def _find_by_entry(
    entry_keys: np.ndarray, first: int, count: int, leaf: tuple, scratch: tuple
) -> Any:
    """List, for each entry, the rows that can be mixed with it as far as the first players go."""
    (own_bit, is_left), masks, places, subsets = leaf, scratch[0], scratch[1], scratch[4]
    n_found, mask = np.uint64(0), (1 << _GROUP_BITS) - 1
    for nth in range(count):
        key = np.int64(item(entry_keys, first + nth))
        gaining = (key | own_bit * ((key ^ is_left) & 1)) >> 1
        for half in range(2):
            alive = -1
            for group in range(_GROUPS):
                subset = (group << _GROUP_BITS) + (gaining >> group * _GROUP_BITS & mask)
                alive &= item(subsets, 2 * subset + half)
            masks[n_found], places[n_found] = alive, nth * TILE + 64 * half
            n_found += np.uint64(alive != 0)
    return n_found


@inlined
def _find_by_row(
    entry_keys: np.ndarray, first: int, count: int, leaf: tuple, rows: np.ndarray, scratch: tuple
) -> Any:
    """List, for each row, the entries that can be mixed with it as far as the first word goes."""
    (own_bit, is_left), masks, places = leaf, scratch[0], scratch[1]
    n_found = np.uint64(0)
    for scan in range(0, count, _SCAN):
        theirs = load(entry_keys, first + scan, _SCAN) ^ is_left
        valid = (1 << min(count - scan, _SCAN)) - 1
        for row in range(len(rows)):
            key = np.int64(item(rows, row))
            probe = key & ~1 | own_bit * ((key ^ is_left) & 1)
            probe |= probe & own_bit != 0  # then an entry may not stray here either
            alive = ((theirs & probe) == 0) & valid
            masks[n_found], places[n_found] = alive, scan * TILE + row
            n_found += np.uint64(alive != 0)
    return n_found


@kernel
def weigh(
    split: Any,
    keys: np.ndarray,
    n_rows: int,
    is_sliced: bool,
    entries: tuple,
    row_weights: np.ndarray,
    scratch: tuple,
    out: np.ndarray,
) -> None:
    """Add the credit of the rows with these ``keys`` to the rows of ``out``.

    ``is_sliced`` says that :func:`pass_on` has seen the path. ``row_weights`` is (rows, entries)
    and replaces the entries' weights, unless it has no columns.
    """
    entry_keys, weights, start, count, coefficients, with_pairs = entries
    masks, places, members, _, _, spread = scratch
    position, width, side = np.int64(split.position), out.shape[1], len(coefficients)
    players = max(np.int64(split.known), position + 1)
    own_bit, is_apart = _leaf_word(0, 0, position, 1), row_weights.shape[1] > 0
    for is_left in range(2 if split.left_kind == LEAF else 1):
        value, leaf = split.left_value if is_left else split.right_value, (own_bit, is_left)
        if is_sliced:
            _combine_slices((split.edge | 1) + 2 - is_left, players, n_rows, scratch)
        for first in range(start, start + count, _AT_ONCE):
            # Few pairs survive, so find them all before weighing any: neither loop branches.
            some = min(_AT_ONCE, start + count - first)
            if is_sliced:
                n_found, step = _find_by_entry(entry_keys, first, some, leaf, scratch), 1
            else:
                rows = keys[0, :n_rows]
                n_found, step = _find_by_row(entry_keys, first, some, leaf, rows, scratch), TILE
            i, seen = np.uint64(0), 0
            while i < n_found:
                alive = masks[i] & ~seen
                place = places[i] + lowest_bit(alive) * step
                row, entry = place % TILE, first + place // TILE
                is_last = alive & (alive - 1) == 0
                i, seen = i + np.uint64(is_last), (alive ^ (alive - 1)) & (np.int64(is_last) - 1)
                if is_apart:
                    weight = value * row_weights[np.uint64(row), np.uint64(entry - start)]
                else:
                    weight = value * item(weights, entry)
                if with_pairs or players > 31:
                    rule, pair = (position, is_left, coefficients, with_pairs), np.uint64(entry)
                    _add_any(
                        keys, np.uint64(row), entry_keys, pair, rule, weight, members, out[row]
                    )
                    continue
                key, other = np.int64(item(keys, row)), np.int64(item(entry_keys, entry))
                losing = (key | own_bit * ((key ^ is_left) & 1)) >> 1
                gaining = (other | own_bit * ((other ^ is_left) & 1)) >> 1
                if losing & gaining:
                    continue
                corner = (count_bits(gaining) + 1) * side + count_bits(losing) + 1
                gain = splat(out, weight * item(coefficients, corner + 1), 4)
                loss = splat(out, weight * item(coefficients, corner + side), 4)
                for lane in range(0, players, 4):
                    at = row * width + lane
                    change = load(out, at, 4) + gain * load(spread, (gaining & 15) * 4, 4)
                    store(out, at, change - loss * load(spread, (losing & 15) * 4, 4))
                    gaining, losing = gaining >> 4, losing >> 4
