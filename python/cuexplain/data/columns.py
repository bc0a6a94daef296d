"""One column of any table, as plain numbers or as codes into its levels."""

from __future__ import annotations

import datetime
import decimal
import numbers
from dataclasses import dataclass
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np

from cuexplain.core.device import Array, array_module, to_host
from cuexplain.core.errors import InputError, InputTypeError, listing
from cuexplain.core.memo import by_identity

Kind = Literal["float", "integer", "boolean", "datetime", "category", "text"]
_NUMBER = (numbers.Real, decimal.Decimal, np.bool_)
_KIND_OF_DTYPE: dict[str, Kind] = {"f": "float", "i": "integer", "u": "integer", "b": "boolean"}
EXACT_INTEGERS = 2**53
_FEW_CELLS = 2000  # up to here a Python list beats polars, whose every step runs a query


@dataclass(frozen=True)
class Column:
    """``values`` are numbers with NaN for missing, or codes into ``levels`` with -1 for missing.

    Categories and text always have levels. A datetime is a count of its own unit, ``time_dtype``.
    """

    kind: Kind
    values: Array
    levels: np.ndarray | None = None
    time_dtype: np.dtype | None = None
    is_ordered: bool = False  # a category whose levels run from low to high

    def numbers(self, name: Any) -> Array:
        """The values as numbers; levels that are numbers stand for themselves."""
        if self.levels is None:
            return self.values
        is_text = [not isinstance(level, _NUMBER) for level in self.levels]
        if any(is_text):
            raise InputError(
                f"Column {name!r} must be numeric but holds {listing(self.levels[is_text], 3)}. "
                "Convert it as you did for training."
            )
        return self.look_up(self.levels.astype(np.float64))

    def look_up(self, number_of_level: np.ndarray) -> Array:
        """Each row's level replaced by a number, and NaN where it is missing."""
        table = np.append(np.asarray(number_of_level, np.float64), np.nan)
        return array_module(self.values).asarray(table)[self.values]

    def present_levels(self) -> np.ndarray:
        """Which levels occur in at least one row."""
        assert self.levels is not None
        xp = array_module(self.values)
        seen = xp.zeros(len(self.levels) + 1, bool)
        seen[self.values] = True
        return to_host(seen)[:-1]

    def with_levels(self) -> Column:
        """The same column with every distinct value as a level."""
        if self.levels is not None:
            return self
        xp = array_module(self.values)
        known = self.values == self.values
        distinct = xp.unique(self.values[known])
        codes = xp.where(known, xp.searchsorted(distinct, self.values), -1)
        levels = to_host(distinct)
        if self.time_dtype is not None:
            levels = levels.astype(np.int64).view(self.time_dtype)
        elif self.kind in ("integer", "boolean") and levels.dtype.kind == "f":
            levels = levels.astype(np.int64 if self.kind == "integer" else bool)
        return Column(self.kind, codes, as_levels(levels), self.time_dtype)

    @property
    def fits_float64(self) -> bool:
        """False for integers, such as long identifiers, that a float would change."""
        values = self.values
        if self.levels is not None or values.dtype.kind not in "iu" or values.itemsize < 8:
            return True
        if self.time_dtype is not None:  # nanoseconds are large, but mostly round
            return bool((values.astype(np.float64).astype(np.int64) == values).all())
        return not len(values) or max(int(values.max()), -int(values.min())) <= EXACT_INTEGERS


def as_levels(values: Any) -> np.ndarray:
    """A one-dimensional object array, whatever the values are."""
    if isinstance(values, np.ndarray) and values.dtype.kind not in "Mm":
        values = values.tolist()
    return np.fromiter(values, object, len(values))


def positions_in(levels: Any, known: Any) -> np.ndarray:
    """Where each of ``levels`` stands in ``known``, or -1."""
    position = {level: i for i, level in enumerate(known)}
    return np.fromiter((position.get(level, -1) for level in levels), np.int64, len(levels))


def from_array(values: Array, name: Any) -> Column:
    kind = values.dtype.kind
    if kind in _KIND_OF_DTYPE:
        return Column(_KIND_OF_DTYPE[kind], values)
    if kind in "Mm":
        return _from_counts(values.view(np.int64), np.isnat(values), values.dtype)
    if kind not in "OUST":
        raise InputTypeError(
            f"Column {name!r} has dtype {values.dtype}, which cannot be explained."
        )
    cells = values.tolist()
    try:
        distinct = [cell for cell in dict.fromkeys(cells) if not _is_missing(cell)]
    except TypeError as error:
        raise InputTypeError(f"Column {name!r} must hold one value per row: {error}.") from None
    column = Column("text", positions_in(values, distinct), as_levels(distinct))
    return _numeric_if_possible(column)


