import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import logit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import cuexplain as cx
from examples.credit_data import make_credit


@pytest.mark.parametrize("by_name", [False, True])
def test_drop_column_equals_refitting(by_name):
    X, y = make_credit(300)
    model = LinearRegression()
    if by_name:
        model = make_pipeline(make_column_transformer((StandardScaler(), list(X))), model)
    groups = {"money": ["income", "spending"]}
    result = cx.drop_column_importance(
        model, X[:200], y[:200], X[200:].iloc[:, ::-1], y[200:], groups=groups, n_jobs=1
    )

    def score(dropped):
        kept = X.drop(columns=dropped)
        return LinearRegression().fit(kept[:200], y[:200]).score(kept[200:], y[200:])

    wanted = [score([]) - score(groups.get(name, name)) for name in result.feature_names]
    np.testing.assert_allclose(result.importances_mean, wanted, atol=1e-10)


def test_drop_column_is_repeatable_and_parallel():
    import joblib

    X, y = make_credit(80)
    data = RandomForestRegressor(2), X[:40].to_numpy(), y[:40], X[40:].to_numpy(), y[40:]
    with joblib.parallel_config("threading"):
        results = [cx.drop_column_importance(*data, n_jobs=n).importances_mean for n in (1, 2)]
    np.testing.assert_array_equal(*results)
    assert data[0].random_state is None


def _one_tree(name):
    if name == "xgboost":
        return pytest.importorskip(name).XGBRegressor(n_estimators=1, reg_lambda=0)
    if name == "lightgbm":
        return pytest.importorskip(name).LGBMRegressor(n_estimators=1, verbose=-1)
    if name == "histogram":
        return HistGradientBoostingRegressor(max_iter=1, categorical_features=["b"])
    if name == "pipeline":
        encoder = make_column_transformer((OneHotEncoder(), ["b"]), remainder="passthrough")
        return make_pipeline(encoder, DecisionTreeRegressor())
    return DecisionTreeRegressor()


@pytest.mark.parametrize("name", ["tree", "histogram", "pipeline", "xgboost", "lightgbm"])
def test_gain_is_the_share_of_variance_in_every_library(name):
    X = pd.DataFrame(np.tile(np.indices((2, 2, 1)).reshape(3, -1).T, (50, 1)), columns=[*"abc"])
    model = _one_tree(name).fit(X, 2.0 * X["a"] + X["b"])
    result = cx.impurity_importance(model)
    assert result.feature_names == [*"abc"]
    np.testing.assert_allclose(result.importances_mean, [0.8, 0.2, 0], atol=1e-6)
    grouped = cx.impurity_importance(model, groups={"ab": ["a", "b"]})
    np.testing.assert_allclose(grouped.importances_mean, [1, 0], atol=1e-6)


def test_odds_ratios_are_what_one_deviation_does():
    X, y = make_credit(300)
    plain = LogisticRegression(max_iter=1000).fit(X, y)
    for model in (plain, make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)):
        frame = cx.coefficients(model, X.iloc[:, ::-1]).to_frame().set_index("feature")
        for name in X:
            rows = X.iloc[[0, 0]].assign(**{name: [0, X[name].std(ddof=0)]})
            change = np.diff(logit(model.predict_proba(rows)[:, 1]))[0]
            assert frame.loc[name, "importance"] == pytest.approx(change)
            assert frame.loc[name, "odds_ratio"] == pytest.approx(np.exp(change))


def test_coefficients_of_several_outputs_on_sparse_rows():
    X = np.random.default_rng(0).poisson(1.0, (40, 2))
    weights = np.array([[1, -3], [2, 0]])
    result = cx.coefficients(LinearRegression().fit(X, X @ weights), scipy.sparse.csr_array(X))
    np.testing.assert_allclose(result.standardized, weights * X.std(0)[:, None], atol=1e-12)
    np.testing.assert_allclose(result.importances_mean, [2, 1] * X.std(0))
    assert result.odds_ratios is None


