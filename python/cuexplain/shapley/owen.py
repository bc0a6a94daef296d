"""Owen values: Shapley values over only those orders that keep each cluster of a tree together.

Such an order is the tree's leaves after the two parts of each node are swapped, or not, by a coin.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cuexplain.core.device import Array, array_module
from cuexplain.data.hierarchy import Hierarchy
from cuexplain.explain.masked_model import MaskedModel
from cuexplain.shapley.agnostic import enumeration, permutations
from cuexplain.shapley.designs import Design, Plan, pack

_MOST_SOLVER_CELLS = 2**24  # 128 MiB
_ROUNDS_PER_LEVEL = 2  # more rounds choose better, but give the model smaller batches
_DOUBT = 0.3  # of a typical cluster's value: how much a cluster's own may hide by cancelling


def count_coalitions(tree: Hierarchy) -> float:
    """How many the exact values take, apart from the empty and the full one."""
    return 2 * float(np.ldexp(1.0, np.minimum(tree.depths, 100)).sum())


def owen_plan(tree: Hierarchy, budget: int, n_active: int) -> Plan:
    """The exact plan if the budget covers it, else orders of a game's active players."""
    if n_active <= 2 and (exact := enumeration(n_active, budget)):
        return exact
    if count_coalitions(tree) <= min(budget, 2 * _MOST_SOLVER_CELLS / len(tree)):
        shape = tuple(np.concatenate([tree.starts, tree.stops]).tolist())
        return Plan(_complete, shape, seating=_Seating(tree, is_random=False))
    orders = permutations(n_active, budget, "max_evals")
    return Plan(orders.build, orders.shape, orders.repeats, _Seating(tree, is_random=True))


def _complete(*spans: int) -> Design:
    """Every coalition that bears on the values of the tree with these starts and stops.

    The values of a node's two parts differ by the mean contrast of the first part joined with any
    choice of the ancestors' other parts. They add up to the node's own value.
    """
    starts, stops = np.reshape(spans, (2, -1))
    tree = Hierarchy(np.arange(len(starts) + 1), starts, stops)
    count, n_pairs = len(tree), int(count_coalitions(tree)) // 2
    masks, solver, done = np.zeros((n_pairs, count), bool), np.zeros((n_pairs + 1, count)), 0
    leaf_depths = 1 + np.maximum(np.append(tree.depths, -1), np.insert(tree.depths, 0, -1))
    solver[-1] = shares = 0.5**leaf_depths
    pending = [(0, count, np.zeros((1, count), bool))]
    while pending:
        start, stop, contexts = pending.pop()
        if stop - start == 1:
            continue
        middle, own = tree.middle(start, stop), slice(done, done + len(contexts))
        first, second = contexts.copy(), contexts.copy()
        first[:, start:middle] = second[:, middle:stop] = True
        masks[own], done = first, own.stop
        solver[own, start:middle] = shares[start:middle]
        solver[own, middle:stop] = -shares[middle:stop]
        pending.append((start, middle, np.concatenate([contexts, second])))
        pending.append((middle, stop, np.concatenate([contexts, first])))
    return Design(count, n_pairs, pack(masks), solver, is_exact=True)


def _places(tree: Hierarchy, swapped: Array) -> Array:
    """(..., players): each player's place in the order, given (..., nodes) swaps."""
    xp = array_module(swapped)
    starts, middles, stops = tree.starts, tree.middles, tree.stops
    # A swap moves a node's first part on and its second part back: three steps of a running sum.
    edges = np.concatenate([starts, middles, stops])
    steps = np.concatenate([stops - middles, starts - stops, middles - starts])
    ranks = np.argsort(edges, kind="stable")
    sums = (swapped[..., xp.asarray(ranks % len(starts))] * xp.asarray(steps[ranks])).cumsum(-1)
    leaves = np.argsort(tree.order)
    last_steps = np.searchsorted(edges[ranks], leaves, "right") - 1
    return sums[..., xp.asarray(last_steps)] + xp.asarray(leaves)


@dataclass(frozen=True)
class _Seating:
    """Seats players as the tree's leaves, or the active ones in a random order of the tree."""

    tree: Hierarchy
    is_random: bool

    def __call__(self, active: Array, draw: Callable[[int], Array]) -> Array:
        xp = array_module(active)
        if not self.is_random:
            return xp.asarray(np.argsort(self.tree.order))[None, None]
        places = _places(self.tree, draw(len(self.tree) - 1) >= np.uint64(2**63))
        return (places + len(self.tree) * ~active[:, None]).argsort(axis=2).argsort(axis=2)


def refine(model: MaskedModel, budget: int, seed: int) -> np.ndarray:
    """(parts, outputs) from fewer than two coalitions a part.

    One order is walked forward and backward, but only across the clusters that matter most. A
    cluster that is never split shares its value among its parts.
    """
    tree, count = model.parts.hierarchy, model.width
    swapped = np.random.default_rng(seed).random(count - 1) < 0.5
    places = _places(tree, swapped).astype(np.int32)
    full, empty = model.explained_outputs[0], model.background_outputs[0]
    # outcomes[rows[k]] holds the outputs with only the first k parts, and with only the others.
    outcomes, rows = np.array([[empty, full], [full, empty]]), np.full(count + 1, -1)
    rows[[0, count]] = 0, 1
    leaves = {0: (0, count)}  # each cluster's span in the tree, by its first place
    left = budget // 2
    each_round = math.ceil(left / (_ROUNDS_PER_LEVEL * math.log2(count)))
    while True:
        cuts = np.flatnonzero(rows >= 0)
        steps, sizes = np.diff(outcomes[rows[cuts]], axis=0), np.diff(cuts)
        splittable = np.flatnonzero(sizes > 1)
        if not left or not len(splittable):
            break
        strength, roots = abs(steps[splittable]).sum(axis=(1, 2)), np.sqrt(sizes[splittable])
        strength += (_DOUBT * strength.sum() / roots.sum() + 1e-300) * roots
        chosen = splittable[np.argsort(-strength, kind="stable")[: min(left, each_round)]]
        new = []
        for place in cuts[chosen].tolist():
            start, stop = leaves[place]
            middle = tree.middle(start, stop)
            first, second = [(start, middle), (middle, stop)][:: -1 if swapped[middle - 1] else 1]
            new.append(place + first[1] - first[0])
            leaves[place], leaves[new[-1]] = first, second
        outputs = model.predict(
            2 * len(new), functools.partial(_sides, places, np.array(new, np.int32))
        )
        rows[new] = len(outcomes) + np.arange(len(new))
        outcomes = np.concatenate([outcomes, outputs.reshape(len(new), 2, -1)])
        left -= len(new)
    clusters: Array = np.searchsorted(cuts, places, "right") - 1
    return model.parts.shared_out((steps[:, 0] - steps[:, 1]) / 2, clusters)


def _sides(places: np.ndarray, cuts: np.ndarray, batch: slice) -> np.ndarray:
    """Masks for the parts before each cut and for those after it, in turn."""
    cut, side = np.divmod(np.arange(batch.start, batch.stop), 2)
    return (places < cuts[cut, None]) != side.astype(bool)[:, None]  # type: ignore[no-any-return]
