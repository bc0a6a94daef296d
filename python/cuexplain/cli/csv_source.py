"""CSV input. PyArrow parses blocks of whole rows, and every cell as text, so it guesses no type."""

from __future__ import annotations

import collections
import contextlib
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cuexplain.cli.header import locate, loose
from cuexplain.core.errors import InputError

_DELIMITERS = "\t;|,"  # a comma loses a tie, as it is also a decimal mark
_HEADER_WITHIN = 100  # lines from the top
_TOP_CHARACTERS = 1_000_000
_BLOCK_CHARACTERS = 16 * 2**20  # the most of one batch, and of one quoted cell
_SHOWN_CHARACTERS = 1000  # of a rejected line
_QUOTED = '(?:"[^"]*")+'


class CsvSource:
    """The rows below the header, which is the first row that has most of the ``wanted`` names.

    If the model has no names, it is the first row with ``width`` filled cells.
    """

    declared_categories: frozenset[str] = frozenset()

    def __init__(self, path: Path, encoding: str, wanted: Sequence[str], width: int) -> None:
        self.path, self.files, self.empty_rows, self._encoding = path, [path], 0, encoding
        with self._open() as text:
            top = text.readlines(_TOP_CHARACTERS)
        if top:
            top[0] = top[0].removeprefix("\ufeff")
        if not any(map(str.strip, top)):
            raise InputError(f"{path} is empty.")
        if "\0" in top[0][:2]:  # UTF-16 with no byte-order mark
            raise self._wrong_encoding()
        self.delimiter, self._header_end, self.header = self._find_header(top, wanted, width)
        self._row_length = sum(map(len, top)) / len(top)
        self.n_rows = int(path.stat().st_size / self._row_length)  # an estimate

    @contextlib.contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            stream = pa.input_stream(str(self.path.absolute()), compression="detect")
            with io.TextIOWrapper(stream, self._encoding, newline="") as text:
                yield text
        except UnicodeError as error:
            raise self._wrong_encoding() from error
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"Cannot read {self.path}: {error}") from error

    def _wrong_encoding(self) -> InputError:
        return InputError(
            f"{self.path} is neither Parquet nor {self._encoding} text. Name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16, or save it as CSV in UTF-8."
        )

    def _find_header(
        self, top: list[str], wanted: Sequence[str], width: int
    ) -> tuple[str, int, list[str]]:
        """The delimiter, the header's last line, and its names."""
        names = set(map(loose, wanted))
        best: Any = (-1, -1), ",", 0, []
        for delimiter in _likely_delimiters(top[: 2 * _HEADER_WITHIN]):
            for end, row in _top_rows(top, delimiter):
                filled = [loose(cell) for cell in row if cell.strip()]
                likeness = len(names.intersection(filled)), min(width, len(filled))
                if likeness == (len(names), width) and names:
                    return delimiter, end, row
                if likeness > best[0]:
                    best = likeness, delimiter, end, row
        (n_named, _), delimiter, end, header = best
        is_numbering = header == [str(position) for position in range(len(header))]
        has_digits = [bool(re.fullmatch(r"[-+.,\de ]*\d", cell)) for cell in header if cell]
        is_data = 2 * sum(has_digits) >= len(has_digits) and not is_numbering
        if not header or (is_data and not n_named):
            raise InputError(f"{self.path} has no header. Add a first row that names the columns.")
        return delimiter, end, header

    def batches(
        self, columns: Sequence[str], size: int, lenient: bool = False
    ) -> Iterator[pa.Table]:
        """If ``lenient``, a last column says which rows have too few or too many cells."""
        places = locate(columns, self.header, self.path) + [-1] * lenient
        names = [*columns, *["fault"] * lenient]
        for rows in self.rows(size, lenient):
            yield pa.table([rows.column(p) for p in places], names=names)

    def rows(self, size: int, lenient: bool = False) -> Iterator[pa.Table]:
        """As :meth:`batches`, with every column."""
        length = min(int(size * self._row_length), _BLOCK_CHARACTERS)
        self.empty_rows, line = 0, self._header_end + 1
        with self._open() as text:
            collections.deque(itertools.islice(text, self._header_end), 0)
            while block := text.read(length):
                block = self._whole_rows(block + text.readline(), text, line)
                rows = self._without_empty_rows(self._parse(block, line, lenient))
                line += _count_lines(block)
                del block
                # Shorter rows than those at the top must not make a much larger batch.
                step = size if len(rows) > 1.25 * size else max(1, len(rows))
                yield from (rows.slice(start, step) for start in range(0, len(rows), step))

    def _whole_rows(self, block: str, text: TextIO, line: int) -> str:
        """``block``, read on to the end of any open quote, with no spaces around its quotes.

        PyArrow would let a quote that is never closed swallow the rows after it.
        """
        if '"' not in block:
            return block
        for padding in ("", " *"):
            is_whole = _matches(_rows(self.delimiter, padding), block)
            if not is_whole and _matches(_ends_open(self.delimiter, padding), block):
                rest = _rest_of_row(text, self.delimiter)
                block += rest
                is_whole = _matches(_rows(self.delimiter, padding), f'"{rest}')
                if len(rest) > _BLOCK_CHARACTERS:
                    break
            if is_whole:
                return _unpad(block, self.delimiter) if padding else block
        sound: Any = re.match(f"(?:{_cell(self.delimiter)}[{self.delimiter}\r\n])*+", block)
        raise InputError(
            f"Cannot read the cell that starts on line {line + _count_lines(sound[0])} of "
            f'{self.path}. Each quote must be closed at the end of its cell; write "" for a quote '
            "inside one."
        )

    def _parse(self, block: str, line: int, lenient: bool) -> pa.Table:
        names = [str(position) for position in range(len(self.header))]
        ragged: list[Any] = []
        blank: list[int] = []
        trimmed: dict[int, str] = {}  # rows that end in spare delimiters, by their place
        faults: dict[int, str] = {}

        cell = _cell(self.delimiter, "")
        first_cells = f"{cell}(?:[{self.delimiter}]{cell}){{{len(names) - 1}}}"

        def on_ragged(row: Any) -> str:
            spare = row.actual_columns - len(names)
            if not row.text.replace(self.delimiter, "").strip():
                self.empty_rows += self.delimiter in row.text
                blank.append(row.number)
            elif spare > 0 and row.text.endswith(self.delimiter * spare):
                trimmed[row.number - 1 - len(blank)] = row.text[:-spare]
            elif lenient:
                place, whole = row.number - 1 - len(blank), row.text + self.delimiter * len(names)
                trimmed[place] = re.match(first_cells, whole)[0]  # type: ignore[index]
                faults[place] = (
                    f"Its line has {row.actual_columns} cells, but the header has {len(names)}: "
                    f"{row.text[:_SHOWN_CHARACTERS]!r}"
                )
            else:
                ragged.append(row)
            return "error" if ragged else "skip"

        try:
            rows = _read(block, self.delimiter, names, on_ragged)
        except pa.ArrowInvalid as error:
            if not ragged:
                raise
            row = ragged[0]
            found = re.search(rf"(?<![^\r\n]){re.escape(row.text)}(?![^\r\n])", block)
            line += _count_lines(block[: found.start() if found else 0])
            raise InputError(
                f"Line {line} of {self.path} has {row.actual_columns} cells, but the header has "
                f"{len(names)}. Give each row one cell for each column, and quote a cell that "
                f"holds {self.delimiter!r}."
            ) from error
        if trimmed:
            mended = _read("\n".join(trimmed.values()) + "\n", self.delimiter, names)
            rows = pa.concat_tables([rows, mended])
            places = np.concatenate([np.delete(np.arange(len(rows)), list(trimmed)), list(trimmed)])
            rows = rows.take(places.argsort())
        if not lenient:
            return rows
        causes = list(map(faults.get, range(len(rows)))) if faults else pa.nulls(len(rows))
        return rows.append_column("fault", pa.array(causes, pa.string()))

    def _without_empty_rows(self, rows: pa.Table) -> pa.Table:
        is_empty = None
        for column in rows.columns:
            blank = pc.utf8_is_space(column).fill_null(True)
            is_empty = blank if is_empty is None else pc.and_(is_empty, blank)
            if not pc.any(is_empty).as_py():
                return rows
        filled = rows.filter(pc.invert(is_empty))
        self.empty_rows += len(rows) - len(filled)
        return filled


