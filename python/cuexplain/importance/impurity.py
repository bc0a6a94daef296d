"""Impurity or gain importance."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from cuexplain.core.errors import UnsupportedModelError
from cuexplain.data.players import Groups, Players, column_labels
from cuexplain.data.table import default_names
from cuexplain.importance.pipelines import names_after, split_pipeline
from cuexplain.importance.result import Importance
from cuexplain.models.gains import read_gains
from cuexplain.models.readers import read_ensemble


def impurity_importance(
    model: Any, *, groups: Groups = None, feature_names: Any = None
) -> Importance:
    """Each feature's share of what a tree model's splits gained in training. Shares sum to 1.

    It needs no data, but favours features with many distinct values, even pure noise.

    Parameters
    ----------
    model
        A tree model, or a pipeline that ends in one. Gains go back to the pipeline's own columns
        unless one of its steps mixes them.
    groups
        ``{"name": [columns]}``: columns whose shares are added.

    Returns
    -------
    Importance
    """
    steps, final = split_pipeline(model)
    gains, measure = read_gains(final)
    labels = names_after(steps, final, len(gains))
    if steps:
        with contextlib.suppress(UnsupportedModelError):
            inputs: Any = read_ensemble(model).inputs
            origin = np.zeros(len(gains), np.intp)
            origin[inputs.final.feature_column] = inputs.feature_column
            gains = np.bincount(origin, gains, inputs.n_columns)
            labels = list(inputs.names or default_names(inputs.n_columns))
    players = Players.of(column_labels(labels, feature_names), groups)
    shares = np.bincount(players.of_column, gains) / (gains.sum() or 1)
    return Importance("impurity importance", f"share of {measure}", players.names, shares)
