"""Trees that split on *cells*, and the distance between rows.

A cell is a run of one column's values that no split tells apart. All columns' cells are numbered
in one sequence. A column's first and last cell are spares: one of them stands for the explained
row's own value if no other cell holds it, as when it is missing. A *point* is a cell per column.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cuexplain.kernels.jit import jit

# A row of Forest.nodes. Cells from FIRST to LAST go left if they are below CUT. Where CUT is -1
# the cells are in no useful order, and each takes the test of kernels.thresholds on its rank.
COLUMN, CUT, LEFT, RIGHT, FIRST, LAST, FEATURE = range(7)


class Forest(NamedTuple):
    nodes: np.ndarray  # COLUMN is -1 at a leaf
    roots: np.ndarray
    ranks: np.ndarray  # feature f of a cell has rank ranks[rank_offset[f] + cell]
    rank_offset: np.ndarray
    low: np.ndarray
    span: np.ndarray
    is_categorical: np.ndarray
    category_bits: np.ndarray


class Problem(NamedTuple):
    """Find the cheapest point whose leaves' ``values`` add up to ``needed`` in every entry."""

    values: np.ndarray  # (nodes, demands)
    needed: np.ndarray
    cost: np.ndarray  # of each cell; it never falls on the way from home to either end
    home: np.ndarray  # each column's cheapest cell
    low: np.ndarray  # each column's first and last allowed cell
    high: np.ndarray
    own_ranks: np.ndarray  # of the spare cells
    taken: np.ndarray  # (sets, columns): a point may not leave home in all columns of a set
    is_counted: np.ndarray  # (columns,): a point may leave home in most_changes of these
    most_changes: int


def most_levels(forest: Forest) -> int:
    """A bound on the nodes along any path."""
    return int(np.diff(forest.roots, append=len(forest.nodes)).max()) // 2 + 2


@jit(_nrt=False, inline="always")
def follow(forest: Forest, own_ranks: np.ndarray, node: int, cell: int) -> tuple[Any, Any]:
    """The child that ``cell`` goes to, and a cell up to which the following ones go there too."""
    nodes = forest.nodes
    if nodes[node, CUT] >= 0 and nodes[node, FIRST] <= cell <= nodes[node, LAST]:
        goes_right = cell >= nodes[node, CUT]
        end = nodes[node, LAST] if goes_right else nodes[node, CUT] - 1
        return np.int64(nodes[node, LEFT + goes_right]), np.int64(end)
    return _follow_rank(forest, own_ranks, node, cell), np.int64(cell)


@jit(_nrt=False)
def _follow_rank(forest: Forest, own_ranks: np.ndarray, node: int, cell: int) -> Any:
    nodes, feature = forest.nodes, forest.nodes[node, FEATURE]
    rank = own_ranks[feature]
    if nodes[node, FIRST] <= cell <= nodes[node, LAST]:
        rank = forest.ranks[forest.rank_offset[feature] + cell]
    low, span = np.int64(forest.low[node]), np.int64(forest.span[node])
    if forest.is_categorical[node]:
        goes_left = (np.int64(forest.category_bits[span + (rank >> 5)]) >> (rank & 31)) & 1 == 1
    else:
        goes_left = low <= rank <= low + span
    return np.int64(nodes[node, LEFT if goes_left else RIGHT])


@jit(_nrt=False)
def cost_of(problem: Problem, point: np.ndarray) -> float:
    total = 0.0
    for cell in point:
        total += problem.cost[cell]
    return total


@jit(_nrt=False)
def changes_left(problem: Problem, point: np.ndarray, also_moved: int) -> int:
    """In how many more columns ``point`` may leave home, counting one more as moved."""
    left = problem.most_changes
    for column in range(len(point) if left < len(point) else 0):
        has_moved = point[column] != problem.home[column] or column == also_moved
        left -= has_moved and problem.is_counted[column]
    return left


@jit(_nrt=False)
def is_barred(problem: Problem, point: np.ndarray, also_moved: int) -> bool:
    """Whether ``point`` leaves home in too many columns, or in all of a taken set."""
    if changes_left(problem, point, also_moved) < 0:
        return True
    for earlier in range(len(problem.taken)):
        keeps_one = False
        for column in range(len(point)):
            stays = point[column] == problem.home[column] and column != also_moved
            keeps_one |= stays and problem.taken[earlier, column]
        if not keeps_one:
            return True
    return False


@jit(_nrt=False)
def _distance(
    first: np.ndarray, second: np.ndarray, weight: np.ndarray, costs: np.ndarray, limit: float
) -> float:
    total = 0.0
    for column in range(len(weight)):
        a, b = first[column], second[column]
        if a != b and (a == a or b == b):
            gap = abs(a - b) * weight[column]
            total += costs[column] * (gap if weight[column] > 0 and gap < np.inf else 1.0)
            if total >= limit:
                break
    return total


@jit
def distances(
    rows: np.ndarray, origin: np.ndarray, weight: np.ndarray, costs: np.ndarray
) -> np.ndarray:
    """Weighted L1 distances. Where a weight is 0 or a value not finite, a change has size 1."""
    found = np.empty(len(rows))
    for row in range(len(rows)):
        found[row] = _distance(rows[row], origin, weight, costs, np.inf)
    return found


@jit
def nearest(rows: np.ndarray, data: np.ndarray, skip: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each row's distance to the nearest row of ``data`` other than ``data[skip[row]]``."""
    found, costs = np.empty(len(rows)), np.ones(len(weight))
    for row in range(len(rows)):
        least = np.inf
        for other in range(len(data)):
            if other != skip[row]:
                least = min(least, _distance(rows[row], data[other], weight, costs, least))
        found[row] = least
    return found
