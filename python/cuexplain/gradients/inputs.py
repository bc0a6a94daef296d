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
from cuexplain.data.features import Aligned, Features
from cuexplain.data.table import Table
from cuexplain.explain.explanation import Explanation
from cuexplain.models.libraries import is_from
from cuexplain.models.model import Model


@dataclass(frozen=True)
class Rows:
    """Rows of a table, or of a tensor if a row has several axes.

    A table is in the model's column order, and ``aligned`` tells how the caller gave it.
    """

    source: Any
    what: str = "X"
    aligned: Aligned | None = None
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
            return matrix

    def explanation(
        self,
        values: Array,
        base_values: np.ndarray,
        errors: np.ndarray,
        names: list[str] | None,
        **details: Any,
    ) -> Explanation:
        """The result for (rows, features, outputs) ``values``; ``names`` are a tensor's."""
        if (rows := self.aligned) is not None:
            return Explanation.of(
                rows.given,
                rows.shown,
                values if rows.taken is None else values[:, rows.taken],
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
    """The rows that others are compared with. They fix the shape of a row.

    ``features`` are made from the model and ``data``, unless an explainer already has them.
    """

    def __init__(
        self, data: Any, model: Model, feature_names: Any = None, features: Features | None = None
    ) -> None:
        what = "The background"
        data = _without_torch(data)
        if np.isscalar(data):
            raise InputTypeError(
                f"{what} must be rows, not one number. For a baseline of zeros pass "
                "np.zeros((1, *row_shape))."
            )
        self.background: Background | None = None
        if getattr(data, "ndim", 0) > 2:
            self.rows = Rows(_tensor(data, what).copy(), what)
            if not self.rows.source.size:
                raise InputError(f"{what} is empty. Pass at least one row.")
            self.weights = np.full(len(data), 1 / len(data))
            self.features = features or Features(None, data.shape[1], feature_names=feature_names)
        else:
            self.background = as_background(data)
            table = self.background.table
            self.features = features or model.features(table, feature_names=feature_names)
            self.rows = Rows(self.features.align(table, what).table, what)
            self.weights = self.background.weights

    def __len__(self) -> int:
        return len(self.rows)

    def match(self, X: Any) -> Rows:
        X, shape = _without_torch(X), self.rows.row_shape
        if len(shape) == 1:
            aligned = self.features.align(X)
            return Rows(aligned.table, aligned=aligned)
        array = _tensor(X, "X")
        if shape not in (array.shape, array.shape[1:]):
            raise InputError(
                f"X has shape {array.shape} but a background row has shape {shape}. Pass rows of "
                "that shape. The first axis of the background must run over its rows."
            )
        return Rows(array.reshape(-1, *shape), is_row=array.shape == shape)


def _without_torch(data: Any) -> Any:
    """A torch tensor as a NumPy or CuPy array; anything else as it is."""
    if isinstance(data, (list, tuple)) and data and is_from(data[0], "torch"):
        if len(data) > 1:
            raise InputTypeError(
                "Pass one tensor, not a list. For a module with several inputs, join them into "
                "one tensor and split it in a wrapper module."
            )
        data = data[0]
    if not is_from(data, "torch") or not hasattr(data, "detach"):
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
