"""A pandas frame's columns by kind. A Series for each would cost more than explaining a row."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from cuexplain.data.columns import category_levels, is_categorical


class Blocks:
    """Reads the arrays that a pandas frame holds its columns in.

    Attributes
    ----------
    plain, categorical, others
        The positions of NumPy numbers, of categories, and of all other columns.
    category_dtypes, category_codes
        Those of each categorical column.
    """

    def __init__(self, frame: Any) -> None:
        self.n_rows, self.n_columns = frame.shape
        self.plain: list[int] = []
        self.categorical: list[int] = []
        self.others: list[int] = []
        self.category_dtypes: list[Any] = []
        self.category_codes: list[np.ndarray] = []
        self._numbers: list[np.ndarray] = []
        manager: Any = getattr(frame, "_mgr", None)
        if type(manager).__name__ == "BlockManager":
            self._parts = [(b.mgr_locs.as_array.tolist(), b.values) for b in manager.blocks]
        else:
            self._parts = [([p], frame.iloc[:, p].values) for p in range(self.n_columns)]
        for positions, array in self._parts:
            if type(array) is np.ndarray and array.dtype.kind in "fiub":
                self.plain += positions
                self._numbers.append(array if array.ndim == 2 else array[None])
            elif is_categorical(array):
                self.categorical += positions
                self.category_dtypes.append(array.dtype)
                self.category_codes.append(array.codes)
            else:
                self.others += positions

    @functools.cached_property
    def arrays(self) -> list[Any]:
        """The cells of each column."""
        arrays: list[Any] = [None] * self.n_columns
        for positions, block in self._parts:
            for position, array in zip(
                positions, block if block.ndim == 2 else [block], strict=True
            ):
                arrays[position] = array
        return arrays

    @property
    def plain_dtypes(self) -> list[np.dtype]:
        return [dtype for block in self._numbers for dtype in [block.dtype] * len(block)]

    @functools.cached_property
    def category_levels(self) -> list[np.ndarray]:
        return list(map(category_levels, self.category_dtypes))

    def numbers(self) -> np.ndarray:
        """A float64 (columns, rows) copy of the plain columns."""
        return np.concatenate([np.empty((0, self.n_rows)), *self._numbers], dtype=np.float64)

    def has_gaps(self) -> bool:
        """Whether a plain or a categorical column has a missing value."""
        if any(block.dtype.kind == "f" and np.isnan(block).any() for block in self._numbers):
            return True
        return bool(self.categorical) and bool((np.concatenate(self.category_codes) < 0).any())

    def cells(self) -> list[list[Any]]:
        """Each row as Python objects."""
        columns = [column for block in self._numbers for column in block.tolist()]
        for levels, codes in zip(self.category_levels, self.category_codes, strict=True):
            columns.append([np.nan if code < 0 else levels[code] for code in codes.tolist()])
        columns += [self.arrays[position].tolist() for position in self.others]
        order = np.argsort(self.plain + self.categorical + self.others).tolist()
        return list(map(list, zip(*map(columns.__getitem__, order), strict=True)))
