"""What a caller sends, as a table for the model and the ids that pass through."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cuexplain.core.errors import InputError, InputTypeError, listing, require
from cuexplain.data.features import Features
from cuexplain.data.schema import Schema
from cuexplain.data.table import ArrayTable, FrameTable, Table, as_table
from cuexplain.explain.base import BaseExplainer
from cuexplain.production.rows import read_cells

_ANSWER_KEYS = ("score", "decision", "confidence", "fallback", "prediction", "summary", "output")


class RequestReader:
    """Takes any table, a dict for one row, or a list of dicts."""

    def __init__(self, explainer: BaseExplainer, id_column: str | None) -> None:
        if id_column is not None and (not isinstance(id_column, str) or id_column in _ANSWER_KEYS):
            raise InputError(
                f"id_column must be a column's name other than {listing(_ANSWER_KEYS)}, "
                f"not {id_column!r}."
            )
        self._explainer, self._features = explainer, explainer.features
        self.id_column, self._needs_id = id_column or "id", id_column is not None
        self._is_id_a_feature = self.id_column in {
            *self._features.labels,
            *(self._features.columns or ()),
        }
        self._schema: Schema | None = None

    def read(self, X: Any) -> tuple[Table | None, list[Any] | None]:
        """The rows, or None for an empty list; and their ids, if they have any."""
        records = [X] if isinstance(X, Mapping) else X
        if isinstance(records, (list, tuple)) and not records:
            return None, None
        if isinstance(records, (list, tuple)) and isinstance(records[0], Mapping):
            columns = _by_column(records)
            ids = columns[self.id_column] if self._has_ids(columns) else None
            if ids is not None and not self._is_id_a_feature:
                del columns[self.id_column]
            return self._table(columns), ids
        table = as_table(X)
        if not self._has_ids(table.names or ()):
            return table, None
        place = table.labels.index(self.id_column)
        ids = [cells[0] for cells in read_cells(table.select([place]).on_host())]
        if not self._is_id_a_feature:
            table = table.select(np.delete(np.arange(table.n_columns), place))
        return table, ids

    def _has_ids(self, names: Any) -> bool:
        if self._needs_id and self.id_column not in names:
            raise InputError(f"The rows lack the id_column {self.id_column!r}.")
        # A model without names may itself take a column called id.
        is_surplus = self._features.is_named or len(names) > self._features.count
        is_passed = self._needs_id or (is_surplus and not self._is_id_a_feature)
        return is_passed and self.id_column in names

    def _table(self, columns: dict[str, list[Any]]) -> Table:
        """A table in the model's order, with the background's kind and dtypes if there is one."""
        features = self._features
        if not features.is_named:
            raise InputError(
                "The model's columns have no names to match a dict to. Give the explainer "
                "feature_names=, or pass an array."
            )
        if features.columns is not None and columns.keys() == set(features.labels):
            columns = {
                own: columns[shown]
                for own, shown in zip(features.columns, features.labels, strict=True)
            }
        keys = list(columns)
        wanted = features if features.columns else Features(features.labels, None)
        order = wanted.order(ArrayTable(np.empty((0, len(keys))), tuple(keys)), "the request")
        keys = keys if order is None else [keys[position] for position in order]
        cells = [[math.nan if cell is None else cell for cell in columns[key]] for key in keys]
        schema = self._background_schema()
        if schema is None and importlib.util.find_spec("pandas"):
            return self._frame(keys, cells)
        if schema and any(field.kind == "datetime" for field in schema.fields):
            return _like(schema, self._frame(keys, cells))  # JSON has only text for a time
        matrix = np.empty((len(cells[0]), len(keys)), object)
        for position, column in enumerate(cells):
            matrix[:, position] = column
        table = ArrayTable(matrix, tuple(keys))
        return table if schema is None else _like(schema, table)

    def _background_schema(self) -> Schema | None:
        background = self._explainer.background
        if self._schema is None and background is not None:
            self._schema = Schema.of(self._features.align(background.table).table.on_host())
        return self._schema

    def _frame(self, keys: list[str], cells: list[list[Any]]) -> Table:
        pandas = require("pandas")
        columns: dict[str, Any] = dict(zip(keys, cells, strict=True))
        model = self._explainer.adapter
        inputs = getattr(model.structure(), "inputs", None)
        for position, levels in (getattr(inputs, "levels", {}) | model.category_columns()).items():
            own = cells[position]
            if any(cell != cell for cell in own) and levels is not None:
                # An encoder of text fails on a column of floats, and may know None but not NaN.
                gap = None if any(level is None for level in levels) else math.nan
                if gap is None or any(isinstance(level, str) for level in levels):
                    own = [gap if cell != cell else cell for cell in own]
                    columns[keys[position]] = pandas.Series(own, dtype=object)
        for key, field in zip(keys, self._schema.fields if self._schema else (), strict=False):
            if field.kind == "datetime" and field.time_dtype is not None:
                columns[key] = _times(pandas, key, columns[key], field.time_dtype.kind)
        return FrameTable(pandas.DataFrame(columns))


def _times(pandas: Any, key: str, cells: list[Any], kind: str) -> Any:
    try:
        if kind == "m":
            return pandas.to_timedelta(cells)
        is_zoned = any(pandas.Timestamp(cell).tzinfo for cell in cells)
        return pandas.to_datetime(cells, format="ISO8601", utc=is_zoned)
    except (TypeError, ValueError) as error:
        raise InputError(f"{key!r} must be a time, such as '2025-01-31': {error}") from error


def _like(schema: Schema, table: Table) -> Table:
    wider = schema.widened(table)
    return as_table(wider.decode(wider.encode(table)))


def _by_column(records: Sequence[Any]) -> dict[str, list[Any]]:
    keys = records[0].keys()
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputTypeError(f"Row {row} is a {type(record).__name__}, but row 0 is a dict.")
        if record.keys() != keys:
            differing = sorted(map(str, keys ^ record.keys()))
            raise InputError(
                f"Only one of rows 0 and {row} has {listing(differing)}. "
                "Give every dict the same keys, with None for a missing value."
            )
    columns = {str(key): [record[key] for record in records] for key in keys}
    for key, cells in columns.items():
        if any(isinstance(cell, (list, tuple, dict, set, np.ndarray)) for cell in cells):
            raise InputTypeError(
                f"{key!r} must hold one value. A dict is one row; pass several as a list of dicts."
            )
    return columns
