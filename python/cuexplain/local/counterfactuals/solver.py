"""The cheapest point of one problem: descent for a good one, then branch and bound."""

from __future__ import annotations

import numpy as np

from cuexplain.kernels import counterfactual_descent as descent
from cuexplain.kernels import counterfactual_proof as proof
from cuexplain.kernels.counterfactual_cells import Forest, Problem, cost_of, most_levels
from cuexplain.local.counterfactuals.effort import Effort, is_past

# Work is counted in steps down a tree, so that the same input always gives the same answer.
_DESCENT_WORK = 1_000_000
_PROOF_WORK = 1_500_000
_MOST_DESCENTS = 256
_ROUNDS_WITHOUT_ANSWER = 40  # saying that there is none deserves more work than polishing one
_MOST_BOX_BYTES = 2**26


def solve(
    forest: Forest,
    problem: Problem,
    starts: np.ndarray,
    rng: np.random.Generator,
    effort: Effort,
    deadline: float,
) -> tuple[np.ndarray | None, bool]:
    """The best point found, if any, and whether there provably is no better."""
    best, limit, scratch = problem.home.copy(), np.inf, descent.Scratch.of(forest, problem)
    search: _Proof | None = None
    rounds, is_proved = 0, False
    while not is_proved:
        if rounds < 2 or rounds % 4 == 0:
            dice = rng.random((_MOST_DESCENTS, descent.DICE))
            limit, _, count = descent.improve(
                forest, problem, scratch, starts, dice, best, limit, _DESCENT_WORK
            )
            starts = starts[count:]
        if search is None or limit < search.listed_within / 2:
            search = _Proof(forest, problem, limit)
        limit, is_proved = search.advance(best, limit)
        rounds += 1
        has_done_enough = limit < np.inf or rounds >= _ROUNDS_WITHOUT_ANSWER
        is_over = is_past(deadline) or effort.stop.is_set()
        if is_over or (has_done_enough and not effort.is_extended):
            break
    return (best if limit < np.inf else None), is_proved


class _Proof:
    """A branch and bound that can be paused."""

    def __init__(self, forest: Forest, problem: Problem, limit: float) -> None:
        self.forest, self.problem, self.listed_within = forest, problem, limit
        self.leaves = leaves = _leaves(forest, problem, limit - cost_of(problem, problem.home))
        n_trees, width, linear_goal = len(forest.roots), len(problem.home), len(problem.needed)
        tree = np.repeat(np.arange(n_trees), np.diff(leaves.tree_starts))
        values = problem.values[leaves.node[: len(tree)]]
        self.order = np.array([np.lexsort((-column, tree)) for column in values.T])
        box_bytes = 8 * (2 * width + (linear_goal + 1) * n_trees)
        depth = min(len(problem.cost), max(64, _MOST_BOX_BYTES // box_bytes))
        self.boxes = boxes = proof.Boxes(
            np.empty((depth, width), np.int64),
            np.empty((depth, width), np.int64),
            np.empty((depth, linear_goal, n_trees), np.int64),
            np.empty((depth, n_trees), np.int64),
            np.empty(width, np.int64),
            np.empty((2, 2 * width)),
        )
        boxes.low[0], boxes.high[0], boxes.leaf[0] = problem.low, problem.high, -1
        boxes.pointer[0], self.depth = leaves.tree_starts[:-1], 0

    def advance(self, best: np.ndarray, limit: float) -> tuple[float, bool]:
        """The cost of ``best`` after some more work, and whether the proof is complete."""
        state = self.forest, self.problem, self.leaves, self.order, self.boxes
        self.depth, limit, _ = proof.branch(*state, self.depth, best, limit, _PROOF_WORK)
        return limit, self.depth == proof.DONE


def _leaves(forest: Forest, problem: Problem, slack: float) -> proof.Leaves:
    stack, count = np.empty((4 * most_levels(forest), 8)), len(forest.nodes) + 8
    while True:  # pages that stay unwritten are never mapped
        leaves = proof.Leaves(
            np.empty(count, np.int64),
            np.zeros(count + 1, np.int64),
            np.empty((8 * count, 5), np.int32),
            np.zeros(len(forest.roots) + 1, np.int64),
        )
        if proof.list_leaves(forest, problem, slack, leaves, stack):
            return leaves
        count *= 4
