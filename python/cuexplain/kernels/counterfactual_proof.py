"""Branch and bound over boxes of cells.

A box is dropped if its trees cannot meet some demand even when each takes, on its own, its best
leaf that lies within the cost of the best answer so far, and within the cap on changes. Leaves are
listed best first, so going into a smaller box only ever moves each list's pointer forward.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cuexplain.kernels.counterfactual_cells import (
    COLUMN,
    CUT,
    LEFT,
    RIGHT,
    Forest,
    Problem,
    changes_left,
    cost_of,
    follow,
    is_barred,
)
from cuexplain.kernels.jit import jit

_TIE = 1e-12
DONE, TOO_DEEP = -1, -2


class Leaves(NamedTuple):
    """The leaves within reach. Leaf ``i`` asks for ``rules[rule_starts[i]:rule_starts[i + 1]]``.

    A rule is (column, first cell, last cell, split, child): the column lies in those cells, and
    unless the split is -1, goes from it to that child. A leaf's rules on one column are adjacent.
    """

    node: np.ndarray
    rule_starts: np.ndarray
    rules: np.ndarray
    tree_starts: np.ndarray


class Boxes(NamedTuple):
    """A stack of boxes, and room to work on the top one."""

    low: np.ndarray  # (depth, columns)
    high: np.ndarray
    pointer: np.ndarray  # (depth, demands, trees): the first leaf that may be within reach
    leaf: np.ndarray  # (depth, trees): where the box's cheapest point lands; -1 if not yet known
    point: np.ndarray
    votes: np.ndarray  # (2, 2 * columns): for cutting below or above the point, and where


@jit(_nrt=False)
def list_leaves(
    forest: Forest, problem: Problem, slack: float, leaves: Leaves, stack: np.ndarray
) -> bool:
    """List the leaves that cost less than ``slack`` more than home. False if they do not fit.

    ``stack`` is (4 * most levels, 8), of floats.
    """
    nodes, cost, home, rules = forest.nodes, problem.cost, problem.home, leaves.rules
    path, pending = stack[: len(stack) // 4], stack[len(stack) // 4 :]
    n_leaves = n_rules = 0
    for tree in range(len(forest.roots)):
        pending[0, 0], pending[0, 4], pending[0, 5], pending[0, 6] = -1, forest.roots[tree], 0, 0
        waiting = 1
        while waiting:
            waiting -= 1
            node, level, spent = (
                int(pending[waiting, 4]),
                int(pending[waiting, 5]),
                pending[waiting, 6],
            )
            for entry in range(5):
                path[level, entry] = pending[waiting, entry]
            column = nodes[node, COLUMN]
            while column >= 0 and problem.low[column] == problem.high[column]:
                node = follow(forest, problem.own_ranks, node, home[column])[0]
                column = nodes[node, COLUMN]
            if column < 0:
                if n_leaves == len(leaves.node) or n_rules + level > len(rules):
                    return False
                n_rules = _write_rules(path, level, problem, rules, n_rules)
                leaves.node[n_leaves], leaves.rule_starts[n_leaves + 1] = node, n_rules
                n_leaves += 1
                continue
            low, high = problem.low[column], problem.high[column]
            for above in range(1, level + 1):
                if path[above, 0] == column:
                    low, high = int(path[above, 1]), int(path[above, 2])
            rest = spent - cost[min(max(home[column], low), high)]
            is_ordered, cell, side = nodes[node, CUT] >= 0 or low == high, low, LEFT
            while cell <= high and side <= RIGHT:
                first, last, split, child = low, high, node, np.int64(nodes[node, side])
                if is_ordered:
                    child, last = follow(forest, problem.own_ranks, node, cell)
                    first, last, split, cell = cell, min(last, high), -1, last + 1
                else:
                    side += 1
                total = rest + cost[min(max(home[column], first), last)]
                if total < slack:
                    new = pending[waiting]
                    new[0], new[1], new[2], new[3] = column, first, last, split
                    new[4], new[5], new[6] = child, level + 1, total
                    waiting += 1
        leaves.tree_starts[tree + 1] = n_leaves
    return True


@jit(_nrt=False)
def _write_rules(
    path: np.ndarray, level: int, problem: Problem, rules: np.ndarray, count: int
) -> int:
    for last in range(level, 0, -1):
        column, is_last = int(path[last, 0]), True
        for later in range(last + 1, level + 1):
            is_last &= path[later, 0] != column
        narrows = path[last, 1] > problem.low[column] or path[last, 2] < problem.high[column]
        for step in range(last if is_last else 0, 0, -1):
            if path[step, 0] == column and (path[step, 3] >= 0 or (step == last and narrows)):
                rule = rules[count]
                rule[0], rule[1], rule[2] = column, path[last, 1], path[last, 2]
                rule[3], rule[4] = path[step, 3], path[step, 4]
                count += 1
    return count


@jit(_nrt=False)
def _nearest_passing(
    forest: Forest, problem: Problem, rules: np.ndarray, low: int, high: int, centre: int
) -> tuple[int, int]:
    """The cheapest cell from ``low`` to ``high`` that passes all ``rules``, or -1; and the work."""
    found, work = -1, 0
    for step in (1, -1):
        cell = centre
        while low <= cell <= high and (found < 0 or problem.cost[cell] < problem.cost[found]):
            passes = True
            for rule in range(len(rules)):
                if passes and rules[rule, 3] >= 0:
                    child = follow(forest, problem.own_ranks, np.int64(rules[rule, 3]), cell)[0]
                    passes, work = child == rules[rule, 4], work + 1
            found = cell if passes else found
            cell += step
    return found, work


@jit(_nrt=False)
def branch(
    forest: Forest,
    problem: Problem,
    leaves: Leaves,
    order: np.ndarray,
    boxes: Boxes,
    depth: int,
    best: np.ndarray,
    limit: float,
    budget: int,
) -> tuple[int, float, int]:
    """Work on the stack, whose top is at ``depth``, until it is empty or ``budget`` is spent.

    ``order[demand]`` sorts each tree's leaves, best first. Returns the depth at which to go on
    (or DONE or TOO_DEEP), the cost of ``best``, and the work.
    """
    nodes, values, cost, rules = forest.nodes, problem.values, problem.cost, leaves.rules
    point, votes, n_trees = boxes.point, boxes.votes, len(forest.roots)
    work = 0
    while depth >= 0 and work < budget:
        low, high, landing = boxes.low[depth], boxes.high[depth], boxes.leaf[depth]
        for column in range(len(point)):
            point[column] = min(max(problem.home[column], low[column]), high[column])
            votes[0, 2 * column] = votes[0, 2 * column + 1] = 0.0
            votes[1, 2 * column] = votes[1, 2 * column + 1] = 0.0
        spent = cost_of(problem, point)
        slack, work = limit - _TIE - spent, work + len(point)
        if slack <= 0 or is_barred(problem, point, -1):
            depth -= 1
            continue
        if landing[0] < 0:
            for tree in range(n_trees):
                node = forest.roots[tree]
                while nodes[node, COLUMN] >= 0:
                    node = follow(forest, problem.own_ranks, node, point[nodes[node, COLUMN]])[0]
                    work += 1
                landing[tree] = node

        is_answer, is_hopeless, spare = True, False, changes_left(problem, point, -1)
        for demand in range(len(problem.needed)):
            surplus = -problem.needed[demand]
            for tree in range(n_trees):
                surplus += values[landing[tree], demand]
            if surplus >= 0:
                continue
            is_answer, pointer = False, boxes.pointer[depth, demand]
            for tree in range(n_trees):
                while pointer[tree] < leaves.tree_starts[tree + 1]:
                    leaf = order[demand, pointer[tree]]
                    gain = values[leaves.node[leaf], demand] - values[landing[tree], demand]
                    if gain <= 0:
                        break
                    rule, stop = leaves.rule_starts[leaf], leaves.rule_starts[leaf + 1]
                    extra, dearest, wanted, way, left = 0.0, -1.0, -1, -1, spare
                    while rule < stop and extra < slack:
                        column, end = rules[rule, 0], rule + 1
                        first = max(rules[rule, 1], low[column])
                        last = min(rules[rule, 2], high[column])
                        cell = min(max(point[column], first), last) if first <= last else -1
                        while end < stop and rules[end, 0] == column:
                            end += 1
                        if cell >= 0 and rules[end - 1, 3] >= 0:
                            cell, steps = _nearest_passing(
                                forest, problem, rules[rule:end], first, last, cell
                            )
                            work += steps
                        more = cost[cell] - cost[point[column]] if cell >= 0 else np.inf
                        if cell != point[column] and point[column] == problem.home[column]:
                            left -= problem.is_counted[column]
                            more = more if left >= 0 else np.inf
                        if cell != point[column] and more > dearest:
                            dearest, wanted, way = more, cell, 2 * column + (cell > point[column])
                        extra, rule, work = extra + more, end, work + 1
                    if extra < slack and way >= 0:
                        surplus += gain
                        votes[0, way] += gain
                        votes[1, way] += gain * wanted
                        break
                    pointer[tree] += 1
            work += n_trees
            if surplus < 0:
                is_hopeless = True
                break

        if is_answer:
            for column in range(len(point)):
                best[column] = point[column]
            limit = spent
        if is_answer or is_hopeless:
            depth -= 1
            continue
        if depth + 1 == len(boxes.low):
            return TOO_DEEP, limit, work
        _split(boxes, depth)
        depth += 1
    return depth, limit, work


@jit(_nrt=False)
def _split(boxes: Boxes, depth: int) -> None:
    """Cut where the best leaves pull hardest. The part without the cheapest point goes on top."""
    low, high, votes, way = boxes.low, boxes.high, boxes.votes, 0
    for other in range(votes.shape[1]):
        way = other if votes[0, other] > votes[0, way] else way
    for column in range(low.shape[1]):
        low[depth + 1, column], high[depth + 1, column] = low[depth, column], high[depth, column]
    for demand in range(boxes.pointer.shape[1]):
        for tree in range(boxes.pointer.shape[2]):
            boxes.pointer[depth + 1, demand, tree] = boxes.pointer[depth, demand, tree]
    boxes.leaf[depth + 1, 0] = -1
    column, cell = way // 2, int(votes[1, way] / votes[0, way] + 0.5)
    if way % 2:
        low[depth + 1, column], high[depth, column] = cell, cell - 1
    else:
        high[depth + 1, column], low[depth, column] = cell, cell + 1
