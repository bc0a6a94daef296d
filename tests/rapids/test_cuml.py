"""Real cuML models, and a stand-in that takes the forests' route through Treelite on the CPU."""

import importlib

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import cuexplain
from cuexplain.core.device import to_host

X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)), columns=list("abcd"), dtype="f4")
SCORE = X.a * X.b + X.c
TARGETS = {"number": SCORE, "two": (SCORE > 0).astype("i4"), "three": SCORE.round().clip(-1, 1) + 1}
ROWS, BACKGROUND = X[:10], X[-20:]


def assert_exact(explainer, function):
    wanted = cuexplain.ExactExplainer(function, BACKGROUND)(ROWS)
    found = explainer(ROWS)
    np.testing.assert_allclose(to_host(found.values), wanted.values, atol=1e-4)
    np.testing.assert_allclose(to_host(found.base_values), wanted.base_values, atol=1e-4)


@pytest.mark.cuda
@pytest.mark.parametrize("target", TARGETS)
def test_forests(target, cuml, cudf):
    kind = "Regressor" if target == "number" else "Classifier"
    model = getattr(cuml.ensemble, f"RandomForest{kind}")(n_estimators=5, max_depth=5)
    model.fit(X, TARGETS[target])
    function = model.predict if target == "number" else model.predict_proba
    assert_exact(cuexplain.TreeExplainer(model, BACKGROUND), lambda rows: function(rows))
    theirs = importlib.import_module("cuml.explainer").TreeExplainer(model=model)
    found = cuexplain.TreeExplainer(model=model).shap_values(cudf.from_pandas(ROWS))
    np.testing.assert_allclose(to_host(found), theirs.shap_values(ROWS), atol=1e-4)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("name", "options", "target", "method"),
    [
        ("linear_model.Ridge", {}, "number", "linear"),
        ("linear_model.LogisticRegression", {}, "three", "linear"),
        ("svm.LinearSVC", {}, "two", "linear"),
        ("svm.SVC", {"kernel": "linear"}, "two", "linear"),
        ("svm.SVC", {}, "two", "exact"),
        ("svm.SVR", {}, "number", "exact"),
    ],
)
def test_linear_models_and_svms(name, options, target, method, cuml, cudf):
    module, name = name.split(".")
    model = getattr(importlib.import_module(f"{cuml.__name__}.{module}"), name)(**options)
    model.fit(X, TARGETS[target])
    explainer = cuexplain.Explainer(model, cudf.from_pandas(BACKGROUND))
    assert explainer.method == method
    function = model.predict if target == "number" else model.decision_function
    assert_exact(explainer, lambda rows: function(rows))


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_forest_route_on_the_cpu():
    treelite = pytest.importorskip("treelite")
    forest = RandomForestClassifier(3, max_depth=4, random_state=0).fit(X, TARGETS["three"])

    class StandIn:
        __module__ = "cuml.ensemble"
        classes_, feature_names_in_ = forest.classes_, forest.feature_names_in_
        predict, predict_proba = forest.predict, forest.predict_proba

        def as_treelite(self):
            return treelite.sklearn.import_model(forest)

    explainer = cuexplain.TreeExplainer(StandIn(), BACKGROUND)
    assert_exact(explainer, forest)
    with pytest.raises(cuexplain.CuexplainError, match="NaN"):  # as cuML's predict does
        explainer.shap_values(ROWS.assign(c=np.nan))
