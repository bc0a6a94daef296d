"""Which values each column may take, and what a change costs. Rows here are encoded."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from cuexplain.core.errors import InputError, InputTypeError, check_choice, check_count, listing
from cuexplain.data.columns import positions_in
from cuexplain.data.features import Features
from cuexplain.data.schema import Field, Schema
from cuexplain.data.table import FrameTable, Table
from cuexplain.kernels.counterfactual_cells import distances
from cuexplain.local.counterfactuals.grids import Grid, Steps

_DIRECTIONS = {"increase": 1, "decrease": -1}


@dataclass(frozen=True)
class RowConstraints:
    """One row's options: a column takes a value from ``low`` to ``high``, or stays if it may.

    ``low`` is above ``high`` where it can only stay. ``start`` is the nearest allowed row.
    """

    origin: np.ndarray
    start: np.ndarray
    low: np.ndarray
    high: np.ndarray
    may_stay: np.ndarray
    grid: Grid
    steps: Steps
    spare_changes: int  # how many of the columns that may stay can change

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        """The nearest numbers that the columns can hold and the steps reach."""
        return np.where(self.steps.size > 0, self.steps.nearest(rows), self.grid.nearest(rows))

    def moved(self, rows: np.ndarray) -> np.ndarray:
        """Which cells differ from the row's own."""
        return (rows != self.origin) & (rows == rows)


