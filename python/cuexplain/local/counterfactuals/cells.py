"""Cuts each column into the runs of values that a tree model cannot tell apart."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cuexplain.core.errors import TooLargeError
from cuexplain.kernels.counterfactual_cells import Forest
from cuexplain.kernels.nodes import starts_of
from cuexplain.local.counterfactuals.constraints import Constraints
from cuexplain.local.counterfactuals.grids import Grid, Steps
from cuexplain.models.compiled import CompiledModel

_SECTIONS = 8  # parts into which a gap is cut per call: calls to a pipeline cost more than rows
_FIRST_PROBES = 256
_MOST_RANKS = 2**26


@dataclass
class Cells:
    """Cell ``c`` of ``column[c]`` has the values ``low[c]`` to ``high[c]``; spares have NaN.

    ``is_complete`` is False if a transformation that is not monotone may hide further cells.
    """

    forest: Forest
    starts: np.ndarray
    column: np.ndarray
    low: np.ndarray
    high: np.ndarray
    is_complete: bool
    ranks: list[np.ndarray]  # for each column, (cells without the spares, its features)
    build_forest: Callable[[list[np.ndarray], np.ndarray], Forest]  # from ranks and starts

    def on_steps(self, steps: Steps) -> Cells:
        """Only the cells that some step ends in, each cut down to the values that steps reach."""
        if not steps.size.any():
            return self
        own = steps.of(self.column)
        low, high = own.up(self.low), own.down(self.high)
        is_kept = ~(low > high)
        bounds = zip(self.ranks, self.starts[:-1], self.starts[1:], strict=True)
        ranks = [ranks[is_kept[start + 1 : stop - 1]] for ranks, start, stop in bounds]
        starts = starts_of([len(kept) + 2 for kept in ranks])
        cells = self.column[is_kept], low[is_kept], high[is_kept]
        forest = self.build_forest(ranks, starts)
        return Cells(forest, starts, *cells, self.is_complete, ranks, self.build_forest)


def cut_columns(
    model: CompiledModel,
    owner: np.ndarray,
    constraints: Constraints,
    grid: Grid,
    filler: np.ndarray,
    rank: Callable[[np.ndarray], np.ndarray],
) -> Cells:
    """``rank`` gives the (rows, features) ranks of encoded rows; ``filler`` is any real row.

    ``owner`` is each feature's column. Splits may be on a transformed column, so cells are found
    by probing: where neighbouring probes differ in rank, more go between them, while any fit.
    """
    width = len(filler)
    is_transformed = model.ensemble.inputs.is_transformed
    features = [np.flatnonzero(owner == column) for column in range(width)]
    probes = [np.zeros(0)] * width
    ranks = [np.zeros((0, len(own)), np.int64) for own in features]
    new = [
        _first_probes(
            model, constraints, grid.of([column]), column, features[column], is_transformed
        )
        for column in range(width)
    ]
    while count := max(map(len, new)):
        if count * max(width, len(owner)) > _MOST_RANKS:
            raise TooLargeError("The model has too many distinct splits to tabulate.")
        rows = np.tile(filler, (count, 1))
        for column, values in enumerate(new):
            rows[: len(values), column] = values
        found = rank(rows)
        for column in [column for column in range(width) if len(new[column])]:
            values = np.concatenate([probes[column], new[column]])
            order = np.argsort(values, kind="stable")
            own = np.concatenate([ranks[column], found[: len(new[column]), features[column]]])
            values, own = values[order], own[order]
            new[column] = np.zeros(0)
            if not constraints.is_categorical[column]:
                differs = (own[1:] != own[:-1]).any(axis=1)
                new[column] = _between(values[:-1][differs], values[1:][differs], grid.of([column]))
                is_end = np.append(differs, True) | np.append(True, differs)
                values, own = values[is_end], own[is_end]
            probes[column], ranks[column] = values, own

    lows: list[np.ndarray] = []
    highs: list[np.ndarray] = []
    spare, is_complete = np.full(1, np.nan), True
    for column, (values, own) in enumerate(zip(probes, ranks, strict=True)):
        is_first = np.ones(len(values), bool)
        if not constraints.is_categorical[column]:
            is_first[1:] = (own[1:] != own[:-1]).any(axis=1)
            steps = np.diff(own, axis=0)
            is_complete &= bool(((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)).all())
        ranks[column] = own[is_first]
        lows += [spare, values[is_first], spare]
        highs += [spare, values[np.roll(is_first, -1)], spare]
    is_complete &= bool(np.isnan(model.edges.missing_range).all())
    is_complete &= not model.ensemble.inputs.unknown_steps  # which may do anything between probes
    starts = starts_of([len(own) + 2 for own in ranks])
    build_forest = functools.partial(_forest, model, owner, features)
    return Cells(
        build_forest(ranks, starts),
        starts,
        np.repeat(np.arange(width), np.diff(starts)),
        np.concatenate(lows),
        np.concatenate(highs),
        is_complete or not is_transformed,
        ranks,
        build_forest,
    )


def _first_probes(
    model: CompiledModel,
    constraints: Constraints,
    grid: Grid,
    column: int,
    features: np.ndarray,
    is_transformed: bool,
) -> np.ndarray:
    low, high = grid.up(constraints.low[[column]]), grid.down(constraints.high[[column]])
    if constraints.is_immutable[column] or not low <= high:
        return np.zeros(0)
    if constraints.is_categorical[column]:
        return constraints.choices[column]
    edges = model.edges
    # Zero may be special: a sparse matrix does not store it.
    cuts = [np.array([-np.finfo(float).smallest_subnormal, 0.0])]
    if is_transformed:
        cuts = [np.linspace(low[0], high[0], _FIRST_PROBES), np.zeros(1)]
    for feature in features[: 0 if is_transformed else None]:
        first, last = edges.missing_range[feature]
        cuts += [edges.values[edges.starts[feature] : edges.starts[feature + 1]]]
        cuts += [np.array([np.nextafter(first, -np.inf), last])]
    below = grid.down(np.concatenate(cuts))
    values = np.concatenate([low, high, below, grid.after(below)])
    return np.unique(values[(values >= low) & (values <= high)])


def _between(low: np.ndarray, high: np.ndarray, grid: Grid) -> np.ndarray:
    """Values inside each gap that has room for any."""
    following = grid.after(low)
    has_room = following < high
    low, high = following[has_room, None], high[has_room, None]
    values = grid.down(low + (high - low) * np.arange(_SECTIONS) / _SECTIONS)
    return np.unique(values[(values >= low) & (values < high)])


def _forest(
    model: CompiledModel,
    owner: np.ndarray,
    features: list[np.ndarray],
    ranks: list[np.ndarray],
    starts: np.ndarray,
) -> Forest:
    nodes, tests = model.ensemble.nodes, model.tests
    tables = [np.zeros(0, np.int64)] * len(owner)
    for own_features, own in zip(features, ranks, strict=True):
        for feature, table in zip(own_features, own.T, strict=True):
            tables[feature] = table
    offset = starts_of(list(map(len, tables)))[:-1] - (starts[owner] + 1)
    is_ordered = np.array([(np.diff(table, prepend=1) >= 0).all() for table in tables])
    keys = [(f << 32) + np.maximum.accumulate(table) for f, table in enumerate(tables)]

    feature = np.maximum(tests.feature, 0).astype(np.int64)
    last_left = (feature << 32) + tests.low + tests.span
    cut = np.searchsorted(np.concatenate(keys), last_left, "right") - offset[feature]
    root, column = np.repeat(nodes.starts[:-1], np.diff(nodes.starts)), owner[feature]
    fields = (
        np.where(nodes.left < 0, -1, column),
        np.where(is_ordered[feature] & ~tests.is_categorical, cut, -1),
        root + nodes.left,
        root + nodes.right,
        starts[column] + 1,
        starts[column + 1] - 2,
        feature,
    )
    return Forest(
        np.stack(fields, axis=1, dtype=np.int32),
        nodes.starts[:-1].copy(),
        np.concatenate(tables),
        offset,
        tests.low,
        tests.span,
        tests.is_categorical,
        tests.category_bits,
    )
