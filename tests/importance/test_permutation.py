import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import inspection
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import f1_score, make_scorer, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from cuexplain import CuexplainError, permutation_importance
from cuexplain.importance import shuffled
from examples.credit_data import make_credit


@pytest.fixture
def trees_only(monkeypatch):
    monkeypatch.setattr(
        shuffled, "scores_from_calls", lambda *_: pytest.fail("it called the model")
    )


@pytest.fixture(scope="module")
def loans():
    X, y = make_credit(600)
    X = X[["utilization", "late_payments", "income"]].assign(
        region=pd.Categorical(np.array([*"nsew"])[(np.arange(600) % 3 + y) % 4]), unused=1.0
    )
    X.loc[::9, "income"] = np.nan
    return X[:300], y[:300], X[300:], y[300:]


def assert_as_scikit_learn(model, X, y, atol=1e-9, given=None, **options):
    ours = permutation_importance(model, X if given is None else given, y, n_repeats=2, **options)
    theirs = inspection.permutation_importance(model, X, y, n_repeats=2, random_state=0, **options)
    assert abs(theirs.importances).max() > 0
    np.testing.assert_allclose(ours.importances, theirs.importances, atol=atol)
    np.testing.assert_allclose(ours.importances_std, theirs.importances_std, atol=atol)


def forest():
    encoder = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    return make_pipeline(encoder, RandomForestClassifier(6, random_state=0))  # votes can tie


@pytest.mark.parametrize(
    "scoring", [None, "roc_auc", "neg_log_loss", make_scorer(f1_score, pos_label="bad")]
)
@pytest.mark.parametrize("make", [forest, lambda: HistGradientBoostingClassifier(max_iter=6)])
def test_classifiers(make, scoring, loans, trees_only):
    X, y, X_test, y_test = loans
    words = np.array(["good", "bad"])
    assert_as_scikit_learn(make().fit(X, words[y]), X_test, words[y_test], 1e-8, scoring=scoring)


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error", "neg_max_error"])
def test_regressor_in_small_batches(scoring, loans, trees_only, monkeypatch):
    monkeypatch.setattr(shuffled, "_MARGIN_BYTES", 8 * 300 * 3)
    monkeypatch.setattr(shuffled, "_TASK_CELLS", 1)
    X, y, X_test, y_test = loans
    model = HistGradientBoostingRegressor(max_iter=6, loss="poisson", min_samples_leaf=3).fit(X, y)
    weights = None if scoring == "neg_max_error" else np.arange(300.0)
    assert_as_scikit_learn(model, X_test, y_test, scoring=scoring, sample_weight=weights)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_three_classes_and_bare_boosters(library, loans, trees_only):
    module, (X, y) = pytest.importorskip(library), loans[:2]
    y = y + (X["utilization"] > 0.5).to_numpy()
    if library == "xgboost":
        booster = (model := module.XGBClassifier(n_estimators=4, enable_categorical=True)).fit(X, y)
        booster = model.get_booster()
    else:
        booster = (model := module.LGBMClassifier(n_estimators=4, verbose=-1)).fit(X, y).booster_
    for scoring in ("accuracy", "neg_log_loss"):
        assert_as_scikit_learn(model, X, y, 1e-6, scoring=scoring)
        both = [permutation_importance(m, X, y, scoring=scoring) for m in (model, booster)]
        np.testing.assert_allclose(both[0].importances, both[1].importances, atol=1e-6)


def test_labels_cut_elsewhere_than_at_even_odds(loans):
    X, y = loans[0].iloc[:, :3], loans[1]
    raw = pytest.importorskip("xgboost").XGBClassifier(n_estimators=5, objective="binary:logitraw")
    assert_as_scikit_learn(raw.fit(X, y), X, y)
    model = pytest.importorskip("catboost").CatBoostClassifier(9, allow_writing_files=False)
    assert_as_scikit_learn(model.fit(X, y, verbose=0), X, y)
    model.set_probability_threshold(0.51)
    assert_as_scikit_learn(model, X, y)


def test_groups_and_column_order_agree_on_every_path(loans, device):
    X, y = loans[:2]
    model = HistGradientBoostingRegressor(max_iter=6, min_samples_leaf=2).fit(X, y)
    options = {"groups": {"both": ["income", "utilization"]}, "n_repeats": 2}
    ours = permutation_importance(model, X[X.columns[::-1]], y, device=device, **options)
    called = permutation_importance(model, X, y, scoring=lambda m, X, y: m.score(X, y), **options)
    assert ours.feature_names == ["unused", "region", "both", "late_payments"]
    np.testing.assert_allclose(ours.importances[[2, 3, 1, 0]], called.importances, atol=1e-12)
    assert not ours.importances[0].any()
    assert ours.baseline_score == pytest.approx(model.score(X, y))
    assert ours.to_frame()["importance"].tolist() == ours.importances_mean.tolist()


