"""How scikit-learn's trees read a table, and which categories their set splits send each way."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import Array
from cuexplain.data.columns import Column
from cuexplain.data.table import FrameTable, SparseTable, Table
from cuexplain.kernels.jit import jit
from cuexplain.models.inputs import Inputs, Rejected

NUMERIC, BITSET, HASH = range(3)  # the values of ``split_kind``


@dataclass
class SklearnInputs(Inputs):
    """scikit-learn makes one array of a frame, so a column's fate depends on the others."""

    def _check_kind(self, table: Table, name: Any, kind: Rejected) -> None:
        if kind in self.rejects and not self._are_all(table, "datetime"):
            super()._check_kind(table, name, kind)

    def _are_all(self, table: Table, kind: str) -> bool:
        numeric = (p for p in range(table.n_columns) if p not in self.levels)
        return all(table.column(position).kind == kind for position in numeric)

    def _with_rounded_integers(self, table: Table, matrix: Array, held: np.ndarray) -> Array:
        rounded = super()._with_rounded_integers(table, matrix, held)
        return matrix if rounded is matrix or self._passes_through_float64(table) else rounded

    def _passes_through_float64(self, table: Table) -> bool:
        if not isinstance(table, FrameTable) or table.frame.implementation.is_pyarrow():
            return False
        if not table.is_pandas_like:
            return not self._are_all(table, "integer")
        dtypes = [dtype for p, dtype in enumerate(table.native.dtypes) if p not in self.levels]
        is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes)
        return is_plain and np.result_type(*dtypes).kind == "f"

    def _recode(self, table: Table, position: int, column: Column, levels: np.ndarray) -> Array:
        if column.levels is None and self._holds_rejected(column.values):
            self._check_finite(column.values, table.label(position))
        codes = super()._recode(table, position, column, levels)
        # To its encoder, None is a category like any other, and only NaN is missing.
        for code in [code for code in range(len(levels))[-2:] if levels[code] is None]:
            codes[_is_none(table, position)] = code
        return codes


def _is_none(table: Table, position: int) -> np.ndarray:
    if isinstance(table, SparseTable):
        return np.zeros(table.n_rows, bool)
    if isinstance(table, FrameTable):
        cells = table.frame.get_column(table.keys[position]).to_list()
    else:
        cells = table.native[:, position].tolist()
    return np.array([cell is None for cell in cells], bool)


@jit
def codes_against_missing(
    left: np.ndarray,
    right: np.ndarray,
    feature: np.ndarray,
    kind: np.ndarray,
    bits: np.ndarray,
    missing_left: np.ndarray,
    n_categories: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of a set split and a code that it sends the other way than missing values.

    Codes that an earlier split keeps from the node are left out, since a hash has a way for all.
    """
    parent = np.full(len(left), -1)
    for node in np.flatnonzero(left >= 0):
        parent[left[node]] = parent[right[node]] = node
    nodes, codes = [0][:0], [0][:0]
    for node in np.flatnonzero((kind > NUMERIC) & (left >= 0)):
        path, child = [(node, missing_left[node] == 0)], node
        while parent[child] >= 0:
            above = parent[child]
            if feature[above] == feature[node]:
                path.append((above, left[above] == child))
            child = above
        for code in range(n_categories[feature[node]]):
            for split, is_left in path:
                if _goes_left(kind[split], bits, split, code) != is_left:
                    break
            else:
                nodes.append(int(node))
                codes.append(code)
    return np.array(nodes), np.array(codes)


@jit
def _goes_left(kind: int, bits: np.ndarray, node: int, code: int) -> bool:
    if kind == BITSET:
        return bool(bits[node, code >> 5] >> (code & 31) & 1)
    mixed = np.int64(bits[node, 0]) ^ code  # the "lowbias32" hash of a seed and the code
    mixed = (mixed ^ mixed >> 16) * 0x7FEB352D & 0xFFFFFFFF
    mixed = (mixed ^ mixed >> 15) * 0x846CA68B & 0xFFFFFFFF
    return bool((mixed ^ mixed >> 16) & 1)
