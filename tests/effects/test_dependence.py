import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import inspection
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    IsolationForest,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from cuexplain import CuexplainError, partial_dependence
from cuexplain.effects import dependence, partial_dependences
from examples.credit_data import make_credit


@pytest.fixture
def trees_only(monkeypatch):
    monkeypatch.setattr(dependence, "_from_calls", lambda *_: pytest.fail("it called the model"))


@pytest.fixture(scope="module")
def mixed():
    X, y = make_credit(333)
    rng = np.random.default_rng(1)
    X["region"] = pd.Categorical(rng.choice(list("nsewc"), len(X)))
    y = np.where(X["region"].isin(["n", "e"]) & (X["income"] > 60), 1 - y, y)
    X.loc[rng.random(len(X)) < 0.1, "income"] = np.nan
    X.loc[rng.random(len(X)) < 0.1, "region"] = np.nan
    return X, y


def by_hand(predict, X, name, grid):
    def at(value):
        return X.assign(**{name: pd.Series([value] * len(X), X.index, X[name].dtype)})

    return np.stack([predict(at(value)) for value in grid], axis=1)


def library(name):
    return pytest.importorskip(name)


def encoded(model):
    encoder = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    return make_pipeline(encoder, model)


CLASSIFIERS = {
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=5),
    "pipeline": lambda: encoded(RandomForestClassifier(5, random_state=0)),
    "xgboost": lambda: library("xgboost").XGBClassifier(n_estimators=8, enable_categorical=True),
    "lightgbm": lambda: library("lightgbm").LGBMClassifier(
        n_estimators=8, min_data_per_group=5, cat_smooth=1, verbose=-1
    ),
}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_trees_give_the_models_own_probabilities(name, n_classes, mixed, trees_only):
    X, y = mixed
    model = CLASSIFIERS[name]().fit(X, y + (n_classes == 3) * (X["utilization"] > 0.5))
    tolerance = 1e-6 if name == "xgboost" else 1e-12
    features, backwards = ["income", "late_payments", "region"], X[X.columns[::-1]]
    options = {"grid_resolution": 6}
    averages = partial_dependences(model, backwards, features, **options)
    curves = partial_dependences(model, backwards, features, kind="both", **options)
    for feature, effect in curves.items():
        wanted = by_hand(model.predict_proba, X, feature, effect.grid)
        wanted = wanted[..., 1] if n_classes == 2 else wanted
        np.testing.assert_allclose(effect.individual, wanted, atol=tolerance)
        np.testing.assert_allclose(averages[feature].average, wanted.mean(0), atol=tolerance)
    assert curves["region"].grid.tolist() == [*"censw", None]
    assert curves["region"].distribution[0][-1] == X["region"].isna().mean()


def test_catboost_categories(mixed, trees_only):
    X, y = mixed
    X = X.assign(region=X["region"].fillna("n"))
    model = library("catboost").CatBoostClassifier(
        15, depth=4, max_ctr_complexity=1, cat_features=["region"], allow_writing_files=False
    )
    model.fit(X, y, verbose=0)
    effect = partial_dependence(model, X, "region", kind="both")
    wanted = by_hand(model.predict_proba, X, "region", effect.grid)[..., 1]
    np.testing.assert_allclose(effect.individual, wanted, atol=1e-12)


@pytest.mark.parametrize("features", [[0], [2, 0]])
@pytest.mark.parametrize("response", ["predict_proba", "decision_function"])
@pytest.mark.parametrize(
    "model", [GradientBoostingClassifier(n_estimators=9), LogisticRegression()]
)
def test_grid_and_values_equal_scikit_learns(model, response, features):
    X, y = make_credit(200)
    X = ((X - X.mean()) / X.std()).to_numpy()
    model.fit(X, y)
    grids = {at: np.linspace(*np.quantile(X[:, at], [0.05, 0.95]), 5) for at in features}
    theirs = inspection.partial_dependence(
        model,
        X,
        features,
        method="brute",
        kind="both",
        custom_values=grids,
        response_method=response,
    )
    options = {"grid_resolution": 5, "response": "auto" if "proba" in response else "raw"}
    ours = partial_dependence(model, X, features, kind="both", **options)
    np.testing.assert_allclose(np.ravel(ours.grid), np.ravel(theirs["grid_values"]))
    np.testing.assert_allclose(ours.individual, theirs["individual"][0], atol=1e-12)
    average = partial_dependence(model, X, features, **options).average
    np.testing.assert_allclose(average, theirs["average"][0], atol=1e-12)


def test_unsorted_grid_on_threads_and_after_a_refit(trees_only):
    X, y = make_credit(9000)
    model, grid = HistGradientBoostingRegressor(max_iter=60, max_depth=2), [70, np.nan, 40, 70, 55]
    for loss in ("squared_error", "poisson"):
        model.set_params(loss=loss, early_stopping=False).fit(X[:500], y[:500])
        wanted = by_hand(model.predict, X, "income", grid).mean(axis=0)
        effect = partial_dependence(model, X, "income", grid=grid, n_jobs=3)
        np.testing.assert_allclose(effect.average, wanted, atol=1e-12)


