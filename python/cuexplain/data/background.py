"""Weighted rows that stand for "feature unknown"."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, check_count
from cuexplain.data.table import Table, as_table


class Background:
    """Background rows with weights. Every explainer accepts one as ``data``.

    Parameters
    ----------
    data : table
        The rows. They are copied.
    weights : array of shape (rows,), optional
        A weight of 0 or more for each row. By default they are equal.

    Attributes
    ----------
    data : table
        A copy of the rows, as the kind of table that was given.
    weights : numpy.ndarray
        One weight for each row, scaled to sum to 1.

    Examples
    --------
    >>> import cuexplain
    >>> cuexplain.Background([[0.0, 1.0], [2.0, 3.0]], weights=[3, 1]).weights
    array([0.75, 0.25])
    """

    def __init__(self, data: Any, weights: Any = None) -> None:
        self.table: Table = as_table(data, "The background").copy()
        n_rows = self.table.n_rows
        if n_rows == 0 or self.table.n_columns == 0:
            raise InputError("The background is empty. Pass at least one row and one column.")
        self.weights = np.full(n_rows, 1 / n_rows) if weights is None else _shares(weights, n_rows)

    @property
    def data(self) -> Any:
        return self.table.native

    def __len__(self) -> int:
        return self.table.n_rows

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} rows, {self.table.n_columns} columns)"


def _shares(weights: Any, n_rows: int) -> np.ndarray:
    try:
        weights = to_host(weights).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Background weights must be numbers: {error}.") from error
    if weights.shape != (n_rows,):
        raise InputError(f"The background has {n_rows} rows but weights of shape {weights.shape}.")
    if (weights < 0).any():
        raise InputError(f"Background weights cannot be negative, but one is {weights.min()}.")
    if not np.isfinite(weights).all() or not weights.any():
        raise InputError("Background weights must be finite, and not all zero.")
    weights = weights / weights.max()
    return weights / weights.sum()


def as_background(data: Any, masker: Any = None) -> Background:
    """The background behind a ``data=`` or ``masker=`` argument; shap's own objects work too."""
    if data is not None and masker is not None:
        raise InputError("Pass the background as data= or as masker=, not as both.")
    data = masker if data is None else data
    if data is None:
        raise InputError("This method needs background rows. Pass some training rows as data=.")
    if isinstance(data, Background):
        return data
    if hasattr(data, "noun"):  # a masker of text or images
        raise InputError(
            f"This method explains rows of a table. For {data.noun}s use Explainer, "
            "PartitionExplainer or LimeExplainer."
        )
    if type(data).__module__.startswith("shap.") and hasattr(data, "data"):
        return Background(data.data, getattr(data, "weights", None))
    return Background(data)


def sample(X: Any, nsamples: int = 100, random_state: int | None = 0) -> Any:
    """Draw random rows without replacement, for use as a background.

    Parameters
    ----------
    X : table, Series, list or 1-D array
        What to draw from. With one seed, ``X`` and its targets give the same positions.
    nsamples : int, default=100
        How many rows to draw. If ``X`` has fewer, all are returned.
    random_state : int or None, default=0
        The seed.

    Returns
    -------
    table
        The rows in their original order, as the same kind of table as ``X``.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> cuexplain.sample(np.ones((1000, 3)), 50).shape
    (50, 3)
    """
    nsamples = check_count("nsamples", nsamples)
    if isinstance(X, (list, tuple)) and not any(map(np.ndim, X[:1])):
        return [X[position] for position in draw(len(X), nsamples, random_state)]
    is_arrow = hasattr(X, "null_count") and not hasattr(X, "shape")
    if is_arrow or len(getattr(X, "shape", ())) == 1:
        chosen = draw(len(X) if is_arrow else X.shape[0], nsamples, random_state)
        return X.take(chosen) if is_arrow else getattr(X, "iloc", X)[chosen]
    table = as_table(X)
    return table.rows(draw(table.n_rows, nsamples, random_state)).native


def draw(n_rows: int, most: int, random_state: Any) -> np.ndarray:
    """The sorted positions of at most ``most`` random rows."""
    return np.sort(generator(random_state).choice(n_rows, min(most, n_rows), replace=False))


def generator(random_state: Any) -> np.random.Generator:
    if not isinstance(random_state, (np.random.Generator, np.random.RandomState, type(None))):
        check_count("random_state", random_state, 0)
    return np.random.default_rng(random_state)  # type: ignore[arg-type]
