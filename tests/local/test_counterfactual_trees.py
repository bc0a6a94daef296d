"""The search among thresholds, against trying every allowed row with the model itself."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from cuexplain import CounterfactualExplainer
from cuexplain.core.errors import InputError
from examples.credit_data import make_credit

LEVELS = {"a": range(8), "b": range(-3, 4), "c": range(0, 6), "home": ["own", "rent", "inn", "van"]}
EVERY_ROW = pd.DataFrame(itertools.product(*LEVELS.values()), columns=list(LEVELS))
EVERY_ROW["home"] = EVERY_ROW["home"].astype("category")
NUMBERS = ["a", "b", "c"]


def small_table(missing=False):
    rng = np.random.default_rng(0)
    X = EVERY_ROW.sample(600, random_state=0).reset_index(drop=True)
    score = X.a / 3 + X.b * X.c / 6 + 1.2 * X.home.isin(["own", "van"]) + rng.normal(0, 0.5, 600)
    if missing:
        X = X.assign(b=X.b.where(rng.random(600) > 0.3))
    return X, score.to_numpy()


def encoded(model):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    steps = make_column_transformer((OneHotEncoder(), ["home"]), (numbers, NUMBERS))
    return make_pipeline(steps, model)


def classifier(name):
    if name == "xgboost":
        module = pytest.importorskip("xgboost")
        return module.XGBClassifier(n_estimators=15, max_depth=4, enable_categorical=True, n_jobs=1)
    if name.startswith("lightgbm"):
        return pytest.importorskip("lightgbm").LGBMClassifier(
            n_estimators=15, verbose=-1, n_jobs=1, zero_as_missing=name.endswith("zero")
        )
    if name == "catboost":
        return pytest.importorskip("catboost").CatBoostClassifier(
            15, depth=4, cat_features=["home"], max_ctr_complexity=1, verbose=0,
            allow_writing_files=False, thread_count=1,
        )  # fmt: skip
    if name == "histogram":
        return HistGradientBoostingClassifier(max_iter=15, categorical_features="from_dtype")
    if name == "forest":
        return encoded(RandomForestClassifier(9, random_state=0))
    return encoded(GradientBoostingClassifier(n_estimators=15, random_state=0))


def distances_from(row, X, rows=EVERY_ROW):
    gaps = ((rows[NUMBERS] - row[NUMBERS].astype(float)).abs() / X[NUMBERS].std(ddof=0)).to_numpy()
    filled = rows[NUMBERS].notna().to_numpy() & row[NUMBERS].isna().to_numpy()
    return np.nansum(gaps, axis=1) + filled.sum(axis=1) + (rows.home != row.home).to_numpy()


def leads(probabilities, label):
    return probabilities[:, label] > np.delete(probabilities, label, axis=1).max(axis=1) + 1e-9


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "name", ["xgboost", "lightgbm", "lightgbm zero", "catboost", "histogram", "forest", "boosting"]
)
def test_nearest_of_all_rows(name, n_classes):
    X, score = small_table(missing=True)
    model = classifier(name).fit(X, pd.qcut(score, n_classes, labels=False))
    rows = pd.concat([EVERY_ROW, EVERY_ROW[EVERY_ROW.b == 0].assign(b=np.nan)])
    is_met = leads(model.predict_proba(rows), 1)
    asked = X[model.predict(X).ravel() != 1][:10]
    results = CounterfactualExplainer(model, X)(asked, 1)
    assert asked.b.isna().any()
    for (_, row), result in zip(asked.iterrows(), results, strict=True):
        allowed = is_met & (rows.b.notna() | pd.isna(row.b)).to_numpy()
        assert result.optimal
        assert result.distances[0] == pytest.approx(distances_from(row, X, rows)[allowed].min())
        assert result.distances == pytest.approx(distances_from(row, X, result.rows))
        assert result.predictions == pytest.approx(model.predict_proba(result.rows)[:, 1])
        assert result.rows.dtypes.equals(X.dtypes)


@pytest.mark.parametrize("uses_descent", [True, False])
@pytest.mark.parametrize("target", [(4.0, None), (None, 0.2), (2.0, 2.02)])
def test_ranges_under_constraints(target, uses_descent, monkeypatch):
    if not uses_descent:  # so that a fault in the proof cannot hide behind a good first guess
        monkeypatch.setattr("cuexplain.local.counterfactuals.solver._DESCENT_WORK", 0)
    X, score = small_table()
    model = encoded(GradientBoostingRegressor(n_estimators=30, random_state=0)).fit(X, score)
    predicted = model.predict(EVERY_ROW)
    is_met = (predicted >= (target[0] or -99)) & (predicted <= (target[1] or 99))
    is_met &= EVERY_ROW.b.between(-1, 2) & (EVERY_ROW.home != "van")
    explainer = CounterfactualExplainer(
        model,
        X,
        immutable="c",
        directions={"a": "increase"},
        ranges={"b": (-1.5, 2), "home": ["own", "rent", "inn"]},
    )
    results = explainer(X[:25], target)
    for (_, row), result in zip(X[:25].iterrows(), results, strict=True):
        allowed = is_met & (EVERY_ROW.c == row.c) & (EVERY_ROW.a >= row.a)
        assert result.proved
        if allowed.any():
            assert result.distances[0] == pytest.approx(distances_from(row, X)[allowed].min())
            assert len(result.rows.merge(EVERY_ROW[allowed])) == 1
        else:
            assert result.rows.shape == (0, 4) and "None exists" in result.reason
    assert 0 < sum(map(len, results)) < 25


def test_each_answer_is_the_nearest_with_other_columns():
    X, score = small_table()
    model = classifier("histogram").fit(X, score > 2)
    is_met, asked = model.predict(EVERY_ROW), X[~model.predict(X)][:8]
    for (_, row), result in zip(
        asked.iterrows(), CounterfactualExplainer(model, X)(asked, True, k=3), strict=True
    ):
        allowed = is_met.copy()
        assert len(result) == len(result.rows.drop_duplicates()) == 3
        assert model.predict(result.rows).all()
        for change in result.changes:
            if not allowed.any():
                break
            assert np.isclose(result.distances, distances_from(row, X)[allowed].min()).any()
            allowed &= (EVERY_ROW[list(change)] == row[list(change)]).any(axis=1).to_numpy()


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_stops_on_the_first_value_past_a_threshold(dtype, scaled):
    X = np.random.default_rng(0).normal(5, 2, (200, 2)).astype(dtype)
    tree = DecisionTreeClassifier(max_depth=1)
    model = (make_pipeline(StandardScaler(), tree) if scaled else tree).fit(X, X[:, 1] > 6)
    (result,) = CounterfactualExplainer(model, X)(np.array([5.3, 3.1], dtype), True)
    just_short = result.rows.copy()
    just_short[0, 1] = np.nextafter(just_short[0, 1], dtype(0))
    assert result.rows.dtype == dtype and list(result.changes[0]) == ["Feature 1"]
    assert model.predict(result.rows)[0] and not model.predict(just_short)[0]


def test_rows_outside_the_data_or_between_whole_numbers():
    X, score = small_table()
    model = GradientBoostingRegressor(n_estimators=30, random_state=0).fit(X[NUMBERS], score)
    asked = pd.DataFrame({"a": [50, -50, 2], "b": [-3, 0, 0.5], "c": [5, 5, 5]})
    results = CounterfactualExplainer(model, X[NUMBERS], immutable="c")(asked, (2.0, None))
    assert [result.rows.a[0] for result in results[:2]] == [50, -50]
    assert all(r.optimal and model.predict(r.rows)[0] >= 2 for r in results)


def test_a_probability_range_includes_its_end():
    X, score = small_table()
    model = encoded(RandomForestClassifier(10, random_state=0)).fit(X, score > 2)
    is_met, asked = model.predict_proba(EVERY_ROW)[:, 0] >= 0.7, X[model.predict(X)][:10]
    results = CounterfactualExplainer(model, X)(asked, (0.7, 1), output=False)
    for (_, row), result in zip(asked.iterrows(), results, strict=True):
        assert result.distances[0] == pytest.approx(distances_from(row, X)[is_met].min())


def test_a_range_that_no_leaves_reach_raises():
    X, score = small_table()
    model = GradientBoostingRegressor(n_estimators=5).fit(X[NUMBERS], score)
    with pytest.raises(InputError, match="cannot produce"):
        CounterfactualExplainer(model, X[NUMBERS])(X[NUMBERS][:1], (100, 200))


def test_credit_answers_follow_the_mechanism_in_any_batch():
    X, y = make_credit(3000)
    model = HistGradientBoostingClassifier(max_iter=40, max_depth=3).fit(X, y)
    asked = X[model.predict_proba(X)[:, 1] > 0.7][:12]
    explainer = CounterfactualExplainer(model, X, immutable="account_age", n_jobs=2)
    results = explainer(asked, 0)
    answers = pd.concat([result.rows for result in results])
    change = answers.to_numpy() - asked.to_numpy()
    assert not model.predict(answers).any() and answers.dtypes.equals(X.dtypes)
    assert (change[:, 0] <= 0).all() and (change[:, 1] <= 0).all() and not change[:, 3].any()
    effort = (np.abs(change) / X.std().to_numpy()).sum(axis=0)
    assert effort[:3].sum() > 0.9 * effort.sum()
    assert explainer(asked[5:6], 0)[0].rows.equals(results[5].rows)
