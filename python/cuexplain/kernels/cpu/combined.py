"""Interventional credit of trees with splits on features that several players make together.

A feature of ``k`` players has ``2**k`` *mixes* for a row and a background row: in mix ``m``, its
``i``-th player has the row's value if bit ``i`` of ``m`` is set. A tree is walked for one row and
64 background rows at once, which are the bits of a word.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.kernels.cpu.ranks import goes_left
from cuexplain.kernels.cpu.simd import count_bits, inlined, kernel, lowest_bit
from cuexplain.kernels.layout import Sharing
from cuexplain.kernels.nodes import Nodes, starts_of
from cuexplain.kernels.patterns import chances_known
from cuexplain.kernels.quadrature import Weighting
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import LEAF, Trees

_WORD = 64
_ROWS_WORTH_A_WORD = 8  # from here, testing all of a word's rows at once is faster
_MOST_MASKS = 2**20  # kept for a row's other splits; further tests share the first few
_UNDECIDED, _UNKNOWN, _KNOWN = -1, 0, 1
_NONE, _ALL = np.uint64(0), np.uint64(2**64 - 1)

# A distinct test, with the players of its feature and the place of its mixes.
_TEST = np.dtype([(name, "i8") for name in ("first_player", "size", "first_mix", "first_mask")])


@dataclass
class Walk:
    """``trees`` and what the walk needs of them. ``players`` lists those that they depend on."""

    trees: Trees
    players: np.ndarray
    test_of_split: np.ndarray
    tests: np.ndarray
    members: np.ndarray  # of each feature in turn, as positions in ``players``

    @staticmethod
    def of(trees: Trees, sharing: Sharing, first_mix: np.ndarray) -> Walk:
        """``first_mix`` is, for each feature of ``trees.edges``, the place of its mix 1."""
        splits = trees.splits
        keys = np.stack([splits[name] for name in ("feature", "low", "span", "words")], axis=1)
        _, first, test_of_split = np.unique(keys, True, True, axis=0)
        owners = trees.slot_player[splits["slot"][first]]
        players, members = np.unique(sharing.expand(owners)[1], return_inverse=True)
        tests = np.empty(len(first), _TEST)
        tests["size"], tests["first_mix"] = sharing.sizes(owners), first_mix[keys[first, 0]]
        tests["first_player"] = starts_of(tests["size"])[:-1]
        first_mask = starts_of(1 << tests["size"])[:-1] + (1 << tests["size"].max())
        tests["first_mask"] = np.where(first_mask < _MOST_MASKS, first_mask, 0)
        return Walk(trees, players, test_of_split.ravel(), tests, members)


def leaves_below(nodes: Nodes, is_marked: np.ndarray) -> np.ndarray:
    """Which nodes have a marked split above them. The trees must be known to have no cycle."""
    root = np.repeat(nodes.starts[:-1], np.diff(nodes.starts))
    is_below, level = np.zeros(len(root), bool), nodes.starts[:-1]
    while len(level := level[nodes.left[level] >= 0]):
        children = root[level] + np.stack([nodes.left[level], nodes.right[level]])
        is_below[children] = is_below[level] | is_marked[level]
        level = children.ravel()
    return is_below


def add_credit(
    walk: Walk,
    ranks: tuple[np.ndarray, np.ndarray, np.ndarray],
    weights: np.ndarray,
    slots: tuple[np.ndarray, np.ndarray | None],
    weighting: Weighting,
    credit: np.ndarray,
) -> None:
    """Add to ``credit`` (rows, slots) what some background rows give.

    ``ranks`` are the rows' (rows, features), the background's (features, background rows) and the
    mixes' (mixes, rows, background rows). ``weights`` are (outputs, rows, background rows).
    ``slots`` give the slot of each (output, player), and for interactions that of each
    (slot, player) pair.
    """
    trees, n_players = walk.trees, len(walk.players)
    deepest = min(n_players, trees.depth * int(walk.tests["size"].max()))
    room = 3 * (trees.depth + deepest) + 4
    scratch = (
        np.empty((int((walk.tests["first_mask"] + (1 << walk.tests["size"])).max()), 2), np.uint64),
        np.full(len(walk.tests), -1),
        np.empty((_WORD // 8, 256)),
        (np.empty((room, 3), np.int64), np.empty(room, np.uint64)),
        np.full(n_players, _UNDECIDED),
        np.empty(deepest + 1, np.int64),
    )
    model = (trees.splits, trees.category_bits, trees.starts, trees.output)
    tests = (walk.test_of_split, walk.tests, walk.members)
    slot_of, pair_of = slots[0], np.zeros((0, 0), np.int32) if slots[1] is None else slots[1]
    rule = (slot_of, pair_of, chances_known(deepest, weighting))
    ranks = tuple(map(np.ascontiguousarray, ranks))  # type: ignore[assignment]
    _add_credit(model, tests, ranks, np.array(weights, order="C"), rule, scratch, credit)


def as_tiles(credit: np.ndarray, width: int) -> np.ndarray:
    """(rows, slots) as the one part of (parts, tiles, slots, ``width``) that ``scatter`` takes."""
    n_rows, n_slots = credit.shape
    padded = np.pad(credit, ((0, -(-n_rows // TILE) * width - n_rows), (0, 0)))
    return np.ascontiguousarray(padded.reshape(1, -1, width, n_slots).swapaxes(2, 3))


def as_rows(ranks: np.ndarray, n_rows: int) -> np.ndarray:
    """Tiles of ranks as (rows, features)."""
    return ranks.swapaxes(1, 2).reshape(-1, ranks.shape[1])[:n_rows]


@kernel
def _add_credit(
    model: tuple,
    tests: tuple,
    ranks: tuple,
    weights: np.ndarray,
    rule: tuple,
    scratch: tuple,
    credit: np.ndarray,
) -> None:
    _, _, starts, output = model
    sums, n_background = scratch[2], weights.shape[2]
    for first in range(0, n_background, _WORD):
        count = min(_WORD, n_background - first)
        for row in range(len(credit)):
            for tree in range(len(output)):
                if tree == 0 or output[tree] != output[tree - 1]:
                    _sum_subsets(weights[output[tree], row, first : first + count], sums)
                where = (row, first, count)
                _walk(
                    model,
                    starts[tree],
                    output[tree],
                    tests,
                    ranks,
                    where,
                    rule,
                    scratch,
                    credit[row],
                )


@inlined
def _sum_subsets(weights: np.ndarray, sums: np.ndarray) -> None:
    """``sums[i, byte]`` becomes the weight of the rows that byte ``i`` of a word stands for."""
    for i in range(len(sums)):
        sums[i, 0] = 0.0
        for bit in range(8):
            weight = weights[8 * i + bit] if 8 * i + bit < len(weights) else 0.0
            for byte in range(1 << bit):
                sums[i, byte + (1 << bit)] = sums[i, byte] + weight


@kernel
def _test_rows(
    split: Any,
    bits: np.ndarray,
    test: Any,
    mix: int,
    rows: Any,
    ranks: tuple,
    where: tuple,
    found: np.ndarray,
) -> None:
    """Add ``rows`` to the tested rows ``found[0]``, and those that go left to ``found[1]``."""
    own, background, mixed = ranks
    row, first, count = where
    if mix == (1 << test.size) - 1:
        found[0], found[1] = (
            _ALL,
            _ALL if goes_left(split, bits, own[row, split.feature]) else _NONE,
        )
        return
    line = mixed[test.first_mix + mix - 1, row] if mix else background[split.feature]
    line, left = line[first : first + count], found[1]
    if count_bits(rows) >= _ROWS_WORTH_A_WORD:
        for i in range(count):
            left |= np.uint64(goes_left(split, bits, line[i])) << np.uint64(i)
        found[0], found[1] = _ALL, left
        return
    found[0] |= rows
    while rows:
        i = lowest_bit(rows)
        left |= np.uint64(goes_left(split, bits, line[i])) << np.uint64(i)
        rows &= rows - np.uint64(1)
    found[1] = left


@kernel
def _walk(
    model: tuple,
    root: int,
    output: int,
    all_tests: tuple,
    ranks: tuple,
    where: tuple,
    rule: tuple,
    scratch: tuple,
    credit: np.ndarray,
) -> None:
    """A step is some background rows at a split, with the players decided on the way there. Rows
    whose way depends on an undecided player take the step twice, with it known and unknown."""
    splits, bits, _, _ = model
    test_of_split, tests, members = all_tests
    row, first, count = where
    masks, visited, sums, (steps, step_rows), state, decided = scratch
    visit = first * len(ranks[0]) + row
    steps[0, 0], steps[0, 1], steps[0, 2] = root, 0, -1
    step_rows[0], pending, depth = _ALL >> np.uint64(_WORD - count), 1, 0
    while pending:
        pending -= 1
        at, choice, rows = steps[pending, 0], steps[pending, 2], step_rows[pending]
        while depth > steps[pending, 1]:
            depth -= 1
            state[decided[depth]] = _UNDECIDED
        if choice >= 0:
            decided[depth], state[choice >> 1] = choice >> 1, choice & 1
            depth += 1
        split, number = splits[at], test_of_split[at]
        test = tests[number]
        cache = masks[test.first_mask :]
        if visited[number] != visit or not test.first_mask:
            cache[: 1 << test.size], visited[number] = _NONE, visit

        known = free = 0
        for i in range(test.size):
            known |= (state[members[test.first_player + i]] == _KNOWN) << i
            free |= (state[members[test.first_player + i]] == _UNDECIDED) << i
        always, ever, subset = _ALL, _NONE, free
        while True:
            mix = known | subset
            if rows & ~cache[mix, 0]:
                _test_rows(split, bits, test, mix, rows, ranks, where, cache[mix])
            always, ever = always & cache[mix, 1], ever | cache[mix, 1]
            if not subset:
                break
            subset = (subset - 1) & free

        unsettled = rows & ever & ~always
        if unsettled:
            player = members[test.first_player + lowest_bit(free)]
            for side in (_UNKNOWN, _KNOWN):
                steps[pending, 0], steps[pending, 1], steps[pending, 2] = (
                    at,
                    depth,
                    2 * player + side,
                )
                step_rows[pending] = unsettled
                pending += 1
        for is_left in (True, False):
            going = rows & (always if is_left else ~ever)
            if not going:
                continue
            if (split.left_kind if is_left else split.right_kind) != LEAF:
                steps[pending, 0] = at + 1 if is_left else np.int64(split.right)
                steps[pending, 1], steps[pending, 2], step_rows[pending] = depth, -1, going
                pending += 1
            elif depth:
                weight = 0.0
                for i in range(_WORD // 8):
                    weight += sums[i, (going >> np.uint64(8 * i)) & np.uint64(255)]
                value = weight * (split.left_value if is_left else split.right_value)
                _credit_leaf(value, decided[:depth], state, output, rule, credit)
    for i in range(depth):
        state[decided[i]] = _UNDECIDED


@inlined
def _credit_leaf(
    value: float,
    decided: np.ndarray,
    state: np.ndarray,
    output: int,
    rule: tuple,
    credit: np.ndarray,
) -> None:
    """The values of the game that is worth ``value`` when the players are as ``decided``."""
    slot_of, pair_of, chance = rule
    known = 0
    for player in decided:
        known += state[player]
    a, b = 2 + known, 2 + len(decided) - known
    for i in range(len(decided)):
        player = decided[i]
        side, slot = state[player], slot_of[output, player]
        signed = value * (2 * side - 1)
        if not len(pair_of):
            credit[slot] += signed * chance[a - side, b - 1 + side]
            continue
        credit[pair_of[slot, player]] += signed * chance[a - side, b - 1 + side]
        for other in decided[:i]:
            both = side + state[other]
            joint = signed * (state[other] - 0.5) * chance[a - both, b - 2 + both]
            credit[pair_of[slot, other]] += joint
