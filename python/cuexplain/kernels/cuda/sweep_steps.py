"""The steps of cpp_kernels/sweep.cu.

A subtree that fits in registers is one SUBTREE step for each split, in pre-order. A split above
those is entered, turned from its left child to its right, and finished. For interactions, each
finished split is followed by a PARTNER step for each other player on its path.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.kernels.cuda.programs import ADDITIONS, STEP, Program, lines_of, put_step
from cuexplain.kernels.jit import jit
from cuexplain.kernels.pairs import Pairs
from cuexplain.kernels.quadrature import Passes
from cuexplain.kernels.trees import LEAF, Trees

SUBTREE, ENTER, TURN, FINISH, FINISH_AT_LEAF, PARTNER, EMPTY, NOTE, RECALL = range(9)
_ACTIONS = 16  # a SUBTREE's action has its number of steps above this
_STAGED = 64
_FAR = 31  # positions from here on share a bit, which NOTE saves and RECALL restores


def list_steps(trees: Trees, passes: Passes, pairs: Pairs | None, height: int) -> Program:
    """``height`` is that of the subtrees that fit in registers."""
    lines, splits = lines_of(trees, pairs), trees.splits
    tree = np.searchsorted(trees.starts, passes.records["root"])
    if pairs is None:
        partners = (np.zeros(0, np.int64), np.zeros(0, np.uint32), np.zeros(0, np.uint32))
    else:
        partners = (pairs.starts, pairs.slot, pairs.edge)
    # Room for the worst case. Pages that stay unwritten are never mapped.
    steps = np.empty(7 * len(splits) + 3 * len(partners[1]), STEP)
    step_starts = np.zeros(len(trees.starts), np.int64)
    _list_steps(
        (splits, trees.starts, np.bincount(tree, minlength=len(trees.output))),
        partners,
        _steps_in_registers(splits, partners[0], height),
        (steps, lines.of_slot, np.zeros(len(lines.slot), np.int64)),
        step_starts,
    )
    return lines.program(trees, tree, passes.records["rule"], steps, step_starts)


@jit
def _steps_in_registers(splits: np.ndarray, entries: np.ndarray, height: int) -> np.ndarray:
    """The number of steps of each subtree that fits in registers, and 0 at the others."""
    heights, counts = np.ones(len(splits), np.int32), np.ones(len(splits), np.int32)
    for i in range(len(splits) - 1, -1, -1):
        split = splits[i]
        is_far = max(split.known, split.position + 1) > _FAR
        if len(entries) and not is_far:
            counts[i] = entries[i + 1] - entries[i]
        for child, kind in ((i + 1, split.left_kind), (np.int64(split.right), split.right_kind)):
            if kind != LEAF:
                is_far = max(splits[child].known, splits[child].position + 1) > _FAR
                heights[i] = max(heights[i], heights[child] + (height if is_far else 1))
                counts[i] = min(counts[i] + counts[child], _STAGED + 1)
    return np.where((heights <= height) & (counts <= _STAGED), counts, 0)


@jit
def _count(listing: tuple, n: int, slot: int, passes: int) -> int:
    """Count a step's additions to a slot, and empty its line when it has had enough."""
    steps, line_of, additions = listing
    additions[slot] += passes
    if additions[slot] < ADDITIONS:
        return n
    additions[slot] = 0
    return put_step(steps, n, EMPTY, np.int64(steps[n - 1].split), line_of[slot], 0)


@jit
def _list_steps(
    trees: tuple, partners: tuple, lengths: np.ndarray, listing: tuple, step_starts: np.ndarray
) -> None:
    splits, starts, passes = trees
    entries, pair_slots, pair_edges = partners
    steps, line_of, _ = listing
    path = np.empty(len(splits) and splits["edge"].max() // 2 + 1, np.int64)

    def slot_of(i: int) -> Any:
        return np.int64(
            pair_slots[entries[i] + splits[i].position] if len(entries) else splits[i].slot
        )

    def next_feature(i: int) -> Any:
        return np.int64(splits[min(i + 1, len(splits) - 1)].feature)

    def put_partners(n: int, i: int) -> int:
        for position in range(entries[i + 1] - entries[i] if len(entries) else 0):
            if position != splits[i].position:
                edge, slot = pair_edges[entries[i] + position], pair_slots[entries[i] + position]
                above = path[edge // 2 - 1]
                if position >= _FAR:
                    n = put_step(steps, n, RECALL, above, 0, 1)
                n = put_step(steps, n, PARTNER, above, line_of[slot], edge % 2)
        return n

    def count(n: int, i: int, tree: int) -> int:
        if len(entries) == 0:
            return _count(listing, n, slot_of(i), passes[tree])
        for slot in pair_slots[entries[i] : entries[i + 1]]:
            n = _count(listing, n, np.int64(slot), passes[tree])
        return n

    n = 0
    for tree in range(len(passes)):
        i = starts[tree]
        while i < starts[tree + 1]:
            split, level = splits[i], splits[i].edge // 2
            if split.position >= _FAR:
                above = path[split.earlier // 2 - 1] if split.earlier else i
                n = put_step(steps, n, RECALL, above, 0, np.int64(split.earlier != 0))
            if lengths[i] == 0:
                path[level] = i
                n = put_step(steps, n, ENTER, i, 0, next_feature(i))
                if split.position >= _FAR:
                    n = put_step(steps, n, NOTE, i, 0, 0)
                i += 1
                continue
            first, top, depth = i, np.int64(level), np.int64(level) - 1
            while i == first or (i < starts[tree + 1] and splits[i].edge // 2 > top):
                for closed in range(depth, np.int64(splits[i].edge // 2) - 1, -1):
                    n = put_partners(n, path[closed])
                depth = np.int64(splits[i].edge // 2)
                path[depth], action = i, SUBTREE + _ACTIONS * lengths[i]
                n = put_step(steps, n, action, i, line_of[slot_of(i)], next_feature(i))
                i += 1
            for closed in range(depth, top - 1, -1):
                n = put_partners(n, path[closed])
            for j in range(first, i):
                n = count(n, j, tree)
            for level in range(split.edge // 2 - 1, -1, -1):  # up to a split with more to do
                above = path[level]
                has_two = splits[above].right_kind != LEAF
                if has_two and splits[above].right == i:
                    n = put_step(steps, n, TURN, above, 0, 0)
                    if splits[above].position >= _FAR:
                        n = put_step(steps, n, NOTE, above, 0, 0)
                    break
                action = FINISH if has_two else FINISH_AT_LEAF
                n = put_step(steps, n, action, above, line_of[slot_of(above)], 0)
                n = count(put_partners(n, above), above, tree)
        step_starts[tree + 1] = n
