"""Handing rows of any table to a live model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cuexplain.core.errors import require
from cuexplain.data.schema import Schema, cell_values
from cuexplain.data.table import FrameTable, SparseTable, Table, as_table
from cuexplain.models.inputs import Inputs


def margins_of_native(predict: Callable[[Table], Any], inputs: Inputs, table: Table) -> Any:
    """``predict`` on the user's own rows, which tests our recoding too.

    We read more kinds of table than a library does; it gets those as our codes. So does a frame
    that is not pandas's, whose categories a library may take by code where we take them by name.
    """
    is_foreign = isinstance(table, FrameTable) and not table.is_pandas_like
    if not (is_foreign and (inputs.levels or not table.is_numeric)):
        try:
            return predict(table)
        except Exception:
            if not isinstance(table, FrameTable) and table.is_numeric:
                raise
    features = np.unique(inputs.feature_column, return_index=True)[1]
    matrix, places = inputs.matrix(table, features)
    return predict(as_table(np.ascontiguousarray(matrix[:, places])))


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