def test_a_group_moves_as_one():
    X = np.random.default_rng(0).normal(size=(40, 1)) * [1, 1, 0] + np.arange(40)[:, None] * [
        0,
        0,
        1,
    ]
    result = permutation_importance(
        lambda x: x[:, 0] - x[:, 1] + x[:, 2], X, X[:, 2], scoring="r2", groups={"pair": [0, 1]}
    )
    assert result.importances_mean[0] == 0 < result.importances_mean[1]


@pytest.mark.parametrize("kind", ["array", "sparse", "pandas", "polars"])
def test_other_models_on_every_kind_of_table(kind):
    X, y = make_credit(120)
    X = X.iloc[:, :3].set_axis(np.arange(120)[::-1] // 2)
    X = {"array": X.to_numpy(), "sparse": X.to_numpy()}.get(kind, X)
    given = scipy.sparse.csr_matrix(X) if kind == "sparse" else None
    if kind == "polars":
        given = pytest.importorskip("polars").DataFrame(X.to_dict("list"))
    model = LogisticRegression().fit(X, y)
    assert_as_scikit_learn(model, X, y, given=given, scoring="neg_brier_score")


@pytest.mark.parametrize("as_frame", [False, True])
def test_a_model_that_overwrites_its_input(as_frame):
    X = np.random.default_rng(0).normal(5, 3, (50, 2))
    y, X = X @ [1, 2], pd.DataFrame(X, columns=["a", "b"]) if as_frame else X
    before, results = X.copy(), []
    for copy in (True, False):
        model = make_pipeline(StandardScaler(copy=copy), LinearRegression()).fit(X.copy(), y)
        results.append(permutation_importance(model, X, y).importances)
    np.testing.assert_allclose(*results)
    np.testing.assert_array_equal(X, before)


def test_a_search_is_scored_by_its_own_scoring():
    X, y = make_credit(60)
    search = GridSearchCV(Ridge(), {"alpha": [1]}, scoring="neg_max_error", cv=2).fit(X, y)
    assert_as_scikit_learn(search, X, y)


def test_device_data(cupy):
    X = np.random.default_rng(0).normal(size=(30, 2))
    results = [
        permutation_importance(lambda x: 2 * x[:, 0], put(X), put(X[:, 0]), scoring="r2")
        for put in (cupy.asarray, np.asarray)
    ]
    np.testing.assert_allclose(results[0].importances.get(), results[1].importances)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scoring": "rocauc"}, "Did you mean 'roc_auc'"),
        ({"scoring": r2_score}, "make_scorer"),
        ({"scoring": "neg_log_loss"}, "needs predict_proba"),
        ({"scoring": lambda *_: np.nan}, "finite"),
        ({"groups": {"g": ["age"]}}, "no column 'age'"),
        ({"sample_weight": [1]}, "20 rows"),
        ({"n_repeats": 0}, "n_repeats"),
    ],
)
def test_bad_arguments_are_named(options, message):
    X, y = make_credit(20)
    with pytest.raises(CuexplainError, match=message):
        permutation_importance(Ridge().fit(X, y), X, y, **options)


def test_a_shifted_cut_off_at_the_end_of_a_pipeline():
    catboost = pytest.importorskip("catboost")
    X = np.random.default_rng(0).normal(size=(400, 3))
    y = (X.sum(axis=1) > 0).astype(int)
    last = catboost.CatBoostClassifier(20, depth=3, verbose=0, allow_writing_files=False)
    model = make_pipeline(StandardScaler(), last).fit(X, y)
    last.set_probability_threshold(0.52)
    assert_as_scikit_learn(model, X, y)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (["NO", "YES"], {}, "classes are 'no', 'yes'"),
        ([1, 0], {"scoring": "roc_auc"}, "classes are 'no', 'yes'"),
        (["no", "yes"], {"scoring": "f1"}, "pos_label"),
        (["no", "yes"], {"random_state": -1}, "random_state"),
        (["no", "yes"], {"sample_weight": np.ones((2, 2))}, "one number for each row"),
    ],
)
def test_targets_and_options_that_do_not_fit(y, options, message):
    model = LogisticRegression().fit(np.eye(2), ["no", "yes"])
    with pytest.raises(CuexplainError, match=message):
        permutation_importance(model, np.eye(2), y, **options)
