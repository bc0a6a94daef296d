"""A file's cells as the numbers and categories that the model was trained on."""

from __future__ import annotations

import contextlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cuexplain.cli.catboost_levels import HashedLevels
from cuexplain.core.errors import InputError

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n"]
_NO_TEXT = pa.scalar(None, pa.string())
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_NUMBER_LIKE = r"^[-+]?[\d.,' \x{a0}\x{202f}\x{2019}]*\d[.,]?(e[-+]?\d+)?$"
_THREE_DECIMALS = r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*$"  # or else a whole number, grouped
_GROUP_MARKS = r"' \x{a0}\x{202f}\x{2019}"


@dataclass(frozen=True)
class Kind:
    """How a column is read. ``levels`` are the categories that the model knows, if it says."""

    name: Literal["number", "category", "text", "stored"]
    levels: tuple[Any, ...] = ()
    stored_as: pa.DataType | None = None
    hashed: HashedLevels | None = None  # in place of levels


def is_text(dtype: pa.DataType) -> bool:
    dtype = dtype.value_type if pa.types.is_dictionary(dtype) else dtype
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def holds_words(column: Any) -> bool:
    """Whether a column of text has a cell that no reading makes a number."""
    cells = _tidied(column.cast(pa.string()).unique())
    return bool(pc.invert(_matches(cells, f"{_NUMBER}|{_NUMBER_LIKE}")).true_count)