def _is_missing(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def _numeric_if_possible(column: Column) -> Column:
    """An object column that holds only numbers is a numeric column."""
    assert column.levels is not None
    if not all(isinstance(level, _NUMBER) for level in column.levels):
        return column
    whole = [level for level in column.levels if isinstance(level, (numbers.Integral, np.bool_))]
    if any(abs(int(level)) > EXACT_INTEGERS for level in whole):
        return column
    is_whole = 0 < len(whole) == len(column.levels)
    return Column("integer" if is_whole else "float", column.numbers(None))


def _from_counts(counts: Array, missing: Array, time_dtype: np.dtype) -> Column:
    values = array_module(counts).where(missing, np.nan, counts) if missing.any() else counts
    return Column("datetime", values, time_dtype=time_dtype)


def from_pandas_array(array: Any, name: Any) -> Column | None:
    """Plain numbers and categories; None for what needs :func:`from_series`."""
    if isinstance(array, np.ndarray):
        return from_array(array, name) if array.dtype.kind in _KIND_OF_DTYPE else None
    if is_categorical(array):
        levels = category_levels(array.dtype)
        return Column("category", array.codes, levels, is_ordered=bool(array.ordered))
    return None


@by_identity
def category_levels(dtype: Any) -> np.ndarray:
    """The categories of a pandas dtype. Rows cut from one frame share it, and so this array."""
    return as_levels(dtype.categories.tolist())


def is_categorical(array: Any) -> bool:
    return type(array).__name__ == "Categorical"


def has_missing(array: Any) -> bool:
    """Whether a column of a pandas frame holds NaN or null."""
    if not isinstance(array, np.ndarray):
        return bool(array.isna().any())
    if array.dtype.kind == "O":
        return any(map(_is_missing, array))
    return array.dtype.kind not in "iub" and bool((array != array).any())


def from_series(series: nw.Series[Any]) -> Column:
    """A column of a pandas, polars, PyArrow or cuDF frame. A cuDF column stays on its device."""
    dtype, native = series.dtype, series.to_native()
    if series.implementation.is_pandas() and isinstance(native.dtype, np.dtype):
        if native.dtype.kind != "O":
            return from_array(native.to_numpy(), series.name)
    elif dtype == nw.Date:
        series = series.cast(nw.Datetime("ms"))
        dtype = series.dtype
    if dtype.is_nested():
        raise InputTypeError(f"Column {series.name!r} must hold one value per row, not {dtype}.")
    if isinstance(dtype, (nw.Datetime, nw.Duration)):
        unit = np.dtype(f"{'M' if isinstance(dtype, nw.Datetime) else 'm'}8[{dtype.time_unit}]")
        return _from_counts(_time_counts(series), _array(series.is_null()), unit)
    if dtype.is_numeric() or dtype == nw.Boolean:
        kind: Kind = "boolean" if dtype == nw.Boolean else "float"
        kind = "integer" if dtype.is_integer() else kind
        if kind == "integer" and 0 < series.null_count() < len(series):
            filled = Column(kind, _array(series.fill_null(series.min())))
            if not filled.fits_float64:  # the usual NaN for a gap would round the others
                coded = filled.with_levels()
                coded.values[_array(series.is_null())] = -1
                return coded
        if dtype.is_decimal() or (series.null_count() and dtype != nw.Float32):
            series = series.cast(nw.Float64)
        return Column(kind, _array(series))
    codes, levels = _factorize(series)
    if dtype in (nw.Categorical, nw.Enum):
        is_ordered = dtype == nw.Enum or nw.is_ordered_categorical(series)
        return Column("category", codes, levels, is_ordered=is_ordered)
    column = Column("text", codes, levels)
    return column if dtype == nw.String and len(levels) else _numeric_if_possible(column)


def _array(series: nw.Series[Any]) -> Array:
    if not series.implementation.is_cudf():
        return series.to_numpy()
    native = series.to_native()
    if not isinstance(native.dtype, np.dtype):  # to_cupy cannot read pandas's nullable dtypes
        native = native.astype(native.dtype.numpy_dtype)
    # An empty column may have no buffer to share.
    return native.to_cupy(copy=not len(native), na_value=np.nan if series.null_count() else None)


def _time_counts(series: nw.Series[Any]) -> Array:
    if series.implementation.is_pandas():  # pandas will not cast NaT to an integer
        series = series.fill_null(series.min() if series.count() else datetime.timedelta(0))
    return _array(series.cast(nw.Int64).fill_null(0))


def _factorize(series: nw.Series[Any]) -> tuple[Array, np.ndarray]:
    """Codes and levels by each library's own means: narwhals has no such call."""
    native, implementation = series.to_native(), series.implementation
    if implementation.is_polars():
        return _factorize_polars(native, implementation.to_native_namespace())
    if implementation.is_pyarrow():
        encoded = native.dictionary_encode().unify_dictionaries().combine_chunks()
        return encoded.indices.fill_null(-1).to_numpy(), as_levels(encoded.dictionary.to_pylist())
    if implementation.is_cudf():
        native = native if str(native.dtype) == "category" else native.astype("category")
        codes = native.cat.codes.astype("int32").fillna(-1).to_cupy(copy=not len(native))
        return codes, as_levels(native.cat.categories.to_pandas().tolist())
    try:
        codes, levels = native.factorize()
    except TypeError as error:
        raise InputTypeError(
            f"Column {series.name!r} must hold one value per row: {error}."
        ) from None
    return codes, as_levels(levels.tolist())


def _factorize_polars(native: Any, polars: Any) -> tuple[np.ndarray, np.ndarray]:
    is_enum = native.dtype == polars.Enum
    if len(native) <= _FEW_CELLS and (
        is_enum or native.dtype in (polars.String, polars.Categorical)
    ):
        cells = native.to_list()
        names = native.dtype.categories.to_list() if is_enum else sorted(set(cells) - {None})
        return positions_in(cells, names), as_levels(names)
    if is_enum:
        codes = native.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
        return codes, as_levels(native.dtype.categories.to_list())
    levels = native.drop_nulls().unique().sort()
    if native.dtype == polars.Categorical:  # its own codes count levels of other columns too
        physical = levels.to_physical().to_numpy()
        code_of = np.full(int(physical.max(initial=0)) + 2, -1, np.int32)
        code_of[physical] = np.arange(len(levels))
        codes = code_of[native.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()]
    elif len(levels):
        codes = native.replace_strict(levels, np.arange(len(levels)), default=-1).to_numpy()
    else:
        codes = np.full(len(native), -1)
    return codes, as_levels(levels.to_list())
