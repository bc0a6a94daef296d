"""The steps that the sweeps share. Rows fill the vector lanes; docs/algorithms.md has the maths.

A tile's state is a tuple:

``ranks``     (features, rows), and ``bits`` for categorical tests
``followed``  (edges, blocks): a bit a row, set if it took this edge and all above on the player
``reached``   (edges, blocks): a bit a row, set if it took every edge down to this one
``stack``     (edges, blocks, points, BLOCK): the reach of an edge, replaced by its subtree's mean
``rule``      (2, LANES): this pass's points and weights
``factors``   (3, 2, LANES): room for what :func:`prepare` computes, for a split and two twigs
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.kernels.cpu.ranks import block_goes_left
from cuexplain.kernels.cpu.simd import BLOCK, inlined, load, select, splat, store

LANES = 8  # points in one pass: one division of a vector then serves them all


@inlined
def prepare(split: Any, rule: np.ndarray, factors: np.ndarray, which: int) -> None:
    """For each point, what turns a pull into a probability, and what turns it into credit."""
    t = load(rule, 0, LANES)
    inverse = 1 / (t + (1 - t) * split.cover)
    store(factors, 2 * which * LANES, t * inverse)
    store(
        factors, (2 * which + 1) * LANES, load(rule, LANES, LANES) * split.cover * inverse * inverse
    )


@inlined
def pull_of(stack: np.ndarray, left: int, right: int, share: float, scale: float) -> Any:
    """``scale * (goes_left - share)`` for the rows that followed, and 0 for the others."""
    pull = select(right, splat(stack, -share * scale, BLOCK), 0)
    return select(left, (1 - share) * scale, pull)


@inlined
def start(state: tuple, blocks: int, points: int) -> None:
    stack = state[4]
    for i in range(blocks * points):
        store(stack, i * BLOCK, splat(stack, 1, BLOCK))


@inlined
def route(split: Any, state: tuple, blocks: int, below: int) -> None:
    """Fill in ``followed`` for the two edges below a split, at ``below`` and after it."""
    ranks, bits, followed = state[:3]
    before, to_left, to_right = followed[split.earlier], followed[below], followed[below + 1]
    for block in range(np.uint64(blocks)):
        left = block_goes_left(split, bits, ranks, np.int64(block) * BLOCK)
        to_left[block], to_right[block] = before[block] & left, before[block] & ~left


@inlined
def enter(split: Any, state: tuple, blocks: int) -> None:
    """Fill in ``followed`` and ``reached`` for the two edges below a split."""
    followed, reached = state[2:4]
    below, edge = np.uint64((split.edge | 1) + 1), split.edge
    route(split, state, blocks, below)
    for side in range(below, below + np.uint64(2)):
        for block in range(np.uint64(blocks)):
            reached[side, block] = reached[edge, block] & followed[side, block]


@inlined
def descend(split: Any, state: tuple, blocks: int, points: int, both: bool) -> None:
    """Pass a split's reach on to its left child, or to both."""
    followed, _, stack, rule, factors = state[2:]
    prepare(split, rule, factors, 0)
    below, size = (split.edge | 1) + 1, blocks * points * BLOCK
    here, there, share = split.edge * size, below * size, split.share
    for block in range(blocks):
        pull = pull_of(stack, followed[below, block], followed[below + 1, block], share, 1.0)
        for point in range(points):
            at = (block * points + point) * BLOCK
            reach = load(stack, here + at, BLOCK)
            to_left = reach * (pull * factors[0, 0, point] + share)
            store(stack, there + at, to_left)
            if both:
                store(stack, there + size + at, reach - to_left)
