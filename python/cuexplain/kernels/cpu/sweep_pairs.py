"""Path-dependent interaction values: the sweep, plus a loop over the other players on the path."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.kernels.cpu.simd import BLOCK, add_to, inlined, kernel, load, select, splat, store
from cuexplain.kernels.cpu.steps import LANES, descend, enter, prepare, pull_of, start
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import LEAF


@inlined
def _note_slopes(split: Any, rule: np.ndarray, slopes: np.ndarray) -> None:
    """How fast knowing the split's player raises the reach of each edge, for a row that took it."""
    t, below = load(rule, 0, LANES), (split.edge | 1) + 1
    for side in range(2):
        cover = split.cover * (1 - split.share if side else split.share)
        store(slopes, (below + side) * LANES, (0.5 - 0.5 * cover) / (t + (1 - t) * cover))


@inlined
def _ascend(
    split: Any, partners: tuple, state: tuple, blocks: int, points: int, credit: np.ndarray
) -> None:
    followed, _, stack, rule, factors = state[2:]
    slots, edges, slopes, gradients = partners
    prepare(split, rule, factors, 0)
    below, size, width = (split.edge | 1) + 1, blocks * points * BLOCK, credit.shape[1]
    here, there, share = split.edge * size, below * size, split.share
    for block in range(blocks):
        row = block * BLOCK
        pull = pull_of(stack, followed[below, block], followed[below + 1, block], share, 1.0)
        own = strayed = splat(stack, 0, BLOCK)
        for point in range(points):
            at = (block * points + point) * BLOCK
            left_mean = splat(stack, split.left_value, BLOCK)
            right_mean = splat(stack, split.right_value, BLOCK)
            if split.left_kind != LEAF:
                left_mean = load(stack, there + at, BLOCK)
            if split.right_kind != LEAF:
                right_mean = load(stack, there + size + at, BLOCK)
            gap = left_mean - right_mean
            gradient = load(stack, here + at, BLOCK) * gap * (pull * factors[0, 1, point])
            store(stack, here + at, right_mean + (pull * factors[0, 0, point] + share) * gap)
            store(gradients, point * BLOCK, gradient)
            own += gradient
            strayed += gradient * slopes[0, point]
        for position in range(len(slots)):
            joint = own
            if position != split.position:
                edge, joint = edges[position], splat(stack, 0, BLOCK)
                for point in range(points):
                    joint += load(gradients, point * BLOCK, BLOCK) * slopes[edge, point]
                joint = select(followed[edge, block], joint, strayed)
            add_to(credit, slots[position] * width + row, joint)


@kernel
def sweep_pairs(
    splits: np.ndarray,
    bits: np.ndarray,
    passes: np.ndarray,
    rules: np.ndarray,
    ranks: np.ndarray,
    n_rows: int,
    scratch: tuple,
    pairs: tuple,
    credit: np.ndarray,
) -> None:
    """Add to ``credit`` (tiles, pair slots, rows)."""
    followed, reached, stack, factors, path = scratch
    starts, slots, edges, slopes, gradients = pairs
    for t in range(len(ranks)):
        blocks = (min(TILE, n_rows - t * TILE) + BLOCK - 1) // BLOCK
        for walk in passes:
            points, rule = np.int64(walk.points), rules[walk.rule]
            state = (ranks[t], bits, followed, reached, stack, rule, factors)
            start(state, blocks, points)
            store(slopes, 0, 0.5 / (load(rule, 0, LANES) - 1))  # for a row that left the path
            index, is_new = np.int64(walk.root), True
            while True:
                split = splits[index]
                if is_new:
                    enter(split, state, blocks)
                    if split.left_kind != LEAF:
                        descend(split, state, blocks, points, split.right_kind != LEAF)
                        _note_slopes(split, rule, slopes)
                        path[split.edge // 2] = index
                        index += 1
                        continue
                mine = slice(starts[index], starts[index + 1])
                partners = (slots[mine], edges[mine], slopes, gradients)
                _ascend(split, partners, state, blocks, points, credit[t])
                if split.edge == 0:
                    break
                index = path[split.edge // 2 - 1]
                is_new = split.edge % 2 == 0 and splits[index].right_kind != LEAF
                if is_new:
                    index = np.int64(splits[index].right)
