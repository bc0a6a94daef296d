"""Any table as one float matrix, and back again with its dtypes."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from cuexplain.core.device import Array, array_module, is_device_array, to_host
from cuexplain.core.errors import InputError
from cuexplain.data.columns import EXACT_INTEGERS, Column, Kind, as_levels, from_array, positions_in
from cuexplain.data.table import FrameTable, SparseTable, Table


@dataclass(frozen=True)
class Field:
    """How one column is held in the matrix: as itself, or as a position in ``levels``.

    ``gap`` holds the column's spelling of "missing", if its dtype allows several and it showed one:
    a model may tell None from NaN. ``is_blank`` says that it had no value to tell its kind by.
    """

    kind: Kind
    levels: np.ndarray | None = None
    time_dtype: np.dtype | None = None
    gap: tuple[Any, ...] = dataclasses.field(default=(), compare=False)
    is_blank: bool = dataclasses.field(default=False, compare=False)
    is_ordered: bool = dataclasses.field(default=False, compare=False)

    @property
    def has_order(self) -> bool:
        """Whether a higher number in the matrix stands for a higher value."""
        return self.levels is None or self.is_ordered or self.kind in ("integer", "datetime")

    @property
    def is_categorical(self) -> bool:
        """Whether the matrix's numbers are labels, with no order and no distance."""
        return self.levels is not None or self.kind == "boolean"

    def value(self, number: float) -> Any:
        """What a cell of the matrix stands for, or None if it is missing."""
        if number != number:
            return None
        if self.levels is not None:
            return self.levels[int(number)]
        if self.time_dtype is not None:
            return np.int64(number).view(self.time_dtype)
        if self.kind == "float" or not float(number).is_integer():
            return float(number)
        return bool(number) if self.kind == "boolean" else int(number)


@dataclass(frozen=True)
class Schema:
    """Encodes tables whose columns stand in one order. Missing values are NaN in the matrix."""

    template: Table  # no rows; only its kind and dtypes count
    fields: tuple[Field, ...]

    @staticmethod
    def of(table: Table) -> Schema:
        template = table.rows(np.arange(0))
        if isinstance(table, SparseTable) or (not isinstance(table, FrameTable) and _floats(table)):
            kind = from_array(np.empty(0, table.native.dtype), 0).kind
            return Schema(template, (Field(kind),) * table.n_columns)
        fields = []
        for position, cells in enumerate(_object_columns(table)):
            column = table.column(position)
            column = column if column.fits_float64 else column.with_levels()
            field = Field(
                column.kind, column.levels, column.time_dtype, is_ordered=column.is_ordered
            )
            if column.kind == "float" or cells is not None:
                field = _described(field, table, position, column, cells)
            fields.append(field)
        return Schema(template, tuple(fields))

    @property
    def is_plain(self) -> bool:
        """Whether every cell of the matrix is the number that it shows."""
        return all(f.levels is None and f.time_dtype is None for f in self.fields)

    def widened(self, table: Table) -> Schema:
        """This schema with ``table``'s new levels added. Matrices encoded before stay valid."""
        fields = []
        for position, cells in enumerate(_object_columns(table)):
            field, column = self.fields[position], table.column(position)
            if field.is_blank and column.levels is not None:
                field = Field("text", column.levels[:0], gap=field.gap)
            self._check_times(field, table, position, column)
            if not field.gap and (column.kind == "float" or cells is not None):
                gap = _described(field, table, position, column, cells).gap
                field = dataclasses.replace(field, gap=gap) if gap else field
            if field.levels is not None:
                column = column.with_levels()
                assert column.levels is not None
                new = column.present_levels() & (positions_in(column.levels, field.levels) < 0)
                levels = np.concatenate([field.levels, column.levels[new]])
                field = dataclasses.replace(field, levels=levels)
            fields.append(field)
        return Schema(self.template, tuple(fields))

    def _check_times(self, field: Field, table: Table, position: int, column: Column) -> None:
        """Times are held as counts, which would pass for numbers or for times of another sort."""
        kinds = {field.kind, column.kind}
        if "datetime" not in kinds or kinds & {"text", "category"}:
            return
        wanted = _sort_of(self.template, position, field.time_dtype)
        found = _sort_of(table, position, column.time_dtype)
        if found != wanted and _known(column).any():
            raise InputError(
                f"Column {table.label(position)!r} holds {found}, but the background's holds "
                f"{wanted}. Convert one of them."
            )

    def encode(self, table: Table) -> Array:
        """A new C-ordered matrix on ``table``'s device: float32 if all of it is, else float64.

        For a table other than the one that the schema came from, call :meth:`widened` first.
        """
        xp = table.device.xp
        with table.device.active():
            if self.is_plain:
                matrix = xp.array(table.numbers(), order="C")
                if matrix.dtype == np.float32 or not _has_huge_cells(matrix):
                    return matrix
            matrix = xp.empty((table.n_columns, table.n_rows))
            for position, field in enumerate(self.fields):
                matrix[position] = _encode(table.column(position), field, table.label(position))
            return xp.ascontiguousarray(matrix.T)

    def decode(self, matrix: Array, *, keep_device: bool = False) -> Any:
        """Rows of the template's kind and dtypes, which may share ``matrix``'s memory.

        A column whose dtype cannot hold its values, such as 2.5 in an integer column, stays float.
        With ``keep_device`` an array stays where ``matrix`` is instead of where the template is.
        """
        template = self.template
        if isinstance(template, FrameTable):
            return _build_frame(template, self.fields, _moved(matrix, template))
        if isinstance(template, SparseTable):
            return type(template.native)(_narrowed(to_host(matrix), template.native.dtype))
        if self.is_plain and template.is_numeric:
            matrix = matrix if keep_device else _moved(matrix, template)
            return _narrowed(matrix, template.native.dtype)
        cells = _spelled(to_host(matrix), self.fields)
        return (
            cells.astype(template.native.dtype.kind)
            if template.native.dtype.kind in "US"
            else cells
        )


