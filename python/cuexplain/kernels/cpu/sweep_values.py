"""Path-dependent Shapley values, with rows in the vector lanes.

Twigs are half of all splits. Each is finished inside its parent's step, so it never touches
the stack.
"""

from __future__ import annotations

import numpy as np

from cuexplain.kernels.cpu.simd import BLOCK, add_to, inlined, kernel, load, select, splat, store
from cuexplain.kernels.cpu.steps import descend, enter, prepare, pull_of, route, start
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import BRANCH, LEAF, TWIG


@inlined
def _ascend(
    splits: np.ndarray, index: int, left_kind: int, right_kind: int, state: tuple, tile: tuple
) -> None:
    """Credit a split and its twigs, and replace its reach by its mean.

    Callers pass the kinds as constants, so each inlined copy keeps only its own arithmetic.
    """
    followed, reached, stack, _, factors = state[2:]
    blocks, points, credit, sums, output = tile
    split, spare = splits[index], len(followed) - 4
    left_twig = splits[index + 1 if left_kind == TWIG else index]
    right_twig = splits[np.int64(split.right) if right_kind == TWIG else index]
    below, size, width = (split.edge | 1) + 1, blocks * points * BLOCK, credit.shape[1]
    here, there, share = split.edge * size, below * size, split.share
    left_value, right_value = split.left_value, split.right_value  # of a twig: its mean
    # Read once: the compiler cannot tell that the stores below leave the splits alone.
    own_at, left_at, right_at = split.slot * width, left_twig.slot * width, right_twig.slot * width
    left_share, left_gap = left_twig.share, left_twig.left_value - left_twig.right_value
    right_share, right_gap = right_twig.share, right_twig.left_value - right_twig.right_value
    zero = splat(stack, 0, BLOCK)
    for block in range(blocks):
        row = block * BLOCK
        pull = pull_of(stack, followed[below, block], followed[below + 1, block], share, 1.0)
        left_pull = right_pull = zero
        if left_kind == TWIG:
            ways = followed[spare, block], followed[spare + 1, block]
            left_pull = pull_of(stack, ways[0], ways[1], left_share, left_gap)
        if right_kind == TWIG:
            ways = followed[spare + 2, block], followed[spare + 3, block]
            right_pull = pull_of(stack, ways[0], ways[1], right_share, right_gap)
        own_total = left_total = right_total = zero
        for point in range(points):
            at = (block * points + point) * BLOCK
            reach = load(stack, here + at, BLOCK)
            chance = pull * factors[0, 0, point] + share
            to_left = reach * chance
            left_mean, right_mean = (
                splat(stack, left_value, BLOCK),
                splat(stack, right_value, BLOCK),
            )
            if left_kind == BRANCH:
                left_mean = load(stack, there + at, BLOCK)
            elif left_kind == TWIG:
                left_mean += left_pull * factors[1, 0, point]
                left_total += to_left * factors[1, 1, point]
            if right_kind == BRANCH:
                right_mean = load(stack, there + size + at, BLOCK)
            elif right_kind == TWIG:
                right_mean += right_pull * factors[2, 0, point]
                right_total += (reach - to_left) * factors[2, 1, point]
            gap = left_mean - right_mean
            store(stack, here + at, right_mean + chance * gap)
            own_total += reach * gap * factors[0, 1, point]
        add_to(credit, own_at + row, own_total * pull)
        if left_kind == TWIG:
            add_to(credit, left_at + row, left_total * left_pull)
        if right_kind == TWIG:
            add_to(credit, right_at + row, right_total * right_pull)
        if right_kind != BRANCH and output >= 0:  # a twig's mean plus its pull is the row's leaf
            leaf = select(reached[below + 1, block], right_pull + right_value, 0)
            if left_kind != BRANCH:
                leaf = select(reached[below, block], left_pull + left_value, leaf)
            add_to(sums, output * width + row, leaf)


@inlined
def _finish(splits: np.ndarray, index: int, state: tuple, tile: tuple) -> None:
    leaf, twig, branch = np.int64(LEAF), np.int64(TWIG), np.int64(BRANCH)
    left, right = splits[index].left_kind, splits[index].right_kind
    followed, _, _, rule, factors = state[2:]
    prepare(splits[index], rule, factors, 0)
    for side in range(2):  # the last four edges are spare, for the twigs
        if (right if side else left) == TWIG:
            child = splits[np.int64(splits[index].right) if side else index + 1]
            prepare(child, rule, factors, 1 + side)
            route(child, state, tile[0], len(followed) - 4 + 2 * side)
    if left == BRANCH:
        if right == BRANCH:
            _ascend(splits, index, branch, branch, state, tile)
        elif right == TWIG:
            _ascend(splits, index, branch, twig, state, tile)
        else:
            _ascend(splits, index, branch, leaf, state, tile)
    elif right == TWIG:
        _ascend(splits, index, twig, twig, state, tile)
    elif left == TWIG:
        _ascend(splits, index, twig, leaf, state, tile)
    else:
        _ascend(splits, index, leaf, leaf, state, tile)


@kernel
def sweep_values(
    splits: np.ndarray,
    bits: np.ndarray,
    passes: np.ndarray,
    rules: np.ndarray,
    ranks: np.ndarray,
    n_rows: int,
    scratch: tuple,
    credit: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to ``credit`` (tiles, slots, rows) and the leaves to ``sums`` (tiles, outputs, rows)."""
    followed, reached, stack, factors, path = scratch
    for t in range(len(ranks)):
        blocks = (min(TILE, n_rows - t * TILE) + BLOCK - 1) // BLOCK
        for walk in passes:
            points = np.int64(walk.points)
            state = (ranks[t], bits, followed, reached, stack, rules[walk.rule], factors)
            tile = (blocks, points, credit[t], sums[t], np.int64(walk.output))
            start(state, blocks, points)
            index, is_new = np.int64(walk.root), True
            while True:
                split = splits[index]
                if is_new:
                    enter(split, state, blocks)
                    if split.left_kind == BRANCH:
                        descend(split, state, blocks, points, split.right_kind == BRANCH)
                        path[split.edge // 2] = index
                        index += 1
                        continue
                _finish(splits, index, state, tile)
                if split.edge == 0:
                    break
                index = path[split.edge // 2 - 1]
                is_new = split.edge % 2 == 0 and splits[index].right_kind == BRANCH
                if is_new:
                    index = np.int64(splits[index].right)
