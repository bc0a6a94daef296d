"""Maskers of tables, which are backgrounds under shap's names."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.errors import InputError, check_count
from cuexplain.data.background import Background, draw
from cuexplain.data.hierarchy import cluster_columns
from cuexplain.data.table import as_table


class Independent(Background):
    """A background of all the rows of ``data``, or of a random sample of them.

    Parameters
    ----------
    data : table or Background
        The background rows.
    max_samples : int, optional
        Keep this many random rows. By default all are kept.
    random_state : int, default=0
        The seed for that sample.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> len(cuexplain.maskers.Independent(np.ones((1000, 3)), max_samples=100))
    100
    """

    def __init__(self, data: Any, max_samples: int | None = None, random_state: int = 0) -> None:
        weights = data.weights if isinstance(data, Background) else None
        table = data.table if isinstance(data, Background) else as_table(data, "The background")
        if max_samples is not None:
            chosen = draw(table.n_rows, check_count("max_samples", max_samples), random_state)
            table, weights = table.rows(chosen), None if weights is None else weights[chosen]
        super().__init__(table, weights)


class Partition(Independent):
    """A background with a hierarchy of its columns, for Owen values.

    Parameters
    ----------
    data : table or Background
        The background rows.
    max_samples : int, optional
        Keep this many random rows. The columns are clustered on all of ``data``.
    clustering : str or array, default "correlation"
        ``"correlation"`` joins the most strongly associated columns first, and takes categories
        and missing values. Any other name is a metric of ``scipy.spatial.distance.pdist``. An
        array is a SciPy linkage matrix over the columns of ``data``.
    random_state : int, default 0
        Fixes the rows that ``max_samples`` keeps.

    Attributes
    ----------
    clustering : ndarray of shape (columns - 1, 4)
        The linkage matrix.

    Examples
    --------
    >>> from cuexplain import maskers
    >>> masker = maskers.Partition([[1, 5, 2], [2, 1, 4], [3, 4, 6], [4, 2, 8]])
    >>> masker.clustering[0, :2].tolist()  # the first two columns to be joined
    [0.0, 2.0]
    """

    def __init__(
        self,
        data: Any,
        max_samples: int | None = None,
        clustering: Any = "correlation",
        random_state: int = 0,
    ) -> None:
        super().__init__(data, max_samples, random_state)
        if isinstance(clustering, str):
            rows = data.table if isinstance(data, Background) else data
            self.clustering = cluster_columns(rows, clustering)
        else:
            self.clustering = _checked_linkage(clustering, self.table.n_columns)


def _checked_linkage(given: Any, n_columns: int) -> np.ndarray:
    linkage = np.array(given)
    if linkage.dtype.kind in "fiu" and linkage.shape == (n_columns - 1, 4):
        children = linkage[:, :2]
        is_each_once = np.array_equal(np.sort(children, None), np.arange(2 * n_columns - 2))
        if is_each_once and (np.arange(n_columns, 2 * n_columns - 1) > children.T).all():
            return linkage.astype(np.float64)
    raise InputError(
        f"clustering must name a metric, or be a SciPy linkage matrix of shape "
        f"({n_columns - 1}, 4) that joins each of the {n_columns} columns once."
    )