class Constraints:
    """The constraints of an explainer, checked against its data."""

    def __init__(
        self,
        table: Table,
        features: Features,
        schema: Schema,
        data: np.ndarray,
        weights: np.ndarray,
        *,
        immutable: Any,
        directions: Any,
        ranges: Any,
        categorical: Any,
        coded: list[int],
        continuous: Any,
        steps: Any,
        costs: Any,
        max_changes: int | None,
    ) -> None:
        self.labels, self.fields, self._position = features.labels, schema.fields, features.position
        self.is_categorical = np.array([field.is_categorical for field in self.fields])
        self.is_categorical |= self._flags(categorical)
        self.is_categorical[coded] = True
        self.is_immutable, is_continuous = self._flags(immutable), self._flags(continuous)
        if (both := self.is_categorical & is_continuous).any():
            raise InputError(
                f"Column {self._names(both)} holds categories, so it cannot be continuous. "
                "Leave it out of continuous."
            )
        width = table.n_columns
        self.low, self.high, self.centre, self.step, self.weight = np.zeros((5, width))
        self.choices: dict[int, np.ndarray] = {}
        self.ranges: dict[int, tuple[float, float]] = {}  # ranges as given, with their open ends
        for column in range(width):
            self._describe(column, data[:, column], weights, bool(is_continuous[column]))
        self.step_size, self.costs = np.zeros(width), np.ones(width)
        self.max_changes = width if max_changes is None else check_count("max_changes", max_changes)
        for column, size in self._entries("steps", steps):
            self._set_step(column, size)
        for column, cost in self._entries("costs", costs):
            self.costs[column] = _positive(cost, f"The cost of {self.labels[column]!r}")
        self.direction, self.has_range = np.zeros(width, np.int64), np.zeros(width, bool)
        for column, direction in self._entries("directions", directions):
            self._direct(table, column, direction)
        for column, allowed in self._entries("ranges", ranges):
            self.has_range[column] = True
            (self._choose if self.is_categorical[column] else self._bound)(column, allowed)
        for column, choices in self.choices.items():
            self.low[column], self.high[column] = choices[[0, -1]] if len(choices) else (1, 0)

    def _names(self, which: np.ndarray) -> str:
        return listing(self.labels[column] for column in np.flatnonzero(which))

    def _flags(self, columns: Any) -> np.ndarray:
        flags = np.zeros(len(self.labels), bool)
        is_one = isinstance(columns, str) or not isinstance(columns, Iterable)
        for key in () if columns is None else [columns] if is_one else columns:
            flags[self._position(key)] = True
        return flags

    def _entries(self, name: str, given: Any) -> list[tuple[int, Any]]:
        if given is not None and not isinstance(given, Mapping):
            raise InputTypeError(f"{name} must be a dict with columns as its keys.")
        entries = {self._position(key): value for key, value in (given or {}).items()}
        if len(entries) < len(given or {}):
            raise InputError(f"{name} gives a column both by name and by position. Give it once.")
        return list(entries.items())

    def _describe(self, column: int, values: Any, weights: Any, is_continuous: bool) -> None:
        known = np.isfinite(values) & (weights > 0)
        values, weights, field = values[known], weights[known], self.fields[column]
        if self.is_categorical[column]:
            self.choices[column] = np.unique(values)
        elif not len(values):
            self.low[column], self.high[column], self.weight[column] = np.inf, -np.inf, 1
        else:
            self.low[column], self.high[column] = values.min(), values.max()
            self.centre[column] = mean = np.average(values, weights=weights)
            spread = np.sqrt(np.average((values - mean) ** 2, weights=weights))
            self.weight[column] = 1 / spread if values.min() < values.max() and spread else 1
            steps = () if is_continuous else _steps(field)
            self.step[column] = next((step for step in steps if not (values % step).any()), 0)

    def _set_step(self, column: int, size: Any) -> None:
        name, unit = self.labels[column], self.fields[column].time_dtype
        if self.is_categorical[column]:
            raise InputError(
                f"Column {name!r} holds categories, so it has no step. List the allowed ones in "
                "ranges."
            )
        if unit is not None:
            if not isinstance(size, (datetime.timedelta, np.timedelta64)):
                raise InputError(f"The step of {name!r} must be a timedelta, not {size!r}.")
            size = np.ceil(np.timedelta64(size) / _tick(unit))
        self.step_size[column] = size = _positive(size, f"The step of {name!r}")
        if self.step[column] and size % self.step[column]:  # the user's step outranks the data's
            self.step[column] = unit is not None

    def _direct(self, table: Table, column: int, direction: Any) -> None:
        name = self.labels[column]
        check_choice(f"The direction of {name!r}", direction, _DIRECTIONS)
        if self.is_immutable[column]:
            raise InputError(f"Column {name!r} is immutable but has a direction. Drop one of them.")
        field = self.fields[column]
        if field.kind in ("category", "text") and not (
            isinstance(table, FrameTable)
            and nw.is_ordered_categorical(table.frame.get_column(table.keys[column]))
        ):
            raise InputError(
                f"The categories of {name!r} have no order, so it cannot {direction}. "
                "List the allowed ones in ranges."
            )
        self.direction[column] = _DIRECTIONS[direction]

    def _choose(self, column: int, allowed: Any) -> None:
        name, field, seen = self.labels[column], self.fields[column], self.choices[column]
        is_one = isinstance(allowed, str) or not isinstance(allowed, Iterable)
        listed = [allowed] if is_one else list(allowed)
        if field.levels is None and isinstance(allowed, tuple) and len(listed) == 2:
            low, high = read_range(allowed, f"The range of {name!r}")
            listed = seen[(seen >= low) & (seen <= high)].tolist()
        levels = seen if field.levels is None else field.levels
        places = positions_in(np.fromiter(listed, object), levels)
        if not listed or (places < 0).any():
            raise InputError(
                f"The range of {name!r} must list some of its categories ({listing(levels)}), "
                f"not {allowed!r}."
            )
        self.choices[column] = np.unique(seen[places] if field.levels is None else places) + 0.0

    def _bound(self, column: int, allowed: Any) -> None:
        name, unit = self.labels[column], self.fields[column].time_dtype
        if unit is not None and isinstance(allowed, (tuple, list)):
            allowed = [_count_of(end, unit, name) for end in allowed]
        low, high = read_range(allowed, f"The range of {name!r}")
        grid = Grid(self.step[[column]], np.zeros(1, bool))
        low, high = grid.up(np.array([low]))[0], grid.down(np.array([high]))[0]
        if low > high:
            raise InputError(
                f"Column {name!r} holds whole numbers, and its range has none. Widen the range, "
                "or list the column in continuous."
            )
        self.ranges[column] = low, high
        self.low[column] = low if np.isfinite(low) else min(self.low[column], high)
        self.high[column] = high if np.isfinite(high) else max(self.high[column], low)

    def for_row(self, origin: np.ndarray, is_single: np.ndarray, row: int) -> RowConstraints:
        """Raises if the constraints leave a column of this row no value at all."""
        for column in np.flatnonzero(self.direction).tolist():
            levels = self.fields[column].levels
            if levels is not None and origin[column] >= len(levels):  # its code says nothing
                raise InputError(
                    f"In row {row}, {self.labels[column]!r} has a value that data lacks, so its "
                    "place in the order is unknown. Add such a row to data, or drop the direction."
                )
        with np.errstate(invalid="ignore"):
            off_step = origin % self.step > 0
        grid = Grid(np.where(off_step, 0, self.step), is_single & ~self.is_categorical)
        low = grid.up(np.where(self.direction > 0, np.maximum(self.low, origin), self.low))
        high = grid.down(np.where(self.direction < 0, np.minimum(self.high, origin), self.high))
        steps = Steps(self.step_size, np.where(np.isfinite(origin), origin, 0), grid.is_single)
        is_between_steps = low <= high
        if self.step_size.any():
            low, high = steps.up(low), steps.down(high)
        is_stuck = self.is_immutable | ~(low <= high)  # a missing value has no direction
        may_stay = np.ones(len(origin), bool)
        for column in np.flatnonzero(self.has_range & (origin == origin)).tolist():
            if column in self.choices:
                may_stay[column] = origin[column] in self.choices[column]
            else:
                may_stay[column] = (
                    self.ranges[column][0] <= origin[column] <= self.ranges[column][1]
                )
        if (clash := is_stuck & ~may_stay).any():
            column = int(clash.argmax())
            cause = "no step ends there" if is_between_steps[column] else "its direction leads away"
            cause = "it is immutable" if self.is_immutable[column] else cause
            raise InputError(
                f"In row {row}, {self.labels[column]!r} is outside its range and cannot get there: "
                f"{cause}. Widen the range or drop the other constraint."
            )
        if (spare_changes := self.max_changes - int((~may_stay).sum())) < 0:
            raise InputError(
                f"In row {row}, {self._names(~may_stay)} are outside their ranges, but max_changes "
                f"is {self.max_changes}. Raise it, or widen a range."
            )
        start = np.where(may_stay, origin, np.clip(origin, low, high))
        for column in np.flatnonzero(~may_stay & self.is_categorical).tolist():
            choices = self.choices[column]
            start[column] = choices[np.searchsorted(choices, low[column])]
        low, high = np.where(is_stuck, np.inf, low), np.where(is_stuck, -np.inf, high)
        return RowConstraints(origin, start, low, high, may_stay, grid, steps, spare_changes)

    def project(self, limits: RowConstraints, rows: np.ndarray) -> np.ndarray:
        """``rows`` with every cell that breaks a constraint moved to where it does not."""
        inside = np.clip(limits.nearest(rows), limits.low, limits.high)
        keep = (rows == limits.origin) | (rows != rows) | (limits.low > limits.high)
        for column, choices in self.choices.items():
            values = inside[:, column] = rows[:, column]
            is_inside = (values >= limits.low[column]) & (values <= limits.high[column])
            keep[:, column] |= ~(is_inside & np.isin(values, choices))
        rows = np.where(keep, limits.start, inside)
        if limits.spare_changes < limits.may_stay.sum():  # the smallest changes are undone
            with np.errstate(invalid="ignore"):
                sizes = np.nan_to_num(abs(rows - limits.origin) * self.weight, nan=1, posinf=1)
            sizes = np.where(self.is_categorical, 1, sizes) * limits.moved(rows)
            order = np.argsort(-np.where(limits.may_stay, sizes, -1), axis=1, kind="stable")
            is_undone = (np.argsort(order, axis=1) >= limits.spare_changes) & limits.may_stay
            rows = np.where(is_undone, limits.start, rows)
        return rows

    def distances(self, rows: np.ndarray, origin: np.ndarray) -> np.ndarray:
        rows, origin = np.ascontiguousarray(rows), np.ascontiguousarray(origin)
        return distances(rows, origin, self.weight, self.costs)


