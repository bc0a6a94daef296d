"""``shap.utils``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.errors import InputError, check_choice
from cuexplain.data.background import sample
from cuexplain.data.hierarchy import cluster_columns
from cuexplain.data.players import find_column
from cuexplain.data.rows import per_row, whole_table
from cuexplain.plots.dependence import centered, coarse_groups, partner_gains, residual_variance
from cuexplain.plots.inputs import Attributions, attributions, explanation_of

__all__ = ["approximate_interactions", "hclust", "potential_interactions", "sample"]

_BINS = 16
_JOINS: dict[str, Any] = {
    "single": np.minimum,
    "complete": np.maximum,
    "average": lambda a, b: (a + b) / 2,
}


def hclust(
    X: Any, y: Any = None, linkage: str = "single", metric: str = "auto", random_state: int = 0
) -> np.ndarray:
    """Cluster the columns of a table, for ``plots.bar(clustering=)`` or ``maskers.Partition``.

    Parameters
    ----------
    X : table
        The rows on which to compare the columns.
    y : array-like, optional
        With labels, two columns are close if either accounts for what the other says about ``y``. A
        distance is then from 0, for redundant columns, to 1, for independent ones.
    linkage : {"single", "complete", "average"}, default "single"
        How the distance between two clusters follows from those between their columns.
    metric : str, default "auto"
        ``"auto"`` is that redundancy with ``y``, and ``"cosine"`` without. Any other is SciPy's.
    random_state : int, default 0
        Not used: nothing here is random.

    Returns
    -------
    numpy.ndarray
        A SciPy linkage matrix.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).normal(size=(200, 2))[:, [0, 1, 0]]
    >>> cuexplain.utils.hclust(X, X.sum(axis=1))[0, :2]  # the first two columns to be joined
    array([0., 2.])
    """
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    check_choice("linkage", linkage, _JOINS)
    if y is None or metric not in ("auto", "xgboost_distances_r2"):
        return cluster_columns(X, "cosine" if metric == "auto" else metric, linkage)
    distances = 1 - _redundancy(X, y)
    if len(distances) == 1:
        return np.empty((0, 4))
    distances = squareform(_JOINS[linkage](distances, distances.T), checks=False)
    return hierarchy.linkage(distances, linkage)  # type: ignore[no-any-return]


def _redundancy(X: Any, y: Any) -> np.ndarray:
    """At ``[i, j]``, the R² with which column ``j`` predicts column ``i``'s own fit of ``y``."""
    table = whole_table(X).on_host()
    labels = per_row(y, table.n_rows, "y")
    if labels.dtype.kind not in "fiub":
        labels = np.unique(labels, return_inverse=True)[1]
    shown = attributions(explanation_of(np.zeros(table.native.shape), table.native, None), None)
    features = filter(None, map(shown.feature, range(table.n_columns)))
    bins = [coarse_groups(feature, _BINS) for feature in features]
    shares = np.zeros((len(bins), len(bins)))
    for row, own in zip(shares, bins, strict=True):
        fit = labels - centered(labels.astype(np.float64), own)
        if fit.std() > 1e-12 * abs(fit).max():
            row[:] = [residual_variance(centered(fit, other), other) for other in bins]
            row[:] = 1 - row / fit.var(ddof=1)
    return shares.clip(0, 1)


def approximate_interactions(
    index: Any, shap_values: Any, X: Any, feature_names: Sequence[Any] | None = None
) -> np.ndarray:
    """Order the features by how strongly they seem to interact with one of them.

    Parameters
    ----------
    index : int or str
        The feature's position or name.
    shap_values : array of shape (rows, features)
        The Shapley values of the rows.
    X : table
        The rows.
    feature_names : sequence, optional
        Names for the columns of an array.

    Returns
    -------
    numpy.ndarray
        The positions of all features, strongest first.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> values = np.outer(X[:, 0] * np.sign(X[:, 2]), [0.5, 0, 0.5])
    >>> int(cuexplain.approximate_interactions(0, values, X)[0])
    2
    """
    whole = attributions(explanation_of(shap_values, X, feature_names), None)
    return _by_interaction(whole.take(features=[find_column(whole.names, index, "feature")]), whole)


def potential_interactions(shap_values_column: Any, shap_values_matrix: Any) -> np.ndarray:
    """Order the features of an explanation by how strongly they seem to interact with one.

    Parameters
    ----------
    shap_values_column : Explanation
        One feature with its data, such as ``e[:, "income"]``.
    shap_values_matrix : Explanation
        All the features, with their data.

    Returns
    -------
    numpy.ndarray
        The positions of all features, strongest first.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> e = cuexplain.Explanation(np.outer(X[:, 0] * np.sign(X[:, 2]), [0.5, 0, 0.5]), data=X)
    >>> int(cuexplain.utils.potential_interactions(e[:, 0], e)[0])
    2
    """
    return _by_interaction(
        attributions(shap_values_column, None), attributions(shap_values_matrix, None)
    )


def _by_interaction(column: Attributions, whole: Attributions) -> np.ndarray:
    if (feature := column.feature(0)) is None:
        raise InputError("Interactions are judged from the features' values. Pass them too.")
    gains = partner_gains(feature, column.values[:, 0], whole, np.arange(len(whole.names)))
    return np.argsort(-gains, kind="stable")
