"""XGBoost's ``DMatrix`` and CatBoost's ``Pool`` as tables."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.errors import InputTypeError, require
from cuexplain.data.table import ArrayTable, SparseTable, Table, as_table
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.libraries import is_a


def is_container(data: Any) -> bool:
    return type(data) is not np.ndarray and is_a(data, "DMatrix", "Pool")


def open_rows(data: Any, ensemble: Ensemble, what: str = "X") -> tuple[Table, np.ndarray | None]:
    """The table, and what its container adds to each row's margins, as (rows, outputs)."""
    if not is_container(data):
        return as_table(data, what), None
    if is_a(data, "Pool"):
        table, offset = _open_pool(data), data.get_baseline()
    else:
        if not np.isnan(ensemble.inputs.absent):
            raise InputTypeError(
                f"{what} is a DMatrix, which is for XGBoost models. Pass its data."
            )
        table, offset = _open_dmatrix(data), data.get_base_margin()
    if not offset.size:
        return table, None
    offset = offset.astype(np.float64).reshape(table.n_rows, -1)
    return table, offset if is_a(
        data, "Pool"
    ) else offset - ensemble.intercept  # XGBoost's replaces it


def _open_pool(pool: Any) -> Table:
    if len(pool.get_cat_feature_indices()) or pool.is_quantized():
        raise InputTypeError(
            "A Pool that has categories or is quantized does not give its values back. "
            "Pass the table that it was made from."
        )
    names = pool.get_feature_names()
    return ArrayTable(pool.get_features(), tuple(names) if all(names) else None)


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
