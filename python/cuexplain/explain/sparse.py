"""Sparse rows as a dense matrix of chosen columns, and back.

XGBoost reads an absent entry as missing but a stored zero as zero, so the matrix keeps them apart:
a stored zero is ``-0.0``.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def encode(rows: Any, columns: np.ndarray | None) -> np.ndarray:
    rows = rows.copy() if columns is None else rows[:, columns]
    rows.sum_duplicates()
    dense = np.zeros(rows.shape, np.float32 if rows.dtype == np.float32 else np.float64)
    owners = np.repeat(np.arange(len(dense)), np.diff(rows.indptr))
    dense[owners, rows.indices] = np.where(rows.data == 0, -0.0, rows.data)
    return dense


def decode(matrix: np.ndarray, template: Any, columns: np.ndarray | None) -> Any:
    """A CSR matrix like ``template``, and of its dtype if that can hold the values."""
    stored = matrix.view(f"u{matrix.itemsize}") != 0
    cells = np.flatnonzero(stored)
    values, indices = matrix.ravel()[cells], cells % matrix.shape[1]
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = values.astype(template.dtype, copy=False)
    if narrow is not values and np.array_equal(narrow, values, equal_nan=True):
        values = narrow
    indices = indices if columns is None else columns[indices]
    starts = np.append(0, stored.sum(axis=1).cumsum())
    # scikit-learn's trees and SVMs take only 32-bit positions.
    position = np.int32 if template.shape[1] < 2**31 else np.int64
    return type(template)(
        (values, indices.astype(position), starts.astype(position)),
        shape=(len(matrix), template.shape[1]),
    )
