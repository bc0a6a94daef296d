"""Parquet input: one file, or a folder of them."""

from __future__ import annotations

import collections
import contextlib
import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from cuexplain.cli.header import locate
from cuexplain.core.errors import InputError, listing

_READ_BUFFER = 2**16  # without one, a whole row group is read at once, however large
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def is_parquet(path: Path) -> bool:
    if path.is_dir() or path.suffix.lower() == ".parquet":
        return True
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


@dataclass(frozen=True)
class Piece:
    """Some row groups of a file. ``keys`` are the columns that its folders' names stand for."""

    file: Path
    keys: dict[str, str | None]
    groups: list[int]
    n_rows: int

    def batches(self, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        with _open(self.file) as parquet:
            header = list(dict.fromkeys([*parquet.schema_arrow.names, *self.keys]))
            names = [header[p] for p in locate(columns, header, self.file)]
            stored = [n for n in dict.fromkeys(names) if n in parquet.schema_arrow.names]
            for batch in parquet.iter_batches(size, self.groups, stored, use_threads=False):
                found = dict(zip(batch.schema.names, batch.columns, strict=True))
                for name in self.keys.keys() - found.keys():
                    found[name] = pa.repeat(pa.scalar(self.keys[name], pa.string()), len(batch))
                yield pa.table([found[name] for name in names], names=list(columns))


class ParquetSource:
    """Every file's columns are compared first, so that a bad one fails before the work starts."""

    delimiter = ","  # numbers stored as text have a decimal point, unless they show otherwise
    empty_rows = 0

    def __init__(self, path: Path) -> None:
        self.path, self.files = path, _files(path)
        self._groups: list[Piece] = []
        self._types: dict[str, set[pa.DataType]] = collections.defaultdict(set)
        for file in self.files:
            folders = [part.partition("=") for part in file.relative_to(path).parts[:-1]]
            keys = {
                unquote(name): None if value == _HIVE_NULL else unquote(value)
                for name, equals, value in folders
                if equals
            }
            with _open(file) as parquet:
                schema, metadata = parquet.schema_arrow, parquet.metadata
            header = schema.names + [key for key in keys if key not in schema.names]
            if file == self.files[0]:
                self.header = header
            for name, dtype in zip_longest(header, schema.types, fillvalue=pa.string()):
                # Each file may have categories of its own, and more than another has room for.
                self._types[name].add(dtype.value_type if pa.types.is_dictionary(dtype) else dtype)
            if differing := set(header) ^ set(self.header):
                raise InputError(
                    f"The columns of {file} and {self.files[0]} differ: only one has "
                    f"{listing(sorted(differing))}. Give every file the same columns."
                )
            self._groups += [
                Piece(file.absolute(), keys, [group], metadata.row_group(group).num_rows)
                for group in range(metadata.num_row_groups)
            ]
        self.n_rows = sum(group.n_rows for group in self._groups)
        described = (schema.pandas_metadata or {}).get("columns", ())
        self.declared_categories = frozenset(
            column["field_name"] for column in described if column["pandas_type"] == "categorical"
        )

    def common_type(self, name: str) -> pa.DataType:
        """The type that holds a column's cells in every file."""
        schemas = [pa.schema([(name, dtype)]) for dtype in self._types[name]]
        try:
            return pa.unify_schemas(schemas, promote_options="permissive")[0].type
        except pa.ArrowException as error:
            raise InputError(
                f"Column {name!r} has the types {listing(sorted(map(str, self._types[name])))} in "
                f"different files of {self.path}. Give it one type in all of them."
            ) from error

    def pieces(self, most_rows: int) -> list[Piece]:
        """Neighbouring row groups of a file, joined up to ``most_rows``."""
        pieces: list[Piece] = []
        for group in self._groups:
            last = pieces[-1] if pieces else None
            if last and last.file == group.file and last.n_rows + group.n_rows <= most_rows:
                n_rows = last.n_rows + group.n_rows
                pieces[-1] = Piece(last.file, last.keys, last.groups + group.groups, n_rows)
            elif group.n_rows:
                pieces.append(group)
        return pieces

    def batches(self, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        for piece in self.pieces(self.n_rows):
            yield from piece.batches(columns, size)


@contextlib.contextmanager
def _open(file: Path) -> Iterator[pq.ParquetFile]:
    """Damage may show only once the pages are read, and should name the file then too."""
    try:
        with pq.ParquetFile(
            file.absolute(),
            buffer_size=_READ_BUFFER,
            pre_buffer=False,
            page_checksum_verification=True,
        ) as parquet:
            yield parquet
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {file} as Parquet: {error}") from error


def _files(path: Path) -> list[Path]:
    """In the order of their numbers, so that part.10 follows part.9."""
    if not path.is_dir():
        return [path]
    # Unlike Path.rglob, this follows links to folders.
    found = map(Path, glob.glob("**", root_dir=path, recursive=True))
    files = [path / file for file in found if not any(p.startswith("_") for p in file.parts)]
    files = [file for file in files if not file.is_dir()]
    if not files:
        raise InputError(f"The folder {path} holds no Parquet files.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))
