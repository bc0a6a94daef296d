"""Explanations as Parquet files.

The table has a row for each explained row. A manifest in the file's metadata says which columns
make up each array, and holds the names and labels.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cuexplain.core.errors import CuexplainError, InputError, require
from cuexplain.core.files import Access, replacing
from cuexplain.data.schema import Field
from cuexplain.explain import value_table
from cuexplain.explain.literals import from_json, to_json

FORMAT_VERSION = 1
_VERSION, _MANIFEST, _CHECKSUM = (b"cuexplain." + key for key in (b"version", b"manifest", b"crc"))
_MOST_COLUMNS = 2000  # a wider array becomes one column of lists, as readers slow down on more
_TITLES = {"base_values": "base_value", "scores": "score", "encoded": "data"}


def save(explanation: Any, names: Sequence[str], path: str | os.PathLike[str]) -> None:
    """Write the attributes ``names`` of a host explanation to a file, whole or not at all."""
    parquet = require("pyarrow.parquet", "files")
    writer = _Writer(explanation)
    manifest = json.dumps(writer.manifest(names), separators=(",", ":")).encode()
    metadata = {_VERSION: str(FORMAT_VERSION), _MANIFEST: manifest}
    metadata[_CHECKSUM] = str(zlib.crc32(manifest))
    table = writer.arrow.table(writer.columns)
    # Attributions seldom repeat, so a dictionary of them would only cost time.
    repeating = [field.name for field in table.schema if str(field.type) == "string"]
    options = {"use_dictionary": repeating, "write_page_checksum": True}
    with (
        replacing(path, explanation.access) as temporary,
        parquet.ParquetWriter(temporary, table.schema, **options) as file,
    ):
        file.write_table(table)
        file.add_key_value_metadata(metadata)


def load(names: Sequence[str], path: str | os.PathLike[str]) -> dict[str, Any]:
    """Those of the attributes ``names`` that a file of :func:`save` or of the command holds."""
    own = Path(path).expanduser()
    files = sorted(own.glob("part-*.parquet")) if own.is_dir() else [own]
    if not files:
        raise InputError(f"The folder {path} holds no files named part-*.parquet.")
    try:
        tables, stored = zip(*map(_read, files), strict=True)
        if len(files) == 1 and not _is_of_command(tables[0].schema, stored[0]):
            manifest, reader = _manifest(stored[0], path), _Reader(tables[0])
            attributes = {name: reader.read(manifest[name]) for name in names if name in manifest}
        else:
            attributes = value_table.read(require("pyarrow", "files").concat_tables(tables))
    except (CuexplainError, MemoryError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise InputError(
            f"{path} is damaged or was changed after it was saved ({error}). "
            "Restore it from a copy, or save the explanation again."
        ) from error
    return attributes | {"access": Access.of({own, *files})}


def _is_of_command(schema: Any, metadata: dict[bytes, bytes]) -> bool:
    is_saved = any(key in metadata for key in (_VERSION, _MANIFEST))
    return not is_saved and value_table.is_value_table(schema)


def _read(path: Path) -> tuple[Any, dict[bytes, bytes]]:
    """A file's table and its metadata."""
    parquet = require("pyarrow.parquet", "files")
    with path.open("rb") as source:  # given text, PyArrow would follow URLs
        if source.read(4) != b"PAR1":
            raise InputError(f"{path} is not a Parquet file. Pass one from Explanation.save.")
        file = parquet.ParquetFile(
            source, page_checksum_verification=True, thrift_string_size_limit=2**31 - 1
        )
        metadata = file.metadata.metadata or {}
        if not _is_of_command(file.schema_arrow, metadata):
            _manifest(metadata, path)  # refuses another program's file before it is read
        return file.read(), metadata


def _manifest(metadata: dict[bytes, bytes], path: Any) -> dict[str, Any]:
    if _VERSION not in metadata:
        raise InputError(
            f"{path} is a Parquet file but not a saved explanation. "
            "Pass one from Explanation.save or cuexplain explain, or read this one with a data "
            "frame library."
        )
    if (version := int(metadata[_VERSION])) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this cuexplain reads up to version "
            f"{FORMAT_VERSION}. Upgrade cuexplain."
        )
    if zlib.crc32(metadata[_MANIFEST]) != int(metadata[_CHECKSUM]):
        raise ValueError("its manifest fails its checksum")
    return json.loads(metadata[_MANIFEST])


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8))


