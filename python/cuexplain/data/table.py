"""One view of every kind of table that users pass. Nothing here changes its input."""

from __future__ import annotations

import abc
import collections
import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from cuexplain.core.device import (
    CPU,
    Array,
    Device,
    as_cupy,
    cupy,
    is_device_array,
    rescued,
    to_host,
)
from cuexplain.core.errors import InputError, InputTypeError, listing
from cuexplain.data import columns
from cuexplain.data.blocks import Blocks
from cuexplain.data.columns import Column

_LABEL_KINDS = ("category", "text")
_KINDS = "a NumPy or CuPy array, a SciPy sparse matrix, or a pandas, polars, PyArrow or cuDF frame"


class Table(abc.ABC):
    """Rows and columns. Make one with :func:`as_table`.

    Attributes
    ----------
    native
        The two-dimensional array, CSR matrix or frame, of the kind that the user gave.
    names
        Column names as text, or None if the table has none.
    is_row
        Whether the user gave one row without a row axis, and so expects a result without one.
    blocks
        The columns by kind if the table is a pandas frame, else None.
    """

    native: Any
    names: tuple[str, ...] | None = None
    device: Device = CPU
    is_row = False
    blocks: Blocks | None = None

    @property
    def n_rows(self) -> int:
        return int(self.native.shape[0])

    @property
    def n_columns(self) -> int:
        return int(self.native.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.n_columns

    @property
    def index(self) -> Any:
        """The row labels of a pandas or cuDF frame, else None."""
        return None

    @property
    def labels(self) -> list[str]:
        """Column names to show: the table's own, or ``Feature 0`` and so on."""
        return list(self.names or default_names(self.n_columns))

    @property
    def is_numeric(self) -> bool:
        """Whether one float array holds every column as it is."""
        return self.native.dtype.kind in "fiub"

    def label(self, position: int) -> str | int:
        return self.names[position] if self.names else int(position)

    def has_missing(self) -> bool:
        """A quick look for NaN or null; a sparse matrix's absent entries do not count."""
        values = self.native.data if isinstance(self, SparseTable) else self.native
        if values.dtype.kind != "f":
            return False
        with self.device.active():
            return bool(self.device.xp.count_nonzero(values != values))

    def has_own_codes(self, position: int) -> bool:
        """Whether a category column's codes are part of its dtype, and not of the rows at hand."""
        return False

    def label_columns(self) -> list[int]:
        """The positions of the columns that hold categories or text."""
        return [p for p in range(self.n_columns) if self.column(p).kind in _LABEL_KINDS]

    @abc.abstractmethod
    def column(self, position: int) -> Column: ...

    def numbers(self, positions: Sequence[int] | np.ndarray | None = None) -> Array:
        """Columns (by default all) as a dense float array, which may share the input's memory."""
        chosen = range(self.n_columns) if positions is None else positions
        dtype = np.float32 if self._are_float32(chosen) else np.float64
        with self.device.active():
            matrix = self.device.xp.empty((len(chosen), self.n_rows), dtype)
            for row, position in zip(matrix, chosen, strict=True):
                row[:] = self.column(position).numbers(self.label(position))
        return matrix.T

    def _are_float32(self, positions: Iterable[int]) -> bool:
        return False

    def rows(self, which: slice | np.ndarray) -> Table:
        """The rows in a slice, or at the positions in a host array."""
        with self.device.active():
            return self._like(self.native[which])

    def select(self, positions: Sequence[int] | np.ndarray) -> Table:
        names = self.names and tuple(self.names[p] for p in positions)
        with self.device.active():
            return self._like(self.native[:, np.asarray(positions, np.intp)], names)

    def copy(self) -> Table:
        """A table that later changes to the user's object do not reach."""
        with self.device.active():
            return self._like(self.native.copy())

    def on_host(self) -> Table:
        return self

    def _like(self, native: Any, names: tuple[str, ...] | None = None) -> Table:
        table = as_table(native)
        table.names = names or self.names
        return table


class ArrayTable(Table):
    def __init__(self, array: Array, names: tuple[str, ...] | None = None) -> None:
        if array.ndim not in (1, 2):
            raise InputError(f"A table has rows and columns, but this has shape {array.shape}.")
        if not array.dtype.isnative:  # as files give it; XGBoost would misread the bytes
            array = array.astype(array.dtype.newbyteorder("="))
        self.is_row = array.ndim == 1
        self.native = array[None] if self.is_row else array
        self.names = names
        self.device = Device.of(array)

    def column(self, position: int) -> Column:
        return columns.from_array(self.native[:, position], self.label(position))

    def numbers(self, positions: Sequence[int] | np.ndarray | None = None) -> Array:
        if not self.is_numeric:
            return super().numbers(positions)
        if positions is None and self.native.dtype.char in "fd":
            return self.native
        with self.device.active():
            return _floats(self.native if positions is None else self.native[:, positions])

    def on_host(self) -> Table:
        return self._like(to_host(self.native))


class SparseTable(Table):
    def __init__(self, matrix: Any) -> None:
        self.is_row = matrix.ndim == 1
        self.native = (matrix.reshape(1, -1) if self.is_row else matrix).tocsr()
        if not self.is_numeric:
            raise InputTypeError(f"A sparse matrix must hold real numbers, not {matrix.dtype}.")

    def column(self, position: int) -> Column:
        return columns.from_array(self.native[:, [position]].toarray()[:, 0], position)

    def numbers(
        self, positions: Sequence[int] | np.ndarray | None = None, absent: float = 0.0
    ) -> Array:
        """As for any table; entries that are not stored become ``absent``."""
        chosen = self.native if positions is None else self.native[:, positions]
        dense = _floats(chosen.toarray())
        if absent != 0:
            stored = np.repeat(np.arange(len(dense)), np.diff(chosen.indptr)), chosen.indices
            values = dense[stored]
            dense.fill(absent)
            dense[stored] = values
        return dense


class FrameTable(Table):
    def __init__(self, native: Any) -> None:
        self.native = native
        self.is_pandas_like = hasattr(native, "iloc")
        labels = getattr(native, "column_names", None) if not self.is_pandas_like else None
        labels = native.columns if labels is None else labels
        self.keys = labels if isinstance(labels, list) else labels.tolist()
        self.names = tuple(map(str, self.keys))
        if len(set(self.names)) < len(self.names):
            repeated = [name for name, n in collections.Counter(self.names).items() if n > 1]
            raise InputError(f"Column names must differ, but {listing(repeated)} repeats. Rename.")
        if nw.dependencies.is_cudf_dataframe(native):
            self.device = Device(cupy().cuda.runtime.getDevice())

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameTable, (self.native,), {"is_row": self.is_row}

    @functools.cached_property
    def frame(self) -> nw.DataFrame[Any]:
        return nw.from_native(self.native, eager_only=True)

    @property
    def index(self) -> Any:
        return self.native.index if self.is_pandas_like else None

    @functools.cached_property
    def blocks(self) -> Blocks | None:  # type: ignore[override]
        return Blocks(self.native) if self.is_pandas_like and not self.device.is_gpu else None

    @functools.cached_property
    def pandas_dtypes(self) -> list[Any]:
        """Of a pandas or cuDF frame. cuDF's may not hash."""
        return self.native.dtypes.tolist() if self.keys else []  # type: ignore[no-any-return]

    @functools.cached_property
    def is_numeric(self) -> bool:  # type: ignore[override]
        if self.blocks is not None:
            return len(self.blocks.plain) == len(self.keys)
        if self.is_pandas_like:
            return all(isinstance(d, np.dtype) and d.kind in "fiub" for d in self.pandas_dtypes)
        return all(d.is_float() or d.is_integer() for d in self.frame.schema.values())

    def has_missing(self) -> bool:
        if self.is_pandas_like and self.device.is_gpu:
            return bool(self.native.isna().values.any())
        if self.is_pandas_like and self.is_numeric:
            return bool(np.count_nonzero(np.isnan(self.native.to_numpy(np.float64))))
        if (blocks := self.blocks) is not None:
            others = (blocks.arrays[position] for position in blocks.others)
            return blocks.has_gaps() or any(map(columns.has_missing, others))
        return any(self.frame.null_count().row(0))

    def has_own_codes(self, position: int) -> bool:
        return self.is_pandas_like or self.frame.schema[self.keys[position]] == nw.Enum

    def column(self, position: int) -> Column:
        key = self.keys[position]
        if self.blocks is not None:
            plain = columns.from_pandas_array(self.blocks.arrays[position], key)
            if plain is not None:
                return plain
        return columns.from_series(self.frame.get_column(key))

    def label_columns(self) -> list[int]:
        if self.blocks is None:
            return super().label_columns()
        others = [p for p in self.blocks.others if self.column(p).kind in _LABEL_KINDS]
        return sorted(self.blocks.categorical + others)

    def numbers(self, positions: Sequence[int] | np.ndarray | None = None) -> Array:
        if self.device.is_gpu or not self.is_numeric:
            return super().numbers(positions)
        table: Any = self if positions is None else self.select(positions)
        native = table.native
        if not self.is_pandas_like:
            matrix = nw.from_native(native, eager_only=True).to_numpy() if native.shape[1] else None
            return super().numbers(positions) if matrix is None else _floats(matrix)
        all_single = set(table.pandas_dtypes) == {np.dtype(np.float32)}
        return native.to_numpy(np.float32 if all_single else np.float64)

    def _are_float32(self, positions: Iterable[int]) -> bool:
        if not self.is_pandas_like or not self.keys:
            return False
        dtypes = self.pandas_dtypes
        return all(isinstance(dtypes[p], np.dtype) and dtypes[p] == np.float32 for p in positions)

    def rows(self, which: slice | np.ndarray) -> Table:
        if self.is_pandas_like:
            return FrameTable(self.native.iloc[which])
        return FrameTable(self.frame[which].to_native())

    def select(self, positions: Sequence[int] | np.ndarray) -> Table:
        if self.is_pandas_like:
            return FrameTable(self.native.iloc[:, list(positions)])
        return FrameTable(self.native.select([self.keys[p] for p in positions]))

    def copy(self) -> Table:
        if self.is_pandas_like:
            return FrameTable(self.native.copy())
        return self.rows(np.arange(self.n_rows))  # they may share memory with a NumPy array

    def on_host(self) -> Table:
        return FrameTable(self.native.to_pandas()) if self.device.is_gpu else self


def _floats(array: Array) -> Array:
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)