def _read(block: str, delimiter: str, names: Sequence[str] = (), on_ragged: Any = None) -> pa.Table:
    """Without ``names``, the first row gives them."""
    data = block.encode()
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=len(names) != 1,  # in a single column they are empty cells
            invalid_row_handler=on_ragged,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _likely_delimiters(lines: list[str]) -> list[str]:
    """Those that occur, first the one that cuts the most lines into equally many cells.

    A tab comes last, for a single column whose name holds one of the others.
    """
    unquoted = [re.sub(_QUOTED, "", line) for line in lines]

    def agreement(delimiter: str) -> int:
        counts = collections.Counter(filter(None, (line.count(delimiter) for line in unquoted)))
        return max(counts.values(), default=0)

    found = sorted(filter(agreement, _DELIMITERS), key=agreement, reverse=True)
    return list(dict.fromkeys([*found, "\t"])) if found else [","]


def _top_rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that could be the header, with its last line. A title may hold any quotes."""
    is_whole = re.compile(_rows(delimiter)).fullmatch
    for start, first in enumerate(lines[:_HEADER_WITHIN]):
        if not first.strip():
            continue
        joined = itertools.accumulate(lines[start : start + _HEADER_WITHIN])
        for end, row in enumerate(joined, start + 1):
            if is_whole(row):
                yield end, _read(_unpad(row, delimiter) + "\n", delimiter).column_names
                break


def _cell(delimiter: str, padding: str = " *") -> str:
    """A pattern for one cell, with ``padding`` allowed around its quotes."""
    return f'(?:{padding}{_QUOTED}{padding}| *(?:[^ "{delimiter}\r\n][^{delimiter}\r\n]*)?)'


def _rows(delimiter: str, padding: str = " *") -> str:
    cell = _cell(delimiter, padding)
    return f"{cell}(?:[{delimiter}\r\n]{cell})*"


def _ends_open(delimiter: str, padding: str = " *") -> str:
    return f'(?:{_cell(delimiter, padding)}[{delimiter}\r\n])*{padding}(?:"[^"]*")*"[^"]*'


def _rest_of_row(text: TextIO, delimiter: str) -> str:
    """The lines that end a row in which a quote is open."""
    lines, length = [], 0
    while length <= _BLOCK_CHARACTERS and (line := text.readline()):
        lines.append(line)
        length += len(line)
        if '"' in line and not _matches(_ends_open(delimiter), f'"{line}'):
            break
    return "".join(lines)


def _unpad(block: str, delimiter: str) -> str:
    return re.sub(f" *({_QUOTED}) *|([^{delimiter}\r\n]+)", r"\1\2", block)


def _matches(pattern: str, text: str) -> bool:
    """In linear time and without the GIL, unlike ``re``."""
    cells = pa.array([text.encode()], pa.binary())
    return bool(pc.match_substring_regex(cells, f"^(?:{pattern})$")[0].as_py())


def _count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
