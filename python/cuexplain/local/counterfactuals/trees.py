"""The search for tree ensembles, among their split thresholds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from cuexplain.core.errors import InputError, TooLargeError
from cuexplain.core.memo import Memo
from cuexplain.data.schema import Schema
from cuexplain.data.table import Table, as_table
from cuexplain.kernels.counterfactual_cells import Problem
from cuexplain.kernels.cpu.ranks import rank_rows
from cuexplain.local.counterfactuals.cells import Cells, cut_columns
from cuexplain.local.counterfactuals.constraints import Constraints, RowConstraints
from cuexplain.local.counterfactuals.effort import Effort, Found
from cuexplain.local.counterfactuals.goal import Goal
from cuexplain.local.counterfactuals.grids import Grid
from cuexplain.local.counterfactuals.solver import solve
from cuexplain.models.compiled import CompiledModel
from cuexplain.models.composite import decompose
from cuexplain.models.links import Link
from cuexplain.models.predictor import Predictor

_REAL_STARTS = 3


@dataclass
class LinearGoal:
    """A goal as sums of leaves that must each reach a level, to within ``rounding``."""

    values: np.ndarray
    needed: np.ndarray
    rounding: float
    is_strict: bool
    examples: np.ndarray  # real rows that meet them


class TreeSearch:
    """Make one with :meth:`of`. Rows have their columns in the model's order."""

    def __init__(
        self, model: CompiledModel, link: Link, schema: Schema, sample: np.ndarray, n_outputs: int
    ) -> None:
        self.model, self.link, self.sample = model, link, sample
        self.schema = Schema(schema.template.on_host(), schema.fields)
        self.owner = model.ensemble.inputs.feature_column
        self.margins = model.margins(self._table(sample, self.schema), "cpu", 1)
        self.is_mirrored = n_outputs > self.margins.shape[1]  # one margin gives two probabilities
        self._cells = Memo(8)

    @staticmethod
    def of(
        predictor: Predictor, data: Table, schema: Schema, sample: np.ndarray, n_outputs: int
    ) -> TreeSearch | None:
        """None unless the predictor's output is a rising function of a sum of trees."""
        composite = decompose(predictor, data)
        if composite is None or composite.compiled is None or composite.linear is not None:
            return None
        link, *rest = composite.positive_steps or (Link(),)
        is_rising = isinstance(link, Link) and link.scale > 0 and not rest
        if not (is_rising and len(composite.compiled.edges.features)):
            return None
        return TreeSearch(composite.compiled, cast(Link, link), schema, sample, n_outputs)

    @property
    def categorical_columns(self) -> list[int]:
        """Those that the model itself treats as categories."""
        ensemble = self.model.ensemble
        listed = self.owner[ensemble.nodes.feature[ensemble.nodes.listing_nodes]]
        if ensemble.inputs.is_transformed:  # its categories may be the bins of a number
            return []
        return [*np.unique(listed).tolist(), *ensemble.inputs.levels]

    def _table(self, rows: np.ndarray, schema: Schema) -> Table:
        return as_table(Schema(self.schema.template, schema.fields).decode(rows.copy()))

    def ranks(self, rows: np.ndarray, schema: Schema | None = None) -> np.ndarray:
        """(rows, features), as :mod:`kernels.thresholds` defines them."""
        edges, table = self.model.edges, self._table(rows, schema or self.schema)
        tiles = rank_rows(edges, *self.model.ensemble.inputs.matrix(table, edges.features))
        return (
            tiles.transpose(0, 2, 1).reshape(-1, tiles.shape[1])[: len(rows)].astype(np.int64, "C")
        )

    def cells(self, constraints: Constraints, grid: Grid) -> Cells | None:
        def build() -> Cells | None:
            owner = self.owner[self.model.edges.features]
            try:
                return cut_columns(self.model, owner, constraints, grid, self.sample[0], self.ranks)
            except TooLargeError:
                return None

        return self._cells.get((grid.step.tobytes(), grid.is_single.tobytes()), build)

    def linear_goal(self, goal: Goal) -> LinearGoal | None:
        """None if the goal is not linear in the margins. Raises if no leaves can meet it."""
        ensemble = self.model.ensemble
        nodes, unit = ensemble.nodes, np.eye(ensemble.n_outputs)
        if self.is_mirrored:
            low, high = (0.5, np.inf) if goal.leads else (goal.low, goal.high)
            ends = (low, high) if goal.output else (1 - high, 1 - low)
            weights, levels = self._between(unit[0], *ends)
        elif goal.leads:
            weights = unit[goal.output] - np.delete(unit, goal.output, axis=0)
            levels = np.zeros(len(weights))
        elif self.link.kind != "softmax":
            weights, levels = self._between(unit[goal.output], goal.low, goal.high)
        elif len(unit) == 2:
            lead = unit[goal.output] - unit[1 - goal.output]
            weights, levels = self._between(lead, goal.low, goal.high)
        else:
            return None

        first = np.repeat(ensemble.tree_output, np.diff(nodes.starts))
        values = np.zeros((len(first), len(weights)))
        for place in range(nodes.value.shape[1]):
            values += nodes.value[:, place, None] * weights.T[first + place]
        values[nodes.left >= 0] = -np.inf
        most = np.maximum.reduceat(values, nodes.starts[:-1]).sum(axis=0)
        needed = levels - weights @ ensemble.intercept
        size = max(np.abs(self.margins).max(), np.abs(ensemble.intercept).max(), 1e-300)
        rounding = float(size * max(ensemble.precision * np.sqrt(nodes.n_trees), 1e-12))
        if goal.label is None and (most < needed - rounding).any():
            raise InputError(
                f"The model cannot produce the target ({goal.low:g}, {goal.high:g}): no choice of "
                "its leaves adds up to that. Pass a range nearer to its predictions."
            )
        examples = self.sample[(self.margins @ weights.T >= levels).all(axis=1)]
        return LinearGoal(values, needed, rounding, goal.label is not None, examples)

    def _between(self, weights: np.ndarray, low: float, high: float) -> tuple[Any, Any]:
        levels = np.array([_margin_at(self.link, low), -_margin_at(self.link, high)])
        binds = levels > -np.inf
        binds[0] |= not binds.any()
        return np.array([weights, -weights])[binds], np.maximum(levels[binds], -1e300)


