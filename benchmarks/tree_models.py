"""The tree models that the suites explain, and each peer's way of explaining them."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import cuexplain

Explain = Callable[[Any], Any]


def fit(family: str, X: Any, y: np.ndarray, trees: int, size: int | None, **options: Any) -> Any:
    """``size`` is the depth, or for LightGBM the leaves. Integer targets make a classifier."""
    kind = "Classifier" if y.dtype.kind in "ib" else "Regressor"
    if family == "XGBoost":
        import xgboost

        options |= {"n_estimators": trees, "max_depth": size, "learning_rate": 0.1, "n_jobs": 1}
        model = getattr(xgboost, f"XGB{kind}")(enable_categorical=True, **options)
    elif family == "LightGBM":
        import lightgbm

        options |= {"n_estimators": trees, "num_leaves": size, "n_jobs": 1, "verbose": -1}
        model = getattr(lightgbm, f"LGBM{kind}")(**options)
    elif family == "CatBoost":
        import catboost

        options |= {"iterations": trees, "depth": size, "thread_count": 1, "verbose": 0}
        model = getattr(catboost, f"CatBoost{kind}")(allow_writing_files=False, **options)
    elif family == "HistGradientBoosting":
        from sklearn import ensemble

        defaults = {"max_iter": trees, "max_depth": size, "max_leaf_nodes": None}
        options = defaults | {"early_stopping": False, "random_state": 0} | options
        model = getattr(ensemble, f"HistGradientBoosting{kind}")(**options)
    else:
        from sklearn import ensemble

        options |= {"n_estimators": trees, "max_depth": size, "random_state": 0}
        model = getattr(ensemble, f"RandomForest{kind}")(**{"max_features": 0.3} | options)
    return model.fit(X, y)


def ours(model: Any, data: Any = None, interactions: bool = False, **options: Any) -> Explain:
    def explain(X: Any) -> Any:
        explainer = cuexplain.TreeExplainer(model, data, **{"n_jobs": 1, "device": "cpu"} | options)
        return (explainer.shap_interaction_values if interactions else explainer.shap_values)(X)

    return explain


def library(family: str, model: Any, interactions: bool = False) -> Explain:
    """The library's own path-dependent values, without their base-value column."""

    def explain(X: Any) -> Any:
        if family == "XGBoost":
            import xgboost

            rows = xgboost.DMatrix(X, enable_categorical=True, nthread=1)
            kind = "pred_interactions" if interactions else "pred_contribs"
            values = model.get_booster().predict(rows, **{kind: True})
            if interactions:
                return values[:, :-1, :-1]
        elif family == "LightGBM":
            values = model.predict(X, pred_contrib=True, num_threads=1)
            if not isinstance(values, np.ndarray):  # sparse rows give sparse values
                return values
        else:
            import catboost

            rows = catboost.Pool(X, thread_count=1)
            values = model.get_feature_importance(rows, type="ShapValues", thread_count=1)
        return values.reshape(X.shape[0], -1, X.shape[1] + 1)[..., :-1].transpose(0, 2, 1)

    return explain


def shap(
    model: Any, data: Any = None, interactions: bool = False, gpu: bool = False, **options: Any
) -> Explain:
    """With the whole background, which shap would otherwise cut to 100 rows."""
    import shap

    def explain(X: Any) -> Any:
        masker = None if data is None else shap.maskers.Independent(data, len(data))
        explainer = (shap.GPUTreeExplainer if gpu else shap.TreeExplainer)(model, masker, **options)
        with contextlib.redirect_stderr(io.StringIO()):
            if interactions:
                return explainer.shap_interaction_values(X)
            return explainer.shap_values(X, check_additivity=False)

    return explain


def woodelf(model: Any, data: Any = None, interactions: bool = False, gpu: bool = False) -> Explain:
    from woodelf import WoodelfExplainer

    def named(rows: Any) -> pd.DataFrame:
        return pd.DataFrame(rows, columns=[f"f{j}" for j in range(rows.shape[1])])

    def explain(X: Any) -> Any:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            explainer = WoodelfExplainer(model, None if data is None else named(data), GPU=gpu)
            return (explainer.shap_interaction_values if interactions else explainer.shap_values)(
                named(X)
            )

    return explain
