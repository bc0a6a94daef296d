"""From a user's table to the numbers that a model's splits compare."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from cuexplain.core.device import Array, array_module
from cuexplain.core.errors import InputError, listing
from cuexplain.data.columns import Column, positions_in
from cuexplain.data.table import ArrayTable, FrameTable, SparseTable, Table
from cuexplain.models.libraries import match_model_columns


@dataclass
class Inputs:
    """A model's columns, and the features that its trees split on.

    Each feature depends on one column. Usually they are the same; an encoder gives several.

    Attributes
    ----------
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
    rejects: tuple[Literal["NaN", "infinity"], ...] = ()
    extra_columns: int = 0  # the width of what ``matrix`` makes on the way, to size chunks by

    @classmethod
    def plain(cls, n_columns: int, names: Any, **rules: Any) -> Any:
        """One feature for each column."""
        rules.setdefault("feature_column", np.arange(n_columns))
        rules.setdefault("missing_range", np.full((len(rules["feature_column"]), 2), np.nan))
        return cls(n_columns, None if names is None else tuple(names), **rules)

    def match(self, table: Table, what: str = "X") -> np.ndarray | None:
        """Where each of the model's columns stands in ``table``; None if they stand in order."""
        return match_model_columns(table, self.names, self.n_columns, what)

    def matrix(self, table: Table, features: np.ndarray) -> tuple[Array, np.ndarray]:
        """A float matrix, and its column for each of ``features``. ``table`` is in model order."""
        columns = self.feature_column[features]
        if isinstance(table, SparseTable) and (self.arrays_hold_codes or not self.levels):
            matrix, places = table.numbers(columns, self.absent), np.arange(len(columns))
        elif self._is_ready(table):
            # Converting is a copy, which should then be of the columns in use only.
            is_float = isinstance(table, ArrayTable) and table.native.dtype.kind == "f"
            if is_float or 2 * len(columns) > table.n_columns:
                matrix, places = table.numbers(), columns
            else:
                distinct, places = np.unique(columns, return_inverse=True)
                matrix = table.numbers(distinct)
        else:
            distinct, places = np.unique(columns, return_inverse=True)
            levels = self.levels_for(table)
            matrix = table.device.xp.empty((len(distinct), table.n_rows))
            for row, position in zip(matrix, distinct.tolist(), strict=True):
                row[:] = self._numbers(table, position, levels.get(position))
            matrix = matrix.T
        if self.rejects and not array_module(matrix).isfinite(matrix).all():
            self._refuse(table, matrix, columns, places)
        return matrix, places

    def levels_for(self, table: Table) -> dict[int, np.ndarray]:
        return self.levels

    def _is_ready(self, table: Table) -> bool:
        as_codes = self.arrays_hold_codes and not isinstance(table, FrameTable)
        return (as_codes or not self.levels) and table.is_numeric

    def _numbers(self, table: Table, position: int, levels: np.ndarray | None) -> Array:
        column, name = table.column(position), table.label(position)
        is_array = not isinstance(table, FrameTable)
        if levels is not None and not (
            is_array and self.arrays_hold_codes and column.levels is None
        ):
            return self._recode(column, name, levels)
        if column.kind == "category" and self.categories_are_codes:
            assert column.levels is not None
            if not table.has_own_codes(position):
                raise InputError(
                    f"The model does not record the categories of column {name!r}, and this kind "
                    "of column has no fixed codes. Pass the codes that were used in training."
                )
            return column.look_up(np.arange(len(column.levels)))
        return column.numbers(name)

    def _recode(self, column: Column, name: Any, levels: np.ndarray) -> Array:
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
                raise InputError(
                    f"Column {name!r} holds {listing(unseen, 3)}, which the model rejects: it was "
                    f"trained on the categories {listing(levels, 5)}. Pass a category column of "
                    "those, with others set to missing."
                )
        return column.look_up(np.where(codes < 0, np.nan, codes))

    def _refuse(self, table: Table, matrix: Array, columns: np.ndarray, places: np.ndarray) -> None:
        xp = array_module(matrix)
        for what in self.rejects:
            found = (xp.isnan if what == "NaN" else xp.isinf)(matrix).any(axis=0)[places]
            if found.any():
                name = table.label(columns[int(found.argmax())])
                raise InputError(
                    f"Column {name!r} holds {what}, which this model rejects. "
                    "Fill it in as you did for training."
                )
