"""Parquet and CSV output."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from cuexplain.cli.cells import is_text
from cuexplain.core.errors import InputError

_FORMULA_START = r"^([\t\r\n]|\s*[-+=@＝＋－＠])"
_SIGNED_NUMBER = r"^[-+]\d+([.,]\d+)?([eE][-+]?\d+)?$"


@contextlib.contextmanager
def table_writer(
    path: Path, suffix: str, schema: pa.Schema
) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that appends rows to ``path``, in the format that ``suffix`` names."""
    if suffix.lower() == ".parquet":
        # Shapley values seldom repeat, so a dictionary of them would cost time and save nothing.
        repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
        with pq.ParquetWriter(
            path, schema, use_dictionary=repeating, write_page_checksum=True
        ) as writer:
            yield writer.write_table
        return
    with pyarrow.csv.CSVWriter(str(path), _inert_table(schema.empty_table()).schema) as writer:
        yield lambda table: writer.write_table(_inert_table(table))


def _inert_table(table: pa.Table) -> pa.Table:
    names = _inert(pa.array(table.column_names, pa.string())).to_pylist()
    return pa.table(list(map(_inert_column, table.column_names, table.columns)), names=names)


def _inert_column(name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    # A type such as pandas' periods would be written as the numbers that it is stored in.
    if is_text(getattr(cells.type, "storage_type", pa.string())):
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return _inert(cells)
    raise InputError(f"CSV cannot hold column {name!r} ({cells.type}). Write .parquet instead.")


def _inert(cells: pa.Array) -> pa.Array:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_of_kind = (pa.types.is_floating, pa.types.is_integer, pa.types.is_temporal)
    if any(test(cells.type) for test in is_of_kind):
        return cells
    text = cells.cast(pa.string())
    is_formula = pc.match_substring_regex(text, _FORMULA_START)
    if not pc.any(is_formula).as_py():
        return text
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(text, _SIGNED_NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
