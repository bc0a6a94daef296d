"""Pipelines, ensembles and calibrations through ``Explainer``, against calling the model

The peer is ``KernelExplainer`` on the same output as a plain function. Both get 100 background rows
of 12 columns. The note gives the method, and both errors against enumeration for one row and 25
background rows.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import cuexplain
from benchmarks import data
from benchmarks.harness import Result, check_agreement, installed, timed

_EXACT, _MIXING, _SAMPLED = 100, 15, 15  # the leads aimed for

# A name, a target, the model, and a function that gives the output to be explained.
Case = tuple[str, int, Any, Callable[[Any], Any]]


def cases(X: Any, delay: np.ndarray, rounds: int) -> Iterator[Case]:
    from lightgbm import LGBMClassifier, LGBMRegressor
    from sklearn import ensemble
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.compose import TransformedTargetRegressor, make_column_transformer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.model_selection import FixedThresholdClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
    from xgboost import XGBClassifier

    text, is_late = list(X.select_dtypes("category")), (delay > 15).astype(int)
    size = {"n_estimators": rounds, "n_jobs": 1}
    xgb = functools.partial(XGBClassifier, enable_categorical=True, **size)
    lgb, regressor = (
        functools.partial(kind, verbose=-1, **size) for kind in (LGBMClassifier, LGBMRegressor)
    )

    def encoded(last: Any) -> Any:
        hot = OneHotEncoder(sparse_output=False, handle_unknown="ignore", max_categories=8)
        return make_pipeline(make_column_transformer((hot, text), remainder=StandardScaler()), last)

    def margin(model: Any) -> tuple[Any, Any]:
        inner = getattr(model.fit(X, is_late), "estimator_", model)
        return model, functools.partial(inner.predict, output_margin=True)

    def after(function: Any) -> tuple[Any, Any]:
        return margin(make_pipeline(FunctionTransformer(function), xgb()))

    def output(model: Any, y: Any = is_late) -> tuple[Any, Any]:
        return model.fit(X, y), getattr(model, "predict_proba", model.predict)

    yield "Own function", _EXACT, *after(lambda rows: rows.assign(distance=np.log(rows.distance)))
    yield "Ratio", _MIXING, *after(lambda rows: rows.assign(speed=rows.distance / rows.air_time))
    yield (
        "Fixed threshold",
        _EXACT,
        *margin(FixedThresholdClassifier(encoded(xgb()), threshold=0.3)),
    )
    regressors = [("trees", regressor()), ("linear", encoded(Ridge()))]
    yield "Voting regressor", _EXACT, *output(ensemble.VotingRegressor(regressors), delay)
    yield "Stacked regressors", _EXACT, *output(ensemble.StackingRegressor(regressors, cv=2), delay)
    folds = [regressor().fit(X[k::3], delay[k::3]) for k in range(3)]
    yield "Three folds", _EXACT, folds, lambda rows: sum(m.predict(rows) for m in folds) / 3
    if installed("catboost"):
        from catboost import CatBoostRegressor

        quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        model = CatBoostRegressor(3 * rounds, cat_features=text, **quiet).fit(X, delay)
        yield "Default CatBoost", 5, model, functools.partial(model.predict, thread_count=1)

    logged = TransformedTargetRegressor(regressor(), func=np.log, inverse_func=np.exp)
    members = [("a", xgb()), ("b", lgb()), ("linear", encoded(LogisticRegression()))]
    yield "Probability", _SAMPLED, *output(xgb())
    yield "Three classes", _SAMPLED, *output(lgb(), np.digitize(delay, [0, 30]))
    yield "Calibrated folds", _SAMPLED, *output(CalibratedClassifierCV(lgb(), cv=3))
    isotonic = CalibratedClassifierCV(encoded(xgb()), method="isotonic", cv=2, ensemble=False)
    yield "Isotonic calibration", _SAMPLED, *output(isotonic)
    yield "Log target", _SAMPLED, *output(logged, delay - delay.min() + 1)
    yield "Soft voting", _SAMPLED, *output(ensemble.VotingClassifier(members, voting="soft"))
    yield "Stacked classifiers", _SAMPLED, *output(ensemble.StackingClassifier(members, cv=2))


def prepared(quick: bool) -> Iterator[tuple[str, int, Any, Any, Any]]:
    """Each case's name and target, its rows, a maker of our explainer, and a plain function."""
    X, delay = (part[: 600 if quick else 5000] for part in data.flights())
    for name, target, model, predict in cases(X, delay, 3 if quick else 100):
        is_chance = getattr(predict, "__name__", "") == "predict_proba"
        output = "probability" if is_chance else "raw"
        ours = functools.partial(cuexplain.Explainer, model, model_output=output, silent=True)
        yield name, target, X, ours, functools.partial(lambda own, rows: own(rows), predict)


def milliseconds(explainer: Any, rows: Any, quick: bool) -> float:
    """For each row, in a second call."""
    explainer.shap_values(rows)
    return 1e3 * timed(lambda: explainer.shap_values(rows), 0 if quick else 0.3)[0] / len(rows)


def run(quick: bool = False) -> Iterator[Result]:
    options = {"device": "cpu", "n_jobs": 1}
    for name, target, X, ours, function in prepared(quick):
        peer = functools.partial(cuexplain.KernelExplainer, function, silent=True, **options)
        few, background = (X[-2:], X[-4:]) if quick else (X[-25:], X[-100:])
        wanted = cuexplain.ExactExplainer(function, few, silent=True).shap_values(X[:1])
        own_error, peer_error = (
            np.linalg.norm(explainer.shap_values(X[:1]) - wanted) / (np.linalg.norm(wanted) or 1)
            for explainer in (ours(few, **options), peer(few))
        )
        explainer = ours(background, **options)
        n_rows = 4 if quick else 1000 if target == _EXACT else 100
        own = milliseconds(explainer, X[:n_rows], quick)
        theirs = milliseconds(peer(background), X[:3], quick)
        note = f"{explainer.method}; error {own_error:.0e} against {peer_error:.0e}"
        yield Result(name, "calling the model", own, theirs, target, "ms/row", note)


def run_gpu(quick: bool = False) -> Iterator[Result]:
    from sklearn.ensemble import GradientBoostingClassifier

    X, y = data.synthetic(300 if quick else 5000, 30)
    model = GradientBoostingClassifier(
        n_estimators=3 if quick else 100, max_depth=6, max_features=4
    )
    model.fit(X, y > 0)
    background, rows = (X[-4:], X[:2]) if quick else (X[-100:], X[:2000])
    sides = [cuexplain.KernelExplainer(model, background, device=d) for d in ("cuda", "cpu")]
    check_agreement(*(side.shap_values(rows[:2]) for side in sides), 1e-9)
    ours, cpu = (milliseconds(side, rows, quick) for side in sides)
    yield Result("Probability, 30 columns", "cuexplain on all CPU cores", ours, cpu, 1, "ms/row")
