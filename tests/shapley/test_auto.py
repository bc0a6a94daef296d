import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, StackingRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

from cuexplain import Explainer
from cuexplain.core.errors import InputError, UnsupportedModelError
from tests.shapley.by_enumeration import curved, shapley

X = np.random.default_rng(0).normal(size=(80, 4))
y = (X[:, 0] * X[:, 1] + X[:, 2] > 0).astype(int)
FOREST = RandomForestClassifier(3, max_depth=4, random_state=0)
BOOSTED = GradientBoostingClassifier(n_estimators=4, random_state=0)
TREE = DecisionTreeRegressor(max_depth=3, random_state=0)


@pytest.mark.parametrize(
    ("model", "output", "call", "method"),
    [
        (FOREST, "raw", "predict_proba", "tree"),
        (FOREST, "probability", "predict_proba", "tree"),
        (BOOSTED, "raw", "decision_function", "tree"),
        (BOOSTED, "probability", "predict_proba", "exact"),
        (LogisticRegression(), "raw", "decision_function", "linear"),
        (LogisticRegression(), "probability", "predict_proba", "exact"),
        (PoissonRegressor(), "raw", "predict", "exact"),
        (CalibratedClassifierCV(FOREST, cv=2), "raw", "predict_proba", "exact"),
        (StackingRegressor([("tree", TREE), ("line", Ridge())], cv=2), "raw", "predict", "tree"),
        (make_pipeline(PCA(2), TREE), "raw", "predict", "tree"),
    ],
)
def test_every_method_explains_the_same_quantity(model, output, call, method):
    function = getattr(model.fit(X, y), call)
    truth = shapley(function, X[5:7], X[:5])
    chosen = Explainer(model, X[:5], model_output=output)
    assert chosen.method == Explainer(function, X[:5]).method == method
    assert chosen.model is model and len(chosen.background) == 5
    forced = Explainer(model, X[:5], model_output=output, algorithm="kernel")
    for explainer in (pickle.loads(pickle.dumps(chosen)), forced):
        np.testing.assert_allclose(
            explainer(X[5:7], max_evals=500, silent=True).values, truth, atol=1e-9
        )
        np.testing.assert_allclose(explainer.expected_value, function(X[:5]).mean(axis=0))


def test_linear_trees():
    lightgbm = pytest.importorskip("lightgbm")
    model = lightgbm.LGBMRegressor(n_estimators=3, linear_tree=True, verbose=-1, n_jobs=1).fit(X, y)
    truth = shapley(model.booster_.predict, X[5:6], X[:5])
    np.testing.assert_allclose(
        Explainer(model.booster_, X[:5]).shap_values(X[5:6]), truth, atol=1e-12
    )


def test_many_features_go_to_kernel_unless_grouped():
    wide = np.tile(X[:3], 3)
    assert Explainer(curved, wide)(wide).method == Explainer(curved, wide).method == "kernel"
    assert Explainer(curved, wide, groups={"first": [0, 1, 2]}).method == "exact"


def test_only_trees_need_no_background():
    explainer = Explainer(TREE.fit(X, y))
    assert explainer.method == "tree" and explainer.background is None
    with pytest.raises(InputError, match="data="):
        Explainer(Ridge().fit(X, y))


def test_a_forced_method_may_not_change_the_quantity():
    model = LogisticRegression().fit(X, y)
    with pytest.raises(UnsupportedModelError, match="predict_proba"):
        Explainer(model.predict_proba, X, algorithm="linear")


class Floored(Ridge):
    def predict(self, X):
        return np.maximum(super().predict(X), 0)


def test_agreeing_on_the_background_does_not_make_a_model_linear():
    floored = Floored().fit(X, X[:, 0])
    labels = LogisticRegression(fit_intercept=False).fit(X, y).predict
    for model, function, data in [
        (floored, floored.predict, abs(X[:3]) + 1),
        (labels, labels, np.zeros((1, 4))),
    ]:
        truth = shapley(function, X[:6], data)
        np.testing.assert_allclose(Explainer(model, data).shap_values(X[:6]), truth, atol=1e-12)


def test_groups_are_those_given_at_construction():
    groups = {"pair": [0, 1]}
    explainer = Explainer(Ridge().fit(X, y), X[:3], groups=groups)
    groups["pair"][:] = [2, 3]
    assert explainer(pd.DataFrame(X[:1], columns=list("abcd"))).feature_names == ["pair", "c", "d"]


def test_xgboost_in_a_pipeline_is_not_given_sparse_rows_as_dense():
    model = make_pipeline(pytest.importorskip("xgboost").XGBRegressor(n_estimators=1)).fit(X, y)
    with pytest.raises(InputError, match="both sparse or both dense"):
        Explainer(model, X[:3], algorithm="exact")(scipy.sparse.csr_matrix(X[:1]))