def _margin_at(link: Link, response: float) -> float:
    """The inverse of a link; infinite past the ends of what it can give."""
    value: Any = np.float64(response)
    with np.errstate(all="ignore"):
        if link.kind in ("logistic", "softmax"):
            value = np.log(np.clip(value, 0, 1)) - np.log1p(-np.clip(value, 0, 1))
        elif link.kind == "exp":
            value = np.log(max(value, 0))
        elif link.kind == "softplus":
            value = value + np.log(-np.expm1(-value)) if value > 0 else -np.inf
        elif link.kind == "signed square":
            value = np.sign(value) * np.sqrt(abs(value))
    return float(value / link.scale)


def search_cells(
    cells: Cells,
    constraints: Constraints,
    limits: RowConstraints,
    own_ranks: np.ndarray,
    linear_goal: LinearGoal,
    k: int,
    effort: Effort,
    rng: np.random.Generator,
    *,
    safely: bool,
) -> Found:
    """Up to ``k`` answers. Unless ``safely``, they may lie within rounding of a range's end."""
    cells = cells.on_steps(limits.steps)
    value, cost, home, low, high = _prices(cells, constraints, limits)
    needed = linear_goal.needed + linear_goal.rounding * (
        1 if safely or linear_goal.is_strict else -1
    )
    examples = constraints.project(limits, linear_goal.examples)
    examples = examples[np.argsort(constraints.distances(examples, limits.origin))[:_REAL_STARTS]]
    starts = np.tile(home, (1 + len(examples), 1))
    for column in np.flatnonzero(low < high):
        first, stop = cells.starts[column] + 1, cells.starts[column + 1] - 1
        cell = first + np.searchsorted(cells.high[first:stop], examples[:, column])
        starts[1:, column] = np.where(limits.moved(examples)[:, column], cell, home[column])

    found, taken = Found(), np.zeros((0, len(home)), bool)
    for left in range(k, 0, -1):
        problem = Problem(
            linear_goal.values,
            needed,
            cost,
            home,
            low,
            high,
            own_ranks,
            taken,
            limits.may_stay,
            limits.spare_changes,
        )
        point, proved = solve(cells.forest, problem, starts, rng, effort, effort.share(left))
        found.proved = proved and cells.is_complete if left == k else found.proved
        if point is None:
            break
        found.rows.append(value[point])
        moved = (point != home) & limits.may_stay
        if not moved.any():
            break
        taken = np.vstack([taken, moved])
    return found


def _prices(
    cells: Cells, constraints: Constraints, limits: RowConstraints
) -> tuple[np.ndarray, ...]:
    """Each cell's value nearest to the row and its cost; each column's home and allowed cells."""
    column, first, last = cells.column, cells.starts[:-1], cells.starts[1:] - 1
    own, is_label = limits.origin[column], constraints.is_categorical[column]
    wanted = np.where(np.isfinite(limits.origin), limits.origin, limits.nearest(constraints.centre))
    value = np.clip(wanted[column], cells.low, cells.high)
    is_open = (cells.high >= limits.low[column]) & (cells.low <= limits.high[column])
    has_own = np.logical_or.reduceat(is_open & (value == own), first)
    at_top = np.where(
        constraints.is_categorical, constraints.direction > 0, limits.origin > constraints.high
    )
    spares = np.where(at_top, last, first)[limits.may_stay & ~has_own]
    value[spares], is_open[spares] = own[spares], True
    with np.errstate(invalid="ignore"):
        cost = np.abs(value - own) * constraints.weight[column]
    cost = np.where(is_label | ~np.isfinite(own), value != own, cost) * constraints.costs[column]
    cost[spares], cost[~is_open] = 0, np.inf

    index = np.arange(len(cost))
    is_cheapest = cost == np.minimum.reduceat(cost, first)[column]
    home = np.minimum.reduceat(np.where(is_cheapest, index, len(cost)), first)
    low = np.minimum.reduceat(np.where(is_open, index, len(cost)), first)
    return value, cost, home, low, np.maximum.reduceat(np.where(is_open, index, -1), first)
