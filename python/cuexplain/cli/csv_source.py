"""CSV input. DuckDB finds the delimiter and reads every cell as text, so it guesses no type."""

from __future__ import annotations

import codecs
import contextlib
import csv
import glob
import io
import itertools
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc

from cuexplain.cli.header import locate, loose
from cuexplain.core.errors import InputError, require

_HEADER_WITHIN = 100  # rows from the top
_TOP_CHARACTERS = 4_000_000
_TEXT_BYTES = 32 * 2**20  # of one batch
# Left to itself, DuckDB may take rows that start with # for comments, and ' for a quote.
_FIXED = {"quotechar": '"', "escapechar": '"', "comment": "", "hive_partitioning": False}
_SNIFF = """SELECT Delimiter FROM sniff_csv(
    $path, quote = '"', all_varchar = true, ignore_errors = $lenient, strict_mode = false
)"""


class CsvSource:
    """The rows below the header, which is the first row that has most of the ``wanted`` names.

    If the model has no names, it is the first row with ``width`` filled cells.
    """

    declared_categories: frozenset[str] = frozenset()

    def __init__(
        self,
        path: Path,
        encoding: str,
        wanted: Sequence[str],
        width: int,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self.path, self.empty_rows = path, 0
        self._duckdb = require("duckdb", "files")
        self._encoding, self._cleanup, self._is_rewritten = encoding, cleanup, False
        self._file = path.absolute()
        csv.field_size_limit(_TOP_CHARACTERS)  # the default is too short for a column of notes
        with self._explained():
            if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig") or "\\" in path.name:
                self._transcode()
            with _open_text(self._file, "utf-8-sig") as text:
                top = text.read(_TOP_CHARACTERS)
            if not top.strip():
                raise InputError(f"{path} is empty.")
            if "\0" in top[:2]:  # UTF-16 with no byte-order mark
                raise UnicodeError
            self.delimiter, self._skip, self.header = self._find_header(top, wanted, width)
        self._row_bytes = len(top) / max(1, top.count("\n"), top.count("\r"))
        self.n_rows = int(self._file.stat().st_size / self._row_bytes)  # an estimate

    @contextlib.contextmanager
    def _copying(self, encoding: str) -> Iterator[tuple[TextIO, TextIO]]:
        """Yield the file, and a temporary one in UTF-8 that is read in its place afterwards."""
        copy = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()), "rows.csv")
        with (
            _open_text(self._file, encoding) as text,
            copy.open("w", encoding="utf-8", newline="") as out,
        ):
            yield text, out
        self._file = copy

    def _transcode(self) -> None:
        with self._copying(self._encoding) as (text, out):
            shutil.copyfileobj(text, out)

    def _rewrite(self) -> None:
        """DuckDB trips on mixed line ends, lines of spaces and a title with quotes."""
        with self._copying("utf-8-sig") as (text, out):
            writer = csv.writer(out, delimiter=self.delimiter)
            title = csv.reader(text, delimiter=self.delimiter)
            writer.writerows(itertools.islice(title, self._skip))
            rows = csv.reader(text, delimiter=self.delimiter, strict=True)
            done = 0
            try:
                for row in rows:
                    writer.writerow([] if len(row) == 1 and row[0].isspace() else row)
                    done = rows.line_num
            except csv.Error as error:
                line = title.line_num + done + 1
                raise csv.Error(f"{error} in the row that starts on line {line}") from error
        self._is_rewritten = True

    def _connect(self) -> Any:
        # One thread outruns the explainer, and more would only hold more of the file in memory.
        settings = {"threads": 1, "memory_limit": "256MB", "temp_directory": ""}
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        connection = self._duckdb.connect(config=settings | offline)
        connection.execute("SET enable_progress_bar = false")
        connection.execute("SET enable_external_file_cache = false")  # each byte is read once
        return connection

    def _delimiters(self) -> Iterator[str]:
        """DuckDB is asked twice: a title can mislead it if lenient, and a ragged row if not."""
        with self._connect() as connection:
            for lenient in (False, True):
                parameters = {"path": glob.escape(str(self._file)), "lenient": lenient}
                with contextlib.suppress(self._duckdb.InvalidInputException):
                    yield connection.execute(_SNIFF, parameters).fetchone()[0]
        yield from ",;\t"  # a broken row can defeat both, and should be named as the cause

    def _find_header(
        self, top: str, wanted: Sequence[str], width: int
    ) -> tuple[str, int, list[str]]:
        """The delimiter, how many rows stand above the header, and its names."""
        names = set(map(loose, wanted))

        def likeness(row: list[str]) -> tuple[int, int]:
            filled = [loose(cell) for cell in row if cell.strip()]
            return len(names.intersection(filled)), min(width, len(filled))

        candidates = (
            (delimiter, skip, row)
            for delimiter in dict.fromkeys(self._delimiters())
            for skip, row in zip(
                range(_HEADER_WITHIN),
                csv.reader(io.StringIO(top, newline=""), delimiter=delimiter),
                strict=False,
            )
        )
        delimiter, skip, header = max(candidates, key=lambda candidate: likeness(candidate[2]))
        is_numbering = header == [str(position) for position in range(len(header))]
        has_digits = [bool(re.fullmatch(r"[-+.,\de ]*\d", cell)) for cell in header if cell]
        if not likeness(header)[0] and 2 * sum(has_digits) >= len(has_digits) and not is_numbering:
            raise InputError(f"{self.path} has no header. Add a first row that names the columns.")
        return delimiter, skip, header

    def batches(self, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        places = locate(columns, self.header, self.path)
        size = max(1, min(size, int(_TEXT_BYTES / self._row_bytes)))
        self.empty_rows = 0
        with self._explained():
            for batch in self._all_cells(size):
                batch = self._without_empty_rows(batch)
                yield pa.table([batch.column(p) for p in places], names=list(columns))

    def _all_cells(self, size: int) -> Iterator[pa.RecordBatch]:
        done = 0
        try:
            for batch in self._below_header(self._read(size)):
                yield batch
                done += len(batch)
        except (InputError, OSError, pa.ArrowException, self._duckdb.Error):
            if self._is_rewritten:
                raise
            self._rewrite()
            for batch in self._below_header(self._read(size)):
                if done < len(batch):
                    yield batch.slice(done)
                done = max(0, done - len(batch))

    def _read(self, size: int) -> Iterator[pa.RecordBatch]:
        types = {f"c{position}": "VARCHAR" for position in range(len(self.header))}
        layout = {"sep": self.delimiter, "skiprows": self._skip, "columns": types, "header": False}
        with self._connect() as connection:
            path = glob.escape(str(self._file))
            rows = connection.read_csv(path, auto_detect=False, **layout, **_FIXED)
            to_reader = getattr(type(rows), "to_arrow_reader", None)  # older DuckDB lacks it
            yield from (to_reader or type(rows).fetch_arrow_reader)(rows, size)

    def _below_header(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The header is read with the rows, as proof that none of them was skipped."""
        batch = next(batches, None)
        first = batch and [(column[0].as_py() or "").strip(' "') for column in batch.columns]
        if batch is None or first != [name.strip(' "') for name in self.header]:
            raise InputError(
                f"Cannot tell where the table in {self.path} starts. Remove its title."
            )
        yield batch.slice(1)
        yield from batches

    def _without_empty_rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        is_empty = None
        for column in batch.columns:
            blank = pc.utf8_is_space(column).fill_null(True)
            is_empty = blank if is_empty is None else pc.and_(is_empty, blank)
            if not is_empty.true_count:
                return batch
        rows = batch.filter(pc.invert(is_empty))
        self.empty_rows += len(batch) - len(rows)
        return rows

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """The readers' errors, without their advice on options that this command does not have."""
        try:
            yield
        except (UnicodeError, OSError, csv.Error, pa.ArrowException, self._duckdb.Error) as error:
            text = str(error)
            if isinstance(error, UnicodeError) or "Invalid unicode" in text:
                raise InputError(
                    f"{self.path} is neither Parquet nor {self._encoding} text. Name its encoding, "
                    "as in --encoding cp1252 or --encoding utf-16, or save it as CSV in UTF-8."
                ) from error
            cause = re.split(r"Possible (?:fix|Solution)|The search space|\n\s*file = ", text)[0]
            cause = re.sub(r"Original Line:.*|^Invalid Input Error:", "", cause).strip().rstrip(".")
            raise InputError(
                f"Cannot read {self.path}: {cause}. Each row needs one cell for each column of "
                "the header, and each quote must be closed."
            ) from error


def _open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(str(path), compression="detect"), encoding, newline="")
