"""From a user's table to the numbers that a model's splits compare."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from cuexplain.core.device import Array, to_host
from cuexplain.core.errors import InputError, listing
from cuexplain.core.memo import by_identity
from cuexplain.data.blocks import Blocks
from cuexplain.data.columns import (
    EXACT_INTEGERS,
    Column,
    positions_in,
)
from cuexplain.data.table import ArrayTable, FrameTable, SparseTable, Table

Rejected = Literal["NaN", "infinity", "text", "categories", "dates", "durations"]
_FEW_ROWS = 1024  # up to here a frame costs by its columns, not by its cells
# For rows, some of the background's rows and blocks of features with as many players each: every
# block's values as (features, mixes, rows, background rows). See models.mixes.
MixedValues = Callable[[Table, slice, Sequence[np.ndarray]], Iterator[np.ndarray]]
_FLOAT32_OVERFLOW = np.float64(2.0**128 - 2.0**103)  # the least that rounds to infinity


class CellError(InputError):
    """Cells that the model rejects. ``rows`` are the positions of their rows in the table."""

    def __init__(self, fault: str, rows: np.ndarray) -> None:
        super().__init__(fault, rows)
        self.fault, self.rows = fault, rows

    @property
    def row(self) -> int:
        return int(self.rows[0])

    def __str__(self) -> str:
        return f"{self.fault} See row {self.row}, counting from 0."


@contextlib.contextmanager
def rows_from(first_row: int) -> Iterator[None]:
    """Make a ``CellError`` from a slice of a table name its row in the whole table."""
    try:
        yield
    except CellError as error:
        error.rows = error.rows + first_row
        error.args = (error.fault, error.rows)
        raise


@dataclass(frozen=True)
class Combination:
    """The ``columns`` behind a feature that is made from several.

    Without a background, the feature is one player, whose value the ``credited`` columns share
    evenly. If the library defines no such rule, there are none, and a background is needed.
    """

    columns: tuple[int, ...]
    credited: tuple[int, ...] = ()

    def renamed(self, origin: np.ndarray) -> Combination:
        """The same where column ``c`` is made from column ``origin[c]``."""
        columns, credited = (origin[list(own)].tolist() for own in (self.columns, self.credited))
        return Combination(tuple(sorted(set(columns))), tuple(sorted(set(credited))))


@dataclass
class Inputs:
    """A model's columns, and the features that its trees split on.

    Usually they are the same; an encoder gives several features for one column.

    Attributes
    ----------
    combinations
        The features that depend on several columns, of which ``feature_column`` has only one.
    missing_range
        Per feature, a closed range of values that count as missing. NaN ends mean none.
    absent
        What an entry that a sparse matrix does not store means.
    levels
        For each categorical column, the names of its codes 0, 1, 2 and so on.
    unseen
        What a category outside ``levels`` is.
    arrays_hold_codes
        Whether a categorical column of a bare array holds codes, and not names.
    categories_are_codes
        Whether a category column that has no ``levels`` is read as its own codes, or its values.
    numeric_columns
        The columns that are known to have held numbers in training, where that matters.
    rejects
        What the model's ``predict`` rejects in a column that has no ``levels``. ``"text"`` is
        numbers written as text, and ``"infinity"`` includes what overflows a float32.
    rounds_integers
        Whether the library casts integers straight to float32. Past 2**53 that can give another
        number than a cast by way of float64.
    is_transformed
        Whether a pipeline's steps make the features.
    unknown_steps, sources
        The classes of steps that ``models.probing`` has to try, and each feature's columns as far
        as it has found them. Until then ``feature_column`` is a guess for such a feature.
    """

    n_columns: int
    names: tuple[str, ...] | None
    feature_column: np.ndarray
    missing_range: np.ndarray
    absent: float = 0.0
    levels: dict[int, np.ndarray] = field(default_factory=dict)
    unseen: Literal["missing", "an error"] = "missing"
    arrays_hold_codes: bool = True
    categories_are_codes: bool = False
    numeric_columns: frozenset[int] = frozenset()
    rejects: tuple[Rejected, ...] = ("text", "dates", "durations")
    rounds_integers: bool = False
    extra_columns: int = 0  # the width of what ``matrix`` makes on the way, to size chunks by
    is_transformed: bool = False
    unknown_steps: tuple[type, ...] = ()
    sources: list[set[int]] | None = None
    combinations: dict[int, Combination] = field(default_factory=dict)

    @classmethod
    def plain(cls, n_columns: int, names: Any, **rules: Any) -> Any:
        """One feature for each column."""
        rules.setdefault("feature_column", np.arange(n_columns))
        rules.setdefault("missing_range", np.full((len(rules["feature_column"]), 2), np.nan))
        return cls(n_columns, None if names is None else tuple(names), **rules)

    def known_sources(self) -> list[set[int]]:
        """The columns that each feature is known to depend on."""
        return self.sources or [
            set(self.combinations[feature].columns) if feature in self.combinations else {column}
            for feature, column in enumerate(self.feature_column.tolist())
        ]

    def matrix(self, table: Table, features: np.ndarray) -> tuple[Array, np.ndarray]:
        """A float matrix, and its column for each of ``features``. ``table`` is in model order.

        Raises ``InputError`` for what the model rejects, also in columns that no feature reads.
        """
        columns = self.feature_column[features]
        is_float = isinstance(table, ArrayTable) and table.native.dtype.kind == "f"
        if isinstance(table, SparseTable) and (self.arrays_hold_codes or not self.levels):
            if self._holds_rejected(table.native.data):
                self._check_stored(table)
            held, places = columns, np.arange(len(columns))
            matrix = table.numbers(columns, self.absent)
        elif self._is_ready(table):
            # Converting is a copy, which should then be of the columns in use only.
            if is_float or self._needs_finite or 2 * len(columns) > table.n_columns:
                held, places, matrix = np.arange(table.n_columns), columns, table.numbers()
            else:
                held, places = np.unique(columns, return_inverse=True)
                matrix = table.numbers(held)
            if self._holds_rejected(matrix):
                suspect = to_host(matrix)  # one copy, where a GPU would wait for every column
                for position in held.tolist():
                    self._check_finite(suspect[:, position], table.label(position))
        else:
            held, places = np.unique(columns, return_inverse=True)
            matrix = self._by_column(table, held)
        if not is_float and self._rounds_integers(table):
            matrix = self._with_rounded_integers(table, matrix, held)
        return matrix, places

    def mixer(
        self, players_of: Mapping[int, Sequence[int]], player_of_column: np.ndarray, other: Table
    ) -> MixedValues | None:
        """A quicker way to these features' mixes with ``other`` than :meth:`matrix`, if any."""
        return None

    def levels_for(self, table: Table) -> dict[int, np.ndarray]:
        """The levels of each categorical column of ``table``, which is in model order."""
        return self.levels

    def _is_ready(self, table: Table) -> bool:
        as_codes = self.arrays_hold_codes and not isinstance(table, FrameTable)
        return (as_codes or not self.levels) and table.is_numeric

    def _by_column(self, table: Table, wanted: np.ndarray) -> Array:
        levels, place = self.levels_for(table), np.full(table.n_columns, -1)
        place[wanted] = np.arange(len(wanted))
        matrix = table.device.xp.empty((len(wanted), table.n_rows))
        is_left = np.ones(table.n_columns, bool)
        if table.blocks is not None and table.n_rows <= _FEW_ROWS:
            ready, numbers = self._ready_columns(table.blocks, levels)
            is_left[ready], rows = False, place[ready]
            matrix[rows[rows >= 0]] = numbers[rows >= 0]
        for position in np.flatnonzero(is_left).tolist():
            numbers = self._numbers(table, position, levels.get(position))
            if place[position] >= 0:
                matrix[int(place[position])] = numbers
        return matrix.T

    def _ready_columns(
        self, blocks: Blocks, levels: dict[int, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The columns that need no look of their own, and their (columns, rows) of numbers."""
        ready, parts = list(blocks.plain), [blocks.numbers()]
        if self._holds_rejected(parts[0]):
            ready, parts = [], [parts[0][:0]]
        elif coded := set(ready).intersection(self._coded_columns(levels)):
            parts = [parts[0][[position not in coded for position in ready]]]
            ready = [position for position in ready if position not in coded]
        named = zip(blocks.categorical, blocks.category_levels, blocks.category_codes, strict=True)
        recoded = []
        for position, own, codes in named:
            if position in levels and (table := _codes_among(own, levels[position])) is not None:
                ready.append(position)
                recoded.append(table.take(codes))
        parts += [np.array(recoded)] if recoded else []
        return np.array(ready, np.intp), np.concatenate(parts)

    def _coded_columns(self, levels: dict[int, np.ndarray]) -> Collection[int]:
        """The columns whose numbers are names of categories."""
        return levels

    def _numbers(self, table: Table, position: int, levels: np.ndarray | None) -> Array:
        column, name = table.column(position), table.label(position)
        is_array = not isinstance(table, FrameTable)
        if levels is not None and not (
            is_array and self.arrays_hold_codes and column.levels is None
        ):
            return self._recode(table, position, column, levels)
        if column.time_dtype is not None:
            self._check_kind(table, name, "dates" if column.time_dtype.kind == "M" else "durations")
        if column.kind == "category":
            self._check_kind(table, name, "categories")
            if self.categories_are_codes:
                return self._own_codes(table, position, column)
        numbers = self._as_numbers(column, name)
        if self._holds_rejected(numbers):
            self._check_finite(numbers, name)
        return numbers

    def _check_kind(self, table: Table, name: Any, kind: Rejected) -> None:
        if kind in self.rejects:
            raise _not_numbers(name, kind)

    def _own_codes(self, table: Table, position: int, column: Column) -> Array:
        assert column.levels is not None
        name, codes = table.label(position), np.arange(len(column.levels))
        if not table.has_own_codes(position):
            raise InputError(
                f"The model does not record the categories of column {name!r}, and this kind "
                "of column has no fixed codes. Pass the codes that were used in training."
            )
        # The library would take 0, 1, 2 for the categories 12, 36, 60.
        has_text = any(isinstance(level, str) for level in column.levels)
        if position in self.numeric_columns and not has_text and (column.levels != codes).any():
            raise _not_numbers(name, "categories")
        return column.look_up(codes)

    def _as_numbers(self, column: Column, name: Any) -> Array:
        if column.levels is None:
            return column.values
        numbers = [_as_number(level, "text" not in self.rejects) for level in column.levels]
        is_other = np.array([number is None for number in numbers], bool) & column.present_levels()
        if is_other.any():
            raise CellError(
                f"Column {name!r} must be numeric but holds {listing(column.levels[is_other], 3)}. "
                "Convert it as you did for training.",
                rows_where(column.look_up(is_other) == 1),
            )
        return column.look_up(np.array(numbers, np.float64))

    def _recode(self, table: Table, position: int, column: Column, levels: np.ndarray) -> Array:
        # Plain numbers in place of a library's category column may well be codes, not names.
        is_suspect = self.arrays_hold_codes and column.levels is None
        column = column.with_levels()
        assert column.levels is not None
        codes = positions_in(column.levels, levels)
        if (codes < 0).any() and len(
            unseen := column.levels[column.present_levels() & (codes < 0)]
        ):
            is_text = isinstance(unseen[0], str)
            is_suspect |= len(levels) > 0 and not any(isinstance(v, str) == is_text for v in levels)
            if self.unseen == "an error" or is_suspect:
                raise CellError(
                    f"Column {table.label(position)!r} holds {listing(unseen, 3)}, which the model "
                    f"rejects: it was trained on the categories {listing(levels, 5)}. Pass a "
                    "category column of those, with others set to missing.",
                    rows_where(column.look_up(codes < 0) == 1),
                )
        return column.look_up(np.where(codes < 0, np.nan, codes))

    @property
    def _needs_finite(self) -> bool:
        return "NaN" in self.rejects or "infinity" in self.rejects

    def _holds_rejected(self, numbers: Array) -> bool:
        """A quick look, which may raise a false alarm."""
        if not self._needs_finite or not numbers.size or numbers.dtype.kind != "f":
            return False
        return not (numbers.min() > -_FLOAT32_OVERFLOW and numbers.max() < _FLOAT32_OVERFLOW) and (
            "NaN" in self.rejects or bool((abs(numbers) >= _FLOAT32_OVERFLOW).any())
        )

    def _check_finite(self, numbers: Array, name: Any) -> None:
        for what, found in (
            ("NaN", numbers != numbers),
            ("infinity", abs(numbers) >= _FLOAT32_OVERFLOW),
        ):
            if what in self.rejects and found.any():
                rows = rows_where(found)
                shown = what if not np.isfinite(value := float(numbers[int(rows[0])])) else value
                raise CellError(
                    f"Column {name!r} holds {shown}, which this model rejects. "
                    "Fill it in as you did for training.",
                    rows,
                )

    def _check_stored(self, table: SparseTable) -> None:
        suspects = table.native.indices[~(abs(table.native.data) < _FLOAT32_OVERFLOW)]
        for position in np.unique(suspects).tolist():
            self._check_finite(table.column(position).values, table.label(position))

    def _rounds_integers(self, table: Table) -> bool:
        return self.rounds_integers

    def _with_rounded_integers(self, table: Table, matrix: Array, held: np.ndarray) -> Array:
        """``held`` is the table's column behind each column of ``matrix``."""
        if matrix.dtype != np.float64 or not (is_long := abs(matrix) > EXACT_INTEGERS).any():
            return matrix
        matrix = matrix.copy()
        for place in np.flatnonzero(to_host(is_long.any(axis=0))).tolist():
            column = table.column(int(held[place]))
            if column.kind == "integer" and column.levels is not None:
                whole = np.array(column.levels.tolist(), np.uint64 if column.levels[0] > 0 else int)
                matrix[:, place] = column.look_up(whole.astype(np.float32))
            elif column.levels is None and column.values.dtype.kind in "iu":
                rows = is_long[:, place]  # the others may be absent from a sparse matrix
                matrix[rows, place] = column.values[rows].astype(np.float32)
        return matrix


def rows_where(is_faulty: Array) -> np.ndarray:
    return np.flatnonzero(to_host(is_faulty))


@by_identity
def _latest_match(known: np.ndarray) -> list[Any]:
    return [None]


def _codes_among(levels: np.ndarray, known: np.ndarray) -> np.ndarray | None:
    """The code of each level, then NaN for a missing value; None if one is not ``known``."""
    latest = _latest_match(known)
    match = latest[0]
    if match is None or match[0] is not levels:
        codes = positions_in(levels, known)
        latest[0] = match = levels, None if -1 in codes else np.append(codes, np.nan)
    return match[1]  # type: ignore[no-any-return]


def _as_number(level: Any, reads_text: bool) -> float | None:
    if isinstance(level, (str, bytes)) and not reads_text:
        return None
    try:
        return float(level)
    except (TypeError, ValueError, OverflowError):
        return None


def _not_numbers(name: Any, kind: Rejected) -> InputError:
    return InputError(
        f"Column {name!r} holds {kind}, but the model was trained on numbers there. "
        "Convert it as you did for training."
    )
