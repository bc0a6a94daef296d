"""Every method from Python, on data that nothing was tuned on

Most methods here have no peer that takes these models, so the yardstick is the model's own
prediction of the same rows. Constructors count. The note gives the time on a few rows, which is
nearly all fixed cost. Methods that sample get 100 background rows.
"""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import cuexplain
from benchmarks import data
from benchmarks import tree_models as models
from benchmarks.harness import Result, timed
from benchmarks.pages import figure

Method = Callable[[np.ndarray], Callable[[], Any]]  # from rows' positions to the work to time


def encoded(X: pd.DataFrame, y: np.ndarray, last: Any) -> Any:
    """``last`` behind the usual steps: numbers imputed and scaled, categories one-hot."""
    from sklearn import compose, impute, pipeline, preprocessing

    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = compose.make_column_transformer(
        (one_hot, list(X.select_dtypes("category"))), remainder=numbers
    )
    return pipeline.make_pipeline(steps, last).fit(X, y)


def cases(quick: bool) -> Iterator[tuple[str, Any, pd.DataFrame, np.ndarray]]:
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.linear_model import LogisticRegression

    X, y = data.voters()
    n_rows, trees = (500, 3) if quick else (30_000, 200)
    yield "LightGBM, voters", models.fit("LightGBM", X[:n_rows], y[:n_rows], trees, 31), X, y
    if quick:
        return
    yield "logistic pipeline, voters", encoded(X, y, LogisticRegression()), X, y
    X, y = data.wages()
    boosted = HistGradientBoostingRegressor(max_iter=trees, early_stopping=False)
    yield "boosted pipeline, wages", encoded(X, y, boosted), X, y


def methods(
    model: Any, X: pd.DataFrame, y: np.ndarray, folder: str
) -> Iterator[tuple[str, int, Method]]:
    """Each method's name, its number of rows in the large case, and its work."""
    background, number = X[-100:], X.select_dtypes("number").columns[0]
    category, quiet = X.select_dtypes("category").columns[-1], {"n_jobs": 1, "silent": True}
    is_classifier, ready = y.dtype == bool, cuexplain.Explainer(model, background, **quiet)

    def rows_at(chosen: np.ndarray) -> pd.DataFrame:
        return X.iloc[chosen].reset_index(drop=True)

    def on_rows(work: Callable[[Any], Any]) -> Method:
        return lambda chosen: functools.partial(work, rows_at(chosen))

    def on_labelled(work: Callable[[Any, Any], Any]) -> Method:
        return lambda chosen: functools.partial(work, rows_at(chosen), y[chosen])

    def on_explanation(work: Callable[[Any], Any]) -> Method:
        return lambda chosen: functools.partial(work, ready(rows_at(chosen)))

    def explaining(name: str, reference: Any = background, **options: Any) -> Method:
        make = functools.partial(getattr(cuexplain, name), model, reference, **options, **quiet)
        return on_rows(lambda rows: make()(rows))

    def effect(function: Any, *features: Any, **options: Any) -> Method:
        return on_rows(lambda rows: function(model, rows, *features, **options, **quiet))

    def counterfactuals(rows: Any) -> Any:
        target = True if is_classifier else (np.quantile(y, 0.75), np.inf)
        return cuexplain.CounterfactualExplainer(model, X, n_jobs=1)(rows, target, silent=True)

    def saved_and_loaded(explanation: Any) -> Any:
        explanation.save(path := Path(folder, "saved.parquet"))
        return cuexplain.Explanation.load(path)

    def refitted(rows: Any, labels: Any) -> Any:
        return cuexplain.drop_column_importance(model, rows, labels, rows, labels, **quiet)

    def serving() -> Any:
        return cuexplain.ExplanationPipeline(ready, cache=False)

    yield "Explainer", 200_000, explaining("Explainer")
    if hasattr(model, "booster_"):
        paths = functools.partial(cuexplain.TreeExplainer, model, **quiet)
        yield "interactions", 20_000, on_rows(lambda rows: paths().shap_interaction_values(rows))
        yield "Banzhaf values", 200_000, on_rows(lambda rows: paths().banzhaf_values(rows))
        chances = explaining("TreeExplainer", model_output="probability")
        yield "TreeExplainer on probabilities", 20_000, chances
    for name in ("Kernel", "Permutation", "Partition"):
        yield f"{name}Explainer", 50, explaining(f"{name}Explainer")
    yield "LimeExplainer", 50, explaining("LimeExplainer", X)
    yield (
        "AnchorExplainer",
        20,
        explaining("AnchorExplainer", X, threshold=None if is_classifier else y.mean()),
    )
    yield "CounterfactualExplainer", 20, on_rows(counterfactuals)
    dependence = cuexplain.partial_dependence
    yield "ICE curves", 50_000, effect(dependence, number, kind="both")
    yield "partial dependence of a pair", 10_000, effect(dependence, (number, category))
    yield "partial_dependences", 20_000, effect(cuexplain.partial_dependences)
    yield "accumulated_local_effects", 200_000, effect(cuexplain.accumulated_local_effects, number)
    shuffled = functools.partial(cuexplain.permutation_importance, model, **quiet)
    yield "permutation_importance", 20_000, on_labelled(shuffled)
    yield "drop_column_importance", 5000, on_labelled(refitted)
    yield "surrogate_tree", 200_000, effect(cuexplain.surrogate_tree)
    yield "a pipeline's answers", 5000, on_rows(lambda rows: serving().explain(rows, "business"))
    yield "a pipeline's reason table", 200_000, on_rows(lambda rows: serving().reason_codes(rows))
    if not hasattr(model, "booster_"):
        return  # the rest do not depend on the model
    yield "correlated_groups", 200_000, on_rows(cuexplain.correlated_groups)
    yield "kmeans", 200_000, on_rows(lambda rows: cuexplain.kmeans(rows, 20, **quiet))
    for name, work in {
        "reason_codes": cuexplain.reason_codes,
        "group_differences": lambda found: cuexplain.group_differences(found, category),
        "compare": lambda found: cuexplain.compare(found, found),
        "DriftMonitor": lambda found: cuexplain.DriftMonitor(found).check(found),
        "save and load": saved_and_loaded,
        "report": lambda found: cuexplain.report(found, Path(folder, "report.html")),
    }.items():
        yield name, 200_000, on_explanation(work)


def run(quick: bool = False) -> Iterator[Result]:
    budget = 0 if quick else 0.5
    for case, model, X, y in cases(quick):
        with tempfile.TemporaryDirectory() as folder:
            for name, n_rows, method in methods(model, X, y, folder):
                few = np.arange(1 if n_rows <= 50 else 200)
                many = few if quick else np.arange(n_rows) % len(X)
                small, large = method(few), method(many)
                small(), large()  # each may compile kernels of its own
                predict = functools.partial(model.predict, X.iloc[many])
                times = [1e3 * timed(work, budget)[0] for work in (large, predict, small)]
                note = f"{len(few)} row{'s' * (len(few) > 1)}: {figure(times[2])} ms"
                title = f"{name}, {case}, {len(many):,} rows"
                yield Result(title, "predict", *times[:2], unit="ms", note=note)
