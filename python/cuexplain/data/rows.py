"""What the methods that describe a model on a whole table need to know about it."""

from __future__ import annotations

from typing import Any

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
