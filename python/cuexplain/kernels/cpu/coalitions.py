"""A model's margins under coalitions, from one walk of its trees for each pair of rows.

Where the explained row and the background row go the same way, so does every mix of the two. Where
they part, the walk *forks*: coalitions that hold the split's player go with the explained row, and
the others with the background row. So the margin is the background row's own, plus one gain for
each fork, which counts for the coalitions that reach the fork and hold its player. Those are a bit
mask over the coalitions.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.kernels.cpu.ranks import goes_left
from cuexplain.kernels.cpu.simd import aligned_zeros, inlined, item, kernel, load, splat, store
from cuexplain.kernels.trees import LEAF, Trees

__all__ = ["coalition_margins"]

_SPLITS_AT_ONCE = 2**14  # trees are walked in groups, so that their masks stay in the cache
_WORDS = 8  # of a mask: 256 coalitions
_ROOT = 1  # the branch that all coalitions take; fork f leads to the branches 2f and 2f + 1
_ONE, _HALF, _LOW = np.uint64(1), np.uint64(32), np.uint64(0xFFFFFFFF)

# Each byte's bits as floats. A multiply-add with these needs no mask registers.
_BITS = aligned_zeros((256, 8), np.float64)
_BITS[:] = np.arange(256)[:, None] >> np.arange(8) & 1


def coalition_margins(
    trees: Trees,
    slot_player: np.ndarray,
    ranks: tuple[np.ndarray, np.ndarray],
    terms: tuple[np.ndarray, np.ndarray],
    intercept: np.ndarray,
    games: tuple[np.ndarray, np.ndarray, np.ndarray],
    members: np.ndarray,
    n_pairs: int,
) -> np.ndarray:
    """(margins, games, 2, pairs): each game under each coalition, then under each complement.

    Parameters
    ----------
    slot_player
        The player of each of the trees' slots.
    ranks, terms
        Of the explained rows, and of the background rows: (rows, features) ranks, and what each
        player adds outside the trees, as (rows, margins, players) or (rows, margins, 0).
    games
        Each game's explained row, its background row, and its players' seats in ``members`` (see
        ``MaskedInputs.outcomes``). Positions are not checked.
    """
    (n_games, n_players), n_margins = games[2].shape, len(intercept)
    margins = np.empty((n_margins, n_games, 2, n_pairs))
    # Consecutive games of the same two rows share a walk.
    is_first = np.ones(n_games + 1, bool)
    is_first[1:-1] = (np.diff(games[0]) != 0) | (np.diff(games[1]) != 0)
    runs = np.flatnonzero(is_first)
    n_words = -(-int(np.diff(runs).max(initial=0)) * 2 * n_pairs // (32 * _WORDS)) * _WORDS
    most_splits = max(_SPLITS_AT_ONCE, int(np.diff(trees.starts).max(initial=0)))
    room = min(most_splits, len(trees.splits)) + n_players + 2
    _play(
        (trees.splits, trees.category_bits, trees.starts, trees.output, slot_player),
        (*ranks, *terms, intercept),
        (*games, runs, members, n_pairs),
        (np.empty((3, 2 * room), np.uint64), np.empty((2 * room, 2), np.uint64)),
        (np.empty((room, 2), np.uint32), np.empty(2 * room), np.empty(n_players)),
        (np.empty((n_players, n_words + 1), np.uint32), np.empty((2 * room, _WORDS), np.uint32)),
        (np.empty(room, np.uint32), np.empty(room), np.empty(32 * n_words), _BITS),
        margins.reshape(n_margins, -1),
    )
    return margins


@kernel
def _play(
    trees: tuple,
    rows: tuple,
    games: tuple,
    walking: tuple,
    forking: tuple,
    masking: tuple,
    adding: tuple,
    margins: np.ndarray,
) -> None:
    starts, output = trees[2], trees[3]
    own_ranks, other_ranks, own_terms, other_terms, intercept = rows
    explained, background, seats, runs, members, n_pairs = games
    sums, alone = adding[2], forking[2]
    for run in range(len(runs) - 1):
        own, other, tree = explained[runs[run]], background[runs[run]], 0
        first, count = 2 * n_pairs * runs[run], 2 * n_pairs * (runs[run + 1] - runs[run])
        _spell_out(seats[runs[run] : runs[run + 1]], members, n_pairs, masking[0])
        for k in range(len(intercept)):
            for lane in range(count):
                sums[lane] = 0.0
            for player in range(len(alone)):
                alone[player] = 0.0
            base = intercept[k]
            for player in range(own_terms.shape[2]):
                base += other_terms[other, k, player]
                alone[player] = own_terms[own, k, player] - other_terms[other, k, player]
            is_last = False
            while not is_last:
                start = tree
                while tree < len(output) and output[tree] == k:
                    if tree > start and starts[tree + 1] - starts[start] > _SPLITS_AT_ONCE:
                        break
                    tree += 1
                is_last = tree == len(output) or output[tree] != k
                pair = own_ranks[own], other_ranks[other]
                n_forks = _walk(trees, starts[start:tree], pair, walking, forking)
                n_forks, n_gains = _list_gains(n_forks, forking, adding, is_last)
                base += forking[1][_ROOT]
                _add_gains(forking[0], n_forks, n_gains, count, masking, adding)
            out = margins[k, first : first + count]
            for lane in range(count):
                out[lane] = base + sums[lane]


@inlined
def _spell_out(seats: np.ndarray, members: np.ndarray, n_pairs: int, holds: np.ndarray) -> None:
    """For each player, a bit for each coalition of some games, in the order of the results."""
    for player in range(seats.shape[1]):
        waiting, n_waiting, written = np.uint64(0), 0, 0
        for side in range(2 * len(seats)):
            seat, flip = seats[side >> 1, player], _LOW * np.uint64(side & 1)
            for word in range((n_pairs + 31) >> 5):
                count = min(32, n_pairs - 32 * word)
                bits = (members[word, seat] ^ flip) & ((_ONE << np.uint64(count)) - _ONE)
                waiting |= bits << np.uint64(n_waiting)
                n_waiting += count
                if n_waiting >= 32:
                    holds[player, written] = waiting
                    waiting, n_waiting, written = waiting >> _HALF, n_waiting - 32, written + 1
        holds[player, written] = waiting


@inlined
def _descend(split: Any, at: Any, left: Any, branch: Any, is_taken: Any, lists: tuple) -> tuple:
    """List a split's child among the splits to visit, or among the leaves."""
    visits, n_visits, leaves, n_leaves = lists
    if_left = np.uint64(0) - left
    kind = split.left_kind & if_left | split.right_kind & ~if_left
    ends = np.uint64(kind == LEAF)
    visits[n_visits] = branch << _HALF | (at + _ONE) & if_left | split.right & ~if_left
    leaves[n_leaves] = branch << _HALF | at << _ONE | left
    return visits, n_visits + (is_taken & ~ends), leaves, n_leaves + (is_taken & ends)


