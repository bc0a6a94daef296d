"""Pipelines, ensembles and calibrations: their structure, against the models' own outputs."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_selection import RFE
from sklearn.inspection import permutation_importance
from sklearn.linear_model import (
    LogisticRegression,
    Perceptron,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
)
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PowerTransformer,
    StandardScaler,
)
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import cuexplain as cx
from cuexplain.core.device import to_host
from cuexplain.data.table import as_table
from cuexplain.models.composite import decomposed
from cuexplain.models.predictor import Predictor
from tests.trees import enumeration as exact
from tests.trees.enumeration import assert_close

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 3)), columns=list("abd"))
X.insert(2, "c", RNG.choice([0, 1, 2, 3], 200, p=[0.45, 0.4, 0.1, 0.05]))
Y = (X.a * X.b + X.d + 2.0 * (X.c == 3)).to_numpy()
TWO, THREE = (Y > 0).astype(int), np.digitize(Y, [-0.7, 0.7])


def tree(depth=4):
    return DecisionTreeRegressor(max_depth=depth, random_state=0)


def boosted():
    return ensemble.GradientBoostingClassifier(n_estimators=3, random_state=0)


def forest():
    return ensemble.RandomForestClassifier(2, max_depth=3, random_state=0)


def encoded(model):
    steps = (OneHotEncoder(sparse_output=False), ["c"]), (StandardScaler(), ["d", "a", "b"])
    return make_pipeline(make_column_transformer(*steps), model)


class Bits(TransformerMixin, BaseEstimator):
    """A step of somebody else's, which records nothing about its columns."""

    def fit(self, rows, y=None):
        return self

    def transform(self, rows):
        return np.c_[rows.c // 2, np.tanh(rows.d), rows.c % 2, rows.b, rows.c == 3, abs(rows.a)]


def regressors():
    return [("tree", tree()), ("bits", make_pipeline(Bits(), tree())), ("line", encoded(Ridge()))]


def classifiers():
    return [("boosted", boosted()), ("forest", forest()), ("line", encoded(LogisticRegression()))]


EXACT = {
    "own step": (lambda: make_pipeline(Bits(), tree(6)), Y, "predict"),
    "own function": (lambda: make_pipeline(FunctionTransformer(np.fliplr), tree()), Y, "predict"),
    "linear pipeline": (lambda: encoded(LogisticRegression()), THREE, "decision_function"),
    "linear behind own step": (lambda: make_pipeline(Bits(), Ridge()), Y, "predict"),
    "threshold": (
        lambda: FixedThresholdClassifier(boosted(), threshold=0.2),
        TWO,
        "decision_function",
    ),
    "elimination": (lambda: RFE(tree(), n_features_to_select=3), Y, "predict"),
    "voting": (lambda: ensemble.VotingRegressor(regressors(), weights=[1, 2, 3]), Y, "predict"),
    "voting forests": (
        lambda: ensemble.VotingClassifier(
            [("a", forest()), ("b", DecisionTreeClassifier(max_depth=2))], voting="soft"
        ),
        THREE,
        "predict_proba",
    ),
    "stacking": (
        lambda: ensemble.StackingRegressor(regressors(), cv=2, passthrough=True),
        Y,
        "predict",
    ),
    "outputs": (lambda: MultiOutputRegressor(encoded(tree())), np.c_[Y, X.a], "predict"),
    "one against the rest": (lambda: OneVsRestClassifier(boosted()), THREE, "decision_function"),
    "scaled target": (
        lambda: TransformedTargetRegressor(tree(), transformer=StandardScaler()),
        9 * Y + 99,
        "predict",
    ),
    "nested": (
        lambda: make_pipeline(Bits(), ensemble.VotingRegressor([("a", tree()), ("b", Ridge())])),
        Y,
        "predict",
    ),
}


def truth(function, rows, background):
    return exact.shapley(exact.background_game(function, rows, background, range(4)))


@pytest.mark.parametrize("name", EXACT)
def test_a_linear_head_gives_exact_values_without_calling_the_model(name, device):
    make, y, method = EXACT[name]
    model, rows, background = make().fit(X, y), X[X.c == 3][:3], X[X.c < 2][:3]
    explainer = pickle.loads(pickle.dumps(cx.Explainer(model, background, device=device)))
    values = explainer.shap_values(rows.iloc[:, ::-1])[:, ::-1]
    assert explainer.method in ("tree", "linear") and explainer.reason is None
    assert_close(values, truth(getattr(model, method), rows, background), 2e-6)
    assert_close(explainer.expected_value, getattr(model, method)(background).mean(axis=0), 1e-9)


def test_interactions_and_groups_of_trees_beside_linear_terms(device):
    model, groups = ensemble.VotingRegressor(regressors()).fit(X, Y), {"g": ["a", "d"]}
    ours = cx.TreeExplainer(model, X[:3], groups=groups, device=device)
    enumerated = cx.ExactExplainer(lambda rows: model.predict(rows), X[:3], groups=groups)
    rows = X.iloc[5:8, ::-1]
    assert_close(ours.shap_interaction_values(rows), enumerated.shap_interaction_values(rows), 2e-6)
    with pytest.raises(cx.CuexplainError, match="linear terms beside its trees, so it needs"):
        cx.TreeExplainer(ensemble.VotingRegressor(regressors()[::2]).fit(X, Y))


def test_a_list_is_the_mean_of_its_models():
    models = [tree().fit(X[start::2], Y[start::2]) for start in range(2)]
    each = [cx.TreeExplainer(model).shap_values(X[:4]) for model in models]
    assert_close(cx.Explainer(models).shap_values(X[:4]), np.mean(each, axis=0), 1e-12)
    folds = [boosted().fit(X[start::2], TWO[start::2]) for start in range(2)]
    chances = np.mean([fold.predict_proba(X) for fold in folds], axis=0)
    explainer = cx.Explainer(folds, X[:3])
    assert (explainer.method, explainer.scale) == ("tree", "log-odds of class 1")
    answers = cx.ExplanationPipeline(explainer).explain(X)
    assert [answer["decision"] for answer in answers] == chances.argmax(axis=1).tolist()
    assert_close([answer["confidence"] for answer in answers], chances.max(axis=1), 1e-12)
    with pytest.raises(cx.CuexplainError, match="differ in their classes"):
        cx.Explainer([folds[0], models[0]], X[:3])


def test_the_folds_of_lightgbms_cross_validation():
    lightgbm = pytest.importorskip("lightgbm")
    options = {"nfold": 2, "stratified": False, "return_cvbooster": True}
    folds = lightgbm.cv({"verbose": -1}, lightgbm.Dataset(X, Y), 3, **options)["cvbooster"]
    wanted = truth(lambda rows: np.mean(folds.predict(rows), axis=0), X[3:5], X[:3])
    assert_close(cx.TreeExplainer(folds, X[:3]).shap_values(X[3:5]), wanted, 1e-12)


def test_text_may_stand_for_a_members_categories():
    lightgbm = pytest.importorskip("lightgbm")
    table = X.assign(c=pd.Categorical(np.array(list("uvwx"))[X.c]))
    members = [(str(n), lightgbm.LGBMRegressor(n_estimators=n, verbose=-1)) for n in (2, 3)]
    explainer = cx.TreeExplainer(ensemble.VotingRegressor(members).fit(table, Y))
    assert_close(explainer.shap_values(table.astype({"c": str})), explainer.shap_values(table), 0)


def test_an_unknown_step_without_a_background_is_learnt_from_the_rows():
    model = make_pipeline(Bits(), tree(6)).fit(X, Y)
    model[0].feature_names_in_ = np.array(X.columns)
    explainer = cx.TreeExplainer(model)
    with pytest.raises(cx.CuexplainError, match=r"vary too little.*Bits"):
        explainer.shap_values(X[:1])
    inner = cx.TreeExplainer(model[-1], groups={"c": [0, 2, 4]}).shap_values(model[0].transform(X))
    assert_close(explainer.shap_values(X), inner[:, [3, 2, 0, 1]], 1e-12)
    assert_close(explainer.shap_values(X[:1]), inner[:1, [3, 2, 0, 1]], 1e-12)


def capped(rows):
    """Column-wise until ``b`` is large."""
    return rows.assign(a=rows.a.where(rows.b < 5, rows.b * rows.c * rows.d))


def test_a_step_that_starts_to_mix_a_few_columns_stays_exact():
    for final, method in (Ridge(), "linear"), (tree(), "tree"):
        model = make_pipeline(FunctionTransformer(capped), final).fit(X, X.a)
        explainer = cx.Explainer(model, X[:3])
        for rows in X[3:5], X[3:9].assign(b=9.0):
            assert_close(explainer.shap_values(rows), truth(model.predict, rows, X[:3]), 1e-12)
        assert explainer.method == method


def test_a_step_that_changes_its_ways_gives_the_slow_right_answer(monkeypatch):
    monkeypatch.setattr("cuexplain.models.probing._MOST_COMBINED", 2)
    model = make_pipeline(FunctionTransformer(capped), Ridge()).fit(X, X.a)
    explainer, rows = cx.Explainer(model, X[:3]), X[3:5].assign(b=9.0)
    assert explainer.method == "linear"
    assert_close(explainer.shap_values(rows), truth(model.predict, rows, X[:3]), 1e-12)
    assert explainer.method == "exact" and "FunctionTransformer mixes columns" in explainer.reason


def test_a_step_that_looks_at_its_batch_is_not_read():
    model = make_pipeline(FunctionTransformer(lambda rows: rows - rows.mean()), tree()).fit(X, Y)
    assert "FunctionTransformer" in cx.Explainer(model, X[:3]).reason


def test_the_reason_names_the_part_in_the_way():
    model = ensemble.VotingRegressor([("a", tree()), ("b", SVR())]).fit(X, Y)
    assert "SVR" in cx.Explainer(model, X[:3]).reason


HEADS = {
    **{
        f"{method} {make.__name__} {y.max() + 1}": (
            lambda make=make, method=method: CalibratedClassifierCV(make(), method=method, cv=2),
            y,
        )
        for method in ("sigmoid", "isotonic", "temperature")
        for make in (boosted, forest)
        for y in (TWO, THREE)
    },
    "soft voting": (
        lambda: ensemble.VotingClassifier(classifiers(), voting="soft", weights=[1, 2, 1]),
        TWO,
    ),
    "stacking": (lambda: ensemble.StackingClassifier(classifiers(), cv=2), THREE),
    "stacked trees": (lambda: ensemble.StackingClassifier(classifiers(), boosted(), cv=2), TWO),
    "one against the rest": (lambda: OneVsRestClassifier(boosted()), THREE),
    "labels": (lambda: MultiOutputClassifier(boosted()), np.c_[TWO, THREE]),
    "log target": (
        lambda: TransformedTargetRegressor(tree(), func=np.log, inverse_func=np.exp),
        np.exp(Y),
    ),
    "any target": (
        lambda: TransformedTargetRegressor(encoded(tree()), transformer=PowerTransformer()),
        Y,
    ),
    "isolation": (lambda: ensemble.IsolationForest(n_estimators=3, random_state=0), Y),
}


@pytest.mark.parametrize("name", HEADS)
def test_any_other_head_gives_the_models_own_output(name, device):
    if "temperature" in name:
        pytest.importorskip("sklearn", "1.8")
    make, y = HEADS[name]
    predictor, table = Predictor(make().fit(X, y)), as_table(X)
    composite = decomposed(predictor, table.rows(slice(0, 50)))
    assert composite.agrees(table)
    margins = composite.margins(table)
    margins = margins if device == "cpu" else cx.core.device.cupy().asarray(margins)
    assert_close(to_host(composite.head(margins[None]))[0], predictor(X), 1e-9)


WRAPPED = {name: case[:2] for name, case in EXACT.items()} | {
    f"head: {name}": case for name, case in HEADS.items() if "temperature" not in name
}
WRAPPED["logistic"] = lambda: encoded(LogisticRegression()), TWO


@pytest.mark.parametrize("name", WRAPPED)
def test_curves_come_from_the_parts_and_are_the_models_own(name, monkeypatch):
    make, y = WRAPPED[name]
    model, rows, grid = make().fit(X, y), X[:70], {"a": [-1.0, 0.2, 0.9], "c": [0, 3]}
    predictor = Predictor(model)
    wanted = [[predictor(rows.assign(a=a, c=c)) for c in grid["c"]] for a in grid["a"]]
    along = np.stack([predictor(rows.assign(a=a)) for a in grid["a"]], axis=1)
    kept = slice(int(predictor.output(along.shape[2]).is_binary), None)
    monkeypatch.setattr("cuexplain.effects.dependence._from_calls", None)
    for features, own in ("a", along), (["a", "c"], np.moveaxis(wanted, 2, 0)):
        options = {"grid": {key: grid[key] for key in features}}
        own = own[..., kept].squeeze()
        each = cx.partial_dependence(model, rows, features, kind="both", **options).individual
        assert_close(each, own, 1e-9)
        average = cx.partial_dependence(model, rows, features, **options).average
        assert_close(average, own.mean(axis=0), 1e-9)


@pytest.mark.parametrize("name", [n for n in WRAPPED if "labels" not in n and "isolation" not in n])
def test_importance_comes_from_the_parts_and_is_scikit_learns(name, monkeypatch):
    make, y = WRAPPED[name]
    model = make().fit(X, y)
    has_ties = "isotonic" in name or "linear pipeline" in name or "logistic" in name
    if y.dtype.kind == "f" or not (has_ties or "stack" in name or name == "head: soft voting"):
        monkeypatch.setattr("cuexplain.importance.shuffled.scores_from_calls", None)
    scorings = ["r2"] if y.dtype.kind == "f" else ["neg_brier_score", "roc_auc"] * int(y.max() == 1)
    for scoring in scorings + ["accuracy"] * (y.dtype.kind == "i" and name != "threshold"):
        options = {"scoring": scoring, "n_repeats": 2, "random_state": 1}
        wanted = permutation_importance(model, X, y, **options).importances
        assert_close(cx.permutation_importance(model, X, y, **options).importances, wanted, 1e-9)


def test_a_linear_models_curve_may_fill_the_gaps_of_its_own_feature():
    model, rows = Ridge().fit(X, Y), X.assign(a=X.a.where(X.b > 0))
    found = cx.partial_dependence(model, rows, "a", grid=[0.0, 1.0]).average
    assert_close(found, [model.predict(X.assign(a=a)).mean() for a in (0.0, 1.0)], 1e-12)


def test_counterfactuals_are_proved_behind_a_rising_head():
    model = HEADS["log target"][0]().fit(X, np.exp(Y))
    row = X[model.predict(X) < 1][:1]
    (found,) = cx.CounterfactualExplainer(model, X)(row, (2, None))
    (inner,) = cx.CounterfactualExplainer(model.regressor_, X)(row, (np.log(2), None))
    assert found.optimal and model.predict(found.rows)[0] >= 2
    assert_close(found.distances, inner.distances, 1e-12)


@pytest.mark.parametrize(
    ("model", "rows", "y", "scoring"),
    [
        (LogisticRegression(), X, TWO, "roc_auc"),
        (Perceptron(eta0=0.1), (X > 0) * 1.0, TWO, "accuracy"),
        (RidgeClassifier(), X, np.c_[TWO, X.d > 0], "accuracy"),
        (OneVsRestClassifier(boosted()), X, np.c_[TWO, X.d > 0], "accuracy"),
        (Ridge(), X, Y, "neg_median_absolute_error"),
    ],
)
def test_importance_survives_a_huge_cell_ties_and_several_labels(model, rows, y, scoring):
    model.fit(rows, y)
    rows = rows.copy()
    rows.loc[5, "a"] = 1e12
    options = {"scoring": scoring, "random_state": 0}
    wanted = permutation_importance(model, rows, y, **options).importances
    assert_close(cx.permutation_importance(model, rows, y, **options).importances, wanted, 1e-9)


def test_votes_under_nearest_neighbours_are_the_models_own():
    members = [("votes", ensemble.RandomForestClassifier(10, random_state=0))]
    model = ensemble.StackingClassifier(members, KNeighborsClassifier(), cv=2).fit(X, TWO)
    rows, background = X[:20], X[20:50]
    found = cx.ExactExplainer(model, background).shap_values(rows)
    assert_close(found, truth(model.predict_proba, rows, background), 1e-12)
    each = cx.partial_dependence(model, X, "a", grid=[0.3], kind="both").individual
    assert_close(each[:, 0], model.predict_proba(X.assign(a=0.3))[:, 1], 1e-12)


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_curve_that_overflows_is_an_error():
    model, rows = PoissonRegressor(alpha=0).fit(X, np.exp(X.a + X.d)), X.copy()
    rows.loc[0, "d"] = -5000
    with pytest.raises(cx.CuexplainError, match="infinity"):
        cx.partial_dependence(model, rows, "a", grid=[0, 5000])


def test_a_pickled_search_still_proves_that_there_is_no_answer():
    model = forest().fit(X, X.a > 0)
    explainer = cx.CounterfactualExplainer(model, X, immutable=list(X))
    row = X[~model.predict(X)][:1]
    (found,) = pickle.loads(pickle.dumps(explainer))(row, True)
    assert found.proved and not len(found.distances)