def _floats(table: Table) -> bool:
    return bool(table.native.dtype.kind == "f")


def _known(column: Column) -> Array:
    return column.values == column.values if column.levels is None else column.values >= 0


def _object_columns(table: Table) -> list[np.ndarray | None]:
    """The cells of each column that holds Python objects, and None for each other column."""
    native, positions = table.native, range(table.n_columns)
    if not isinstance(table, FrameTable):
        return [native[:, p] if native.dtype == object else None for p in positions]
    if not table.is_pandas_like or table.device.is_gpu or table.is_numeric:
        return [None] * table.n_columns
    are_objects = [isinstance(d, np.dtype) and d.kind == "O" for d in native.dtypes.tolist()]
    return [native.iloc[:, p].to_numpy() if are_objects[p] else None for p in positions]


def _described(
    field: Field, table: Table, position: int, column: Column, cells: np.ndarray | None
) -> Field:
    """``field`` with what the column's dtype does not tell."""
    known, kind = _known(column), field.kind
    if cells is not None and kind == "integer" and known.any():
        kind = "boolean" if isinstance(cells[known.argmax()], (bool, np.bool_)) else kind
    if known.all():
        return field if kind == field.kind else dataclasses.replace(field, kind=kind)
    gap: tuple[Any, ...] = ()
    if cells is not None:
        gap = (cells[known.argmin()],)
    elif isinstance(table, FrameTable) and not table.is_pandas_like:
        gap = (None if table.frame.get_column(table.keys[position]).null_count() else np.nan,)
    return dataclasses.replace(field, kind=kind, gap=gap, is_blank=not known.any())


def _sort_of(table: Table, position: int, time_dtype: np.dtype | None) -> str:
    if time_dtype is None or time_dtype.kind == "m":
        return "numbers" if time_dtype is None else "durations"
    dtype = table.frame.schema[table.keys[position]] if isinstance(table, FrameTable) else None
    return f"times with{'' if getattr(dtype, 'time_zone', None) else 'out'} a time zone"


def _has_huge_cells(matrix: Array) -> bool:
    """Whether a cell may be an integer that the float has rounded."""
    return bool((matrix >= EXACT_INTEGERS).any() or (matrix <= -EXACT_INTEGERS).any())


def _moved(matrix: Array, template: Table) -> Array:
    same_side = is_device_array(matrix) == template.device.is_gpu
    return matrix if same_side else template.device.put(matrix)