class _Writer:
    """Turns each attribute into columns, and a manifest entry from which it can be rebuilt."""

    def __init__(self, explanation: Any) -> None:
        self.explanation, self.arrow = explanation, require("pyarrow", "files")
        self.has_rows = explanation.axes[:1] == ("row",)
        self.n_rows = len(explanation) if self.has_rows else 1
        self.columns: dict[str, Any] = {}
        self.taken: set[str] = set()

    def manifest(self, names: Sequence[str]) -> dict[str, Any]:
        first = ["values", "base_values", "index", "encoded"]
        ordered = dict.fromkeys([*first, *names])
        return {name: self._entry(name, getattr(self.explanation, name)) for name in ordered}

    def _entry(self, name: str, value: Any) -> dict[str, Any]:
        if name == "fields" and value is not None:
            parts = [(f.kind, f.levels, f.time_dtype and f.time_dtype.str) for f in value]
            ordered = [position for position, field in enumerate(value) if field.is_ordered]
            return {"form": "fields", "value": to_json(parts), "ordered": ordered}
        if name == "index" and hasattr(value, "nlevels"):
            return self._index(value)
        if hasattr(value, "tocsr"):
            return self._sparse(value.tocsr())
        if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "fiub":
            is_per_row = np.shape(value)[:1] == (self.n_rows,) or not self.has_rows
            if is_per_row and not name.endswith("_names"):
                return self._array(np.asarray(value), name)
        if name == "index" and self.has_rows and np.ndim(value) == 1:
            self._add("index", self._readable(value))
        return {"form": "literal", "value": to_json(value)}

    def _add(self, title: str, column: Any) -> str:
        while title.casefold() in self.taken:  # SQL engines ignore letter case
            title += "_"
        self.taken.add(title.casefold())
        self.columns[title] = column
        return title

    def _readable(self, cells: Any) -> Any:
        """A column for other tools: of the cells' own type if Parquet has it, else text."""
        with contextlib.suppress(self.arrow.ArrowException, TypeError, ValueError, OverflowError):
            column = self.arrow.array(list(cells), from_pandas=True)
            if not column.type.num_fields:
                return column
        return self.arrow.array([str(cell) for cell in cells], self.arrow.string())

    def _lists(self, title: str, offsets: np.ndarray, cells: np.ndarray) -> str:
        offsets = offsets.astype(np.int64)
        return self._add(title, self.arrow.LargeListArray.from_arrays(offsets, cells))

    def _titles(self, name: str, width: int) -> list[str] | None:
        """A title for each column of an array, or None if it is better kept as lists."""
        explanation, title, titles = self.explanation, _TITLES.get(name, name), []
        if width > _MOST_COLUMNS or ("position" in explanation.axes and name == "encoded"):
            return None
        if name in ("values", "error_std"):
            with contextlib.suppress(InputError):
                prefix = "" if name == "values" else f"{title}."
                titles = [f"{prefix}{cell}" for cell in explanation._by_feature()[0]]
        elif name == "encoded":
            names = explanation.feature_names
            titles = [f"data.{n}" for n in (names if "feature" in explanation.axes else [names])]
        elif "output" in explanation.axes and name != "index":
            titles = [f"{title}:{label}" for label in explanation.output_labels]
        return titles if len(titles) == width else [title] if width == 1 else None

    def _array(self, array: np.ndarray, name: str) -> dict[str, Any]:
        width = math.prod(array.shape[self.has_rows :])
        matrix, titles = array.reshape(self.n_rows, width), self._titles(name, width)
        if titles is None:
            offsets = np.arange(self.n_rows + 1) * width
            columns = [self._lists(_TITLES.get(name, name), offsets, matrix.ravel())]
        else:
            fields = (name == "encoded" and self.explanation.fields) or [Field("float")] * width
            columns = list(map(self._column, titles, np.ascontiguousarray(matrix.T), fields))
        entry = {"form": "array", "columns": columns, "as_lists": titles is None}
        return entry | {"shape": array.shape, "dtype": array.dtype.str, "crc": _checksum(array)}

    def _column(self, title: str, numbers: np.ndarray, field: Field) -> str:
        """Categories and times are written twice: as themselves, and as the numbers to load."""
        if field.levels is None and field.time_dtype is None:
            return self._add(title, self.arrow.array(numbers))
        missing = np.isnan(numbers)
        whole = np.where(missing, 0, numbers).astype(np.int64)
        if field.levels is not None:
            shown = self._readable(field.levels).take(self.arrow.array(whole, mask=missing))
        else:
            assert field.time_dtype is not None
            times = whole.view(field.time_dtype)
            if np.datetime_data(times.dtype)[0] not in ("s", "ms", "us", "ns"):
                times = times.astype(f"{times.dtype.kind}8[s]")
            shown = self.arrow.array(times, mask=missing)
        self._add(title, shown)
        return self._add(title.replace("data", "code", 1), self.arrow.array(numbers))

    def _sparse(self, matrix: Any) -> dict[str, Any]:
        return {
            "form": "sparse",
            "is_array": type(matrix).__name__.endswith("array"),
            "shape": matrix.shape,
            "positions": self._lists("data.positions", matrix.indptr, matrix.indices),
            "cells": self._lists("data.values", matrix.indptr, matrix.data),
        }

    def _index(self, index: Any) -> dict[str, Any]:
        levels = [self._level(index.get_level_values(level)) for level in range(index.nlevels)]
        return {"form": "index", "levels": levels, "is_multi": hasattr(index, "levels")}

    def _level(self, index: Any) -> dict[str, Any]:
        dtype, title = index.dtype, "index" if index.name is None else f"index.{index.name}"
        entry = {"name": to_json(index.name), "dtype": str(dtype)}
        if type(index).__name__ == "RangeIndex":
            if self.has_rows:
                self._add(title, self.arrow.array(index.to_numpy()))
            return entry | {"range": [index.start, index.stop, index.step]}
        if type(index).__name__ in ("DatetimeIndex", "TimedeltaIndex"):
            entry |= {"unit": index.unit, "freq": index.freqstr}
        is_number = isinstance(dtype, np.dtype) and dtype.kind in "fiub"
        is_text = index.inferred_type == "string" and not index.hasnans
        if self.has_rows and (is_number or is_text or "unit" in entry):
            return entry | {"column": self._add(title, self.arrow.array(index))}
        if self.has_rows:
            self._add(title, self._readable(index))
        if str(dtype) == "category":
            entry |= {"categories": to_json(dtype.categories.tolist()), "ordered": dtype.ordered}
        return entry | {"cells": to_json(index.tolist())}


