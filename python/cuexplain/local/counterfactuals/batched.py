"""The search for any model: rounds of candidates, each round one call to the model."""

from __future__ import annotations

import numpy as np

from cuexplain.local.counterfactuals.constraints import Constraints, RowConstraints
from cuexplain.local.counterfactuals.effort import Effort, Found, is_past
from cuexplain.local.counterfactuals.evaluator import Evaluator
from cuexplain.local.counterfactuals.goal import Goal

_ROUND = 384  # candidates of each kind in a round
_SWEEP = 2048  # about how many one-column changes open the search
_PARENTS = 4
_KEPT = 2048
_MOST_ROUNDS, _ROUNDS_WITHOUT_ANSWER = 12, 30
_SETTLED = 2e-3  # a round that gains less than this share of the distance is the last
_APART = 0.25  # the least distance between answers that change the same columns


class BatchedSearch:
    """The candidates tried for one row, with the model's verdict on each."""

    def __init__(
        self,
        evaluator: Evaluator,
        goal: Goal,
        constraints: Constraints,
        limits: RowConstraints,
        sample: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.evaluator, self.goal, self.constraints, self.limits, self.rng = (
            evaluator,
            goal,
            constraints,
            limits,
            rng,
        )
        self.free = np.flatnonzero(limits.low <= limits.high)
        self.is_number = ~constraints.is_categorical & np.isfinite(limits.start)
        self.real = constraints.project(limits, sample[rng.permutation(len(sample))[:_ROUND]])
        self.rows = np.empty((0, len(limits.start)))
        self.cost, self.progress, self.is_met = np.empty(0), np.empty(0), np.empty(0, bool)
        if not len(self.free):
            self._try(limits.start[None])
            return
        columns, values = self._single_changes()
        singles = np.tile(limits.start, (len(columns) + 1, 1))
        singles[np.arange(len(columns)) + 1, columns] = values
        self._try(np.vstack([singles, self.real, self._scattered()]))
        self._opening = np.vstack([self._greedy_path(columns), self._strongest_few(columns)])

    def _try(self, rows: np.ndarray) -> None:
        rows = self.constraints.project(self.limits, rows)
        outputs, is_met = self.evaluator(rows, self.goal, safely=True)
        self.rows = np.vstack([self.rows, rows])
        self.cost = np.append(self.cost, self.constraints.distances(rows, self.limits.origin))
        self.progress = np.append(self.progress, self.goal.progress(outputs))
        self.is_met = np.append(self.is_met, is_met)

    def _single_changes(self) -> tuple[np.ndarray, np.ndarray]:
        limits, count = self.limits, int(np.clip(_SWEEP // (2 * len(self.free)), 1, 16))
        shares, values = (np.arange(1, count + 1) / count) ** 2, []
        for column in self.free.tolist():
            low, high = limits.low[column], limits.high[column]
            if column in self.constraints.choices:
                values.append(self.rng.permutation(self.constraints.choices[column])[: 16 * count])
            else:
                own = limits.start[column] if self.is_number[column] else (low + high) / 2
                values.append(np.append(own + (low - own) * shares, own + (high - own) * shares))
        return np.repeat(self.free, list(map(len, values))), np.concatenate(values)

    def _greedy_path(self, columns: np.ndarray) -> np.ndarray:
        """Rows that add up the single changes, taking those with most progress per cost first."""
        tried = slice(1, len(columns) + 1)
        gain, cost = self.progress[tried] - self.progress[0], self.cost[tried] - self.cost[0]
        rate = np.where(cost > 0, gain / np.maximum(cost, 1e-12), 0)
        row, path = self.limits.start.copy(), [self.limits.start]
        while rate.max() > 0 and len(path) < _ROUND:
            # Of equal rates take the longest step, as for a linear model.
            is_best = (columns == columns[rate.argmax()]) & (rate >= rate.max() * (1 - 1e-3))
            chosen = int(np.where(is_best, cost, -1).argmax())
            column, same = columns[chosen], columns == columns[chosen]
            before, after = row[column], self.rows[chosen + 1, column]
            for share in np.arange(1, 9) / 8 if self.is_number[column] else [1]:
                row[column] = after if share == 1 else before + share * (after - before)
                path.append(row.copy())
            more = np.maximum(cost - cost[chosen], 1e-12)
            rate[same] = ((gain - gain[chosen]) / more * (cost > cost[chosen]))[same]
        return np.array(path)

    def _strongest_few(self, columns: np.ndarray) -> np.ndarray:
        """Under a cap on changes: rows that join a few of the single changes that gain most."""
        start, count = self.limits.start, self.limits.spare_changes
        if not 1 < count < len(self.free):
            return np.empty((0, len(start)))
        order = np.argsort(-self.progress[1 : len(columns) + 1], kind="stable")
        best = order[np.sort(np.unique(columns[order], return_index=True)[1])][: 3 * count]
        tickets = self.rng.random((_ROUND, len(best))) * np.arange(1, len(best) + 1)
        tickets[0] = np.arange(len(best))
        chosen, rows = best[np.argsort(tickets)[:, :count]], np.tile(start, (_ROUND, 1))
        np.put_along_axis(rows, columns[chosen], self.rows[chosen + 1, columns[chosen]], axis=1)
        return rows

    def _anywhere(self, count: int) -> np.ndarray:
        """Rows of allowed values: uniform in their ranges, and often at the ends."""
        limits, rows = self.limits, np.tile(self.limits.start, (count, 1))
        shares = np.clip(self.rng.uniform(-0.15, 1.15, (count, len(self.free))), 0, 1)
        rows[:, self.free] = limits.low[self.free] + shares * (limits.high - limits.low)[self.free]
        for column, choices in self.constraints.choices.items():
            if len(choices):
                rows[:, column] = self.rng.choice(choices, count)
        return rows

    def _scattered(self) -> np.ndarray:
        """The row with a few or many of its values replaced."""
        rng, rows = self.rng, self._anywhere(_ROUND)
        real = self.real[rng.integers(len(self.real), size=_ROUND)]
        rows = np.where(rng.random((_ROUND, 1)) < 0.5, rows, real)
        chance = (1.5 / len(self.free)) ** rng.random((_ROUND, 1))
        return np.where(rng.random(rows.shape) < chance, rows, self.limits.start)

    def _offspring(self, parents: np.ndarray, limit: float) -> np.ndarray:
        """Variations on ``parents``, most of them scaled to cost a little less than ``limit``."""
        rng, start, weight, count = self.rng, self.limits.start, self.constraints.weight, 2 * _ROUND
        costs = self.constraints.costs
        weight = weight * costs
        each = np.arange(count)
        rows = parents[(rng.random(count) ** 2 * len(parents)).astype(int)]
        moved, kind = self.limits.moved(rows), rng.random(count)
        giver, other = (rng.random((2, *rows.shape)) + moved).argmax(axis=2)
        taker = np.where(rng.random(count) < 0.4, other, rng.choice(self.free, count))
        size = np.minimum(1, 10 ** rng.uniform(-3.5, 0.7, count))

        # One changed column gives back part of its change.
        gives, own, now = kind < 0.85, start[giver], rows[each, giver]
        is_partial = self.is_number[giver] & (size < 1)
        with np.errstate(invalid="ignore"):
            back = np.where(is_partial, now + size * (own - now), own)
            freed = np.where(
                self.is_number[giver], np.abs(back - now) * weight[giver], costs[giver]
            )
        rows[each, giver] = np.where(gives, back, now)

        # Another takes up what that freed, or any value at all.
        takes = kind > 0.2
        reach = np.where(gives & (limit < np.inf), freed, 3 * size)
        step = rng.choice([-1, 1], count) * reach * (1 - rng.random(count) ** 3)
        stepped = rows[each, taker] + step / np.where(weight > 0, weight, 1)[taker]
        jumps = ~self.is_number[taker] | (kind > 0.93)
        taken = np.where(jumps, self._anywhere(count)[each, taker], stepped)
        rows[each, taker] = np.where(takes, taken, rows[each, taker])
        if limit == np.inf:
            return rows
        with np.errstate(all="ignore"):
            change = np.where(self.is_number, rows - start, 0)
            flexible = np.abs(change) @ weight
            excess = self.constraints.distances(rows, self.limits.origin) - limit
            excess += limit * 10 ** rng.uniform(-4, -0.2, count) * ((excess >= 0) | (kind < 0.05))
            kept = np.clip(1 - np.maximum(excess, 0) / np.maximum(flexible, 1e-300), 0, 1)
        return np.where(self.is_number & (kept[:, None] < 1), start + change * kept[:, None], rows)

    def _is_new(self, rows: np.ndarray, earlier: list[np.ndarray], by_columns: bool) -> np.ndarray:
        is_new, moved = np.ones(len(rows), bool), self.limits.moved(rows)
        for answer in earlier:
            if by_columns:
                is_new &= ~moved[:, self.limits.moved(answer) & self.limits.may_stay].all(axis=1)
            else:
                is_new &= self.constraints.distances(rows, answer) >= _APART
        return is_new

    def _parents(self, is_new: np.ndarray, limit: float) -> np.ndarray:
        """The nearest answers with different columns, and the most promising near misses."""
        met = np.flatnonzero(is_new & self.is_met)
        met = met[np.argsort(self.cost[met], kind="stable")[:256]]
        patterns = [row.tobytes() for row in self.limits.moved(self.rows[met])]
        firsts = sorted({p: i for i, p in reversed(list(enumerate(patterns)))}.values())
        missed = np.flatnonzero(is_new & ~self.is_met & (self.cost < limit))
        missed = missed[np.argsort(-self.progress[missed], kind="stable")[:_PARENTS:2]]
        return self.rows[np.concatenate([met[firsts[:_PARENTS]], missed])]

    def _forget(self) -> None:
        if len(self.rows) > 4 * _KEPT:
            nearest = np.argsort(np.where(self.is_met, self.cost, np.inf), kind="stable")[:_KEPT]
            kept = np.union1d(nearest, np.argsort(-self.progress, kind="stable")[:_KEPT])
            self.rows, self.cost = self.rows[kept], self.cost[kept]
            self.progress, self.is_met = self.progress[kept], self.is_met[kept]

    def next_answer(
        self, earlier: list[np.ndarray], by_columns: bool, deadline: float, patience: int
    ) -> np.ndarray | None:
        """The nearest answer found that changes other columns than ``earlier``, or lies apart."""
        limit, idle, best = np.inf, 0, None
        for turn in range(patience * _ROUNDS_WITHOUT_ANSWER):
            is_new = self._is_new(self.rows, earlier, by_columns)
            cost = np.where(is_new & self.is_met, self.cost, np.inf)
            idle = idle + 1 if cost.min() > limit * (1 - _SETTLED) else 0
            if cost.min() < limit:
                limit, best = float(cost.min()), self.rows[cost.argmin()].copy()
            is_settled = idle >= 2 * patience or turn >= patience * _MOST_ROUNDS
            if is_settled if best is not None else earlier and turn >= patience * _MOST_ROUNDS // 2:
                break
            if not len(self.free) or is_past(deadline):
                break
            parents = self._parents(is_new, limit)
            fresh = [self._offspring(parents, limit)] if len(parents) else []
            fresh += [self._opening] * (turn == 0)
            fresh += [self._scattered()] * (best is None or patience > 1)
            rows = np.vstack(fresh)
            rows = rows[self._is_new(rows, earlier, by_columns)]
            self._forget()
            if len(rows):
                self._try(rows)
        return best

    def search(self, k: int, effort: Effort, found: Found) -> None:
        """Add to ``found`` until it has ``k`` answers, first with new sets of columns."""
        patience, by_columns = 10 if effort.is_extended else 1, not found.rows
        found.proved |= not len(self.free)
        while len(found.rows) < k:
            deadline = effort.share(k - len(found.rows))
            answer = self.next_answer(found.rows, by_columns, deadline, patience)
            if answer is not None:
                found.rows.append(answer)
            elif by_columns and found.rows:
                by_columns = False
            else:
                break
