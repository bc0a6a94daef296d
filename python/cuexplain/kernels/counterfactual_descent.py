"""A good point, quickly: coordinate descent on cost plus a rising price on missing the target."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cuexplain.kernels.counterfactual_cells import (
    COLUMN,
    Forest,
    Problem,
    changes_left,
    cost_of,
    follow,
    is_barred,
    most_levels,
)
from cuexplain.kernels.jit import jit

DICE = 13  # random numbers for one descent
_TIE = 1e-12
_PRICE_GROWTH = 1.6
_MOST_RISES = 40
_MOST_MOVES = 200


class Scratch(NamedTuple):
    change: np.ndarray  # (cells + 1, demands): what moving one column to each cell adds
    sums: np.ndarray  # (demands,)
    shortfall: np.ndarray  # (cells,)
    low: np.ndarray  # (columns,), as are the next three
    high: np.ndarray
    seen: np.ndarray
    point: np.ndarray
    forks: np.ndarray
    pending: np.ndarray  # (levels, 3): a split, and the cells that have yet to go down from it

    @staticmethod
    def of(forest: Forest, problem: Problem) -> Scratch:
        cells, demands = len(problem.cost), len(problem.needed)
        low, high, seen, point, forks = np.zeros((5, len(problem.home)), np.int64)
        pending = np.empty((most_levels(forest), 3), np.int64)
        sums = np.zeros((cells + 1, demands)), np.zeros(demands), np.zeros(cells)
        return Scratch(*sums, low, high, seen, point, forks, pending)


@jit(_nrt=False)
def _sweep(forest: Forest, problem: Problem, scratch: Scratch) -> tuple[float, int]:
    """The shortfall after each move of one column. Returns that of the point, and the work."""
    change, sums, shortfall, low, high, seen, point, forks, pending = scratch
    nodes, values, own, demands = forest.nodes, problem.values, problem.own_ranks, len(sums)
    work = 0
    for demand in range(demands):
        sums[demand] = -problem.needed[demand]
    for column in range(len(point)):
        seen[column] = -1
        for cell in range(low[column], high[column] + 1):
            for demand in range(demands):
                change[cell, demand] = 0.0
    for root in forest.roots:
        leaf, n_forks = root, 0
        while nodes[leaf, COLUMN] >= 0:
            column = nodes[leaf, COLUMN]
            if seen[column] != root and low[column] < high[column]:
                seen[column], forks[n_forks] = root, leaf
                n_forks += 1
            leaf = follow(forest, own, leaf, point[column])[0]
            work += 1
        for demand in range(demands):
            sums[demand] += values[leaf, demand]
        for fork in range(n_forks):
            moved = nodes[forks[fork], COLUMN]
            pending[0, 0], pending[0, 1], pending[0, 2] = forks[fork], low[moved], high[moved]
            waiting = 1
            while waiting:
                waiting -= 1
                node, cell, end = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]
                while nodes[node, COLUMN] >= 0:
                    column = nodes[node, COLUMN]
                    is_moved = column == moved
                    child, last = follow(forest, own, node, cell if is_moved else point[column])
                    if is_moved and last < end:
                        pending[waiting, 0], pending[waiting, 1] = node, last + 1
                        pending[waiting, 2], end, waiting = end, last, waiting + 1
                    node, work = child, work + 1
                for demand in range(demands):  # as differences, summed below
                    gain = values[node, demand] - values[leaf, demand]
                    change[cell, demand] += gain
                    change[end + 1, demand] -= gain
    for column in range(len(point)):
        for cell in range(low[column], high[column] + 1):
            shortfall[cell] = 0.0
            for demand in range(demands):
                if cell > low[column]:
                    change[cell, demand] += change[cell - 1, demand]
                shortfall[cell] += max(0.0, -sums[demand] - change[cell, demand])
        work += 1 + (high[column] - low[column]) * demands // 2
    return shortfall[point[0]], work


@jit(_nrt=False)
def _descend(
    forest: Forest, problem: Problem, scratch: Scratch, best: np.ndarray, limit: float, price: float
) -> tuple[float, int]:
    """Walk from ``scratch.point``, and keep in ``best`` any answer cheaper than ``limit``."""
    point, cost, work, rises = scratch.point, problem.cost, 0, 0
    for _ in range(_MOST_MOVES):
        short, steps = _sweep(forest, problem, scratch)
        spent, work = cost_of(problem, point), work + steps
        chosen = target = -1
        while chosen < 0:
            least = spent + price * short - _TIE
            for column in range(len(point)):
                if is_barred(problem, point, column):
                    continue
                rest = spent - cost[point[column]]
                for cell in range(scratch.low[column], scratch.high[column] + 1):
                    total = rest + cost[cell]
                    if scratch.shortfall[cell] == 0 and total < limit - _TIE:
                        for other in range(len(point)):
                            best[other] = point[other]
                        best[column], limit = cell, total
                    if total + price * scratch.shortfall[cell] < least:
                        least, chosen, target = (
                            total + price * scratch.shortfall[cell],
                            column,
                            cell,
                        )
                work += 1 + (scratch.high[column] - scratch.low[column]) // 4
            if chosen < 0:
                if short == 0 or spent >= limit or rises == _MOST_RISES:
                    return limit, work
                price, rises = price * _PRICE_GROWTH, rises + 1
        if point[chosen] == target:  # only rounding called it better
            break
        point[chosen] = target
    return limit, work


@jit(_nrt=False)
def improve(
    forest: Forest,
    problem: Problem,
    scratch: Scratch,
    starts: np.ndarray,
    dice: np.ndarray,
    best: np.ndarray,
    limit: float,
    budget: int,
) -> tuple[float, int, int]:
    """One descent for each row of ``dice`` (uniform numbers) until ``budget`` is spent.

    They set out from ``starts``, and then from disturbed copies of ``best``, whose cost is
    ``limit``. Returns the new limit, the work, and the number of descents.
    """
    point, low, high, home, cost = (
        scratch.point,
        scratch.low,
        scratch.high,
        problem.home,
        problem.cost,
    )
    n_columns, work = len(home), 0
    for column in range(n_columns):
        low[column] = high[column] = point[column] = home[column]
    first_shortfall = _sweep(forest, problem, scratch)[0]
    if first_shortfall == 0 and not is_barred(problem, home, -1):
        for column in range(n_columns):
            best[column] = home[column]
        return cost_of(problem, home), budget, len(dice)
    for column in range(n_columns):
        low[column], high[column] = problem.low[column], problem.high[column]

    for turn in range(len(dice)):
        if work >= budget:
            return limit, work, turn
        roll, is_found = dice[turn], limit < np.inf
        n_moved = n_free = 0
        for column in range(n_columns):
            while low[column] < home[column] and cost[low[column]] >= limit:
                low[column] += 1
            while high[column] > home[column] and cost[high[column]] >= limit:
                high[column] -= 1
            cell = best[column] if is_found and roll[0] < 0.7 else home[column]
            cell = starts[turn, column] if turn < len(starts) else cell
            point[column] = min(max(cell, low[column]), high[column])
            n_moved += is_found and best[column] != home[column]
            n_free += low[column] < high[column]

        # Hold one of the best answer's columns nearer home, or push others anywhere, or both.
        held, held_low, held_high = -1, 0, 0
        pick = int(roll[1] * n_moved) if turn >= len(starts) and roll[2] < 0.7 else -1
        for column in range(n_columns):
            if is_found and best[column] != home[column]:
                if pick == 0:
                    held, held_low, held_high = column, low[column], high[column]
                    cell = home[held] + int(max(0.0, 2 * roll[3] - 1) * (best[held] - home[held]))
                    point[held] = low[held] = high[held] = min(max(cell, low[held]), high[held])
                pick -= 1
        for push in range(0 if turn < len(starts) else int(roll[4] * 3) + (held < 0)):
            pick = int(roll[5 + push] * n_free)
            for column in range(n_columns):
                if low[column] < high[column]:
                    if pick == 0:
                        room = high[column] - low[column] + 1
                        point[column] = low[column] + int(roll[8 + push] * room)
                    pick -= 1
        column = int(roll[11] * n_columns)
        while is_barred(problem, point, -1):
            goes_home = changes_left(problem, point, -1) < 0
            for earlier in range(len(problem.taken)):
                goes_home |= problem.taken[earlier, column]
            if goes_home:
                point[column] = home[column]
                if column == held:
                    low[held] = high[held] = home[held]
            column = (column + 1) % n_columns

        worth = limit if is_found else 0.05 if turn == 0 else 10.0
        price = worth * 8 ** roll[12] / 1.5 / max(first_shortfall, _TIE)
        limit, steps = _descend(forest, problem, scratch, best, limit, price)
        work += steps + 4 * n_columns
        if held >= 0:
            low[held], high[held] = held_low, held_high
    return limit, work, len(dice)
