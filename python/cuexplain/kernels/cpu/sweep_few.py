"""Path-dependent Shapley values for a few rows: the points fill the vector lanes instead."""

from __future__ import annotations

import numpy as np

from cuexplain.kernels.cpu.ranks import goes_left
from cuexplain.kernels.cpu.simd import aligned_zeros, kernel, load, select, splat, store, total
from cuexplain.kernels.cpu.steps import LANES
from cuexplain.kernels.quadrature import Passes
from cuexplain.kernels.trees import LEAF, Trees

_FOLLOWED, _REACHED = 1, 2


def few_scratch(trees: Trees, passes: Passes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    edges = 2 * trees.depth + 2
    room = aligned_zeros((edges + 2 * passes.largest, LANES), np.float64)
    return np.empty(edges, np.int64), room[:edges], room[edges:]


@kernel
def sweep_few(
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
    """As ``sweep_values``, for one tile. Pre-order down and its reverse up leave no branch."""
    flags, stack, saved = scratch
    for walk in passes:
        t, weight = load(rules[walk.rule], 0, LANES), load(rules[walk.rule], LANES, LANES)
        tree = splits[walk.root : walk.root + walk.size]
        for row in range(np.uint64(n_rows)):
            flags[0], leaf = _FOLLOWED | _REACHED, 0.0
            store(stack, 0, splat(stack, 1, LANES))
            for i in range(len(tree)):
                split = tree[i]
                below = np.uint64((split.edge | 1) + 1)
                left = np.int64(goes_left(split, bits, ranks[0, split.feature, row]))
                state = flags[split.earlier] & _FOLLOWED | flags[split.edge] & _REACHED
                flags[below], flags[below + np.uint64(1)] = state * left, state * (1 - left)
                if state & _REACHED:  # each child's value is its mean, and the last is a leaf
                    leaf = split.left_value if left else split.right_value
                pull = (state & _FOLLOWED) * (left - split.share)
                inverse = 1 / (t + (1 - t) * split.cover)
                chance = t * inverse * pull + split.share
                reach = load(stack, split.edge * LANES, LANES)
                store(stack, below * LANES, reach * chance)
                store(stack, below * LANES + LANES, reach - reach * chance)
                store(saved, 2 * i * LANES, chance)
                store(
                    saved,
                    (2 * i + 1) * LANES,
                    reach * weight * inverse * inverse * (pull * split.cover),
                )
            for i in range(len(tree) - 1, -1, -1):
                split = tree[np.uint64(i)]
                below = np.uint64((split.edge | 1) + 1)
                left_mean, right_mean = (
                    load(stack, below * LANES, LANES),
                    load(stack, below * LANES + LANES, LANES),
                )
                left_mean = select(-np.int64(split.left_kind == LEAF), split.left_value, left_mean)
                right_mean = select(
                    -np.int64(split.right_kind == LEAF), split.right_value, right_mean
                )
                gap = left_mean - right_mean
                store(
                    stack, split.edge * LANES, right_mean + load(saved, 2 * i * LANES, LANES) * gap
                )
                credit[0, split.slot, row] += total(load(saved, (2 * i + 1) * LANES, LANES) * gap)
            if walk.output >= 0:
                sums[0, walk.output, row] += leaf
