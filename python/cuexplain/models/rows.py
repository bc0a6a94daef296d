"""Handing rows of any table to a live model."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.errors import require
from cuexplain.data.schema import Schema, cell_values
from cuexplain.data.table import FrameTable, SparseTable, Table
from cuexplain.models.ensemble import Ensemble


def for_booster(table: Table, trees: Any) -> Any:
    """The user's own rows where XGBoost and LightGBM take their kind, and else our codes for them.

    We read more than they do: text for a category, nullable dtypes, and frames that are not
    pandas's, whose categories a library may take by code where we take them by name.
    """
    if not isinstance(trees, Ensemble):
        return table.native
    inputs = trees.inputs
    if not isinstance(table, FrameTable):
        is_taken = table.is_numeric
    elif (blocks := table.blocks) is not None and not blocks.others:
        is_taken = inputs.levels.keys() <= set(blocks.categorical)
    else:
        is_taken = table.is_pandas_like and all(
            dtype.kind != "O" and position not in inputs.levels
            if isinstance(dtype, np.dtype)
            else dtype.name == "category"
            for position, dtype in enumerate(table.pandas_dtypes)
        )
    return table.native if is_taken else as_codes(table, trees)


def as_codes(table: Table, trees: Ensemble) -> np.ndarray:
    """A booster's columns as the numbers and category codes that its trees compare."""
    inputs = trees.inputs
    matrix, places = inputs.matrix(table, np.unique(inputs.feature_column, return_index=True)[1])
    return np.ascontiguousarray(matrix[:, places])


def for_sklearn(table: Table, names: tuple[str, ...] | None) -> Any:
    """Rows that have names if and only if the estimator has, so that it does not warn."""
    table = table.on_host()
    if isinstance(table, SparseTable):
        return table.native
    if not isinstance(table, FrameTable):
        frame = names and require("pandas").DataFrame(table.native, columns=names).infer_objects()
        return table.native if names is None else frame
    if names is None and table.is_numeric:
        return table.numbers()
    if names is None:
        schema = Schema.of(table)
        return cell_values(schema.encode(table), schema.fields)
    if table.is_pandas_like:
        return table.native.set_axis(list(names), axis=1)
    is_polars = table.frame.implementation.is_polars()
    return table.native if is_polars and table.is_numeric else table.frame.to_pandas()


def with_categories(rows: Any, structure: Any) -> Any:
    """A pandas frame's text as categories, where a member of the model was trained on those."""
    levels = {} if structure is None else structure.inputs.levels
    if not levels or not hasattr(rows, "iloc"):
        return rows
    rows = rows.copy(deep=False)
    for position, names in levels.items():
        if (column := rows.iloc[:, position]).dtype.name != "category":
            known = [name for name in names.tolist() if name == name and name is not None]
            unseen = [name for name in column.dropna().unique() if name not in known]
            rows.isetitem(position, require("pandas").Categorical(column, known + unseen))
    return rows
