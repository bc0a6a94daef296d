"""XGBoost's ``DMatrix`` and CatBoost's ``Pool`` as tables."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cuexplain.core.errors import InputError, InputTypeError, listing, require
from cuexplain.core.memo import Memo
from cuexplain.data.features import Features
from cuexplain.data.table import ArrayTable, SparseTable, Table, as_table
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.libraries import is_a


class PoolTable(ArrayTable):
    """Rows of a ``Pool`` with categories, which does not give its values back.

    Every cell reads as NaN. Only CatBoost can read ``pool``, and it matches columns by name.
    """

    def __init__(self, pool: Any, names: tuple[str, ...] | None) -> None:
        super().__init__(np.broadcast_to(np.nan, pool.shape), names)
        self.pool, self.positions, self._memo = pool, np.arange(pool.num_row()), Memo(1)

    def derived(self, function: Callable[[Any], np.ndarray]) -> np.ndarray:
        """These rows of ``function(pool)``, which is computed once for all parts of the table."""
        return self._memo.get(None, lambda: function(self.pool))[self.positions]

    def rows(self, which: slice | np.ndarray) -> Table:
        table = copy.copy(self)
        table.positions = self.positions[which]
        table.native = np.broadcast_to(np.nan, (len(table.positions), self.n_columns))
        return table

    def select(self, positions: Sequence[int] | np.ndarray) -> Table:
        table = copy.copy(self)
        table.names = self.names and tuple(self.names[p] for p in positions)
        table.native = np.broadcast_to(np.nan, (self.n_rows, len(positions)))
        return table

    def copy(self) -> Table:
        return self

    def on_host(self) -> Table:
        return self


def is_container(data: Any) -> bool:
    return type(data) is not np.ndarray and is_a(data, "DMatrix", "Pool")


def open_rows(data: Any, ensemble: Ensemble, what: str = "X") -> tuple[Table, np.ndarray | None]:
    """The table, and its container's base margin as (rows, outputs), if it has one."""
    if not is_container(data):
        return as_table(data, what), None
    if is_a(data, "Pool"):
        table, offset = _open_pool(data, ensemble), data.get_baseline()
    else:
        if not np.isnan(ensemble.inputs.absent):
            raise InputTypeError(
                f"{what} is a DMatrix, which is for XGBoost models. Pass its data."
            )
        table, offset = _open_dmatrix(data), data.get_base_margin()
    return table, offset.reshape(table.n_rows, -1) if offset.size else None


def _open_pool(pool: Any, ensemble: Ensemble) -> Table:
    categorical = list(pool.get_cat_feature_indices())
    wanted = getattr(ensemble.inputs, "categorical", None)
    if pool.is_quantized() or (categorical and wanted is None):
        raise InputTypeError(
            "A Pool that has categories or is quantized does not give its values back. "
            "Pass the table that it was made from."
        )
    names = tuple(pool.get_feature_names()) if all(pool.get_feature_names()) else None
    if not categorical:
        return ArrayTable(pool.get_features(), names)
    table = PoolTable(pool, names)
    order = Features(ensemble.inputs.names, ensemble.inputs.n_columns).order(table)
    wanted = wanted if order is None else order[wanted].tolist()
    if differing := sorted(set(categorical).symmetric_difference(wanted or ())):
        raise InputError(
            f"The Pool and the model disagree on whether {listing(map(table.label, differing))} "
            "holds categories. Give the Pool the cat_features of training."
        )
    return table


def _open_dmatrix(matrix: Any) -> Table:
    table = SparseTable(matrix.get_data())
    table.names = tuple(matrix.feature_names) if matrix.feature_names else None
    has_categories = "c" in (matrix.feature_types or ()) and hasattr(matrix, "get_categories")
    if not has_categories or matrix.get_categories().empty():
        is_dense = 4 * table.native.nnz >= table.n_rows * table.n_columns
        return ArrayTable(table.numbers(absent=np.nan), table.names) if is_dense else table
    pandas = require("pandas")
    frame = pandas.DataFrame(table.numbers(absent=np.nan), columns=table.names)
    for key, (_, levels) in zip(
        frame, matrix.get_categories(export_to_arrow=True).to_arrow(), strict=True
    ):
        if levels is not None:
            frame[key] = pandas.Categorical.from_codes(
                frame[key].fillna(-1).astype(int), levels.to_pylist()
            )
    return as_table(frame)