class _Reader:
    def __init__(self, table: Any) -> None:
        self.table = table

    def read(self, entry: dict[str, Any]) -> Any:
        if entry["form"] == "literal":
            return from_json(entry["value"])
        if entry["form"] == "fields":
            ordered = set(entry.get("ordered", ()))
            return tuple(
                Field(kind, levels, time and np.dtype(time), is_ordered=position in ordered)
                for position, (kind, levels, time) in enumerate(from_json(entry["value"]))
            )
        forms = {"array": self._array, "sparse": self._sparse, "index": self._index}
        return forms[entry["form"]](entry)

    def _cells(self, title: str) -> np.ndarray:
        return np.array(self.table[title].combine_chunks().flatten())

    def _array(self, entry: dict[str, Any]) -> Any:
        if entry["as_lists"]:
            array = self._cells(entry["columns"][0])
        else:
            array = np.array([self.table[title].to_numpy() for title in entry["columns"]]).T
        array = np.asarray(array.reshape(entry["shape"]), entry["dtype"], order="C")
        if _checksum(array) != entry["crc"]:
            raise ValueError("its numbers fail their checksum")
        return array[()] if not array.ndim else array

    def _sparse(self, entry: dict[str, Any]) -> Any:
        from scipy import sparse

        lengths = self.table[entry["cells"]].combine_chunks().value_lengths().to_numpy()
        starts = np.concatenate([[0], np.cumsum(lengths)])
        parts = self._cells(entry["cells"]), self._cells(entry["positions"]), starts
        build = sparse.csr_array if entry["is_array"] else sparse.csr_matrix
        matrix = build(parts, shape=tuple(entry["shape"]))
        matrix.check_format(full_check=True)
        return matrix

    def _index(self, entry: dict[str, Any]) -> Any:
        pandas = require("pandas")
        levels = [self._level(level, pandas) for level in entry["levels"]]
        return pandas.MultiIndex.from_arrays(levels) if entry["is_multi"] else levels[0]

    def _level(self, entry: dict[str, Any], pandas: Any) -> Any:
        name, dtype = from_json(entry["name"]), entry["dtype"]
        if "range" in entry:
            return pandas.RangeIndex(*entry["range"], name=name)
        if "categories" in entry:
            dtype = pandas.CategoricalDtype(from_json(entry["categories"]), entry["ordered"])
        if "column" not in entry:
            return pandas.Index(from_json(entry["cells"]), dtype, name=name, tupleize_cols=False)
        cells = self.table[entry["column"]].to_pandas()
        if "unit" not in entry:
            return pandas.Index(cells, dtype).rename(name)
        index = pandas.Index(cells).as_unit(entry["unit"]).rename(name)
        with contextlib.suppress(ValueError):  # a custom calendar cannot be rebuilt from its name
            index.freq = entry["freq"]
        return index