def test_wrong_kinds_of_model_are_refused():
    X, y = make_credit(30)
    with pytest.raises(cx.CuexplainError, match="permutation_importance"):
        cx.impurity_importance(LinearRegression().fit(X, y))
    with pytest.raises(cx.CuexplainError, match="not a linear model"):
        cx.coefficients(DecisionTreeRegressor().fit(X, y), X)
    with pytest.raises(cx.CuexplainError, match="trained again"):
        cx.drop_column_importance(len, X, y, X, y)


@pytest.mark.parametrize("has_gaps", [False, True])
def test_threshold_is_spearmans(has_gaps):
    X = make_credit(2000)[0]
    X["spending"] = np.exp(-X["spending"]).mask(has_gaps & (X.index % 7 == 0))
    size, slack = -X.corr("spearman").loc["income", "spending"], 1e-3 if has_gaps else 1e-9
    assert cx.correlated_groups(X, size - slack) == {"income + spending": ["income", "spending"]}
    assert cx.correlated_groups(X, size + slack) == {}
    assert list(cx.correlated_groups(X.to_numpy()).values()) == [[2, 4]]


def test_categories_join_groups_but_identifiers_and_constants_do_not():
    X = make_credit(300)[0][["income", "utilization"]]
    town = np.arange(300) % 12
    X = X.assign(band=pd.qcut(X["income"], 5), id=X.index.astype(str), one=1, word="a")
    X = X.assign(town=town.astype(str), county=(town // 4).astype(str))
    assert list(cx.correlated_groups(X).values()) == [["income", "band"], ["town", "county"]]


def test_surrogate_recovers_rules_with_categories_and_gaps(device):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"age": rng.choice([20, 30, 50, np.nan], 400), "job": rng.choice([*"abc"], 400)}
    )

    def model(rows):
        return np.where(rows["job"] == "b", 9e-9, np.where(rows["age"] <= 30, 1e-9, 2e-9))

    result = pickle.loads(pickle.dumps(cx.surrogate_tree(model, X, 2, device=device)))
    assert result.fidelity == pytest.approx(1)
    assert {rule.conditions: round(rule.prediction * 1e9, 6) for rule in result.rules} == {
        ("job is 'b'",): 9,
        ("job is not 'b'", "age <= 40.0"): 1,
        ("job is not 'b'", "(age > 40.0 or missing)"): 2,
    }


def test_surrogate_rules_cover_what_they_say_and_fidelity_is_held_out():
    X = make_credit(400)[0]
    labels = np.random.default_rng(0).choice(["no", "yes"], 400)
    result = cx.surrogate_tree(DecisionTreeClassifier(random_state=0).fit(X, labels), X, 7)
    assert result.metric == "agreement"
    assert 0.35 < result.fidelity < 0.65  # memorised noise cannot be imitated on other rows
    for rule, prediction, coverage in result.to_frame().head(8).itertuples(index=False):
        assert X.eval(rule.replace("AND", "and")).mean() == coverage
        assert prediction in ("no", "yes")


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_drop_column_refits_catboost_with_categories(in_pipeline):
    catboost = pytest.importorskip("catboost")
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"noise": rng.random(200), "kind": rng.choice(["a", "b"], 200)})
    y = np.where(X["kind"] == "a", "yes", "no")
    model = catboost.CatBoostClassifier(
        10, depth=2, cat_features=["kind"], verbose=0, allow_writing_files=False
    )
    model = (make_pipeline(model) if in_pipeline else model).fit(X, y)
    result = cx.drop_column_importance(model, X[:100], y[:100], X[100:], y[100:], n_jobs=1)
    assert result.importances_mean[0] == 0 and result.importances_mean[1] > 0.3
    assert (model.predict(X) == y).all()


def test_refits_share_one_seed_whatever_random_state_is():
    X, y = make_credit(200)
    X = X.assign(constant=1.0)
    # With a parameter that refers to columns, the constant is held and so nothing changes.
    forest = RandomForestRegressor(3, monotonic_cst=[0] * X.shape[1])
    for state in (None, np.random.default_rng(0), 2**40):
        result = cx.drop_column_importance(forest, X, y, X, y, random_state=state, n_jobs=1)
        assert result.importances_mean[-1] == 0
        rules = cx.surrogate_tree(lambda rows: rows["constant"], X, random_state=state).rules
        assert [rule.prediction for rule in rules] == [1]
