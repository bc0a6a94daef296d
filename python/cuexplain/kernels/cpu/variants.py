"""Trees on rows with a few features replaced: by each point of a grid, or by another row's.

64 rows go down a tree together as the bits of a word. Work lists grow by arithmetic and not by
branches, which a CPU could not predict. Leaf ``2 * i + side`` is a child of split ``i``.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.kernels.cpu.ranks import WORD, goes_left, word_goes_left
from cuexplain.kernels.cpu.simd import (
    BLOCK,
    aligned_zeros,
    count_bits,
    inlined,
    kernel,
    load,
    lowest_bit,
    select,
    splat,
    store,
)
from cuexplain.kernels.jit import jit
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import LEAF, Trees

# A split's route has a bit for each child to walk on to, one for each leaf to record, and one
# that sends rows both ways because the grid decides.
_WALK, _RECORD, _BOTH_WAYS = 1, 4, 16
_FEW_ROWS = WORD // BLOCK  # of a word: adding to so few costs less than a pass over them all


@dataclass
class Plan:
    """Which points of a grid can reach each leaf. That does not depend on the row.

    Leaf ``l`` is reached by set ``s = leaf_set[l]``, whose runs of points start and stop in turn
    at ``bounds[set_starts[s]:set_starts[s + 1]]``. Set 0 is every point and set 1 is none.
    """

    route: np.ndarray
    leaf_set: np.ndarray
    set_starts: np.ndarray
    bounds: np.ndarray
    n_points: int


class Walker:
    """Runs ``trees`` on ranks of shape (tiles, features, TILE). Sums leave out ``expected``."""

    def __init__(self, trees: Trees) -> None:
        self.trees, splits = trees, trees.splits
        is_leaf = np.stack([splits["left_kind"], splits["right_kind"]], axis=1) == LEAF
        self._route = (np.where(is_leaf, _RECORD, _WALK) @ np.array([1, 2])).astype(np.uint8)
        self._values = np.stack([splits["left_value"], splits["right_value"]], axis=1).ravel()
        self._model = splits, trees.category_bits, trees.starts, trees.output, self._values
        self._room = int(np.diff(trees.starts).max(initial=0)) + 3

    def _lists(self, room: int) -> tuple[np.ndarray, np.ndarray]:
        return np.empty((4, room), np.uint32), np.empty((3, room), np.int64)

    def plan(self, is_varied: np.ndarray, grid_ranks: np.ndarray) -> Plan:
        """For a grid with ranks (features, points), of which the varied features count.

        It leaves out the leaves that no varied split leads to, which add the same at every point.
        """
        route, leaf_set = self._route.copy(), np.ones(len(self._values), np.uint32)
        grid_ranks = np.ascontiguousarray(grid_ranks)
        starts, bounds = _plan(*self._model[:2], is_varied, grid_ranks, route, leaf_set)
        return Plan(route, leaf_set, starts, bounds, grid_ranks.shape[1])

    def leaf_counts(self, ranks: np.ndarray, n_rows: int, plan: Plan | None = None) -> np.ndarray:
        """How many rows reach each leaf: as they are, or at some point of a plan's grid."""
        counts = np.zeros(len(self._values), np.int64)
        route = self._route if plan is None else plan.route
        _count(self._model, route, ranks, n_rows, *self._lists(self._room), counts)
        return counts

    def grid_sums(self, plan: Plan, counts: np.ndarray, own_counts: np.ndarray) -> np.ndarray:
        """The sum over rows as (points, outputs), from leaf counts with the plan and with none."""
        steps = np.zeros((plan.n_points + 1, self.trees.n_outputs))
        sets = plan.leaf_set, plan.set_starts, plan.bounds
        _spread(self._model, sets, counts, own_counts, steps)
        return steps[:-1].cumsum(axis=0)

    def grid_rows(self, plan: Plan, ranks: np.ndarray, first: np.ndarray) -> np.ndarray:
        """Every row at every point, as (words, outputs, points, WORD), given the (rows, outputs)
        at the first."""
        shape = -(-len(first) // WORD), self.trees.n_outputs, plan.n_points, WORD
        sums, sets = aligned_zeros(shape, np.float64), (plan.leaf_set, plan.set_starts, plan.bounds)
        sums[:, :, 0] = as_words(first)
        _curves(self._model, plan.route, sets, ranks, len(first), *self._lists(self._room), sums)
        return sums

    def swapped_rows(
        self, ranks: np.ndarray, donors: np.ndarray, n_rows: int, group: np.ndarray, n_groups: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's sums, and their change when one group's features are a donor's.

        ``donors`` is (tiles, repeats, features, TILE), and ``group`` has each feature's group, or
        ``n_groups`` for none. Shapes are (words, outputs, WORD) and (words, outputs, repeats,
        groups, WORD).
        """
        words, n_outputs = -(-n_rows // WORD), self.trees.n_outputs
        sums = aligned_zeros((words, n_outputs, WORD), np.float64)
        changes = aligned_zeros((words, n_outputs, donors.shape[1], n_groups, WORD), np.float64)
        # A row strays from its own path at most once for each group on that path.
        ring = 1 << (WORD * min(n_groups, self.trees.depth) + 2).bit_length()
        _swap(
            self._model,
            self._route,
            (ranks, donors, group.astype(np.uint32)),
            n_rows,
            (*self._lists(self._room), *self._lists(ring)),
            (np.empty(n_groups + 1, np.int64), aligned_zeros((WORD,), np.float64)),
            sums,
            changes,
        )
        return sums, changes


def as_words(rows: np.ndarray) -> np.ndarray:
    """(rows, outputs) as (words, outputs, WORD). The last word is padded with the first rows."""
    padded = rows[np.arange(-(-len(rows) // WORD) * WORD) % len(rows)]
    return padded.reshape(-1, WORD, rows.shape[1]).swapaxes(1, 2)


def as_rows(words: np.ndarray, n_rows: int) -> np.ndarray:
    """A kernel's (words, ..., WORD) as (rows, ...)."""
    return np.moveaxis(words, -1, 1).reshape(-1, *words.shape[1:-1])[:n_rows]


@jit
def _plan(
    splits: np.ndarray,
    bits: np.ndarray,
    is_varied: np.ndarray,
    grid_ranks: np.ndarray,
    route: np.ndarray,
    leaf_set: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    bounds, set_starts = [0, grid_ranks.shape[1]], [0, 2, 2]
    split_set = np.zeros(len(splits), np.int64)
    for i in range(len(splits)):
        split, above = splits[i], split_set[i]
        route[i] |= _BOTH_WAYS * is_varied[split.feature]
        for side in range(2):
            below = above
            if is_varied[split.feature]:
                for run in range(set_starts[above], set_starts[above + 1], 2):
                    inside = False
                    for point in range(bounds[run], bounds[run + 1]):
                        left = goes_left(split, bits, grid_ranks[split.feature, point])
                        if (left != side) != inside:
                            bounds.append(point)
                            inside = not inside
                    if inside:
                        bounds.append(bounds[run + 1])
                below = 1
                if len(bounds) > set_starts[-1]:
                    below = len(set_starts) - 1
                    set_starts.append(len(bounds))
            if route[i] & (_WALK << side):
                split_set[np.int64(split.right) if side else i + 1] = below
            else:
                leaf_set[2 * i + side] = below
            if below == 1:
                route[i] &= ~((_WALK | _RECORD) << side)
            elif below == 0:
                route[i] &= ~(_RECORD << side)
    for i in range(len(splits) - 1, -1, -1):  # drop the ways that end in no recorded leaf
        for side in range(2):
            child = np.int64(splits[i].right) if side else i + 1
            if route[i] & (_WALK << side) and not route[child] & (_BOTH_WAYS - 1):
                route[i] &= ~(_WALK << side)
    return np.array(set_starts, np.uint32), np.array(bounds, np.uint32)


@inlined
def _rows_of_word(word: int, n_rows: int) -> int:
    count = n_rows - word * WORD
    return -1 if count >= WORD else (1 << count) - 1


@inlined
def _walk(
    model: tuple, route: np.ndarray, tree: int, tile: np.ndarray, start: tuple, lists: tuple
) -> tuple[Any, Any]:
    """List the splits and the leaves that rows reach, parents first. Returns how many of each."""
    splits, bits = model[0], model[1]
    row, rows = start
    places, words = lists
    at, leaves, reach, leaf_rows, went_left = places[0], places[1], words[0], words[1], words[2]
    at[0], reach[0] = model[2][tree], rows
    head, tail, found = np.uint64(0), np.uint64(1), np.uint64(0)
    while head < tail:
        i, here = at[head], reach[head]
        split, way = splits[i], np.int64(route[i])
        goes, both = word_goes_left(split, bits, tile, row, WORD), -(way >> 4)
        left, right, went_left[head] = here & (goes | both), here & (~goes | both), goes
        at[tail], reach[tail], leaves[found], leaf_rows[found] = i + 1, left, 2 * i, left
        tail += np.uint64((left != 0) & way)
        found += np.uint64((left != 0) & (way >> 2))
        at[tail], reach[tail] = split.right, right
        leaves[found], leaf_rows[found] = 2 * i + 1, right
        tail += np.uint64((right != 0) & (way >> 1))
        found += np.uint64((right != 0) & (way >> 3))
        head += np.uint64(1)
    return tail, found


@kernel
def _count(
    model: tuple,
    route: np.ndarray,
    ranks: np.ndarray,
    n_rows: int,
    places: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
) -> None:
    for word in range(-(-n_rows // WORD)):
        tile, start = ranks[word * WORD // TILE], (word * WORD % TILE, _rows_of_word(word, n_rows))
        for tree in range(len(model[3])):
            if route[model[2][tree]]:
                for j in range(_walk(model, route, tree, tile, start, (places, words))[1]):
                    counts[places[1, j]] += count_bits(words[1, j])


@kernel
def _spread(
    model: tuple, sets: tuple, counts: np.ndarray, own_counts: np.ndarray, steps: np.ndarray
) -> None:
    _, _, starts, output, values = model
    leaf_set, set_starts, bounds = sets
    for tree in range(len(output)):
        for leaf in range(2 * starts[tree], 2 * starts[tree + 1]):
            which = leaf_set[leaf]
            amount = values[leaf] * (counts[leaf] if which else own_counts[leaf])
            for j in range(set_starts[which], set_starts[which + 1]):
                steps[bounds[j], output[tree]] += amount
                amount = -amount


@inlined
def _add_to_rows(array: np.ndarray, offset: int, rows: int, value: float) -> None:
    if count_bits(rows) <= _FEW_ROWS:
        while rows:
            at, rows = offset + lowest_bit(rows), rows & (rows - 1)
            store(array, at, load(array, at, 1) + value)
        return
    for lane in range(0, WORD, BLOCK):
        old = load(array, offset + lane, BLOCK)
        store(array, offset + lane, select(rows >> lane, old + value, old))


@kernel
def _curves(
    model: tuple,
    route: np.ndarray,
    sets: tuple,
    ranks: np.ndarray,
    n_rows: int,
    places: np.ndarray,
    words: np.ndarray,
    sums: np.ndarray,
) -> None:
    output, values = model[3], model[4]
    leaf_set, set_starts, bounds = sets
    n_points = sums.shape[2]
    for word in range(len(sums)):
        tile, start = ranks[word * WORD // TILE], (word * WORD % TILE, _rows_of_word(word, n_rows))
        for tree in range(len(output)):
            if not route[model[2][tree]]:
                continue
            steps = sums[word, output[tree]]
            for j in range(_walk(model, route, tree, tile, start, (places, words))[1]):
                leaf, rows = places[1, j], words[1, j]
                which, value = leaf_set[leaf], values[leaf]
                for run in range(set_starts[which], set_starts[which + 1], 2):
                    if bounds[run]:
                        _add_to_rows(steps, WORD * np.int64(bounds[run]), rows, value)
                    if bounds[run + 1] < n_points:
                        _add_to_rows(steps, WORD * np.int64(bounds[run + 1]), rows, -value)
        for steps in sums[word]:
            for at in range(WORD, WORD * n_points, BLOCK):
                store(steps, at, load(steps, at, BLOCK) + load(steps, at - WORD, BLOCK))


@inlined
def _send(lists: tuple, ends: tuple, node: tuple, sides: tuple) -> tuple[Any, Any]:
    """Put a group's rows on the ring at a split's children, or on the list of leaves."""
    places, words = lists
    tail, found = ends
    i, right_child, way, group = node
    for side in range(2):
        rows, slot = sides[side], tail & np.uint64(places.shape[1] - 1)
        places[0, slot], places[2, slot] = right_child if side else i + 1, group
        places[1, found], places[3, found] = 2 * i + side, group
        words[0, slot], words[1, found] = rows, rows
        tail += np.uint64((rows != 0) & (way >> side))
        found += np.uint64((rows != 0) & (way >> (2 + side)))
    return tail, found


@kernel
def _swap(
    model: tuple,
    route: np.ndarray,
    data: tuple,
    n_rows: int,
    lists: tuple,
    scratch: tuple,
    sums: np.ndarray,
    changes: np.ndarray,
) -> None:
    splits, bits, _, output, values = model
    ranks, donors, group_of = data
    places, words, ring_places, ring_words = lists
    strayed, own = scratch
    ring, last_slot = (ring_places, ring_words), np.uint64(ring_places.shape[1] - 1)
    for word in range(len(sums)):
        row, tile = word * WORD % TILE, ranks[word * WORD // TILE]
        start = row, _rows_of_word(word, n_rows)
        for tree in range(len(output)):
            visited, n_leaves = _walk(model, route, tree, tile, start, (places, words))
            for lane in range(0, WORD, BLOCK):
                value, total = splat(own, 0.0, BLOCK), sums[word, output[tree]]
                for j in range(n_leaves):
                    value = select(words[1, j] >> lane, values[places[1, j]], value)
                store(own, lane, value)
                store(total, lane, load(total, lane, BLOCK) + value)

            for repeat in range(donors.shape[1]):
                donor, out = (
                    donors[word * WORD // TILE, repeat],
                    changes[word, output[tree], repeat],
                )
                for j in range(visited):
                    strayed[group_of[splits[places[0, j]].feature]] = 0
                strayed[len(strayed) - 1] = -1  # features of no group never move a row

                # Rows leave their own path at the first split where the donor goes the other way.
                head, ends = np.uint64(0), (np.uint64(0), np.uint64(0))
                for j in range(visited):
                    i = places[0, j]
                    split = splits[i]
                    group, goes = (
                        group_of[split.feature],
                        word_goes_left(split, bits, donor, row, WORD),
                    )
                    rows = words[0, j] & (goes ^ words[2, j]) & ~strayed[group]
                    strayed[group] |= rows
                    node = i, split.right, np.int64(route[i]), group
                    ends = _send(ring, ends, node, (rows & goes, rows & ~goes))
                while head < ends[0]:
                    slot = head & last_slot
                    i, group, rows = ring_places[0, slot], ring_places[2, slot], ring_words[0, slot]
                    split = splits[i]
                    source = donor if group_of[split.feature] == group else tile
                    goes = word_goes_left(split, bits, source, row, WORD)
                    node = i, split.right, np.int64(route[i]), group
                    ends = _send(ring, ends, node, (rows & goes, rows & ~goes))
                    head += np.uint64(1)

                for j in range(ends[1]):
                    leaf_value, rows = values[ring_places[1, j]], ring_words[1, j]
                    offset = WORD * np.int64(ring_places[3, j])
                    for lane in range(0, WORD, BLOCK):
                        old = load(out, offset + lane, BLOCK)
                        new = old + (leaf_value - load(own, lane, BLOCK))
                        store(out, offset + lane, select(rows >> lane, new, old))
