"""The credit that a split's leaves give a row, against a list of background keys.

A row and a background row can be mixed to reach a leaf only if no player fails in both. Then the
players that the background row fails must be known, and gain; those that the row fails must be
unknown, and lose.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.kernels.cpu.simd import (
    aligned_zeros,
    count_bits,
    inlined,
    item,
    load,
    lowest_bit,
    splat,
    store,
)
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import LEAF

SLICED_ROWS = 8  # from here on, test an entry against all rows at once, not a row against entries
_SCAN = 32  # list entries that a row is tested against at once
_AT_ONCE = 256  # entries tested before the survivors are weighed
_GROUPS, _GROUP_BITS = 3, 5  # of the players whose subsets get a mask of rows
_SLICES = 32  # words for each edge: two for each of those players, as a tile has 128 rows
_SPREAD = aligned_zeros((256, 8), np.float64)  # the bits of a byte, as numbers
_SPREAD[:] = np.arange(256)[:, None] >> np.arange(8) & 1


def weigh_scratch(players: int, depth: int, unsliced_rows: int) -> tuple:
    masks, places = np.empty((2, max(unsliced_rows, 2) * _AT_ONCE + 2), np.int64)
    losing, gaining = np.empty((2, _AT_ONCE), np.uint32)
    passing = np.full((2 * depth + 2, _SLICES), -1)
    subsets = np.full((_GROUPS, 1 << _GROUP_BITS, 2), -1)
    members = np.empty((2, players + 1), np.int64)
    return (masks, places, losing, gaining), members, passing, subsets, _SPREAD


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
    passing, below = scratch[2], (split.edge | 1) + 1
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
    passing, subsets = scratch[2:4]
    for half in range(2):
        rows = min(max(n_rows - 64 * half, 0), 64)
        subsets[0, 0, half] = -1 if rows == 64 else (1 << rows) - 1
    for player in range(min(players, _GROUPS * _GROUP_BITS)):
        own = load(passing, edge * _SLICES + 2 * player, 2)
        first, size = player // _GROUP_BITS << _GROUP_BITS, 1 << player % _GROUP_BITS
        for subset in range(first, first + size):
            store(subsets, 2 * (subset + size), load(subsets, 2 * subset, 2) & own)


@inlined
def _at_leaf(keys: np.ndarray, first: int, count: int, leaf: tuple, failed: np.ndarray) -> None:
    """The players, among the first 31, that each key fails on the way to a leaf."""
    own_bit, is_left = leaf
    for at in range(0, count, _SCAN):
        some = load(keys, first + at, _SCAN)
        store(failed, at, (some | (0 - ((some ^ is_left) & 1)) & own_bit) >> 1)


@inlined
def _find_by_entry(count: int, found: tuple, subsets: np.ndarray) -> Any:
    """List, for each entry, the rows that can be mixed with it as far as the first players go."""
    masks, places, _, gaining = found
    n_found, mask = np.uint64(0), (1 << _GROUP_BITS) - 1
    for nth in range(count):
        players, alive = np.int64(item(gaining, nth)), splat(subsets, -1, 2)
        for group in range(_GROUPS):
            subset = (group << _GROUP_BITS) + (players >> group * _GROUP_BITS & mask)
            alive = alive & load(subsets, 2 * subset, 2)
        store(masks, n_found, alive)
        low, high = masks[n_found], masks[n_found + np.uint64(1)]
        places[n_found] = nth * TILE
        n_found += np.uint64(low != 0)
        masks[n_found], places[n_found] = high, nth * TILE + 64
        n_found += np.uint64(high != 0)
    return n_found


@inlined
def _find_by_row(count: int, found: tuple, n_rows: int) -> Any:
    """List, for each row, the entries that can be mixed with it as far as the first word goes."""
    masks, places, losing, gaining = found
    n_found = np.uint64(0)
    for scan in range(0, count, _SCAN):
        theirs, valid = load(gaining, scan, _SCAN), (1 << min(count - scan, _SCAN)) - 1
        for row in range(n_rows):
            alive = ((theirs & item(losing, row)) == 0) & valid
            while True:  # none and one are the usual counts, and take the same branches
                masks[n_found] = 1 << row % 64
                places[n_found] = (scan + lowest_bit(alive | 1 << _SCAN)) * TILE + (row & 64)
                n_found, alive = n_found + np.uint64(alive != 0), alive & (alive - 1)
                if not alive:
                    break
    return n_found


@inlined
def _add_values(found: tuple, n_found: Any, weighing: tuple, lanes: tuple, out: np.ndarray) -> None:
    """All survivors, for keys of one word and no pairs, and for the players from ``lanes[0]`` on:
    8, 12 or 16 of them, as ``lanes[1]`` needs."""
    masks, places, all_losing, all_gaining = found
    weights, first, row_step, value, coefficients, spread = weighing
    (lane, count), side, width = lanes, len(coefficients), out.shape[1]
    for i in range(n_found):
        alive, entry, first_row = masks[i], places[i] // TILE, places[i] % TILE
        gaining = np.int64(item(all_gaining, entry))
        line, low, high = (
            (count_bits(gaining) + 1) * side + 1,
            gaining >> lane & 255,
            gaining >> lane + 8 & 255,
        )
        gains = load(spread, low * 8, 8), load(spread, high * 8, 4), load(spread, high * 8 + 4, 4)
        while alive:
            row, alive = first_row + lowest_bit(alive), alive & (alive - 1)
            losing = np.int64(item(all_losing, row))
            if count + lane > _GROUPS * _GROUP_BITS and losing & gaining:
                continue
            weight, corner = (
                value * item(weights, first + row * row_step + entry),
                line + count_bits(losing),
            )
            gain = weight * item(coefficients, corner + 1)
            loss = weight * item(coefficients, corner + side)
            at, low, high = (
                row * width + lane,
                (losing >> lane & 255) * 8,
                (losing >> lane + 8 & 255) * 8,
            )
            store(out, at, load(out, at, 8) + gains[0] * gain - load(spread, low, 8) * loss)
            if count > 8:
                earned = load(out, at + 8, 4) + gains[1] * gain
                store(out, at + 8, earned - load(spread, high, 4) * loss)
            if count > 12:
                earned = load(out, at + 12, 4) + gains[2] * gain
                store(out, at + 12, earned - load(spread, high + 4, 4) * loss)


@inlined
def weigh(
    split: Any,
    keys: np.ndarray,
    n_rows: int,
    is_sliced: bool,
    entries: tuple,
    weights: tuple,
    scratch: tuple,
    out: np.ndarray,
) -> None:
    """Add the credit of the rows with these ``keys`` to the rows of ``out``.

    ``is_sliced`` says that :func:`pass_on` has seen the path. ``weights`` is a flat array, where
    the first row's weight for the first entry lies in it, and the step to the next row's.
    """
    entry_keys, start, count, coefficients, with_pairs = entries
    flat_weights, first_weight, row_step = weights
    found, members, _, subsets, spread = scratch
    position = np.int64(split.position)
    players = max(np.int64(split.known), position + 1)
    for is_left in range(2 if split.left_kind == LEAF else 1):
        value = split.left_value if is_left else split.right_value
        leaf = (_leaf_word(0, 0, position, 1), is_left)
        _at_leaf(keys, np.int64(0), n_rows, leaf, found[2])
        if is_sliced:
            _combine_slices((split.edge | 1) + 2 - is_left, players, n_rows, scratch)
        for first in range(0, count, _AT_ONCE):
            # Few pairs survive, so find them all before weighing any.
            some = min(_AT_ONCE, count - first)
            _at_leaf(entry_keys, start + first, some, leaf, found[3])
            if is_sliced:
                n_found = _find_by_entry(some, found, subsets)
            else:
                n_found = _find_by_row(some, found, n_rows)
            weighing = (flat_weights, first_weight + first, row_step, value, coefficients, spread)
            if with_pairs or players > 31:
                rule = (position, is_left, coefficients, with_pairs)
                for i in range(n_found):
                    alive, nth = found[0][i], found[1][i] // TILE
                    while alive:
                        row, alive = found[1][i] % TILE + lowest_bit(alive), alive & (alive - 1)
                        weight = value * item(flat_weights, weighing[1] + row * row_step + nth)
                        pair = (np.uint64(row), entry_keys, np.uint64(start + first + nth))
                        _add_any(keys, pair[0], pair[1], pair[2], rule, weight, members, out[row])
            elif row_step == 0 and players <= 12:  # the commonest case gets a leaner copy
                shared = (flat_weights, weighing[1], np.int64(0), value, coefficients, spread)
                _add_values(found, n_found, shared, (np.int64(0), min(players, 12)), out)
            else:
                for lane in range(0, players, 16):
                    _add_values(found, n_found, weighing, (lane, players - lane), out)
