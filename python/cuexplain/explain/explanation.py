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
from cuexplain.data.rows import row_weights
from cuexplain.data.schema import Field, Schema, cell_values
from cuexplain.data.table import SparseTable, Table, as_table, default_names
from cuexplain.explain import notebook, storage
from cuexplain.explain.operations import Deferred, Operations
from cuexplain.models.links import Link

_PER_PREDICTION = ("base_values", "scores", "completeness_error")


class Explanation(Operations):
    """Attributions, with the base values, data and names that are needed to read them.

    Calling an explainer gives one. It slices as shap's does: ``e[0]``, ``e[:, "income"]``, ``e[...,
    1]``. Every parameter is also an attribute.

    Parameters
    ----------
    values : array
        The attributions, usually (rows, features) or (rows, features, outputs).
    base_values : float or array, optional
        Where the values start from, for each row and output.
    data : table, optional
        The explained rows. A group of several columns has no value of its own.
    feature_names : list of str, optional
        The names of the features.
    output_names : list, optional
        The names of the outputs.
    index : array of shape (rows,), optional
        A label for each row.
    error_std : array, optional
        The standard error of each value, if the values were sampled.
    axes : list of str, optional
        What each axis of ``values`` runs over: ``"row"``, ``"feature"``, ``"partner"`` (the second
        feature of an interaction), ``"position"`` (further axes of a tensor) or ``"output"``. By
        default it follows from the shapes.
    scores : array, optional
        LIME's weighted R², for each row and output.
    completeness_error : array, optional
        How far a gradient method's values miss the change in output, for each row and output.
    method : str, optional
        What was computed, in words.
    scale : str, default="model output"
        The unit of the values, such as ``"log-odds of 'repaid'"``.
    background_size : int, optional
        The number of background rows.
    classes : list, optional
        The model's classes, if the values add up to their scores. With two classes and one output,
        that output is the second's.
    display_data : table, optional
        What plots show in place of ``data``, such as names for codes.

    Attributes
    ----------
    encoded : array or None
        ``data`` as numbers, with codes for categories.
    fields : tuple or None
        For each feature, what those numbers stand for.

    Examples
    --------
    >>> import cuexplain
    >>> e = cuexplain.Explanation([[1.0, -2.0], [3.0, 0.0]], 0.5, feature_names=["age", "debt"])
    >>> e[:, "debt"].values, e.abs.mean(0).values
    (array([-2.,  0.]), array([2., 1.]))
    """

    access = Access()  # who may read files made from it; `load` takes that from its file
    _display: Explanation | None = None  # holds `display_data`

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
        display_data: Any = None,
    ) -> None:
        if isinstance(values, Explanation):  # a copy, with what else is given in place of its own
            vars(self).update(vars(values))
            for name, given in (("feature", feature_names), ("output", output_names)):
                if given is not None and len(given) != self.size(name):
                    raise InputError(f"There are {len(given)} names for {self.size(name)} {name}s.")
                if given is not None:
                    setattr(self, f"{name}_names", list(given))
            if base_values is not None:
                self.base_values = self._per_prediction(base_values)
            if data is not None:
                self.data = data
            return
        vars(self)["values"] = _array(values)
        self.axes = tuple(axes or _usual_axes(self.values, base_values, data, feature_names))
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
        if display_data is not None:
            self.display_data = display_data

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

    @property
    def values(self) -> Any:
        return vars(self)["values"]

    @values.setter
    def values(self, values: Any) -> None:
        """Values with an axis fewer, as in ``e.values = e.values[..., 1]``, lose that axis."""
        values, old = _array(values), self.shape
        if values.ndim != len(old):
            gone = [p for p in range(len(old)) if old[:p] + old[p + 1 :] == values.shape]
            if not gone:
                raise InputError(
                    f"Values of shape {values.shape} cannot replace values of shape {old}. "
                    "Make a new Explanation of them."
                )
            axis, self.axes = self.axes[gone[-1]], self.axes[: gone[-1]] + self.axes[gone[-1] + 1 :]
            if axis != "position":
                setattr(self, "index" if axis == "row" else f"{axis}_names", None)
        vars(self)["values"] = values
        self.error_std = self.error_std if values.shape == old else None

    def size(self, axis: str) -> int:
        """Give the length of a named axis.

        Parameters
        ----------
        axis : str
            One of the names in ``axes``, such as ``"feature"``.

        Returns
        -------
        int
            The length, or 1 if there is no such axis.
        """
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
        cells = cell_values(to_host(self.encoded).reshape(-1, len(fields)), fields)
        cells.flags.writeable = False  # it is a copy, so a change would be lost without a word
        return cells.reshape(self.encoded.shape)[()]

    @data.setter
    def data(self, data: Any) -> None:
        if data is None or "position" in self.axes:
            self.encoded, self.fields = _array(data), None
        elif "feature" in self.axes:
            self._keep_data(_in_order(as_table(data, "data"), self.feature_names))
        else:
            is_series = hasattr(data, "to_frame")
            self._keep_data(as_table(data.to_frame() if is_series else np.reshape(data, (-1, 1))))
            self.encoded = self.encoded[..., 0][()]

    @property
    def display_data(self) -> Any:
        """What plots show in place of ``data``, such as names for codes. It is not saved."""
        return None if self._display is None else self._display.data

    @display_data.setter
    def display_data(self, data: Any) -> None:
        self._display = None
        if data is not None:
            axes = [axis for axis in self.axes if axis in ("row", "feature", "position")]
            shape = [n for axis, n in zip(self.axes, self.shape, strict=True) if axis in axes]
            blank = Explanation(np.zeros(shape, bool), axes=axes)
            blank.feature_names = self.feature_names
            blank.data, self._display = data, blank

    @property
    def is_logarithm(self) -> bool:
        """Whether the values add up to the log of a prediction, so their exponents multiply."""
        return self.scale.startswith(Link("exp").margin_unit)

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
        if isinstance(keys[-1] if keys else None, Deferred):  # as in e[..., argsort.flip[:3]]
            axis = len(keys) - 1
            rest = [p for p in range(len(self.axes)) if p != axis]
            totals = self.values.sum(axis=tuple(rest))
            keys[-1] = keys[-1].apply(Explanation(totals, axes=["feature"]))
        if self._pairs_rows_and_outputs(keys):
            rows = self[tuple(keys[:-1])]
            return rows._own_outputs(self._positions("output", keys[-1]), "own")
        result = copy.copy(self)
        for position, part in reversed(list(enumerate(keys))):
            if not (isinstance(part, slice) and part == slice(None)):
                result._take(position, result._positions(self.axes[position], part))
        return result

    def _pairs_rows_and_outputs(self, keys: list[Any]) -> bool:
        """Whether the keys give each row an output, as NumPy's ``[arange(n), :, classes]`` does."""
        if len(keys) < len(self.axes) or self.axes[:1] + self.axes[-1:] != ("row", "output"):
            return False
        rows, outputs = keys[0], keys[-1]
        if np.ndim(outputs) != 1 or (np.ndim(rows) != 1 and not isinstance(rows, slice)):
            return False
        count = len(np.arange(len(self))[self._positions("row", rows)])
        are_arrays = all(getattr(k, "dtype", np.dtype(bool)).kind in "iu" for k in (rows, outputs))
        return len(outputs) == count and (are_arrays or count > self.size("output"))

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
            if not np.ndim(array) or (kept is not None and axis not in kept):
                return array
            before = sum(kept is None or name in kept for name in self.axes[:position])
            if hasattr(array, "toarray") and single:
                return array[(slice(None),) * before + ([key],)].toarray().ravel()
            return array[(slice(None),) * before + (key,)]

        vars(self).update(values=take(self.values), error_std=take(self.error_std))
        if self._display is not None and axis in self._display.axes:
            self._display = copy.copy(self._display)
            self._display._take(sum(a in self._display.axes for a in self.axes[:position]), key)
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
        """Make a shallow copy with some attributes replaced.

        Parameters
        ----------
        **attributes : object
            The new values by name, such as ``scale="price in euros"``. They are not checked.

        Returns
        -------
        Explanation
            The copy, which shares its other arrays with this one.
        """
        result = copy.copy(self)
        vars(result).update(attributes)
        return result

    def to_host(self) -> Explanation:
        """Move the arrays from the GPU to the host.

        Returns
        -------
        Explanation
            The same explanation, with NumPy arrays.
        """
        moved = {k: to_host(v)[()] for k, v in vars(self).items() if is_device_array(v)}
        if hasattr(self.index, "to_pandas"):
            moved["index"] = self.index.to_pandas()
        return self.replaced(**moved)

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
    def to_frame(self, library: str | None = None, *, relativities: bool = False) -> Any:
        """Convert the values to a data frame.

        Parameters
        ----------
        library : str, optional
            ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first
            installed.
        relativities : bool, default=False
            Whether to give a log-link model's values as factors, such as 1.12, which multiply
            ``exp(base_values)`` up to the prediction.

        Returns
        -------
        data frame
            A row for each explained row, and a column for each feature or each ``feature:output``.

        Examples
        --------
        >>> import cuexplain
        >>> cuexplain.Explanation([[1.0, -2.0]], feature_names=["age", "debt"]).to_frame()
           age  debt
        0  1.0  -2.0
        """
        titles, matrix = self._by_feature()
        if relativities:
            self.check_logarithm()
            matrix = array_module(matrix).exp(matrix)
        index = self.index if "row" in self.axes else None
        return make_frame(dict(zip(titles, matrix.T, strict=True)), library, index)

    @manages_device
    def summary(
        self, library: str | None = None, *, sample_weight: Any = None, relativities: bool = False
    ) -> Any:
        """Summarise each feature's values over the rows.

        Parameters
        ----------
        library : str, optional
            ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first
            installed.
        sample_weight : array-like, optional
            A weight for each row, such as its exposure.
        relativities : bool, default False
            For a log-link model, add ``relativity_low`` and ``relativity_high``: the factors at the
            5th and 95th percentiles of the rows.

        Returns
        -------
        data frame
            Each ``feature``'s ``mean_abs`` and signed ``mean``, largest first.

        Examples
        --------
        >>> from cuexplain import Explanation
        >>> e = Explanation([[1.0], [-3.0]], feature_names=["age"])
        >>> e.summary(sample_weight=[3, 1]).values.tolist()
        [['age', 1.5, 0.0]]
        """
        titles, matrix = self._by_feature()
        weights = None if sample_weight is None else row_weights(sample_weight, len(matrix))
        if weights is None:
            means = [abs(matrix).mean(axis=0), matrix.mean(axis=0)]
        else:
            shares = self.device.put(weights / weights.sum())
            means = [shares @ abs(matrix), shares @ matrix]
        more = {}
        if relativities:
            self.check_logarithm()
            low, high = relativity_range(to_host(matrix), weights)
            more = {"relativity_low": np.exp(low), "relativity_high": np.exp(high)}
        return summary_frame(titles, means[0], means[1], library, more)

    def check_logarithm(self) -> None:
        """Raise unless the values can be read as relativities."""
        if not self.is_logarithm and self.scale != "model output":
            raise InputError(
                f"Relativities need values on a log scale, and these are in {self.scale!r}. "
                "Explain the raw output of a model with a log link."
            )

    def to_shap(self) -> Any:
        """Convert to shap's own class, for shap's own plots. It needs shap installed.

        Returns
        -------
        shap.Explanation
            The same values, base values, data and names, on the host.
        """
        host = self.to_host()
        data = host.data.toarray() if hasattr(host.encoded, "toarray") else copy.copy(host.data)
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
        """Write a Parquet file that ``Explanation.load`` reads back.

        Parameters
        ----------
        path : str or path
            The file to write.

        Examples
        --------
        >>> import cuexplain
        >>> cuexplain.Explanation([[1.0, -2.0]], 0.5).save("values.parquet")
        >>> cuexplain.Explanation.load("values.parquet").values
        array([[ 1., -2.]])
        """
        storage.save(self.to_host()._without_other_rows(), _stored_attributes(), path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Explanation:
        """Read a saved explanation.

        Parameters
        ----------
        path : str or path
            A file from ``save``, or the Parquet output of the command line.

        Returns
        -------
        Explanation
            With its arrays on the host.
        """
        from cuexplain.explain.documents import from_token_table

        attributes = storage.load([*_stored_attributes(), "documents"], path)
        documents = attributes.pop("documents", None)
        loaded = Explanation(np.empty(0)).replaced(**attributes)
        return loaded if documents is None else from_token_table(loaded, **documents)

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

    def _title(self) -> str:
        sizes = ", ".join(
            f"{n} {a}{'s' * (n != 1)}" for a, n in zip(self.axes, self.shape, strict=True)
        )
        return "; ".join(part for part in (sizes, self.method, self.scale) if part)

    def _repr_html_(self) -> str | None:
        return notebook.as_html(self, f"Explanation of {self._title()}")

    def __repr__(self) -> str:
        arrays = f".values =\n{self.values!r}\n.base_values =\n{self.base_values!r}"
        if self.scores is not None:
            arrays += f"\n.scores =\n{self.scores!r}"
        return f"Explanation({self._title()})\n{arrays}"


def _stored_attributes() -> list[str]:
    return list(vars(Explanation(np.empty(0))))


def summary_frame(
    titles: Sequence[str],
    mean_abs: Array,
    mean: Array,
    library: str | None,
    more: dict[str, np.ndarray] | None = None,
) -> Any:
    columns = {"mean_abs": to_host(mean_abs), "mean": to_host(mean)} | (more or {})
    order = np.argsort(-columns["mean_abs"], kind="stable")
    features = {"feature": [titles[position] for position in order]}
    return make_frame(features | {k: column[order] for k, column in columns.items()}, library)


def relativity_range(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The 5th and 95th percentiles over the rows."""
    return np.quantile(values, [0.05, 0.95], axis=0, method="inverted_cdf", weights=weights)


def public_shape(array: Array, table: Table) -> Array:
    """Drop the output axis if there is one output, and the row axis if a bare row was given."""
    array = array[..., 0] if array.shape[-1] == 1 else array
    return array[0] if table.is_row else array


def public_expected_value(expected: Array) -> float | np.ndarray:
    expected = to_host(expected)
    return np.float64(expected[0]) if len(expected) == 1 else expected.astype(np.float64)


def _array(values: Any) -> Any:
    if values is None:
        return None
    return as_cupy(values) if is_device_array(values) else np.asarray(values)


def _pick(items: Any, key: Any) -> Any:
    return items[key] if isinstance(key, (slice, numbers.Integral)) else [items[k] for k in key]


def _in_order(table: Table, names: Sequence[Any]) -> Table:
    """``table`` with its columns in the order of ``names``, if it has just those."""
    names = list(map(str, names))
    if table.names and sorted(table.names) == sorted(names):
        return table.select([table.names.index(name) for name in names])
    return table


def _usual_axes(values: Array, base_values: Any, data: Any, names: Any) -> tuple[str, ...]:
    if values.ndim == 2:  # one row with several outputs, if the data or the names say so
        if data is not None and (table := as_table(data, "data")).n_rows == 1:
            if table.n_columns == len(values) and values.size > table.n_columns:
                return ("feature", "output")
        elif data is None and names is not None and len(values) == len(names) != values.shape[1]:
            return ("feature", "output")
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