def cell_values(matrix: np.ndarray, fields: tuple[Field, ...]) -> np.ndarray:
    """An object array of what each cell stands for; the last axis runs over ``fields``."""
    cells = matrix.astype(object)
    for position, field in enumerate(fields):
        numbers = matrix[..., position]
        known = ~np.isnan(numbers)
        if field.levels is not None:
            cells[..., position][known] = field.levels[numbers[known].astype(np.intp)]
        elif field.time_dtype is not None:
            times = numbers[known].astype(np.int64).view(field.time_dtype)
            cells[..., position][known] = as_levels(times)
        elif field.kind != "float":
            dtype = np.dtype(bool if field.kind == "boolean" else np.int64)
            cells[..., position][known] = _narrowed(numbers[known], dtype).astype(object)
    return cells


def _spelled(matrix: np.ndarray, fields: tuple[Field, ...]) -> np.ndarray:
    """:func:`cell_values`, with each column's own spelling of "missing"."""
    cells = cell_values(matrix, fields)
    for position, field in enumerate(fields):
        if field.gap:
            cells[np.isnan(matrix[:, position]), position] = field.gap[0]
    return cells


def _encode(column: Column, field: Field, name: Any) -> Array:
    if field.levels is not None:
        column = column.with_levels()
        assert column.levels is not None
        codes = positions_in(column.levels, field.levels)
        if (codes < 0).any() and (column.present_levels() & (codes < 0)).any():
            raise InputError(f"Column {name!r} has values that its schema does not list.")
        return column.look_up(codes)
    if column.kind == "integer" and not column.fits_float64:
        raise InputError(
            f"Column {name!r} has integers past 2**53, which would be rounded since the background "
            "has none so large. Put such a row in the background, or make the column a float."
        )
    numbers = column.numbers(name)
    if field.time_dtype is not None and column.time_dtype not in (None, field.time_dtype):
        own, wanted = _tick(column.time_dtype), _tick(field.time_dtype)
        return numbers * (own / wanted) if own > wanted else numbers / (wanted / own)
    return numbers


def _tick(time_dtype: Any) -> Any:
    return np.ones((), f"m8[{np.datetime_data(time_dtype)[0]}]")


def _narrowed(numbers: Array, dtype: np.dtype) -> Array:
    """``numbers`` as ``dtype`` if that changes none of them."""
    if numbers.dtype == dtype:
        return numbers
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = numbers.astype(dtype)
    same = narrow == numbers
    if dtype.kind == "f":
        same |= numbers != numbers
    return narrow if same.all() else numbers


def _build_frame(template: FrameTable, fields: tuple[Field, ...], matrix: Array) -> Any:
    library = nw.get_native_namespace(template.frame)
    if not template.is_pandas_like:
        schema = template.frame.schema
        series = {
            key: _arrow_like_series(template, key, schema[key], field, matrix[:, position])
            for position, (key, field) in enumerate(zip(template.keys, fields, strict=True))
        }
        is_polars = template.frame.implementation.is_polars()
        return library.DataFrame(series) if is_polars else library.table(series)
    dtypes = template.native.dtypes.tolist()
    # cuDF refuses copy=False, and its category dtype does not hash.
    sharing = {} if template.device.is_gpu else {"copy": False}
    is_uniform = dtypes and all(isinstance(d, np.dtype) and d == matrix.dtype for d in dtypes)
    if is_uniform and all(field.levels is None for field in fields):
        return library.DataFrame(matrix, columns=template.native.columns, **sharing)
    by_column = array_module(matrix).ascontiguousarray(matrix.T)
    built = {
        position: _pandas_like_values(library, dtype, field, by_column[position])
        for position, (dtype, field) in enumerate(zip(dtypes, fields, strict=True))
    }
    frame = library.DataFrame(built, **sharing)
    frame.columns = template.native.columns
    return frame


def _codes(numbers: Array, missing: int) -> Array:
    return array_module(numbers).where(numbers == numbers, numbers, missing).astype(np.int64)


def _times(numbers: Array, field: Field) -> Array:
    counts = _codes(numbers, 0)
    counts[numbers != numbers] = np.iinfo(np.int64).min  # NaT
    return counts.view(field.time_dtype)


