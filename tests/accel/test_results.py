"""Each call gives what it gives in shap, in the same shapes and types."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import ensemble, linear_model

from cuexplain import accel

shap = pytest.importorskip("shap")
pytestmark = pytest.mark.filterwarnings("error::cuexplain.accel.AccelWarning")

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.integers(0, 40, (300, 4)) / 8, columns=list("abcd"))
SCORE = (X.a * X.b - 3 * X.c + X.d).to_numpy()
LABELS = {1: SCORE, 2: (SCORE > 0).astype(int), 3: np.digitize(SCORE, [-3, 3])}
ROWS = X[200:206]


@functools.cache
def fitted(name, classes):
    kind = "Regressor" if classes == 1 else "Classifier"
    library, title, options = {
        "forest": ("sklearn.ensemble", "RandomForest", {"n_estimators": 3, "max_depth": 3}),
        "boosting": ("sklearn.ensemble", "HistGradientBoosting", {"max_iter": 3, "max_depth": 3}),
        "xgboost": ("xgboost", "XGB", {"n_estimators": 4, "max_depth": 3}),
        "lightgbm": ("lightgbm", "LGBM", {"n_estimators": 4, "num_leaves": 6, "verbose": -1}),
        "catboost": ("catboost", "CatBoost", {"iterations": 3, "depth": 3, "verbose": 0}),
    }[name]
    options |= {"allow_writing_files": False} if name == "catboost" else {}
    model = getattr(pytest.importorskip(library), title + kind)(random_state=0, **options)
    return model.fit(X, LABELS[classes])


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, shap.Explanation):
        for name in "values", "base_values", "data", "main_effects", "error_std":
            assert_same(getattr(ours, name), getattr(theirs, name))
        assert ours.feature_names == theirs.feature_names
        assert ours.output_names == theirs.output_names
    elif isinstance(theirs, (list, tuple)):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif theirs is not None:
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.fixture
def compare(switch_on):
    def check(work, where="on cuexplain"):
        wanted = work()
        log = switch_on()
        assert_same(work(), wanted)
        lines = log()
        assert lines and all(f" ran {where}" in line for line in lines), lines

    return check


@pytest.mark.parametrize("classes", [1, 2, 3])
@pytest.mark.parametrize("name", ["forest", "boosting", "xgboost", "lightgbm", "catboost"])
def test_trees_without_a_background(name, classes, compare):
    def work():
        explainer = shap.TreeExplainer(fitted(name, classes))
        found = explainer(ROWS), explainer.shap_values(ROWS.to_numpy()), explainer.expected_value
        return found, explainer.shap_interaction_values(ROWS), np.ravel(explainer.expected_value)

    compare(work)


@pytest.mark.parametrize(
    ("name", "classes", "model_output"),
    [
        ("forest", 3, "raw"),
        ("boosting", 2, "predict_proba"),
        ("xgboost", 2, "raw"),  # shap 0.51 gives every class the intercept of the first
        ("xgboost", 2, "probability"),
        ("xgboost", 2, "log_loss"),
        ("lightgbm", 1, "raw"),
        ("lightgbm", 1, "log_loss"),
    ],
)
def test_trees_against_shaps_cut_of_the_background(name, classes, model_output, compare):
    def work():
        explainer = shap.TreeExplainer(fitted(name, classes), X, model_output)
        if model_output == "log_loss":
            return explainer.shap_values(ROWS, LABELS[classes][200:206])
        return explainer(ROWS), explainer.shap_values(ROWS.iloc[0]), explainer.expected_value

    compare(work)


def test_a_background_gives_the_cover(compare):
    model = ensemble.RandomForestRegressor(2, min_samples_leaf=40, random_state=0).fit(X, SCORE)
    compare(lambda: shap.TreeExplainer(model, X, "raw", "tree_path_dependent")(ROWS))


@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_a_tree_limit_and_columns_in_another_order(name, compare):
    def work():
        explainer = shap.TreeExplainer(fitted(name, 3))
        limited = explainer.shap_values(ROWS, tree_limit=3), explainer.expected_value
        return limited, explainer(ROWS.iloc[:, ::-1])

    compare(work)


def test_xgboost_stops_at_its_best_round_and_adds_a_base_margin(compare):
    xgboost = pytest.importorskip("xgboost")
    booster = fitted("xgboost", 1).get_booster().copy()
    booster.best_iteration = 1
    rows = xgboost.DMatrix(ROWS, base_margin=np.arange(6.0))

    def work():
        explainer = shap.TreeExplainer(booster)
        return explainer.shap_values(rows, check_additivity=False), explainer.expected_value

    compare(work)


@pytest.mark.parametrize("data", [None, X[:20]])
def test_the_model_is_parsed_only_when_read_and_as_it_was(data, switch_on):
    lightgbm = pytest.importorskip("lightgbm")
    model = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1).fit(X, SCORE)
    wanted, predicted = shap.TreeExplainer(model, data).shap_values(ROWS), model.predict(ROWS)
    log = switch_on()
    explainer, unread = shap.Explainer(model, data), shap.Explainer(model, data)
    model.fit(X, -SCORE)
    assert_same(explainer.shap_values(ROWS), wanted)
    assert "model" not in vars(explainer) and not hasattr(explainer, "anything")

    pickled = pickle.dumps(explainer)
    assert b"cuexplain" not in pickled
    assert_same(pickle.loads(pickled).shap_values(ROWS), wanted)
    assert log() == ["TreeExplainer.shap_values ran on cuexplain"] * 2
    assert_same(explainer.model.predict(ROWS), predicted)
    accel.uninstall()
    assert_same(unread.shap_values(ROWS), wanted)


def test_a_booster_that_is_trained_on_is_read_again(compare):
    xgboost = pytest.importorskip("xgboost")

    def work():
        booster = fitted("xgboost", 1).get_booster().copy()
        explainer = shap.TreeExplainer(booster)
        before = [explainer.shap_values(ROWS) for _ in range(2)]
        booster.update(xgboost.DMatrix(X, SCORE), 4)
        return before, explainer.shap_values(ROWS, tree_limit=-1)

    compare(work)


def test_gpu_tree_gives_a_list(switch_on):
    wanted = shap.TreeExplainer(fitted("forest", 3)).shap_values(ROWS)
    log = switch_on()
    explainer = shap.GPUTreeExplainer(fitted("forest", 3))
    assert isinstance(explainer, shap.TreeExplainer)
    assert_same(explainer.shap_values(ROWS), list(np.moveaxis(wanted, -1, 0)))
    assert_same(explainer(ROWS).values, wanted)
    assert log() == ["GPUTreeExplainer.shap_values ran on cuexplain"] * 2


def of_arrays(Z):
    assert type(Z) is np.ndarray
    return Z[:, 0] * Z[:, 1] * np.sin(Z[:, 2]) + Z[:, 3]


def of_frames(Z):
    return of_arrays(Z[list("abcd")].to_numpy())


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (lambda: of_arrays, {}),
        (lambda: lambda Z: of_arrays(Z)[:, None], {}),
        (lambda: fitted("forest", 3).predict_proba, {}),
        (lambda: fitted("boosting", 2).predict_proba, {"link": "logit"}),
    ],
)
@pytest.mark.parametrize("l1_reg", ["num_features(10)", "num_features(2)", False])
def test_kernel(model, options, l1_reg, compare):
    summary = shap.kmeans(X, 3)

    def work():
        explainer = shap.KernelExplainer(model(), X[:5], **options)
        one = explainer.shap_values(ROWS.iloc[0], l1_reg=l1_reg)
        weighted = shap.KernelExplainer(model(), summary, **options)
        return explainer(ROWS[:2], l1_reg=l1_reg), one, weighted.shap_values(ROWS[:1])

    compare(work)


def test_kernel_keeps_ten_features_of_eleven(compare):
    wide = RNG.normal(size=(4, 11))
    explainer = shap.KernelExplainer(lambda Z: of_arrays(Z) + Z[:, 4:].sum(axis=1), wide[:3])
    compare(lambda: explainer.shap_values(wide[3]))
    assert np.count_nonzero(explainer.shap_values(wide[3])) == 10


def test_kernel_on_sparse_rows(compare):
    rows = scipy.sparse.csr_matrix(X.where(X > 2, 0).to_numpy())
    model = linear_model.LogisticRegression().fit(rows, LABELS[2])
    compare(lambda: shap.KernelExplainer(model.predict_proba, rows[:4]).shap_values(rows[4:6]))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (lambda: of_frames, {}),
        (lambda: fitted("forest", 3).predict_proba, {"feature_names": list("wxyz")}),
        (lambda: fitted("boosting", 2).predict_proba, {"link": "logit", "linearize_link": False}),
        (lambda: lambda Z: 1 / (1 + np.exp(of_frames(Z) / 9)), {"link": "logit"}),
    ],
)
def test_exact(model, options, compare):
    options = options | {"link": getattr(shap.links, options.get("link", "identity"))}

    def work():
        explainer = shap.Explainer(model(), X, **options)
        assert type(explainer) is shap.ExactExplainer
        return explainer(ROWS[:2]), explainer(ROWS[:1].to_numpy(), interactions=True)

    compare(work)


def test_permutation_is_exact_for_pairs_and_follows_the_seed(compare):
    wide = RNG.normal(size=(9, 14))
    compare(lambda: shap.Explainer(lambda Z: Z[:, 0] * Z[:, 1] + Z[:, 9], wide[:6])(wide[6:]))
    values = [
        shap.PermutationExplainer(of_arrays, wide[:6], seed=seed, max_evals=60)(wide[6:]).values
        for seed in (1, 1, 2)
    ]
    assert (values[0] == values[1]).all() and (values[0] != values[2]).any()


@pytest.mark.parametrize("classes", [2, 3])
def test_linear(classes, compare):
    model = linear_model.LogisticRegression().fit(X, LABELS[classes])

    def work():
        explainer = shap.Explainer(model, X)
        return explainer(ROWS), explainer.shap_values(ROWS), explainer.shap_values(ROWS.iloc[0])

    compare(work)


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (lambda: shap.TreeExplainer(fitted("xgboost", 2))(ROWS, approximate=True), "approximate"),
        (lambda: shap.KernelExplainer(of_arrays, X[:3])(ROWS[:1], l1_reg=0.01), "l1_reg"),
        (lambda: shap.Explainer(of_frames, shap.maskers.Partition(X[:3]))(ROWS[:1]), "its masker"),
        (lambda: shap.SamplingExplainer(lambda Z: Z[:, 0], X[:1]).shap_values(ROWS[:1]), "it has"),
    ],
)
def test_the_rest_runs_in_shap(work, reason, compare):
    compare(work, f"in shap: {reason}")
