"""Impurity or gain importance."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.data.features import Features
from cuexplain.data.players import Groups
from cuexplain.importance.result import Importance
from cuexplain.models.adapters import as_model


def impurity_importance(
    model: Any, *, groups: Groups = None, feature_names: Any = None
) -> Importance:
    """Each feature's share of what a tree model's splits gained in training. Shares sum to 1.

    It needs no data, but favours features with many distinct values, even pure noise.

    Parameters
    ----------
    model : object
        A tree model, or a pipeline that ends in one. Gains go back to the pipeline's own columns
        unless one of its steps mixes them.
    groups : dict, optional
        ``{"name": [columns]}``: columns whose shares are added.
    feature_names : list of str, optional
        Names to show for the columns.

    Returns
    -------
    Importance
        The shares as ``.importances_mean``.

    Examples
    --------
    >>> import cuexplain
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> model = DecisionTreeRegressor().fit([[0, 7], [1, 7]], [0, 1])
    >>> cuexplain.impurity_importance(model).importances_mean
    array([1., 0.])
    """
    adapter = as_model(model)
    gains, measure = adapter.final.gains()
    names = adapter.final_columns()
    inputs: Any = getattr(adapter.structure(), "inputs", None) if adapter.steps else None
    if inputs is not None and not inputs.unknown_steps:
        final = inputs
        while hasattr(final, "final"):
            final = final.final
        origin = np.zeros(len(gains), np.intp)
        origin[final.feature_column] = inputs.feature_column
        gains, names = np.bincount(origin, gains, inputs.n_columns), inputs.names
    players = Features(names, len(gains), feature_names=feature_names, groups=groups).players
    shares = np.bincount(players.of_column, gains) / (gains.sum() or 1)
    return Importance("impurity importance", f"share of {measure}", players.names, shares)
