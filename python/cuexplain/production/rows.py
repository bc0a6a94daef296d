"""A request's rows as cache keys and as values that JSON can hold."""

from __future__ import annotations

import contextlib
import decimal
import hashlib
import marshal
import math
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from cuexplain.core.memo import by_identity
from cuexplain.data.table import FrameTable, SparseTable, Table

_AS_THEY_ARE = (str, int, bool, type(None))


class SparseRow(dict[int, Any]):
    """A row's stored cells by column. Any other column gives ``absent``."""

    absent = 0.0

    def __missing__(self, column: int) -> float:
        return self.absent


def read_cells(table: Table, absent: float = 0.0) -> list[Any]:
    """Each row of a host table, as something that gives a Python object for a column's position."""
    if isinstance(table, SparseTable):
        return _sparse_rows(table.native.astype(np.float64), absent)
    if not isinstance(table, FrameTable):
        is_time = table.native.dtype.kind in "Mm"
        return list(map(list, table.native)) if is_time else table.native.tolist()
    return table.frame.rows() if table.blocks is None else table.blocks.cells()


def _sparse_rows(matrix: Any, absent: float) -> list[SparseRow]:
    matrix.sum_duplicates()
    columns, cells, ends = matrix.indices.tolist(), matrix.data.tolist(), matrix.indptr.tolist()
    parts = map(slice, ends[:-1], ends[1:])
    rows = [SparseRow(zip(columns[part], cells[part], strict=True)) for part in parts]
    for row in rows:
        row.absent = absent
    return rows


def row_keys(prefix: bytes, table: Table, cells: list[Any]) -> list[bytes]:
    """A digest of ``prefix`` and all that a model can see of each row: names and dtypes too."""
    native = table.native
    if isinstance(table, FrameTable):
        kinds, rows = _frame_contents(table, cells)
    elif isinstance(table, SparseTable):
        kinds, ends = native.dtype.str, native.indptr
        parts = map(slice, ends[:-1], ends[1:])
        rows = [
            native.indices[p].astype(np.int64).tobytes() + native.data[p].tobytes() for p in parts
        ]
    elif native.dtype.kind in "OT":
        kinds, rows = "objects", [ascii(row).encode() for row in cells]
    else:
        kinds, rows = native.dtype.str, [row.tobytes() for row in native]
    header = ascii((type(native), table.names, table.n_columns, kinds)).encode()
    prefix = hashlib.sha256(prefix + header).digest()
    return [hashlib.sha256(prefix + row).digest() for row in rows]


def _frame_contents(table: FrameTable, cells: list[Any]) -> tuple[Any, list[bytes]]:
    kinds: list[Any] = []
    if (blocks := table.blocks) is not None:
        # Some models read a category by its code, which depends on the other categories.
        letters = np.zeros(table.n_columns, np.uint8)
        letters[blocks.plain] = [dtype.num + 1 for dtype in blocks.plain_dtypes]
        described = dict(zip(blocks.categorical, map(_digest, blocks.category_dtypes), strict=True))
        described |= {position: blocks.arrays[position].dtype.name for position in blocks.others}
        kinds = [letters.tobytes(), *(described[position] for position in sorted(described))]
        if not blocks.others:  # marshal is quicker; its version 2 depends only on the values
            with contextlib.suppress(ValueError):
                return kinds, [marshal.dumps(row, 2) for row in cells]
    else:
        for position, dtype in enumerate(table.frame.schema.values()):
            kinds.append(list(dtype.categories) if dtype == nw.Enum else str(dtype))  # type: ignore[attr-defined]
            if getattr(dtype, "time_unit", None) == "ns":  # finer than Python's own times
                counts = table.column(position).values.tolist()
                cells = [(*row, count) for row, count in zip(cells, counts, strict=True)]
    return kinds, [ascii(row).encode() for row in cells]


@by_identity
def _digest(dtype: Any) -> str:
    listed = ascii((dtype.categories.tolist(), dtype.ordered))
    return hashlib.sha256(listed.encode()).hexdigest()[:32]


def json_value(cell: Any) -> Any:
    """None for a missing value, and text for an infinity, a time or any other object."""
    if type(cell) is float:
        return cell if math.isfinite(cell) else None if cell != cell else str(cell)
    if type(cell) in _AS_THEY_ARE:
        return cell
    if isinstance(cell, (np.datetime64, np.timedelta64)):
        return None if np.isnat(cell) else str(cell)
    if isinstance(cell, (decimal.Decimal, np.floating)):
        return json_value(float(cell))
    if isinstance(cell, np.generic):
        return json_value(cell.item())
    if type(cell).__name__ in ("NAType", "NaTType"):
        return None
    return cell.isoformat() if hasattr(cell, "isoformat") else str(cell)