@kernel
def _walk(trees: tuple, roots: np.ndarray, pair: tuple, walking: tuple, forking: tuple) -> int:
    """Find the forks of some trees, and the leaf that ends each branch. Returns 1 + their count.

    All trees take each level together. Entries are written first and counted only if they apply,
    so nothing jumps on a row's path. An entry holds a branch above a split's position.
    """
    splits, bits, _, _, slot_player = trees
    (own, other), (entries, decided), (forks, values, _) = pair, walking, forking
    visits, partings, leaves = entries[0], entries[1], entries[2]
    for tree in range(len(roots)):
        visits[tree] = _ROOT << 32 | roots[tree]
    decided[_ROOT, 0] = decided[_ROOT, 1] = 0  # the players of the path that are in, and out
    lists, n_forks = (visits, np.uint64(len(roots)), leaves, np.uint64(0)), _ONE
    while lists[1]:
        count, n_partings, lists = lists[1], np.uint64(0), (visits, np.uint64(0), leaves, lists[3])
        for entry in visits[:count]:
            branch, at = entry >> _HALF, entry & _LOW
            split = splits[at]
            left = np.uint64(goes_left(split, bits, own[split.feature]))
            parts = left ^ np.uint64(goes_left(split, bits, other[split.feature]))
            partings[n_partings] = branch << _HALF | at << _ONE | left
            n_partings += parts
            lists = _descend(split, at, left, branch, parts ^ _ONE, lists)
        for entry in partings[:n_partings]:
            branch, at, left = entry >> _HALF, (entry & _LOW) >> _ONE, entry & _ONE
            split, inside, outside = splits[at], decided[branch, 0], decided[branch, 1]
            # Past 64 players on a path, a decided one forks again, and one side's mask is empty.
            bit = np.uint64(split.position < 64) << np.uint64(split.position & 63)
            may_hold, may_lack = np.uint64(outside & bit == 0), np.uint64(inside & bit == 0)
            is_new, holding = may_hold & may_lack, n_forks << _ONE
            forks[n_forks, 0], forks[n_forks, 1] = branch, slot_player[split.slot]
            decided[holding, 0], decided[holding, 1] = inside | bit, outside
            decided[holding + _ONE, 0], decided[holding + _ONE, 1] = inside, outside | bit
            n_forks += is_new
            branch += (holding - branch) * is_new
            lists = _descend(split, at, left, branch, may_hold, lists)
            lists = _descend(split, at, left ^ _ONE, branch + is_new, may_lack, lists)
    for branch in range(2 * np.int64(n_forks)):
        values[branch] = 0.0
    for entry in leaves[: lists[3]]:
        split = splits[(entry & _LOW) >> _ONE]
        values[entry >> _HALF] += (split.right_value, split.left_value)[np.int64(entry & _ONE)]
    return np.int64(n_forks)  # type: ignore[return-value]


