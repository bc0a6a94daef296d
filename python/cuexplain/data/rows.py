"""What the methods that describe a model on a whole table need to know about it."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError
from cuexplain.data.schema import Field
from cuexplain.data.table import Table, as_table


def whole_table(X: Any, what: str = "X") -> Table:
    table = as_table(X, what)
    if not table.n_rows or not table.n_columns:
        raise InputError(f"{what} is empty. Pass at least one row and one column.")
    return table


def is_unordered(field: Field) -> bool:
    """Times and integers too long for a float are also held as levels, but in rising order."""
    return field.is_categorical and field.kind not in ("integer", "datetime")


def _on_host(values: Any) -> np.ndarray:
    """A vector or matrix of any library as a NumPy array."""
    if type(values).__module__.startswith("cudf"):
        return values.to_numpy()
    return to_host(values.detach().cpu() if hasattr(values, "detach") else values)


def per_row(values: Any, n_rows: int, what: str) -> np.ndarray:
    values = _on_host(values)
    if values.shape[:1] != (n_rows,):
        raise InputError(
            f"There are {n_rows} rows but {what} has shape {values.shape}. Match them."
        )
    return values[:, 0] if values.shape[1:] == (1,) else values


def row_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    given = per_row(sample_weight, n_rows, "sample_weight")
    try:
        weights = given.astype(np.float64).reshape(n_rows)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must be one number for each row: {error}.") from error
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise InputError("sample_weight must be finite, not negative, and not all zero.")
    return weights
