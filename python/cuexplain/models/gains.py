"""How much each library's splits gained in training, by column."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import UnsupportedModelError
from cuexplain.models import libraries


def read_gains(model: Any) -> tuple[np.ndarray, str]:
    """The gain of each of a fitted model's columns, in any unit, and what it measures."""
    library = libraries.library_of(model)
    if library == "xgboost":
        return _of_xgboost(model), "total gain"
    if library == "lightgbm":
        return getattr(model, "booster_", model).feature_importance("gain"), "total gain"
    if library == "catboost":  # it keeps no gains
        change = model.get_feature_importance(type="PredictionValuesChange")
        return np.nan_to_num(change), "prediction change"
    if libraries.is_a(model, "BaseHistGradientBoosting"):
        return _of_histogram(model), "total gain"
    if libraries.is_a(model, "BaseBagging") and not libraries.is_a(model, "IsolationForest"):
        gains = np.zeros(model.n_features_in_)
        for member, columns in zip(model.estimators_, model.estimators_features_, strict=True):
            np.add.at(gains, columns, read_gains(member)[0])
        return gains, "impurity decrease"
    if hasattr(model, "feature_importances_"):
        return np.nan_to_num(to_host(model.feature_importances_)), "impurity decrease"
    raise _no_gains(model)


def _no_gains(model: Any) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"This {type(model).__name__} records no gains of splits. "
        "Use permutation_importance, which takes any model."
    )


def _of_xgboost(model: Any) -> np.ndarray:
    booster = model if libraries.is_a(model, "Booster") else model.get_booster()
    if '"name":"gblinear"' in booster.save_config():
        raise _no_gains(model)
    if booster is not model and (best := booster.attr("best_iteration")) is not None:
        booster = booster[: int(best) + 1]  # the wrapper predicts with no more than these
    scores = booster.get_score(importance_type="total_gain")
    names = booster.feature_names or [f"f{i}" for i in range(booster.num_features())]
    return np.array([scores.get(name, 0.0) for name in names])


def _of_histogram(model: Any) -> np.ndarray:
    nodes = np.concatenate([tree.nodes for stage in model._predictors for tree in stage])
    splits = nodes[nodes["is_leaf"] == 0]
    columns = splits["feature_idx"]
    if model.is_categorical_ is not None:  # the trees see the categorical columns first
        columns = np.argsort(~model.is_categorical_, kind="stable")[columns]
    return np.bincount(columns, splits["gain"], model.n_features_in_)