@dataclass
class Converter:
    """Reads the batches of one file in order.

    The file's first telling number fixes its decimal mark, and every later one must agree.
    """

    path: Path
    kinds: Sequence[Kind]
    delimiter: str
    stated_mark: str | None
    rows_before: int = 0
    notes: dict[str, tuple[int, str]] = field(default_factory=dict)  # by column, with their rows
    _found_mark: str | None = None
    _causes: np.ndarray | None = None

    def __call__(self, table: pa.Table, causes: np.ndarray | None = None) -> pa.Table:
        """A cell that is no number raises, or with ``causes``, gives its row an entry there."""
        self._causes = causes
        named = [
            (name, column.combine_chunks(), kind)
            for name, column, kind in zip(
                table.column_names, table.columns, self.kinds, strict=True
            )
        ]
        if not (self.stated_mark or self._found_mark):
            self._find_mark([(n, c) for n, c, k in named if _is_numeric(k) and is_text(c.type)])
        converted = pa.table([self._column(*column) for column in named], names=table.column_names)
        self.rows_before += table.num_rows
        return converted

    def _column(self, name: str, cells: pa.Array, kind: Kind) -> pa.Array:
        if kind.name == "stored":
            return self._cast(name, cells, kind.stored_as)
        cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        cells = cells.cast(pa.string()) if is_text(cells.type) else cells
        if kind.name == "number":
            return self._numbers(name, cells)
        if _is_numeric(kind):
            cells = self._numbered_categories(name, cells)
        elif kind.levels or is_text(cells.type) or pa.types.is_integer(cells.type):
            cells = _named_categories(cells.cast(pa.string()), kind)  # as it reads from CSV
        cells = self._noting_unseen(name, cells, kind)
        return cells if kind.name == "text" else cells.dictionary_encode()

    def _noting_unseen(self, name: str, cells: pa.Array, kind: Kind) -> pa.Array:
        """In a column of categories, one that the model never saw becomes a missing value."""
        present = cells.unique().drop_null().to_pylist()
        if kind.levels or kind.name == "category":
            new = set(present).difference(kind.levels)
        elif kind.hashed and kind.hashed.is_complete and is_text(cells.type):
            new = set(present) - kind.hashed.among(present)
        else:
            new = set()
        if new:
            is_new = pc.is_in(cells, pa.array(list(new), cells.type))
            is_missing = kind.name == "category"
            fate = "count as missing" if is_missing else "are passed to it as they are"
            self._note(name, cells, is_new, f"a category that the model never saw. All such {fate}")
            return pc.if_else(is_new, None, cells) if is_missing else cells
        if not (kind.levels or kind.hashed) and is_text(cells.type):
            is_padded = pc.not_equal(cells, pc.utf8_trim_whitespace(cells))
            if is_padded.true_count:
                remark = "whose spaces are kept, as the model does not list its categories"
                self._note(name, cells, is_padded, remark)
        return cells

    def _note(self, name: str, cells: pa.Array, is_meant: pa.Array, remark: str) -> None:
        row = pc.index(is_meant, True).as_py()
        note = f"{self.where(self.rows_before + row)} has {cells[row].as_py()!r} in column {name!r}"
        self.notes.setdefault(name, (self.rows_before + row, f"{note}, {remark}."))

    def where(self, row: int) -> str:
        return f"Row {row + 1} of {self.path}"

    def _cast(self, name: str, cells: pa.Array, dtype: pa.DataType) -> pa.Array:
        try:
            return cells.cast(dtype)
        except pa.ArrowException as error:
            raise InputError(
                f"Column {name!r} of {self.path} must be of type {dtype}, as it is in the "
                f"background ({error})."
            ) from error

    def _numbered_categories(self, name: str, cells: pa.Array) -> pa.Array:
        if pa.types.is_boolean(cells.type):
            return cells
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64())  # a float would change a long code
        numbers = self._numbers(name, cells)
        return pc.if_else(pc.is_nan(numbers), None, numbers)

    def _find_mark(self, columns: list[tuple[str, pa.Array]]) -> None:
        doubtful = None
        for name, column in columns:
            cells = column.cast(pa.string())
            for mark in ".,":
                if not pc.match_substring(cells, mark).true_count:
                    continue
                marked = _matches(cells, rf"^[^.,]*\{mark}[^.,]*$")
                is_telling = pc.and_not(marked, _matches(cells, _THREE_DECIMALS))
                if is_telling.true_count or (mark == "." and self.delimiter == ","):
                    self._found_mark = mark
                    return
                doubtful = doubtful or (name, cells, pc.match_substring(cells, mark))
        if doubtful:
            raise self._refusal(*doubtful)

    def _numbers(self, name: str, cells: pa.Array) -> pa.Array:
        if not is_text(cells.type):
            is_plain = pa.types.is_boolean(cells.type) or pa.types.is_null(cells.type)
            return cells.cast(pa.float64()) if is_plain else cells
        mark = self.stated_mark or self._found_mark or "."
        if mark == "." or not pc.match_substring(cells, ".").true_count:
            with contextlib.suppress(pa.ArrowInvalid):
                pointed = cells if mark == "." else pc.replace_substring(cells, ",", ".")
                return pointed.cast(pa.float64())
        text, other = _tidied(cells), ",."[mark == ","]
        if self.stated_mark:
            group = f"[{other}{_GROUP_MARKS}]"
            grouped = _matches(text, rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+(\{mark}\d*)?$")
            text = pc.if_else(grouped, pc.replace_substring_regex(text, group, ""), text)
        has_other = pc.match_substring(text, other)
        text = pc.replace_substring(text, ",", ".")
        is_bad = pc.or_(has_other, pc.invert(_matches(text, _NUMBER)))
        if is_bad.true_count:
            if self._causes is None:
                raise self._refusal(name, cells, is_bad)
            rows = np.flatnonzero(is_bad.fill_null(False).to_numpy(zero_copy_only=False))
            for row, fault in zip(rows, self._faults(name, cells.take(rows)), strict=True):
                self._causes[row] = self._causes[row] or f"It has {fault}"
            text = pc.if_else(is_bad, _NO_TEXT, text)
        return text.cast(pa.float64())

    def _refusal(self, name: str, cells: pa.Array, is_bad: pa.Array) -> InputError:
        row = pc.index(is_bad, True).as_py()
        (fault,) = self._faults(name, cells.slice(row, 1))
        return InputError(f"{self.where(self.rows_before + row)} has {fault}")

    def _faults(self, name: str, cells: pa.Array) -> list[str]:
        """What is wrong with each of these cells."""
        of_word = "but the model needs a number. Correct it, or leave it empty if it is missing."
        of_digits = (
            f"which is not a number with --decimal '{self.stated_mark}'. Correct either."
            if self.stated_mark
            else "whose separators can be read in more than one way, or differ from the file's "
            "others. Name the decimal mark: --decimal '.' for 1,234.5 or --decimal ',' for 1.234,5."
        )
        are_digits = _matches(_tidied(cells), _NUMBER_LIKE).to_pylist()
        return [
            f"{cell[:40]!r} in column {name!r}, {of_digits if is_digits else of_word}"
            for cell, is_digits in zip(cells.to_pylist(), are_digits, strict=True)
        ]


def _is_numeric(kind: Kind) -> bool:
    is_numbered = bool(kind.levels) and not any(isinstance(level, str) for level in kind.levels)
    return kind.name == "number" or is_numbered


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, pattern)


def _tidied(cells: pa.Array) -> pa.Array:
    """In lower case and unpadded, with null for a missing value and digits for true and false."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(text, word), digit, text)
    return pc.if_else(pc.is_in(text, pa.array(_MISSING)), _NO_TEXT, text)


def _named_categories(cells: pa.Array, kind: Kind) -> pa.Array:
    """A name that the model knows stays as it is, even "NA". Others may be padded, or
    be the same letters in other code points."""
    if not (kind.levels or kind.hashed):
        return cells
    encoded = cells.dictionary_encode()
    names = encoded.dictionary.to_pylist()
    known = set(kind.levels)
    if kind.hashed:
        # The last form is that of a model which was itself trained on "a, b".
        forms = ((name, name.strip(), _plain(name), f" {name.strip()}") for name in names)
        known = kind.hashed.among(list(set().union(*forms)))
    spelled = {_plain(str(level)): str(level) for level in sorted(known, key=str)}

    def read(cell: str) -> str | None:
        if cell in known or (cell := cell.strip()) in known:
            return cell
        if (plain := _plain(cell)) in spelled:
            return spelled[plain]
        # CatBoost has no missing category, and may have been trained on "None" without saying so.
        return None if cell.lower() in ([""] if kind.hashed else _MISSING) else cell

    return pa.array(list(map(read, names)), pa.string()).take(encoded.indices)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip()