def test_models_whose_output_is_not_that_of_their_trees():
    class Capped(DecisionTreeRegressor):
        def predict(self, X):
            return np.where(X["income"] > 500, -1, super().predict(X))

    X, y = make_credit(100)
    for model, method in (
        (Capped(), "predict"),
        (IsolationForest(n_estimators=4), "decision_function"),
    ):
        effect = partial_dependence(model.fit(X, y), X, "income", grid=[50, 900])
        wanted = by_hand(getattr(model, method), X, "income", [50, 900])
        np.testing.assert_allclose(effect.average, wanted.mean(axis=0))


def test_sparse_rows(trees_only):
    X = scipy.sparse.random(150, 4, 0.4, "csr", random_state=0)
    dense = X.toarray()
    model = DecisionTreeRegressor(random_state=0).fit(X, dense[:, 0] * (1 + dense[:, 1]))
    effect = partial_dependence(model, X, 0, grid=[0, 0.5])
    wanted = [model.predict(np.c_[np.full(150, v), dense[:, 1:]]).mean() for v in (0, 0.5)]
    np.testing.assert_allclose(effect.average, wanted)


def test_centered_curves_of_a_product(device, monkeypatch):
    monkeypatch.setattr("cuexplain.explain.mixer._CPU_BATCH", (2**20, 2))
    X = np.random.default_rng(0).normal(size=(5, 2))
    effect = partial_dependence(
        lambda x: x[:, 0] * x[:, 1], X, 0, grid=[1, 2, 4], kind="both", centered=True, device=device
    )
    np.testing.assert_allclose(effect.individual, X[:, 1:] * [0, 1, 3])
    np.testing.assert_allclose(effect.average, X[:, 1].mean() * np.array([0, 1, 3]))


def test_device_data_gives_device_curves(cupy):
    X = np.random.default_rng(0).normal(size=(60, 2))
    effect = partial_dependence(lambda x: x[:, 0] + x[:, 1], cupy.asarray(X), 0, grid_resolution=4)
    np.testing.assert_allclose(effect.average.get(), effect.grid + X[:, 1].mean())


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_grids_of_every_kind_of_column(unit):
    days = pd.date_range("2020-01-01", periods=90, unit=unit)
    X = pd.DataFrame({"day": days, "count": np.arange(90) ** 2, "flag": np.arange(90) % 3 == 0})
    X["word"], X["rare"] = ["b", "a", "c"] * 30, np.r_[np.zeros(86), 1, 2, 3, np.inf]

    def model(rows):
        assert (rows.dtypes == X.dtypes).all()
        return rows["day"].dt.day + rows["count"] + 7 * rows["flag"] + (rows["word"] == "a")

    effects = partial_dependences(model, X, grid_resolution=3)
    assert effects["rare"].grid.tolist() == [0, 1.5, 3]
    assert effects["count"].grid.dtype.kind == "i"
    assert days[0] < effects["day"].grid[0] < effects["day"].grid[-1] < days[-1]
    np.testing.assert_allclose(np.diff(effects["flag"].average), 7)
    np.testing.assert_allclose(np.diff(effects["word"].average), [-1, 0], atol=1e-9)
    pair = partial_dependence(model, X, ("day", "word"), grid=(days[[0, 9]], ["c", "a"]))
    np.testing.assert_allclose(pair.average - pair.average[0, 0], [[0, 1], [9, 10]])
    later = partial_dependence(model, X, "day", grid=["2031-05-02", "2031-05-07"], centered=True)
    np.testing.assert_allclose(later.average, [0, 5])
    assert len(effects["day"].grid) == 3
    frame = pickle.loads(pickle.dumps(pair)).to_frame()
    assert frame.iloc[2].tolist() == [days[9], "c", pair.average[1, 0]]
    assert "day and word at 2 x 2 points" in repr(pair)


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        ("incom", {}, "Did you mean 'income'"),
        (["income", 2], {}, "twice"),
        ([0, 1, 2], {}, "partial_dependences"),
        ("region", {"grid": ["x"]}, "no category 'x'"),
        ("income", {"grid": ["x"]}, "must hold float"),
        ("income", {"grid": []}, "at least one"),
        ("income", {"grid": {"spending": [1]}}, "not in features"),
        ("income", {"percentiles": (5, 95)}, "percentiles"),
        ([0, 2], {"grid": [range(2000)] * 2}, "4,000,000 points"),
    ],
)
def test_bad_arguments_are_named(features, options, message, mixed):
    with pytest.raises(CuexplainError, match=message):
        partial_dependence(lambda rows: rows["spending"], mixed[0], features, **options)


def test_all_features_are_those_that_have_values():
    X = pd.DataFrame({"empty": np.nan, "a": [1.0, 2.0, 3.0]})
    effects = partial_dependences(lambda rows: 2 * rows["a"], X, categorical=None)
    assert list(effects) == ["a"] and effects["a"].average.tolist() == [2, 4, 6]
    with pytest.raises(CuexplainError, match="no finite values"):
        partial_dependences(lambda rows: rows["a"], X, ["empty"])
    with pytest.raises(CuexplainError, match="must be a list"):
        partial_dependence(lambda rows: rows["a"], X, "a", grid=[[1], [2, 3]])