@inlined
def _list_gains(n_forks: int, forking: tuple, adding: tuple, is_last: bool) -> tuple[int, int]:
    """List what holding its player gains at each fork, if no later player is held.

    The first forks of all trees are merged by player, and listed with a margin's last trees.
    """
    (forks, values, alone), (branches, gains, _, _), n_gains = forking, adding, np.uint64(0)
    for back in range(1, n_forks):
        fork = np.uint64(n_forks - back)
        holding, parent = fork << _ONE, forks[fork, 0]
        values[parent] += values[holding + _ONE]
        gain = values[holding] - values[holding + _ONE]
        alone[forks[fork, 1]] += gain * (parent == _ROOT)
        branches[n_gains], gains[n_gains] = holding, gain
        n_gains += np.uint64(parent != _ROOT)
    for player in range(len(alone) * is_last):
        if alone[player]:
            forks[n_forks, 0], forks[n_forks, 1] = _ROOT, player
            branches[n_gains], gains[n_gains] = 2 * n_forks, alone[player]
            n_forks, n_gains = n_forks + 1, n_gains + _ONE
    return n_forks, np.int64(n_gains)  # type: ignore[return-value]


@kernel
def _add_gains(
    forks: np.ndarray, n_forks: int, n_gains: int, count: int, masking: tuple, adding: tuple
) -> None:
    """Add each gain to the sums of the coalitions that take its branch."""
    (holds, masks), (branches, gains, sums, floats) = masking, adding
    store(masks, _ROOT * _WORDS, splat(masks, 0xFFFFFFFF, _WORDS))
    for first in range(0, count, 32 * _WORDS):
        for fork in range(1, n_forks):
            reaching = load(masks, item(forks, 2 * fork) * _WORDS, _WORDS)
            row = item(forks, 2 * fork + 1) * holds.shape[1]
            holding = reaching & load(holds, row + first // 32, _WORDS)
            store(masks, 2 * fork * _WORDS, holding)
            store(masks, (2 * fork + 1) * _WORDS, reaching ^ holding)
        for lane in range(first, min(count, first + 32 * _WORDS), 32):
            a, b = load(sums, lane, 8), load(sums, lane + 8, 8)
            c, d = load(sums, lane + 16, 8), load(sums, lane + 24, 8)
            for nth in range(n_gains):
                mask = item(masks, item(branches, nth) * _WORDS + (lane - first) // 32)
                gain = item(gains, nth)
                a += load(floats, (mask & 255) * 8, 8) * gain
                b += load(floats, (mask >> 8 & 255) * 8, 8) * gain
                c += load(floats, (mask >> 16 & 255) * 8, 8) * gain
                d += load(floats, (mask >> 24) * 8, 8) * gain
            store(sums, lane, a)
            store(sums, lane + 8, b)
            store(sums, lane + 16, c)
            store(sums, lane + 24, d)