def _positive(given: Any, what: str) -> float:
    if isinstance(given, bool) or not (
        isinstance(given, numbers.Real) and 0 < float(given) < np.inf
    ):
        raise InputError(f"{what} must be a finite number above 0, not {given!r}.")
    return float(given)


def _tick(time_dtype: np.dtype) -> Any:
    return np.ones(1, time_dtype.str.replace("M8", "m8"))[0]


def read_range(given: Any, what: str) -> tuple[float, float]:
    """A pair of numbers in order; None is an open end."""
    ends = list(given) if isinstance(given, (tuple, list, np.ndarray)) else []
    if len(ends) != 2 or not all(end is None or isinstance(end, numbers.Real) for end in ends):
        raise InputError(f"{what} must be a pair of numbers (low, high), not {given!r}.")
    low = -np.inf if ends[0] is None else float(ends[0])
    high = np.inf if ends[1] is None else float(ends[1])
    if not low <= high or low == np.inf or high == -np.inf:
        raise InputError(f"{what} is empty: {given!r}. Give its low end first.")
    return low, high


def _steps(field: Field) -> tuple[float, ...]:
    """The steps that a column may turn out to keep, coarsest first."""
    if field.time_dtype is None:
        return (1.0,)
    tick = _tick(field.time_dtype)
    if tick.dtype in ("m8[Y]", "m8[M]"):
        return (1.0,)
    day, second = np.timedelta64(1, "D") / tick, np.timedelta64(1, "s") / tick
    return max(1.0, day), max(1.0, second), 1.0


def _count_of(time: Any, unit: np.dtype, name: str) -> int | None:
    try:
        return None if time is None else int(np.array(time, unit).astype(np.int64))
    except (TypeError, ValueError) as error:
        raise InputError(f"The range of {name!r} must be a pair of times: {error}.") from error


def single_columns(table: Table) -> np.ndarray:
    """Which columns are float32."""
    if isinstance(table, FrameTable):
        return np.array([dtype == nw.Float32 for dtype in table.frame.schema.values()])
    return np.full(table.n_columns, table.native.dtype == np.float32)
