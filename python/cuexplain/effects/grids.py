"""The values at which a feature is tried."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cuexplain.core.device import Array, array_module, is_device_array, to_host
from cuexplain.core.errors import InputError, listing
from cuexplain.data.columns import as_levels, positions_in
from cuexplain.data.rows import is_unordered
from cuexplain.data.schema import Field, Schema
from cuexplain.data.table import Table

_DECILES = np.arange(1, 10) / 10
_NOT_A_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Axis:
    """One feature's grid: ``points`` as the mixer encodes them, ``shown`` as the user would."""

    position: int
    name: str
    points: np.ndarray
    shown: np.ndarray
    is_categorical: bool
    distribution: np.ndarray
    is_ordered: bool


class Feature:
    """One column's encoded values, which stay on the table's device."""

    def __init__(
        self, table: Table, schema: Schema, position: int, name: str, as_category: bool
    ) -> None:
        self.position, self.name, self.field = position, name, schema.fields[position]
        self.is_categorical = as_category or is_unordered(self.field)
        column = table.column(position)
        if self.field.levels is not None:
            column = column.with_levels()
            assert column.levels is not None
            self.values = column.look_up(positions_in(column.levels, self.field.levels))
        else:
            self.values = column.numbers(name)
        self._is_single = self.values.dtype == np.float32
        self.values = self.values.astype(np.float64, copy=False)
        xp = array_module(self.values)
        self.sorted: Array = xp.sort(self.values[xp.isfinite(self.values)])
        is_first = xp.ones(len(self.sorted), bool)
        is_first[1:] = self.sorted[1:] != self.sorted[:-1]
        self.distinct: Array = self.sorted[is_first]

    def _demand_values(self) -> None:
        if not len(self.sorted):
            raise InputError(f"Column {self.name!r} has no finite values. Choose another feature.")

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """Values that occur in the data."""
        self._demand_values()
        at = np.ceil(shares * len(self.sorted) - 1e-9).astype(np.intp) - 1
        return to_host(self.sorted[np.maximum(at, 0)])

    def _percentile(self, share: float) -> float:
        count = len(self.sorted)
        at = (count - 1) * share
        low, high = float(self.sorted[int(at)]), float(self.sorted[min(int(at) + 1, count - 1)])
        return low + (at - int(at)) * (high - low)

    def categories(self) -> np.ndarray:
        """Those that occur, and then NaN if a row has none."""
        points = to_host(self.distinct)
        if self.field.kind == "text":  # whose levels stand in order of appearance
            with contextlib.suppress(TypeError):
                points = np.array(sorted(points, key=self.field.value), np.float64)
        return np.append(points, np.nan) if len(self.sorted) < len(self.values) else points

    def default_points(self, resolution: int, percentiles: tuple[float, float]) -> np.ndarray:
        if self.is_categorical:
            return self.categories()
        self._demand_values()
        if len(self.distinct) <= resolution:
            return to_host(self.distinct)
        low, high = map(self._percentile, percentiles)
        if low == high:  # nearly every row has one value, as in a sparse column
            low, high = float(self.sorted[0]), float(self.sorted[-1])
        points = np.linspace(low, high, resolution)
        if self.field.kind != "float":
            points = np.round(points)
        return np.unique(points.astype(np.float32) if self._is_single else points).astype(float)

    def given_points(self, grid: Any) -> np.ndarray:
        field = self.field
        cells, is_missing = _parsed(grid, field, self.name)
        points = np.full(len(is_missing), np.nan)
        if field.levels is None:
            points[~is_missing] = cells.astype(np.float64)
            return points
        codes = positions_in(cells, field.levels)
        if (codes < 0).any():
            raise InputError(
                f"Column {self.name!r} has no category {listing(cells[codes < 0])}. "
                f"Choose from {listing(field.levels)}."
            )
        points[~is_missing] = codes
        return points

    def axis(self, points: np.ndarray) -> Axis:
        if self.is_categorical:
            xp = array_module(self.sorted)
            at = xp.asarray(points)
            ends = xp.searchsorted(self.sorted, at, "right") - xp.searchsorted(self.sorted, at)
            counts = np.where(np.isnan(points), len(self.values) - len(self.sorted), to_host(ends))
            shown, spread = (
                as_levels(list(map(self.field.value, points))),
                counts / len(self.values),
            )
        else:
            deciles = self.quantiles(_DECILES) if len(self.sorted) else np.zeros(0)
            shown, spread = _shown(points, self.field), _shown(deciles, self.field)
        is_ordered = self.field.is_ordered or not self.is_categorical
        return Axis(
            self.position, self.name, points, shown, self.is_categorical, spread, is_ordered
        )


def narrowest_float(points: np.ndarray) -> type:
    """float32 if that holds the points exactly, so that float32 rows stay float32 when mixed."""
    with np.errstate(over="ignore"):
        fits = np.array_equal(points.astype(np.float32), points, equal_nan=True)
    return np.float32 if fits else np.float64


def with_room_for(grid: Any, field: Field, name: str) -> Field:
    """A field that can also encode a grid's values, if it holds times or integers as levels."""
    if field.levels is None or is_unordered(field):
        return field
    levels = {*field.levels, *as_levels(_parsed(grid, field, name)[0])}
    return replace(field, levels=as_levels(sorted(levels)))


def _parsed(grid: Any, field: Field, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A user's grid as its known values, in the column's own kind, and where it has none."""
    grid = to_host(grid) if is_device_array(grid) else grid
    is_nested = isinstance(grid, (list, tuple)) and any(map(np.ndim, grid))
    if is_nested or np.ndim(grid) != 1 or not len(grid):
        raise InputError(f"The grid of {name!r} must be a list of at least one value.")
    cells = as_levels(grid if isinstance(grid, np.ndarray) else list(grid))
    is_missing = np.array([_is_missing(cell) for cell in cells])
    cells = cells[~is_missing]
    try:
        if field.time_dtype is not None:
            times = [cell.to_numpy() if hasattr(cell, "to_numpy") else cell for cell in cells]
            cells = np.array(times, field.time_dtype)
        elif field.levels is None:
            cells = cells.astype(np.float64)
        elif field.kind == "integer":
            cells = as_levels([int(cell) for cell in cells])
    except (TypeError, ValueError) as error:
        raise InputError(f"The grid of {name!r} must hold {field.kind} values: {error}.") from error
    return cells, is_missing


def _is_missing(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def _shown(points: np.ndarray, field: Field) -> np.ndarray:
    if field.levels is not None:
        return np.array(list(map(field.value, points)), field.time_dtype)
    if field.time_dtype is not None:
        return np.nan_to_num(points, nan=_NOT_A_TIME).astype(np.int64).view(field.time_dtype)
    is_whole = np.isfinite(points).all() and (points == np.round(points)).all()
    return points.astype(np.int64) if field.kind == "integer" and is_whole else points
