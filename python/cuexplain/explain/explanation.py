"""The result that every explainer returns and every plot takes."""

from __future__ import annotations

import copy
import dataclasses
import numbers
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.device import (
    Array,
    Device,
    array_module,
    as_cupy,
    is_device_array,
    manages_device,
    to_host,
)
from cuexplain.core.errors import InputError, require
from cuexplain.core.files import Access
from cuexplain.data.frames import make_frame
from cuexplain.data.players import Players, find_column
from cuexplain.data.schema import Field, Schema, cell_values
from cuexplain.data.table import SparseTable, Table, as_table, default_names
from cuexplain.explain import storage

_PER_PREDICTION = ("base_values", "scores", "completeness_error")


class Explanation:
    """Attributions, with what is needed to read them.

    Slices as shap's does: ``e[0]``, ``e[:, "income"]``, ``e[..., 1]``.

    Attributes
    ----------
    values, error_std
        Attributions, and their standard errors if they were sampled.
    axes
        What each axis of ``values`` runs over: ``"row"``, ``"feature"``, ``"partner"`` (the second
        feature of an interaction), ``"position"`` (further axes of a tensor) or ``"output"``.
    base_values, scores, completeness_error
        One number for each row and output: where the values start from, LIME's weighted R², and
        what a gradient method's values fail to add up to.
    encoded, fields
        The explained data as numbers, and for each feature what those numbers stand for.
        :attr:`data` decodes them. A group of several columns has no value of its own.
    method, scale, background_size
        What was computed, in which units, and against how many background rows.
    classes
        The model's classes, if the values add up to their scores. One output is the second's.
    """

    access = Access()  # who may read files made from it; `load` takes that from its file

    def __init__(
        self,
        values: Any,
        base_values: Any = None,
        data: Any = None,
        feature_names: Sequence[str] | None = None,
        output_names: Sequence[Any] | None = None,
        index: Any = None,
        error_std: Any = None,
        *,
        axes: Sequence[str] | None = None,
        scores: Any = None,
        completeness_error: Any = None,
        method: str | None = None,
        scale: str = "model output",
        background_size: int | None = None,
        classes: Sequence[Any] | None = None,
    ) -> None:
        self.values = _array(values)
        self.axes = tuple(axes or _usual_axes(self.values, base_values))
        self.error_std = _array(error_std)
        self.base_values = self._per_prediction(base_values)
        self.scores = self._per_prediction(scores)
        self.completeness_error = self._per_prediction(completeness_error)
        self.encoded: Any = None
        self.fields: tuple[Field, ...] | None = None
        if data is not None and "position" in self.axes:
            self.encoded = _array(data)
        elif data is not None:
            table = as_table(data, "data")
            self._keep_data(table)
            feature_names = table.names if feature_names is None else feature_names
            index = table.index if index is None and "row" in self.axes else index
        count = self.size("feature")
        self.feature_names: Any = list(
            default_names(count) if feature_names is None else feature_names
        )
        if len(self.feature_names) != count:
            raise InputError(f"There are {len(self.feature_names)} names for {count} features.")
        self.partner_names: Any = self.feature_names if "partner" in self.axes else None
        self.output_names: Any = None if output_names is None else list(output_names)
        # A pandas Series would be looked up by label, not by position.
        self.index = index.values if hasattr(index, "iloc") else index
        self.method, self.scale, self.background_size = method, scale, background_size
        self.classes = None if classes is None else list(classes)

    @staticmethod
    def of(
        table: Table, players: Players, values: Array, base_values: Array, **details: Any
    ) -> Explanation:
        """An explainer's result for ``table``, in the shapes that the API promises.

        ``values`` and ``error_std`` are (rows, players, outputs), or (rows, players, players,
        outputs) for interactions. ``base_values``, ``scores`` and ``completeness_error`` are
        (rows, outputs) or (outputs,). All are moved to ``table``'s device.
        """
        n_rows, n_outputs = values.shape[0], values.shape[-1]
        arrays = {"values": values, "base_values": base_values}
        arrays |= {k: details.pop(k, None) for k in ("error_std", *_PER_PREDICTION[1:])}
        for name, array in arrays.items():
            if array is not None:
                array = table.device.put(array)
                if array.ndim == 1:
                    array = array_module(array).tile(array, (n_rows, 1))
                arrays[name] = public_shape(array, table)
        axes = ["row"] * (not table.is_row) + ["feature"] + ["partner"] * (values.ndim == 4)
        result = Explanation(
            **arrays,
            **details,
            feature_names=players.names,
            index=None if table.is_row else table.index,
            axes=axes + ["output"] * (n_outputs > 1),
        )
        result._keep_data(table, players)
        return result

    def _keep_data(self, table: Table, players: Players | None = None) -> None:
        shared = np.zeros(table.n_columns, bool)
        if players is not None and len(players) < table.n_columns:
            table, shared = table.select(players.first_columns), np.bincount(players.of_column) > 1
        if (table.n_rows, table.n_columns) != (self.size("row"), self.size("feature")):
            raise InputError(f"data has shape {table.native.shape}, values {self.values.shape}.")
        if isinstance(table, SparseTable) and "row" in self.axes and not shared.any():
            self.encoded = table.native.copy()
            return
        schema = Schema.of(table)
        encoded = schema.encode(table)
        if shared.any():
            encoded[:, np.flatnonzero(shared)] = np.nan
        self.encoded = encoded if "row" in self.axes else encoded[0]
        self.fields = schema.fields

    def _per_prediction(self, array: Any) -> Any:
        if array is None:
            return None
        array = _array(array)
        shape = tuple(self.size(axis) for axis in ("row", "output") if axis in self.axes)
        if array.shape != shape:
            array = array_module(array).broadcast_to(array, shape).copy()
        return array[()]

    def size(self, axis: str) -> int:
        """The length of a named axis, or 1 if there is none."""
        return self.values.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def device(self) -> Device:
        """Where the arrays are; ``str`` of it is ``"cpu"`` or ``"cuda:N"``."""
        return Device.of(self.values)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def data(self) -> Any:
        """The explained values: numbers, or an object array if any are categories or times."""
        fields = self.fields
        if fields is None or all(f.levels is None and f.time_dtype is None for f in fields):
            return self.encoded
        if "feature" in self.axes:
            return cell_values(np.atleast_2d(to_host(self.encoded)), fields).reshape(
                self.encoded.shape
            )
        cells = cell_values(to_host(self.encoded).reshape(-1, 1), fields)
        return cells.reshape(self.encoded.shape)[()]

    @manages_device
    def __getitem__(self, key: Any) -> Explanation:
        keys = list(key) if isinstance(key, tuple) else [key]
        if isinstance(key, str) and "feature" in self.axes:
            keys = [slice(None)] * self.axes.index("feature") + keys
        for position, part in enumerate(keys):
            if part is Ellipsis:
                keys[position : position + 1] = [slice(None)] * (len(self.axes) - len(keys) + 1)
                break
        if len(keys) > len(self.axes):
            raise IndexError(f"{len(keys)} indices for an explanation with axes {self.axes}.")
        result = copy.copy(self)
        for position, part in reversed(list(enumerate(keys))):
            if not (isinstance(part, slice) and part == slice(None)):
                result._take(position, result._positions(self.axes[position], part))
        return result

    def _positions(self, axis: str, key: Any) -> Any:
        if isinstance(key, (slice, numbers.Integral)):
            return key
        names = getattr(self, f"{axis}_names", None) or ()
        if isinstance(key, str):
            return find_column([str(name) for name in names], key, axis)
        if isinstance(key, list) and any(isinstance(part, str) for part in key):
            return np.array([self._positions(axis, part) for part in key])
        key = to_host(key)
        if key.dtype != bool and not key.ndim:
            return int(key)
        # NumPy checks the bounds here. CuPy would wrap a position past the end.
        return np.arange(self.size(axis))[key if key.dtype == bool else key.astype(np.intp)]

    def _take(self, position: int, key: Any) -> None:
        axis, single = self.axes[position], isinstance(key, numbers.Integral)

        def take(array: Any, kept: Sequence[str] | None = None) -> Any:
            if array is None or (kept is not None and axis not in kept):
                return array
            before = sum(kept is None or name in kept for name in self.axes[:position])
            if hasattr(array, "toarray") and single:
                return array[(slice(None),) * before + ([key],)].toarray().ravel()
            return array[(slice(None),) * before + (key,)]

        self.values, self.error_std = take(self.values), take(self.error_std)
        for name in _PER_PREDICTION:
            setattr(self, name, take(getattr(self, name), ("row", "output")))
        self.encoded = take(self.encoded, ("row", "feature", "position"))
        if axis == "row" and self.index is not None:
            self.index = self.index[key]
        if (names := getattr(self, f"{axis}_names", None)) is not None:
            setattr(self, f"{axis}_names", _pick(names, key))
        if axis == "feature" and self.fields is not None:
            self.fields = tuple(_pick(self.fields, [key] if single else key))
        if single:
            self.axes = self.axes[:position] + self.axes[position + 1 :]

    def replaced(self, **attributes: Any) -> Explanation:
        result = copy.copy(self)
        vars(result).update(attributes)
        return result

    def to_host(self) -> Explanation:
        """The same explanation with NumPy arrays in place of device arrays."""
        moved = {k: to_host(v)[()] for k, v in vars(self).items() if is_device_array(v)}
        if hasattr(self.index, "to_pandas"):
            moved["index"] = self.index.to_pandas()
        return self.replaced(**moved)

    @property
    @manages_device
    def abs(self) -> Explanation:
        return self.replaced(values=abs(self.values))

    @property
    def argsort(self) -> np.ndarray:
        return np.argsort(to_host(self.values))

    def mean(self, axis: int | None = 0) -> Explanation:
        return self._reduced("mean", axis)

    def sum(self, axis: int | None = 0) -> Explanation:
        return self._reduced("sum", axis)

    def max(self, axis: int | None = 0) -> Explanation:
        return self._reduced("max", axis)

    def min(self, axis: int | None = 0) -> Explanation:
        return self._reduced("min", axis)

    @manages_device
    def _reduced(self, how: str, axis: int | None) -> Explanation:
        if axis is None:
            return self._reduced(how, 0)._reduced(how, None) if self.axes else self
        position = range(len(self.axes))[axis]
        name = self.axes[position]
        changes: dict[str, Any] = {"error_std": None, "scores": None, "completeness_error": None}
        changes["values"] = getattr(self.values, how)(axis=position)
        changes["axes"] = self.axes[:position] + self.axes[position + 1 :]
        if name in ("row", "output") and self.base_values is not None:
            changes["base_values"] = getattr(self.base_values, how)(axis=0 if name == "row" else -1)
        if name in ("row", "feature", "position"):
            changes |= {"encoded": None, "fields": None}
        if name != "position":
            changes["index" if name == "row" else f"{name}_names"] = None
        return self.replaced(**changes)

    def _by_feature(self) -> tuple[list[str], Array]:
        """Column titles and a (rows, columns) matrix; outputs are ``feature:output`` columns."""
        if not set(self.axes) <= {"row", "feature", "partner", "output"} or not self.feature_names:
            raise InputError(f"An explanation with axes {self.axes} is not a table of features.")
        titles = self.feature_names if "feature" in self.axes else [self.feature_names]
        if "partner" in self.axes:
            titles = [f"{title}*{partner}" for title in titles for partner in self.partner_names]
        if "output" in self.axes:
            titles = [f"{title}:{output}" for title in titles for output in self.output_labels]
        return titles, self.values.reshape(self.size("row"), len(titles))

    @property
    def output_labels(self) -> list[Any]:
        """The name of each output along the output axis, or its position if it has none."""
        return list(self.output_names or range(self.size("output")))

    @manages_device
    def to_frame(self, library: str | None = None) -> Any:
        """The values as a ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"`` frame.

        It has one row per explained row and one column per feature, or per ``feature:output``.
        """
        titles, matrix = self._by_feature()
        index = self.index if "row" in self.axes else None
        return make_frame(dict(zip(titles, matrix.T, strict=True)), library, index)

    @manages_device
    def summary(self, library: str | None = None) -> Any:
        """A frame of each ``feature``'s ``mean_abs`` and signed ``mean``, largest first."""
        titles, matrix = self._by_feature()
        return summary_frame(titles, abs(matrix).mean(axis=0), matrix.mean(axis=0), library)

    def to_shap(self) -> Any:
        """The same result as a ``shap.Explanation``, for shap's own plots."""
        host = self.to_host()
        data = host.data.toarray() if hasattr(host.encoded, "toarray") else host.data
        has_outputs = "output" in self.axes
        return require("shap").Explanation(
            host.values,
            host.base_values,
            data,
            feature_names=host.feature_names,
            output_names=[str(name) for name in host.output_labels] if has_outputs else None,
            error_std=host.error_std,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a Parquet file that :meth:`load` reads back."""
        storage.save(self.to_host()._without_other_rows(), _stored_attributes(), path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Explanation:
        """Read a file that :meth:`save` wrote. The arrays come back on the host."""
        return Explanation(np.empty(0)).replaced(**storage.load(_stored_attributes(), path))

    def _without_other_rows(self) -> Explanation:
        """A slice still lists the text and the labels of the rows that were cut away."""
        index = self.index
        if hasattr(index, "remove_unused_levels"):
            index = index.remove_unused_levels()
        if self.fields is None or all(field.levels is None for field in self.fields):
            return self.replaced(index=index)
        fields, shape = list(self.fields), np.shape(self.encoded)
        encoded = np.array(to_host(self.encoded)).reshape(-1, len(fields))
        for position, field in enumerate(fields):
            if field.levels is not None and field.kind != "category":
                known = ~np.isnan(encoded[:, position])
                used, encoded[known, position] = np.unique(
                    encoded[known, position], return_inverse=True
                )
                fields[position] = dataclasses.replace(field, levels=field.levels[used.astype(int)])
        encoded = self.device.put(encoded.reshape(shape))[()]
        return self.replaced(encoded=encoded, fields=tuple(fields), index=index)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self._without_other_rows())

    def __copy__(self) -> Explanation:
        result = object.__new__(type(self))
        vars(result).update(vars(self))
        return result

    def __repr__(self) -> str:
        sizes = ", ".join(
            f"{n} {a}{'s' * (n != 1)}" for a, n in zip(self.axes, self.shape, strict=True)
        )
        title = "; ".join(part for part in (sizes, self.method, self.scale) if part)
        arrays = f".values =\n{self.values!r}\n.base_values =\n{self.base_values!r}"
        if self.scores is not None:
            arrays += f"\n.scores =\n{self.scores!r}"
        return f"Explanation({title})\n{arrays}"


def _stored_attributes() -> list[str]:
    return list(vars(Explanation(np.empty(0))))


def summary_frame(titles: Sequence[str], mean_abs: Array, mean: Array, library: str | None) -> Any:
    mean_abs, mean = to_host(mean_abs), to_host(mean)
    order = np.argsort(-mean_abs, kind="stable")
    features = [titles[position] for position in order]
    return make_frame(
        {"feature": features, "mean_abs": mean_abs[order], "mean": mean[order]}, library
    )


def public_shape(array: Array, table: Table) -> Array:
    """Drop the output axis if there is one output, and the row axis if a bare row was given."""
    array = array[..., 0] if array.shape[-1] == 1 else array
    return array[0] if table.is_row else array


def public_expected_value(expected: Array) -> float | np.ndarray:
    expected = to_host(expected)
    return float(expected[0]) if len(expected) == 1 else expected.astype(np.float64)


def _array(values: Any) -> Any:
    if values is None:
        return None
    return as_cupy(values) if is_device_array(values) else np.asarray(values)


def _pick(items: Any, key: Any) -> Any:
    return items[key] if isinstance(key, (slice, numbers.Integral)) else [items[k] for k in key]


def _usual_axes(values: Array, base_values: Any) -> tuple[str, ...]:
    if values.ndim == 3 and values.shape[1] == values.shape[2]:
        one_output = np.shape(base_values) in ((), values.shape[:1]) and base_values is not None
        if one_output and values.shape[0] != values.shape[2]:
            return ("row", "feature", "partner")
    if not 1 <= values.ndim <= 4:
        raise InputError(f"Pass axes= to say what values of shape {values.shape} run over.")
    return {
        1: ("feature",),
        2: ("row", "feature"),
        3: ("row", "feature", "output"),
        4: ("row", "feature", "partner", "output"),
    }[values.ndim]