def _pandas_like_values(library: Any, dtype: Any, field: Field, numbers: Array) -> Any:
    on_host = isinstance(numbers, np.ndarray)
    if on_host and isinstance(dtype, np.dtype) and (dtype.kind == "O" or field.kind == "text"):
        return library.Series(_spelled(numbers[:, None], (field,))[:, 0], dtype=object)
    if field.levels is not None:
        if str(dtype) == "category":
            if len(field.levels) > len(dtype.categories):
                dtype = library.CategoricalDtype(list(field.levels), dtype.ordered)
            if on_host:
                return library.Categorical.from_codes(_codes(numbers, -1), dtype=dtype)
        missing = [None] * bool((numbers != numbers).any())
        with _holding(dtype):
            levels = library.Series(
                [*field.levels, *missing], dtype=None if field.time_dtype else dtype
            )
        series = levels.take(_codes(numbers, len(field.levels))).reset_index(drop=True)
        if field.time_dtype is None:
            return series
    elif field.time_dtype is not None:
        series = library.Series(_times(to_host(numbers), field))
    elif isinstance(dtype, np.dtype) and on_host:
        return _narrowed(numbers, dtype)
    else:
        series = library.Series(numbers)
        is_blank = field.is_blank and not (numbers == numbers).any()
        if not (is_blank or _fits(numbers, getattr(dtype, "numpy_dtype", dtype))):
            return series
    if getattr(dtype, "tz", None) is not None:
        series = series.dt.tz_localize("UTC")
    return series.astype(dtype)


@contextlib.contextmanager
def _holding(dtype: Any) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"X has values that the background's {dtype} column cannot hold "
            f"({str(error).splitlines()[0]}). Give both the same dtypes."
        ) from error


def _fits(numbers: Array, dtype: Any) -> bool:
    """Whether a nullable column of ``dtype`` can hold these numbers."""
    if not isinstance(dtype, np.dtype) or dtype.kind not in "fiub":
        return isinstance(dtype, np.dtype)
    return bool(_narrowed(numbers[numbers == numbers], dtype).dtype == dtype)


def _arrow_like_series(
    template: FrameTable, key: str, dtype: Any, field: Field, numbers: np.ndarray
) -> Any:
    library = nw.get_native_namespace(template.frame)
    is_polars = template.frame.implementation.is_polars()
    native_dtype = (
        template.native.schema[key] if is_polars else template.native.schema.field(key).type
    )
    is_null = str(native_dtype).lower() == "null"
    outgrows_null = is_null and not np.isnan(numbers).all()
    to_null = not (dtype.is_float() and field.gap and isinstance(field.gap[0], float))

    def series(values: Any, dtype: Any = None) -> Any:
        if is_polars:
            return library.Series(key, values, dtype, nan_to_null=to_null)
        return library.chunked_array([_arrow_array(library, values, dtype, to_null)])

    if field.levels is not None and field.time_dtype is None:
        if dtype == nw.Enum and is_polars:
            native_dtype = library.Enum(list(field.levels))
        with _holding(native_dtype):
            levels = series([*field.levels, None], None if is_null else native_dtype)
        codes = _codes(numbers, len(field.levels))
        return nw.from_native(levels, series_only=True)[codes].to_native()
    if field.levels is not None:
        times = np.array([*field.levels, "NaT"], field.time_dtype)
        native = series(times[_codes(numbers, len(field.levels))]).cast(native_dtype)
    elif field.time_dtype is not None:
        native = series(_times(numbers, field)).cast(native_dtype)
    else:
        native = series(np.ascontiguousarray(numbers))
        plain = "bool" if dtype == nw.Boolean else str(dtype).lower()
        if not outgrows_null and (plain not in np.sctypeDict or _fits(numbers, np.dtype(plain))):
            native = native.cast(native_dtype)
    return native


def _arrow_array(library: Any, values: Any, dtype: Any, nan_to_null: bool) -> Any:
    """PyArrow 18 cannot build a dictionary of large strings at once."""
    if dtype is None or not library.types.is_dictionary(dtype):
        return library.array(values, dtype, from_pandas=nan_to_null)
    coded = library.array(values, dtype.value_type, from_pandas=nan_to_null).dictionary_encode()
    fits = len(coded.dictionary) - 1 <= np.iinfo(dtype.index_type.to_pandas_dtype()).max
    codes = coded.indices.cast(dtype.index_type) if fits else coded.indices
    return library.DictionaryArray.from_arrays(codes, coded.dictionary, ordered=dtype.ordered)