@functools.lru_cache(maxsize=8)
def default_names(count: int) -> tuple[str, ...]:
    return tuple(f"Feature {position}" for position in range(count))


def as_table(data: Any, what: str = "X") -> Table:
    """View ``data`` as a table; ``what`` names the argument in errors."""
    if type(data) is np.ndarray and data.dtype.names is None and data.ndim:
        return ArrayTable(data)
    if isinstance(data, Table):
        return data
    data = rescued(data)
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(data):
        return SparseTable(data)
    known = nw.dependencies
    if known.is_pandas_like_series(data):
        is_mixed = data.dtype == object and not known.is_cudf_series(data)
        row = FrameTable(data.to_frame().T.infer_objects() if is_mixed else data.to_frame().T)
        row.is_row = True
        return row
    if (arrow := sys.modules.get("pyarrow")) and isinstance(data, arrow.RecordBatch):
        return FrameTable(arrow.Table.from_batches([data]))
    if known.is_pandas_like_dataframe(data) or known.is_polars_dataframe(data):
        return FrameTable(data)
    if known.is_pyarrow_table(data):
        return FrameTable(data)
    if hasattr(data, "compute") or hasattr(data, "collect"):
        raise InputTypeError(
            f"{what} is a lazy {type(data).__name__}. Collect it first, or use cuexplain.dask."
        )
    data = data.detach() if hasattr(data, "detach") else data  # a torch tensor
    if is_device_array(data):
        return ArrayTable(as_cupy(data))
    if not (isinstance(data, (list, tuple)) or hasattr(data, "__array__")):
        raise InputTypeError(f"{what} must be {_KINDS}, not {type(data).__name__}.")
    return _host_array_table(data, what)


def _host_array_table(data: Any, what: str) -> ArrayTable:
    if isinstance(data, np.ma.MaskedArray):
        return ArrayTable(np.where(np.ma.getmaskarray(data), np.nan, data.data))
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError(f"{what} must have the same number of values in each row.") from error
    if array.dtype.names:
        return ArrayTable(np.array(array.tolist(), object), array.dtype.names)
    if array.dtype.kind in "US" and isinstance(data, (list, tuple)):
        array = np.array(data, object)  # or the numbers beside the text would become text
    return ArrayTable(array)
