"""Tables and tensors as flat rows in the model's order, and results back in the caller's."""

from __future__ import annotations

import importlib.util
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import Array, Device, array_module, as_cupy, is_device_array, to_host
from cuexplain.core.errors import InputError, InputTypeError, listing
from cuexplain.data.background import Background, as_background
from cuexplain.data.players import Players, column_labels
from cuexplain.data.table import Table, as_table, match_columns
from cuexplain.explain.explanation import Explanation
from cuexplain.models.libraries import library_of


@dataclass(frozen=True)
class Rows:
    """Rows of a table, or of a tensor if a row has several axes.

    ``order`` says where each of the model's columns stands in the table; None if they agree.
    """

    source: Any
    what: str = "X"
    order: np.ndarray | None = None
    is_row: bool = False

    def __post_init__(self) -> None:
        table = self.table
        if table is None or table.is_numeric:
            return
        if times := [p for p in range(table.n_columns) if table.column(p).kind == "datetime"]:
            raise InputError(
                f"{self.what} has times in column {listing(map(table.label, times))}, and a "
                "gradient method needs numbers. Convert them, or use KernelExplainer."
            )

    @property
    def table(self) -> Table | None:
        return self.source if isinstance(self.source, Table) else None

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (self.table.n_columns,) if self.table else tuple(self.source.shape[1:])

    @property
    def device(self) -> Device:
        return self.table.device if self.table else Device.of(self.source)

    def __len__(self) -> int:
        return self.table.n_rows if self.table else len(self.source)

    def block(self, which: slice) -> Array:
        """Some rows as a finite (rows, features) matrix in the model's order."""
        with self.device.active():
            if self.table:
                whole = which == slice(0, len(self))
                matrix = (self.table if whole else self.table.rows(which)).numbers()
            else:
                matrix = self.source[which].reshape(-1, math.prod(self.row_shape))
            finite = array_module(matrix).isfinite(matrix)
            if not finite.all():
                where = ""
                if self.table:
                    columns = np.flatnonzero(~to_host(finite).all(axis=0)).tolist()
                    where = f" in column {listing(map(self.table.label, columns))}"
                raise InputError(
                    f"{self.what} has missing or infinite values{where}, and a gradient method "
                    "needs the distance between values. Fill them in, or use KernelExplainer."
                )
            return matrix if self.order is None else matrix[:, self.order]

    def explanation(
        self,
        values: Array,
        base_values: np.ndarray,
        errors: np.ndarray,
        names: list[str] | None,
        **details: Any,
    ) -> Explanation:
        """The result for (rows, features, outputs) ``values``; ``names`` are in their order."""
        if self.table:
            back = slice(None) if self.order is None else np.argsort(self.order)
            labels = self.table.labels if names is None else np.array(names, object)[back].tolist()
            return Explanation.of(
                self.table,
                Players.of(labels),
                values[:, back],
                base_values,
                completeness_error=errors,
                **details,
            )
        n_outputs = values.shape[-1]
        output = slice(None) if n_outputs > 1 else 0
        row = 0 if self.is_row else slice(None)
        axes = ["row"] * (not self.is_row) + ["feature"] + ["position"] * (len(self.row_shape) - 1)
        return Explanation(
            values.reshape(len(self), *self.row_shape, n_outputs)[..., output][row],
            self.device.put(np.tile(base_values, (len(self), 1))[row, output]),
            self.source[row].copy(),
            names,
            axes=axes + ["output"] * (n_outputs > 1),
            completeness_error=self.device.put(errors[row, output]),
            **details,
        )


class Reference:
    """The rows that others are compared with. They fix the shape and the order of a row.

    ``names`` are the model's own column names, which come before those of ``data``.
    """

    def __init__(
        self, data: Any, names: tuple[str, ...] | None = None, width: int | None = None
    ) -> None:
        what = "The background"
        data = _without_torch(data)
        if np.isscalar(data):
            raise InputTypeError(
                f"{what} must be rows, not one number. For a baseline of zeros pass "
                "np.zeros((1, *row_shape))."
            )
        self.background: Background | None = None
        self.owner = "the background" if names is None and width is None else "the model"
        if getattr(data, "ndim", 0) > 2:
            self.rows = Rows(_tensor(data, what).copy(), what)
            if not self.rows.source.size:
                raise InputError(f"{what} is empty. Pass at least one row.")
            self.weights = np.full(len(data), 1 / len(data))
        else:
            self.background = as_background(data)
            table = self.background.table
            order = match_columns(table, names, width or table.n_columns, self.owner, what)
            self.rows, self.weights = Rows(table, what, order), self.background.weights
            names = names or table.names
        self.names = names

    def __len__(self) -> int:
        return len(self.rows)

    def labels(self, feature_names: Any) -> list[str] | None:
        """The user's names for the background's columns, in the model's order."""
        if feature_names is None:
            return None
        labels = column_labels([""] * self.rows.row_shape[0], feature_names)
        return labels if self.rows.order is None else [labels[p] for p in self.rows.order]

    def match(self, X: Any) -> Rows:
        X, shape = _without_torch(X), self.rows.row_shape
        if len(shape) == 1:
            table = as_table(X)
            order = match_columns(table, self.names, shape[0], self.owner)
            return Rows(table, order=order, is_row=table.is_row)
        array = _tensor(X, "X")
        if shape not in (array.shape, array.shape[1:]):
            raise InputError(
                f"X has shape {array.shape} but a background row has shape {shape}. Pass rows of "
                "that shape. The first axis of the background must run over its rows."
            )
        return Rows(array.reshape(-1, *shape), is_row=array.shape == shape)


def _without_torch(data: Any) -> Any:
    """A torch tensor as a NumPy or CuPy array; anything else as it is."""
    if isinstance(data, (list, tuple)) and data and library_of(data[0]) == "torch":
        if len(data) > 1:
            raise InputTypeError(
                "Pass one tensor, not a list. For a module with several inputs, join them into "
                "one tensor and split it in a wrapper module."
            )
        data = data[0]
    if library_of(data) != "torch" or not hasattr(data, "detach"):
        return data
    data = data.detach()
    data = data.float() if data.is_floating_point() and data.element_size() < 4 else data
    if data.is_cuda and importlib.util.find_spec("cupy"):
        return as_cupy(data)
    return data.cpu().numpy()


def _tensor(data: Any, what: str) -> Array:
    try:
        array = as_cupy(data) if is_device_array(data) else np.asarray(data)
    except ValueError as error:
        raise InputError(f"Every row of {what} must have the same shape.") from error
    if array.dtype.kind not in "fiub":
        raise InputTypeError(f"{what} must be an array of real numbers, not of {array.dtype}.")
    return array
